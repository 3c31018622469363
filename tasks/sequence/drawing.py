"""Streams of random inputs for a sequence task, and taking what its splits need from them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from interp import limits
from interp.errors import UsageError
from interp.tasks.sequence.mutation import Tokens

if TYPE_CHECKING:
    from interp.tasks.sequence.task import SequenceTask

T = TypeVar("T")
BYTES_PER_TOKEN = 50
PATIENCE = 200_000
"""The number of useless draws in a row after which a stream counts as exhausted."""
_FEW_REPEATS = 0.01
"""The share of draws that can be dropped as repeats without changing their distribution much."""


def as_tokens(x: Any) -> Tokens:
    """Convert a user's input to a tuple of tokens, or raise `UsageError` if it isn't one."""
    values = np.asarray(x)
    if values.ndim != 1 or values.dtype.kind not in "iub" or not len(values) or values.min() < 0:
        raise UsageError(f"An input must be a sequence of whole numbers from 0, not {x!r}.")
    return tuple(values.astype(int).tolist())


def listed_inputs(task: SequenceTask) -> list[Tokens] | None:
    """Return the distinct inputs that the task's `inputs` lists, or None if it has no list."""
    listed = task.inputs()
    if listed is None:
        return None
    pool = []
    tokens = 0
    for x in map(as_tokens, itertools.islice(listed, limits.EXAMPLES + 1)):
        pool.append(x)
        tokens += len(x)
        limits.check("The number of tokens listed", tokens, limits.DATA_NUMBERS)
    if not 0 < len(pool) <= limits.EXAMPLES:
        raise UsageError(
            f"{type(task).__name__}.inputs must list from 1 to {limits.EXAMPLES:,} inputs; "
            "for more, write sample(self, rng) in its place."
        )
    return list(dict.fromkeys(pool))


def shuffled_inputs(
    task: SequenceTask, pool: list[Tokens] | None, size: int, rng: np.random.Generator
) -> Iterator[Tokens]:
    """Yield the task's inputs in random order. `pool` holds its listed inputs, if it has any.

    If all `size` inputs can be enumerated, each comes once. Otherwise they are drawn without end.
    """
    if pool:
        yield from (pool[i] for i in rng.permutation(size))
    elif task.sample(rng) is not None:
        yield from (as_tokens(task.sample(rng)) for _ in itertools.count())
    elif size <= limits.EXAMPLES:
        powers = task.values ** np.arange(task.length)
        for numbers in np.array_split(rng.permutation(size), size // 4096 + 1):
            yield from map(tuple, (numbers[:, None] // powers % task.values).tolist())
    else:
        while True:
            yield from map(tuple, rng.integers(task.values, size=(4096, task.length)).tolist())


def independent_inputs(
    task: SequenceTask, pool: list[Tokens] | None, rng: np.random.Generator
) -> Iterator[Tokens]:
    """Yield the task's inputs without end, drawn with replacement."""
    while pool:
        yield from (pool[i] for i in rng.integers(len(pool), size=64))
    while (x := task.sample(rng)) is not None:
        yield as_tokens(x)
    while True:
        yield from map(tuple, rng.integers(task.values, size=(64, task.length)).tolist())


def within_limits(stream: Iterator[Tokens], rows: int) -> Iterator[Tokens]:
    """Yield from `stream`, refusing an input so long that `rows` padded rows would be too large."""
    longest = 0
    for x in stream:
        if len(x) > longest:
            longest = len(x)
            limits.check("The length of an input", longest, limits.CONTEXT)
            limits.check_data("tokens", rows * longest, BYTES_PER_TOKEN)
        yield x


def distinct(stream: Iterator[Tokens], allows: Callable[[Tokens], bool]) -> Iterator[Tokens]:
    """Yield each allowed input of `stream` once, and stop when no new ones turn up."""
    seen: set[Tokens] = set()
    wasted = 0
    for x in stream:
        if x not in seen and allows(x):
            seen.add(x)
            wasted = 0
            yield x
        elif (wasted := wasted + 1) > PATIENCE:
            return


def counted(stream: Iterator[Tokens], draws: Counter[Tokens]) -> Iterator[Tokens]:
    """Yield from `stream`, while counting in `draws` how often each input has come."""
    for x in stream:
        draws[x] += 1
        yield x


def repeats_matter(taken: list[Tokens], draws: Counter[Tokens]) -> bool:
    """Return whether the inputs `taken` recurred so often that dropping repeats skews them."""
    return sum(draws[x] - 1 for x in taken) > _FEW_REPEATS * len(taken)


def random_subset(share: float, rng: np.random.Generator) -> Callable[[Tokens], bool]:
    """Return a test that a random `share` of inputs pass.

    Each input always gets the same result.
    """
    return cache(lambda x: bool(rng.random() < share))


def take(
    stream: Iterator[T], kind_of: Callable[[T], str | None], wanted: dict[str, int]
) -> dict[str, list[T]]:
    """Take as many items of each kind from `stream` as `wanted`, or raise `UsageError`.

    An item whose `kind_of` is None is skipped.
    """
    taken: dict[str, list[T]] = {kind: [] for kind in wanted}
    missing = sum(wanted.values())
    wasted = 0
    for x in stream:
        kind = kind_of(x)
        if kind is not None and len(taken[kind]) < wanted[kind]:
            taken[kind].append(x)
            missing = missing - 1
            wasted = 0
        if not missing:
            return taken
        if (wasted := wasted + 1) > PATIENCE:
            break
    kind = next(kind for kind in wanted if len(taken[kind]) < wanted[kind])
    raise UsageError(
        f"The task has too few examples: {wanted[kind]:,} {kind} ones are needed and "
        f"{len(taken[kind]):,} are left. Lower task.examples or task.held_out."
    )
