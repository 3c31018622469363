"""Array operations on many inputs of a sequence task: drawing, laying out and looking them up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Int

from interp.tasks.data import PADDING, Batch
from interp.tasks.sequence.mutation import Tokens

_FILTER_BITS = 18
"""`RowSet` first looks at this many bits of a row's hash, in a table that fits in the cache."""


def distinct_tokens(
    rng: np.random.Generator, values: int, count: int, length: int
) -> Int[np.ndarray, "example position"]:
    """Draw `count` rows of `length` different tokens below `values`, each row equally likely.

    The array has a narrow integer type.
    """
    kind = np.int16 if values < 2**15 else np.int32
    # Each token is drawn as its rank among those that the earlier ones leave: a Lehmer code.
    ranks = np.stack([rng.integers(values - i, size=count, dtype=kind) for i in range(length)])
    for i in reversed(range(length - 1)):
        ranks[i + 1 :] += ranks[i + 1 :] >= ranks[i]
    return ranks.T


def token_rows(x: np.ndarray, label: np.ndarray, form: type, end: Tokens) -> np.ndarray:
    """Return the tokens that the model reads, as `labels.laid_out` does for one input.

    `form` is the type of one label, and `end` holds the read-out tokens.
    """
    parts = [x, np.full((len(x), len(end)), end, np.int64)] if end else [x]
    if form is tuple:
        # The last class of each list is predicted, and never read.
        parts.append(np.where(label[:, 1:] == PADDING, PADDING, label[:, :-1]))
    rows = np.concatenate(parts, 1) if len(parts) > 1 else x
    return rows if rows.min() >= 0 else _left_aligned(rows, rows != PADDING)


def batch_of(
    x: np.ndarray, label: np.ndarray, form: type, end: Tokens, groups: np.ndarray | None = None
) -> Batch:
    """Return the batch that `labels.batch_of` would make of these examples."""
    if form is dict:
        positions = _columns_where(label != PADDING)
        targets = np.where(positions < 0, PADDING, np.take_along_axis(label, positions, 1))
    else:
        targets = label.reshape(len(x), -1)
        lengths = np.full(len(x), x.shape[1]) if x.min() >= 0 else (x != PADDING).sum(1)
        positions = lengths[:, None] + (len(end) - 1 + np.arange(targets.shape[1]))
    mask = None
    if targets.min() < 0:
        is_scored = targets != PADDING
        is_scored = is_scored[:, : is_scored.sum(1).max()]
        targets = targets[:, : is_scored.shape[1]] * is_scored
        positions = positions[:, : is_scored.shape[1]] * is_scored
        mask = None if is_scored.all() else as_tensor(is_scored)
    return Batch(
        as_tensor(token_rows(x, label, form, end)),
        as_tensor(targets),
        as_tensor(positions),
        groups=None if groups is None else as_tensor(groups.astype(np.int64)),
        mask=mask,
    )


def as_tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def _columns_where(mask: np.ndarray) -> np.ndarray:
    """Return the columns at which each row of `mask` is true, in order and padded on the right."""
    counts = mask.sum(1)
    columns = np.full((len(mask), max(1, counts.max())), PADDING)
    columns[np.arange(columns.shape[1]) < counts[:, None]] = np.flatnonzero(mask) % mask.shape[1]
    return columns


def _left_aligned(rows: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    columns = _columns_where(is_kept)
    return np.where(columns < 0, PADDING, np.take_along_axis(rows, columns, 1))


class RowSet:
    """A set of rows of tokens, in which many rows can be looked up at once.

    Padding at a row's end is ignored. Rows are compared by a 64-bit hash, so a member is always
    found, and another row is mistaken for a member with negligible probability.
    """

    def __init__(self, members: Sequence[np.ndarray]) -> None:
        self._factors = np.empty(0, np.uint64)
        self._hashes = np.sort(np.concatenate([self._hashed(rows) for rows in members]))
        self._may_hold = np.zeros(2**_FILTER_BITS, bool)
        self._may_hold[_top_bits(self._hashes)] = True

    def holds(self, rows: Int[np.ndarray, "example position"]) -> Bool[np.ndarray, " example"]:
        """Return a mask of the `rows` that are in the set."""
        hashes = self._hashed(rows)
        found: np.ndarray = self._may_hold[_top_bits(hashes)]
        likely = hashes[found]
        nearest = self._hashes.take(np.searchsorted(self._hashes, likely), mode="clip")
        found[found.copy()] = nearest == likely
        return found

    def _hashed(self, rows: np.ndarray) -> np.ndarray:
        width = rows.shape[1]
        if width > len(self._factors):
            self._factors = np.asarray(np.random.PCG64(0).random_raw(width) | np.uint64(1))
        factors = self._factors[:width]
        # This is the sum of (token + 1) × factor, to which padding adds nothing.
        tokens = rows.astype(np.int64, copy=False).view(np.uint64)
        return np.asarray(np.einsum("ep,p->e", tokens, factors) + factors.sum())


def _top_bits(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)
