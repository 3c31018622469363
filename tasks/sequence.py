"""Tasks defined by a function from a short sequence of integers to a class."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.errors import UsageError
from interp.tasks.base import Sizes, Task
from interp.tasks.data import Batch, Dataset, Pairs, padded
from interp.tasks.mutation import Tokens, minimal_pairs
from interp.tasks.scoring import correct

_PATIENCE = 200_000
"""Draws in a row that may be of no use before a sampler counts as exhausted."""
_BYTES_PER_TOKEN = 50


class SequenceTask(Task):
    """Subclass this and write `label`. Every other method is optional."""

    length: int = Field(default=5, ge=1, lt=limits.CONTEXT)
    """Values in a sequence."""
    values: int = Field(default=12, ge=2, le=limits.EXAMPLES)
    """They run from 0 to this number minus one."""
    readout: bool = True
    """Whether one more token follows them, at which the model answers."""
    ratio: float = Field(default=0.9, ge=0, le=1)
    """Share of training examples on which the shortcut, if there is one, is right."""
    examples: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """Training examples; by default 4,096, or 30% of a smaller task."""
    held_out: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """Examples in each other split, and pairs of each kind; by default 512, or 7% of the task."""

    def label(self, x: Tokens) -> int:
        """The true class, counted from 0."""
        raise UsageError(f"{type(self).__name__} needs a method label(self, x).")

    def shortcut(self, x: Tokens) -> int | None:
        """The class that a simpler rule gives."""
        return None

    def inputs(self) -> Iterable[Sequence[int]] | None:
        """All valid inputs, if they are not simply all sequences. They may differ in length."""
        return None

    def sample(self, rng: np.random.Generator) -> Sequence[int] | None:
        """One random input, in place of `inputs` where there are too many to list."""
        return None

    def allows(self, x: Tokens) -> bool:
        """Whether `x` is valid. Pairs are made by changing tokens, and must pass this."""
        return True

    def features(self, x: Tokens) -> dict[str, float]:
        """Facts about an input, for linear probes. Integers count as classes."""
        return {}

    def token_features(self, token: int) -> dict[str, float]:
        """Facts about a token, for fingerprints."""
        return {"value": token}

    def least_sizes(self) -> Sizes:
        methods = ("inputs", "sample", "build")
        if any(getattr(type(self), name) is not getattr(SequenceTask, name) for name in methods):
            return Sizes(examples=self.examples or 1)
        size = self.values ** min(self.length, 64)
        examples = self.examples or min(4096, max(1, size * 30 // 100))
        return Sizes(self.values + self.readout, self.length + self.readout, 2, examples)

    def build(self, rng: np.random.Generator) -> Dataset:
        listed = self.inputs()
        pool = None if listed is None else self._pool(listed)
        size = len(pool) if pool else min(self.values ** min(self.length, 64), 10**9)
        examples = self.examples or min(4096, max(1, size * 30 // 100))
        held_out = self.held_out or min(512, max(1, size * 7 // 100))
        if self.least_sizes().context > 1:
            limits.check_data("tokens", (examples + 3 * held_out) * self.length, _BYTES_PER_TOKEN)
        drawn = _within_limits(self._stream(pool, size, rng), examples + 3 * held_out)
        stream = _distinct(drawn, self.allows)
        rows = self._split(stream, examples, held_out, rng)

        alphabet = sorted({t for x in pool for t in x}) if pool else list(range(self.values))
        top = max(alphabet[-1], *(max(x) for split in rows.values() for x in split))
        end = (top + 1,) if self.readout else ()
        trained = set(rows["train"])
        valid = set(pool).__contains__ if pool else lambda x: True
        pairs = self._pairs(
            [x for name, split in rows.items() if name != "train" for x in split],
            lambda x: x not in trained and valid(x) and self.allows(x),
            alphabet, held_out, end, rng,
        )  # fmt: skip
        seen = {tuple(sorted(x)) for x in trained}
        splits = {name: self._batch(split, end, seen) for name, split in rows.items()}
        answers = [b.targets for b in splits.values()] + [
            classes for p in pairs.values() for classes in (p.answer, p.wrong)
        ]
        has_shortcut = "adversarial" in splits
        return Dataset(
            splits=splits,
            pairs=pairs,
            vocabulary=top + 1 + len(end),
            outputs=max(2, 1 + max(int(classes.max()) for classes in answers)),
            goal="adversarial" if has_shortcut else "test",
            groups=["consistent", "adversarial"] if has_shortcut else [],
            readout_token=end[0] if end else None,
            token_features=self._token_table(top + 1, len(end)),
        )

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        unseen = batch.features["unseen"]
        if not unseen.any():
            return {}
        return {"unseen_accuracy": float(correct(logits, batch.answers)[unseen].mean())}

    def _pool(self, listed: Iterable[Sequence[int]]) -> list[Tokens]:
        pool, tokens = [], 0
        for x in map(_tokens, itertools.islice(listed, limits.EXAMPLES + 1)):
            pool.append(x)
            limits.check(
                "The number of tokens listed", tokens := tokens + len(x), limits.DATA_NUMBERS
            )
        if not 0 < len(pool) <= limits.EXAMPLES:
            raise UsageError(
                f"{type(self).__name__}.inputs must list from 1 to {limits.EXAMPLES:,} inputs; "
                "for more, write sample(self, rng) in its place."
            )
        return list(dict.fromkeys(pool))

    def _stream(
        self, pool: list[Tokens] | None, size: int, rng: np.random.Generator
    ) -> Iterator[Tokens]:
        """Inputs in random order."""
        if pool:
            yield from (pool[i] for i in rng.permutation(size))
        elif self.sample(rng) is not None:
            yield from (_tokens(self.sample(rng)) for _ in itertools.count())
        elif size <= limits.EXAMPLES:
            powers = self.values ** np.arange(self.length)
            for numbers in np.array_split(rng.permutation(size), size // 4096 + 1):
                yield from map(tuple, (numbers[:, None] // powers % self.values).tolist())
        else:
            while True:
                yield from map(tuple, rng.integers(self.values, size=(4096, self.length)).tolist())

    def _split(
        self, stream: Iterator[Tokens], examples: int, held_out: int, rng: np.random.Generator
    ) -> dict[str, list[Tokens]]:
        free = _take(stream, lambda x: "held-out", {"held-out": held_out})["held-out"]
        if self.shortcut(free[0]) is None:
            return _take(stream, lambda x: "train", {"train": examples}) | {"test": free}
        agreeing = round(self.ratio * examples)
        wanted = {"consistent": agreeing + held_out, "adversarial": examples - agreeing + held_out}
        drawn = _take(stream, lambda x: list(wanted)[self.label(x) != self.shortcut(x)], wanted)
        train = [x for rows in drawn.values() for x in rows[held_out:]]
        held = {name: rows[:held_out] for name, rows in drawn.items()}
        return {"train": [train[i] for i in rng.permutation(examples)], **held, "iid": free}

    def _pairs(
        self,
        cleans: list[Tokens],
        usable: Callable[[Tokens], bool],
        alphabet: list[int],
        count: int,
        end: Tokens,
        rng: np.random.Generator,
    ) -> dict[str, Pairs]:
        kinds: dict[str, Any] = {"rule": (self.label, self.shortcut)}
        if self.shortcut(cleans[0]) is not None:
            kinds["shortcut"] = (self.shortcut, self.label)
        pairs = {}
        for name, (changed, kept) in kinds.items():
            if found := minimal_pairs(cleans, changed, kept, usable, alphabet, count, rng):
                clean, corrupt = zip(*found, strict=True)
                inputs = (padded([x + end for x in side]) for side in (clean, corrupt))
                answers = (self._classes(changed, side) for side in (clean, corrupt))
                pairs[name] = Pairs.of(*inputs, *answers)
        return pairs

    def _batch(self, rows: list[Tokens], end: Tokens, seen: set[Tokens]) -> Batch:
        labels, groups = self._classes(self.label, rows), None
        features = {"label": labels} | _columns([self.features(x) for x in rows])
        features["unseen"] = torch.tensor([tuple(sorted(x)) not in seen for x in rows])
        if self.shortcut(rows[0]) is not None:
            features["shortcut"] = self._classes(self.shortcut, rows)
            groups = (features["shortcut"] != labels).long()
        return Batch.of(padded([x + end for x in rows]), labels, groups=groups, features=features)

    def _classes(self, function: Callable[[Tokens], Any], rows: Sequence[Tokens]) -> Tensor:
        classes = [function(x) for x in rows]
        for x, value in zip(rows, classes, strict=True):
            if not isinstance(value, int | Integral | np.bool_) or value < 0:
                raise UsageError(
                    f"{type(self).__name__}.{function.__name__} gave {value!r} for {x}; "
                    "it must give a class: a whole number from 0."
                )
        return torch.tensor([int(value) for value in classes])

    def _token_table(self, values: int, special: int) -> dict[str, Tensor]:
        columns = _columns([self.token_features(token) for token in range(values)])
        blank = torch.full((special,), torch.nan)
        return {name: torch.cat([column.float(), blank]) for name, column in columns.items()}


def _columns(rows: list[dict[str, float]]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(np.array([row[name] for row in rows])) for name in rows[0]}


def _tokens(x: Any) -> Tokens:
    values = np.asarray(x)
    if values.ndim != 1 or values.dtype.kind not in "iub" or not len(values) or values.min() < 0:
        raise UsageError(f"An input must be a sequence of whole numbers from 0, not {x!r}.")
    return tuple(values.astype(int).tolist())


def _within_limits(stream: Iterator[Tokens], rows: int) -> Iterator[Tokens]:
    """Every row is padded to the longest, so each longer one is checked as it comes."""
    longest = 0
    for x in stream:
        if len(x) > longest:
            longest = len(x)
            limits.check("The length of an input", longest, limits.CONTEXT)
            limits.check_data("tokens", rows * longest, _BYTES_PER_TOKEN)
        yield x


def _distinct(stream: Iterator[Tokens], allows: Callable[[Tokens], bool]) -> Iterator[Tokens]:
    seen: set[Tokens] = set()
    wasted = 0
    for x in stream:
        if x not in seen and allows(x):
            seen.add(x)
            wasted = 0
            yield x
        elif (wasted := wasted + 1) > _PATIENCE:
            return


def _take(
    stream: Iterator[Tokens], kind_of: Callable[[Tokens], str], wanted: dict[str, int]
) -> dict[str, list[Tokens]]:
    """The stream's next inputs of each kind, as many as `wanted`."""
    taken: dict[str, list[Tokens]] = {kind: [] for kind in wanted}
    missing, wasted = sum(wanted.values()), 0
    for x in stream:
        kind = kind_of(x)
        if len(taken[kind]) < wanted[kind]:
            taken[kind].append(x)
            missing, wasted = missing - 1, 0
        if not missing:
            return taken
        if (wasted := wasted + 1) > _PATIENCE:
            break
    kind = next(kind for kind in wanted if len(taken[kind]) < wanted[kind])
    raise UsageError(
        f"The task has too few examples: {wanted[kind]:,} {kind} ones are needed and "
        f"{len(taken[kind]):,} are left. Lower task.examples or task.held_out."
    )
