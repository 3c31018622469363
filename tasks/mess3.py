"""Predicting the next token of the hidden Markov process Mess3 (Shai et al., arXiv:2405.15943)."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import Field

from interp.config import Settings, merged
from interp.tasks.induction import ATTENTION_ONLY
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.uncertain import DistributionTask

STATES = 3


class Mess3(DistributionTask):
    """Predict the next token of Mess3, a hidden Markov model with three noisy states."""

    length: int = Field(default=16, ge=8, le=1024)
    """The number of tokens in a sequence."""
    values: int = Field(default=STATES, ge=STATES, le=STATES)
    """The number of different tokens, which is always 3."""
    readout: bool = False
    """Whether a special token is appended to the input. This task reads no answer at that token."""
    move: float = Field(default=0.05, gt=0, le=0.5)
    """The probability that the hidden state moves to a given one of the two other states, before
    each token."""
    emit: float = Field(default=0.85, gt=0, lt=1)
    """The probability that a hidden state emits the token with its own number. The other two tokens
    share the rest equally."""

    def defaults(self, kind: str | None) -> Settings:
        return merged(ATTENTION_ONLY, {"model.d_mlp": 128, "train.weight_decay": 0})

    @property
    def transitions(self) -> np.ndarray:
        """The probabilities of the next state, as (state, next state)."""
        return np.where(np.eye(STATES), 1 - 2 * self.move, self.move)

    @property
    def emissions(self) -> np.ndarray:
        """The probabilities of the tokens, as (state, token)."""
        return np.where(np.eye(STATES), self.emit, (1 - self.emit) / 2)

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        # Moving to another state, or emitting another's token, is a shift by 1 or 2 modulo 3.
        moves, slips = rng.random((2, self.length, count))
        shifts = (moves < self.move).astype(int) + (moves < 2 * self.move)
        states = rng.integers(STATES, size=count) + shifts.cumsum(0)
        tokens = states + (slips < 1 - self.emit) + (slips < (1 - self.emit) / 2)
        return np.asarray(tokens.T % STATES)

    def sample(self, rng: np.random.Generator) -> list[int]:
        return list(self.sample_batch(rng, 1)[0])

    def beliefs(self, x: np.ndarray) -> np.ndarray:
        """Return the posterior over the state after each token, as (example, position, state)."""
        transitions = self.transitions
        belief = np.full((STATES, len(x)), 1 / STATES)
        history = []
        for likelihood in self.emissions.take(x.T, 1).swapaxes(0, 1):
            belief = transitions.T @ belief * likelihood
            belief /= belief.sum(0)
            history.append(belief)
        return np.array(history).transpose(2, 0, 1)

    def distribution_batch(self, x: np.ndarray) -> np.ndarray:
        beliefs = self.beliefs(x).reshape(-1, STATES)
        return np.asarray(beliefs @ (self.transitions @ self.emissions)).reshape(*x.shape, STATES)

    def distribution(self, x: Tokens) -> dict[int, Any]:
        return dict(enumerate(self.distribution_batch(np.array([x]))[0]))

    def algorithms(self, x: Tokens) -> dict[str, Any]:
        """Guess (`uniform`), or use the present token (`last-token`) or all so far (`belief`)."""
        from_one_token = self.distribution_batch(np.array(x)[:, None])[:, 0]
        return {
            "uniform": {position: [1 / STATES] * STATES for position in range(len(x))},
            "last-token": dict(enumerate(from_one_token)),
            "belief": self.distribution(x),
        }

    def features(self, x: Tokens) -> dict[str, Any]:
        return {"belief": dict(enumerate(self.beliefs(np.array([x]))[0]))}

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens]:
        """Replace each token before a random position by the next one in the alphabet."""
        cut = int(rng.integers(2, len(x)))
        return {"history": (*((token + 1) % STATES for token in x[:cut]), *x[cut:])}

    def token_names(self) -> list[str]:
        return ["A", "B", "C"]

    def class_names(self) -> list[str]:
        return self.token_names()
