"""Spearman's ρ of many rows against one feature, with its null and its ceiling under ties."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Real


def _ranks(rows: np.ndarray) -> np.ndarray:
    """Rank each row from 0, giving ties their mean rank. A row with a NaN has only NaN ranks.

    `scipy.stats.rankdata` does this too, but takes a second to import, and is slow on few values.
    """
    table = rows.reshape(-1, rows.shape[-1])
    ranks = np.empty(table.shape)
    for own, row, ordered in zip(ranks, table, np.sort(table), strict=True):
        first_and_last = ordered.searchsorted(row) + ordered.searchsorted(row, "right") - 1
        own[:] = np.nan if np.isnan(ordered[-1]) else first_and_last / 2
    return ranks.reshape(rows.shape)


def _unit_ranks(rows: np.ndarray) -> np.ndarray:
    """Return each row's ranks, centred and scaled to unit norm.

    A row that is constant up to rounding gives NaN.
    """
    ranks = _ranks(rows)
    ranks = ranks - ranks.mean(-1, keepdims=True)
    flat = (
        np.ptp(rows, axis=-1, keepdims=True) <= 1e-6 * np.abs(rows).max(-1, keepdims=True) + 1e-12
    )
    return np.asarray(ranks / np.where(flat, np.nan, np.linalg.norm(ranks, axis=-1, keepdims=True)))


def spearman(
    rows: Real[np.ndarray, "row token"], feature: Float[np.ndarray, " token"]
) -> Float[np.ndarray, " row"]:
    """Return Spearman's ρ between each row and `feature`. A constant row gives NaN."""
    return np.clip(_unit_ranks(rows) @ _unit_ranks(feature), -1, 1)


def spearman_null(
    rows: Real[np.ndarray, "row token"], feature: np.ndarray, permutations: int, seed: int
) -> Float[np.ndarray, " row"]:
    """Return each row's 95th percentile of |ρ| when the tokens are randomly permuted."""
    shuffled = _unit_ranks(feature)[_permutations(len(feature), permutations, seed)]
    # The observed order counts as one more permutation, which keeps the level at 5% with few.
    rank = math.ceil(0.95 * (permutations + 1)) - 1
    return np.asarray(np.sort(np.abs(_unit_ranks(rows) @ shuffled.T), axis=-1)[..., rank])


def spearman_cap(feature: Float[np.ndarray, " token"]) -> float:
    """Return the largest ρ that values without ties can reach against this feature's ties."""
    return float(spearman(np.arange(len(feature))[None], np.sort(feature))[0])


@lru_cache(maxsize=4)
def _permutations(size: int, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permuted(np.tile(np.arange(size), (count, 1)), axis=1)
