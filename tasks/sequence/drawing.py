"""Taking the inputs that a sequence task needs from a stream of random ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import numpy as np

from interp import limits
from interp.errors import UsageError
from interp.tasks.sequence.mutation import Tokens

T = TypeVar("T")
BYTES_PER_TOKEN = 50
_PATIENCE = 200_000
"""Draws in a row that may be of no use before a sampler counts as exhausted."""
_FEW_REPEATS = 0.01
"""Dropping this share of the draws changes their distribution too little to matter."""


def as_tokens(x: Any) -> Tokens:
    values = np.asarray(x)
    if values.ndim != 1 or values.dtype.kind not in "iub" or not len(values) or values.min() < 0:
        raise UsageError(f"An input must be a sequence of whole numbers from 0, not {x!r}.")
    return tuple(values.astype(int).tolist())


def within_limits(stream: Iterator[Tokens], rows: int) -> Iterator[Tokens]:
    """Every row is padded to the longest, so each longer one is checked as it comes."""
    longest = 0
    for x in stream:
        if len(x) > longest:
            longest = len(x)
            limits.check("The length of an input", longest, limits.CONTEXT)
            limits.check_data("tokens", rows * longest, BYTES_PER_TOKEN)
        yield x


def distinct(stream: Iterator[Tokens], allows: Callable[[Tokens], bool]) -> Iterator[Tokens]:
    seen: set[Tokens] = set()
    wasted = 0
    for x in stream:
        if x not in seen and allows(x):
            seen.add(x)
            wasted = 0
            yield x
        elif (wasted := wasted + 1) > _PATIENCE:
            return


def counted(stream: Iterator[Tokens], draws: Counter[Tokens]) -> Iterator[Tokens]:
    """The stream as it is, while `draws` counts how often each input comes."""
    for x in stream:
        draws[x] += 1
        yield x


def repeats_matter(taken: list[Tokens], draws: Counter[Tokens]) -> bool:
    """Whether a split of distinct inputs misrepresents a sampler, which drew some of them again."""
    return sum(draws[x] - 1 for x in taken) > _FEW_REPEATS * len(taken)


def lottery(share: float, rng: np.random.Generator) -> Callable[[Tokens], bool]:
    """A test that a random `share` of inputs pass. An input keeps its first result."""
    return cache(lambda x: bool(rng.random() < share))


def take(
    stream: Iterator[T], kind_of: Callable[[T], str | None], wanted: dict[str, int]
) -> dict[str, list[T]]:
    """The stream's next inputs of each kind, as many as `wanted`. One of no kind is passed by."""
    taken: dict[str, list[T]] = {kind: [] for kind in wanted}
    missing, wasted = sum(wanted.values()), 0
    for x in stream:
        kind = kind_of(x)
        if kind is not None and len(taken[kind]) < wanted[kind]:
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
