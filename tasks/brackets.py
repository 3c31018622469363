"""Classifying strings of brackets, on data that several rules fit (Li et al., arXiv:2507.06445)."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
from pydantic import Field

from interp.config import Settings, merged
from interp.tasks.data import PADDING
from interp.tasks.induction import ATTENTION_ONLY
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import Examples, SequenceTask

OPENING = 0
CLOSING = 1
_SHORTEST = 8


def depths(x: Tokens) -> list[int]:
    """Return the number of brackets that are open after each token, which may be negative."""
    return list(accumulate(1 if token == OPENING else -1 for token in x))


class Brackets(SequenceTask):
    """Say whether a string of brackets is properly nested. In the training data, comparing the
    counts of opening and closing brackets is enough to tell.

    Half of the training strings are nested, and the others have unequal counts. The held-out split
    `misordered` has strings with equal counts that are not nested.
    """

    length: int = Field(default=20, ge=16, le=1024)
    """The length of the longest strings. Every even length from 8 up to this one is equally likely.
    """
    values: int = Field(default=2, ge=2, le=2)
    """The number of different tokens, which is always 2: an opening and a closing bracket."""
    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""

    def defaults(self, kind: str | None) -> Settings:
        return merged(ATTENTION_ONLY, {"model.d_mlp": 128})

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        pairs = rng.integers(_SHORTEST // 2, self.length // 2 + 1, count)
        is_nested = rng.random(count) < 0.5
        x = np.full((self.length // 2 * 2, count), PADDING)
        depth = np.zeros(count, int)
        for position, draws in enumerate(rng.random(x.shape)):
            left = 2 * pairs - position
            # This chance of closing makes all nested strings of one length equally likely.
            closes = depth * (left + depth + 2) / (2 * left.clip(1) * (depth.clip(0) + 1))
            token = draws < np.where(is_nested, closes, 0.5)
            # A string that is not to be nested must not end with equal counts.
            token ^= ~is_nested & (left == 1) & (depth + 1 - 2 * token == 0)
            x[position] = np.where(left > 0, token, PADDING)
            depth += 1 - 2 * token
        return x.T

    def sample(self, rng: np.random.Generator) -> list[int]:
        return [token for token in self.sample_batch(rng, 1)[0] if token != PADDING]

    def held_out_inputs(self, rng: np.random.Generator) -> dict[str, Any]:
        pairs = rng.integers(_SHORTEST // 2, self.length // 2 + 1)
        x = tuple(rng.permutation([OPENING, CLOSING] * pairs))
        return {"misordered": None if self.label(x) else x}

    def label(self, x: Tokens) -> int:
        return min(depths(x)) >= 0 and depths(x)[-1] == 0

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        depth = ((x == OPENING).astype(np.int16) - (x == CLOSING)).cumsum(1, np.int16)
        return np.asarray((depth.min(1) >= 0) & (depth[:, -1] == 0))

    def algorithms(self, x: Tokens) -> dict[str, Any]:
        """Return three rules' answers.

        `count` accepts any string with equal counts. `nested` also needs every bracket to be opened
        before it is closed. `first-symbol` checks that only for the first bracket.
        """
        is_equal = depths(x)[-1] == 0
        return {
            "count": is_equal,
            "nested": self.label(x),
            "first-symbol": is_equal and x[0] == OPENING,
        }

    def features(self, x: Tokens) -> dict[str, Any]:
        return {"final-depth": float(depths(x)[-1]), "goes-negative": min(depths(x)) < 0}

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens | None]:
        """Turn one bracket of a nested string round."""
        at = rng.integers(len(x))
        return {"flip": (*x[:at], 1 - x[at], *x[at + 1 :]) if self.label(x) else None}

    def token_names(self) -> list[str]:
        return ["(", ")"]

    def class_names(self) -> list[str]:
        return ["no", "yes"]
