"""Two tasks that induction heads solve (Olsson et al., arXiv:2209.11895)."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from interp import limits
from interp.config import Settings
from interp.tasks.data import PADDING
from interp.tasks.sequence.arrays import distinct_tokens
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import Examples, SequenceTask

ATTENTION_ONLY: Settings = {
    "model": {"d_model": 32, "d_mlp": 0, "norm": "LNPre", "init": "width", "init_scale": 0.8},
    "train": {"steps": 2000, "batch": 64, "lr": 3e-3, "weight_decay": 0.01, "eval_every": 25},
}
"""The default settings of these tasks.

Their initial weights are large, since from the usual small ones such a model takes several times as
long to learn.
"""


class Recall(SequenceTask):
    """Associative recall: after a list of keys and values, answer a repeated key with its value."""

    length: int = Field(default=4, ge=2, lt=limits.CONTEXT // 2)
    """The number of key-value pairs in an input. The keys in one input are all different."""
    keys: int = Field(default=16, ge=2, le=limits.EXAMPLES)
    """The number of different tokens that can be keys. Their ids start at 0."""
    values: int = Field(default=16, ge=2, le=limits.EXAMPLES)
    """The number of different tokens that can be values. Their ids follow those of the keys."""
    readout: bool = False
    """Whether a special token follows the repeated key, so that the model answers at that token."""
    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""

    @model_validator(mode="after")
    def _has_enough_tokens(self) -> Self:
        if self.length > min(self.keys, self.values - 1):
            raise ValueError("task.keys must be at least task.length, and task.values over it")
        return self

    def defaults(self, kind: str | None) -> Settings:
        return {} if kind == "mlp" else ATTENTION_ONLY

    def sample(self, rng: np.random.Generator) -> list[int]:
        keys = rng.permutation(self.keys)[: self.length].tolist()
        values = (self.keys + rng.permutation(self.values)[: self.length]).tolist()
        entries = [token for entry in zip(keys, values, strict=True) for token in entry]
        return [*entries, keys[rng.integers(self.length)]]

    def label(self, x: Tokens) -> int:
        return x[x.index(x[-1]) + 1]

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        x = np.empty((count, 2 * self.length + 1), np.int64, order="F")
        x[:, :-1:2] = distinct_tokens(rng, self.keys, count, self.length)
        x[:, 1::2] = distinct_tokens(rng, self.values, count, self.length)
        x[:, 1::2] += self.keys
        x[:, -1] = x[np.arange(count), 2 * rng.integers(self.length, size=count)]
        return x

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        is_asked = x[:, :-1:2] == x[:, -1:]
        return np.asarray((x[:, 1::2] * is_asked).sum(1))

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens]:
        """Swap two keys (`key`), ask for another key (`query`), or change the answer (`value`).

        Only `key` pairs change what a previous-token head carries.
        """
        asked = x.index(x[-1])
        other = int(rng.choice([i for i in range(0, len(x) - 1, 2) if i != asked]))
        unused = sorted(set(range(self.keys, self.keys + self.values)) - set(x))
        return {
            "key": _swapped(x, asked, other),
            "query": (*x[:-1], x[other]),
            "value": (*x[: asked + 1], int(rng.choice(unused)), *x[asked + 2 :]),
        }

    def features(self, x: Tokens) -> dict[str, float]:
        return {"query": x[-1], "entry": x.index(x[-1]) // 2}

    def answer_with(self, x: Tokens, variable: str, value: int) -> int | None:
        if variable == "entry":
            return x[2 * value + 1]
        return self.label((*x[:-1], value)) if value in x else None

    def token_features(self, token: int) -> dict[str, float]:
        return {"value": token, "is-key": token < self.keys}

    def _draws_evenly(self) -> bool:
        return type(self).sample is Recall.sample

    def _token_classes(self) -> int:
        return self.keys + self.values


class Repeat(SequenceTask):
    """A stretch of tokens occurs twice in the input. In its second copy, predict each next token,
    as an induction head would.

    If training shows only a few offsets between the two copies, attending back by a fixed offset is
    a shortcut (Kawata et al., arXiv:2512.18634). The `adversarial` split has offsets that training
    never shows.
    """

    length: int = Field(default=20, ge=6, lt=limits.CONTEXT)
    """The number of tokens in an input. They are all different, apart from the repeated stretch."""
    values: int = Field(default=32, ge=2, le=limits.EXAMPLES)
    """The number of different tokens. Their ids start at 0."""
    stretch: int = Field(default=4, ge=2)
    """The number of tokens in the stretch that occurs twice."""
    offsets: int | None = Field(default=None, ge=1)
    """How many different distances between the two copies occur in training. They are spread
    evenly. The default is all distances, apart from the quarter that is held out for testing."""
    ratio: float = Field(default=1, ge=0, le=1)
    """The share of training examples whose two copies lie at one of the training distances. The
    others use a held-out distance."""
    readout: bool = False
    """Whether a special token is appended to the input. This task reads no answer at that token."""
    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.length < 2 * self.stretch + 2 or self.values < self.length - self.stretch:
            raise ValueError(
                "task.length must be at least 2 × task.stretch + 2, and task.values at least "
                "task.length - task.stretch"
            )
        if (self.offsets or 1) > (most := len(self._trainable())):
            raise ValueError(
                f"At this task.length and task.stretch, task.offsets is at most {most}"
            )
        return self

    def defaults(self, kind: str | None) -> Settings:
        return ATTENTION_ONLY

    @cached_property
    def unseen_offsets(self) -> range:
        """The offsets that are held out for the `adversarial` split, which are every fourth one."""
        return range(self.stretch + 2, self.length - self.stretch + 1, 4)

    @cached_property
    def seen_offsets(self) -> list[int]:
        """The offsets that training shows.

        The shortest is always among them, so that every scored position is trained.
        """
        trainable = self._trainable()
        chosen = np.linspace(0, len(trainable) - 1, self.offsets or len(trainable))
        return [trainable[round(index)] for index in chosen]

    def _trainable(self) -> list[int]:
        possible = range(self.stretch, self.length - self.stretch + 1)
        return [offset for offset in possible if offset not in self.unseen_offsets]

    def sample(self, rng: np.random.Generator) -> list[int]:
        offsets = self.unseen_offsets if rng.random() < 0.25 else self.seen_offsets
        offset = offsets[rng.integers(len(offsets))]
        start = rng.integers(self.length - self.stretch - offset + 1)
        x: list[int] = rng.permutation(self.values)[: self.length - self.stretch].tolist()
        return x[: start + offset] + x[start : start + self.stretch] + x[start + offset :]

    def allows(self, x: Tokens) -> bool:
        return len(set(x)) == self.length - self.stretch

    def label(self, x: Tokens) -> dict[int, int]:
        return {again: x[first + 1] for again, first in _repeats(x).items()}

    def shortcut(self, x: Tokens) -> dict[int, int]:
        """Copy by position: from the input's own offset if training shows it, else the shortest."""
        repeats = _repeats(x)
        offset = min(repeats) - repeats[min(repeats)]
        offset = offset if offset in self.seen_offsets else self.stretch
        return {again: x[max(again - offset + 1, 0)] for again in repeats}

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        unseen = rng.choice(self.unseen_offsets, count)
        offset = np.where(rng.random(count) < 0.25, unseen, rng.choice(self.seen_offsets, count))
        second = offset + rng.integers(self.length - self.stretch - offset + 1)
        tokens = distinct_tokens(rng, self.values, count, self.length - self.stretch)
        examples = np.arange(count)
        again = second + np.arange(self.stretch)[:, None]
        # What follows the second stretch moves back to make room for it.
        x = np.pad(tokens.T, ((0, self.stretch), (0, 0)))
        is_after = np.arange(self.stretch, self.length)[:, None] >= second + self.stretch
        x[self.stretch :] += is_after * (tokens.T - x[self.stretch :])
        x.put(again * count + examples, x.take((again - offset) * count + examples))
        return x.T

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        return self._copied(x, *self._second_stretch(x))

    def shortcut_batch(self, x: np.ndarray) -> np.ndarray:
        start, offset = self._second_stretch(x)
        is_seen = np.isin(np.arange(self.length), self.seen_offsets)
        return self._copied(x, start, np.where(is_seen[offset], offset, self.stretch))

    def _second_stretch(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each input's repeat starts, and how far that is from the first stretch."""
        columns = x.T.astype(np.min_scalar_type(max(self.values, self.length)))
        # All tokens differ but the repeated ones, which are all equally far from their first copy.
        back = np.zeros_like(columns)
        for distance in range(self.stretch, self.length - self.stretch + 1):
            is_same = columns[distance:] == columns[:-distance]
            back[distance:] += is_same * back.dtype.type(distance)
        last = ((back > 0) * np.arange(self.length, dtype=back.dtype)[:, None]).max(0)
        return last.astype(np.int64) - self.stretch + 1, back.max(0).astype(np.int64)

    def _copied(self, x: np.ndarray, start: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Answer in each input's repeat with the token after the one that is `offset` back."""
        examples = np.arange(len(x))
        again = start + np.arange(self.stretch)[:, None]
        copied = x.T.take(np.maximum(again - offset + 1, 0) * len(x) + examples)
        answers = np.full(x.T.shape, PADDING)
        answers.put(again * len(x) + examples, copied)
        return answers.T

    def variables(self, x: Tokens) -> dict[str, float]:
        again, first = min(_repeats(x).items())
        return {"offset": again - first}

    def answer_with(self, x: Tokens, variable: str, value: int) -> dict[int, int] | None:
        repeats = _repeats(x)
        return {again: x[again - value + 1] for again in repeats} if value <= min(repeats) else None

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens]:
        """Swap two tokens, either in the first stretch (`key`) or in the second (`query`)."""
        repeats = _repeats(x)
        one, other = rng.choice(list(repeats), 2, replace=False).tolist()
        return {"key": _swapped(x, repeats[one], repeats[other]), "query": _swapped(x, one, other)}

    def _token_classes(self) -> int:
        return self.values


@lru_cache(maxsize=1)
def _repeats(x: Tokens) -> dict[int, int]:
    """Map each position whose token appeared earlier to the position where it first did."""
    firsts: dict[int, int] = {}
    return {i: first for i, token in enumerate(x) if (first := firsts.setdefault(token, i)) < i}


def _swapped(x: Tokens, one: int, other: int) -> Tokens:
    changed = list(x)
    changed[one], changed[other] = x[other], x[one]
    return tuple(changed)
