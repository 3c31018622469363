"""The decided share: how much of an outcome's variance is settled when training is branched.

Several parents each have several branches. The share is 1 minus the variance among the branches of
one parent, divided by the variance among branches of different parents. With equally many branches
for each parent, that is the intraclass correlation of a one-way ANOVA.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.statistics.intervals import Estimate

FEWEST_PARENTS = 6
FEWEST_BRANCHES = 2
_RESAMPLES = 2000
_TAIL = 0.025


def decided_share(families: Sequence[Sequence[Any]]) -> Estimate:
    """Return the decided share with its 95% interval, given each parent's branches' outcomes.

    Outcomes are numbers, yes or no, or names. The share is NaN if there are too few parents with
    two branches or more, or if all outcomes are the same.

    The estimate has the jackknife's correction for the number of parents. It is not cut off at 0,
    since that would bias it. The interval resamples whole parents, with the Bayesian bootstrap. As
    Gaffke's interval does, it allows for one more parent of a kind that the sample may have missed.
    """
    points = _as_points([family for family in families if len(family) >= FEWEST_BRANCHES])
    if len(points) < FEWEST_PARENTS or not np.ptp(np.concatenate(points), axis=0).any():
        return Estimate(math.nan)
    moments = np.array([_moments(family) for family in points])
    count = len(points)
    whole = _shares(moments, np.ones((1, count)))[0]
    without_one = _shares(moments, 1 - np.eye(count))
    corrected = count * whole - (count - 1) * without_one.mean()
    value = float(min(corrected, 1) if np.isfinite(corrected) else whole)

    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, count + 1))

    def quantile_with(missed: Float[np.ndarray, "branch axis"], level: float) -> float:
        return float(np.quantile(_shares(np.vstack([moments, _moments(missed)]), weights), level))

    first, second = _extremes(np.concatenate(points))
    size = max(map(len, points))
    low = quantile_with(np.array([first, second] * size)[:size], _TAIL)
    high = max(quantile_with(np.array([end, end]), 1 - _TAIL) for end in (first, second))
    return Estimate(value, max(0.0, min(low, value)), min(1.0, max(high, value, 0.0)))


def _as_points(families: Sequence[Sequence[Any]]) -> list[Float[np.ndarray, "branch axis"]]:
    """Turn each outcome into a vector. Names become one-hot, and so are all equally far apart."""
    outcomes = [outcome for family in families for outcome in family]
    if names := sorted({outcome for outcome in outcomes if isinstance(outcome, str)}):
        return [np.eye(len(names))[[names.index(one) for one in family]] for family in families]
    centre = np.mean(outcomes) if outcomes else 0
    return [np.array(family, dtype=float)[:, None] - centre for family in families]


def _extremes(points: Float[np.ndarray, "branch axis"]) -> Float[np.ndarray, "2 axis"]:
    """Return the lowest and the highest number, or the rarest and the commonest name."""
    if points.shape[1] == 1:
        return np.array([points.min(0), points.max(0)])
    return np.eye(points.shape[1])[points.sum(0).argsort()[[0, -1]]]


def _moments(family: Float[np.ndarray, "branch axis"]) -> Float[np.ndarray, " moment"]:
    """Return one parent's unbiased variance, its mean square, and then its mean."""
    variance = family.var(axis=0, ddof=1).sum()
    return np.array([variance, (family**2).sum(1).mean(), *family.mean(0)])


def _shares(
    moments: Float[np.ndarray, "parent moment"], weights: Float[np.ndarray, "sample parent"]
) -> Float[np.ndarray, " sample"]:
    """Return the decided share under each weighting of the parents, or NaN where nothing varies."""
    variances, squares, means = moments[:, 0], moments[:, 1], moments[:, 2:]
    weights = weights / weights.sum(1, keepdims=True)
    # Half the mean squared distance between two branches, over all pairs of different parents.
    all_pairs = weights @ squares - ((weights @ means) ** 2).sum(1)
    same_parent = weights**2 @ (squares - (means**2).sum(1))
    total = (all_pairs - same_parent) / (1 - (weights**2).sum(1))
    return np.asarray(
        1 - weights @ variances / np.where(total > 1e-12 * squares.mean(), total, np.nan)
    )
