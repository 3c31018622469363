"""95% confidence intervals over examples, for means and for ratios of means.

They come from the studentised bootstrap, and are never narrower than Student's. A few examples
often carry most of an effect, and the plain percentile interval then covers far less than 95%.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

RESAMPLES = 1000
FEWEST_EXAMPLES = 32
"""The fewest examples that get an interval.

With fewer, no method that we tried comes near 95% coverage on real patching effects.
"""
TOO_FEW = (
    f"With under {FEWEST_EXAMPLES} examples or pairs there are no intervals. The figures hold for "
    "these inputs, and may not hold for others."
)
_NORMAL = 1.959964
_MOST_EXAMPLES_CACHED = 5000
"""Up to this many examples, the bootstrap's draws are cached for the next checkpoint."""
_QUANTITIES_AT_ONCE = 512


class Estimate(NamedTuple):
    """A value with its 95% interval. The ends are NaN if there is too little data for one."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def means(values: Float[np.ndarray, "quantity example"], seed: int) -> list[Estimate]:
    """Return the mean of each row of `values`, with a bootstrap interval."""
    return ratios(values, np.ones(values.shape[1]), seed)


def ratios(
    values: Float[np.ndarray, "quantity example"], base: Float[np.ndarray, " example"], seed: int
) -> list[Estimate]:
    """Return the mean of each row divided by the mean of `base`, with a bootstrap interval.

    `base` must be measured on the same examples, since they are resampled together.
    """
    points = values.mean(1, dtype=float) / base.mean(dtype=float)
    if len(base) < FEWEST_EXAMPLES:
        return [Estimate(point) for point in points.tolist()]
    estimates: list[Estimate] = []
    for start in range(0, len(values), _QUANTITIES_AT_ONCE):
        rows = slice(start, start + _QUANTITIES_AT_ONCE)
        point = points[rows]
        below, above = _half_widths(values[rows] - point[:, None] * base, base.astype(float), seed)
        estimates += map(
            Estimate, point.tolist(), (point - below).tolist(), (point + above).tolist()
        )
    return estimates


def share(right: Float[np.ndarray, " example"]) -> Estimate:
    """Return the mean of ones and zeros, with Wilson's interval, which is never of zero width."""
    count = len(right)
    rate = float(right.mean())
    if count < FEWEST_EXAMPLES:
        return Estimate(rate)
    extra = _NORMAL**2 / count
    centre = (rate + extra / 2) / (1 + extra)
    reach = math.sqrt(extra * rate * (1 - rate) + extra**2 / 4) / (1 + extra)
    return Estimate(rate, min(rate, max(0, centre - reach)), max(rate, min(1, centre + reach)))


def share_change(change: Float[np.ndarray, " example"]) -> Estimate:
    """Return the change in a rate, with Bonett and Price's interval for two paired rates.

    `change` is -1, 0 or 1 for each example.
    """
    count = len(change)
    point = float(change.mean())
    if count < FEWEST_EXAMPLES or math.isnan(point):
        return Estimate(point)
    gained, lost = (float(((change == sign).sum() + 1) / (count + 2)) for sign in (1, -1))
    reach = _NORMAL * math.sqrt((gained + lost - (gained - lost) ** 2) / (count + 2))
    return Estimate(point, max(-1, gained - lost - reach), min(1, gained - lost + reach))


def mean_with_interval(values: Float[np.ndarray, " example"], seed: int) -> Estimate:
    """Return the mean with an interval that suits the values.

    That is `share` for 0 and 1, `share_change` for -1, 0 and 1, and otherwise the bootstrap.
    """
    if np.isin(values, (0, 1)).all():
        return share(values)
    return (
        share_change(values) if np.isin(values, (-1, 0, 1)).all() else means(values[None], seed)[0]
    )


def _half_widths(
    residuals: Float[np.ndarray, "quantity example"], base: Float[np.ndarray, " example"], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances from each ratio to the lower and the upper end of its interval."""
    count = len(base)
    scale = abs(base.mean())
    if (base == 1).all():
        first, second = np.split(_resampled_means(np.vstack([residuals, residuals**2]), seed), 2)
        cross = first
        base_first = 1.0
        base_second = 1.0
    else:
        terms = np.vstack([residuals, residuals**2, residuals * base, base, base**2])
        moments = _resampled_means(terms, seed)
        (first, second, cross) = np.split(moments[:-2], 3)
        (base_first, base_second) = moments[-2:]
    with np.errstate(divide="ignore", invalid="ignore"):
        shift = first / base_first
        variance = (second - 2 * shift * cross + shift**2 * base_second).clip(1e-300)
        pivots = np.sort(shift * abs(base_first) / np.sqrt(variance / (count - 1)), axis=1)
    # This is Student's quantile to within 0.001 at these sizes, and saves importing SciPy.
    student = _NORMAL + 2.45 / (count - 1)
    tail = RESAMPLES // 40
    error = residuals.std(1, ddof=1) / math.sqrt(count) / scale
    # A resample may miss the only examples that differ, which makes its pivot unbounded.
    farthest = np.abs(residuals).max(1) / scale
    below, above = (
        np.minimum(np.fmax(pivot, student) * error, farthest)
        for pivot in (pivots[:, -1 - tail], -pivots[:, tail])
    )
    return below, above


def _resampled_means(
    values: Float[np.ndarray, "quantity example"], seed: int
) -> Float[np.ndarray, "quantity resample"]:
    """Return the mean of each row in each bootstrap resample."""
    count = values.shape[1]
    if count <= _MOST_EXAMPLES_CACHED:
        # float32 takes half the time. Scaling first keeps small values from underflowing.
        scale = np.abs(values).max(1, keepdims=True).clip(1e-300)
        return scale * (_shares(count, seed, RESAMPLES) @ (values / scale).astype(np.float32).T).T
    blocks = (_shares.__wrapped__(count, seed + block, 10) for block in range(RESAMPLES // 10))
    return np.concatenate([values @ shares.T for shares in blocks], axis=1)


@lru_cache(maxsize=4)
def _shares(count: int, seed: int, resamples: int) -> Float[np.ndarray, "resample example"]:
    """Return each example's share of each bootstrap resample."""
    draws = np.random.default_rng(seed).integers(count, size=(resamples, count))
    return np.stack([np.bincount(row, minlength=count) for row in draws], dtype=np.float32) / count
