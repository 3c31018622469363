"""95% intervals by a paired bootstrap over examples."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from jaxtyping import Float

RESAMPLES = 1000
_HELD = 5000
"""Up to this many examples, the table of draws is kept for the next checkpoint."""


def resampled_means(
    values: Float[np.ndarray, "quantity example"], seed: int
) -> Float[np.ndarray, "quantity resample"]:
    """Each quantity's mean in each resample. All share the draws, which is what pairs them."""
    count = values.shape[1]
    if count <= _HELD:
        return values @ _shares(count, seed, RESAMPLES).T
    blocks = (_shares.__wrapped__(count, seed + block, 10) for block in range(RESAMPLES // 10))
    return np.concatenate([values @ shares.T for shares in blocks], axis=1)


@lru_cache(maxsize=4)
def _shares(count: int, seed: int, resamples: int) -> Float[np.ndarray, "resample example"]:
    draws = np.random.default_rng(seed).integers(count, size=(resamples, count))
    return np.stack([np.bincount(row, minlength=count) for row in draws]) / count


def interval(resampled: Float[np.ndarray, " resample"], examples: int) -> tuple[float, float]:
    """The central 95%. One example says nothing of spread, so its interval is undefined."""
    if examples < 2:
        return np.nan, np.nan
    ordered, tail = np.sort(resampled), len(resampled) // 40
    return float(ordered[tail]), float(ordered[-1 - tail])
