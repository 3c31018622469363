"""Intervals and tests in which each seed is one sample. Intervals are 95%, tests two-sided.

Seeds often succeed or fail outright, and a few seeds can miss one outcome altogether. So nothing
here assumes a shape for their distribution. A figure is NaN if there are too few seeds for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy import interpolate, optimize, special, stats

from interp.statistics.intervals import Estimate

FEWEST_FOR_MEDIANS = 6
"""The fewest seeds that give a median an interval.

Five seeds all lie on one side of the true median one time in 16, which is more than 5%.
"""
PERMUTATIONS = 19_999
"""A permutation test is exact up to this many rearrangements, and otherwise samples this many."""
_TAIL = 0.025
_MOST_POINTS = 2000
"""The work of `bounded_mean` is quadratic, so more seeds than this are averaged in groups first.
The groups' means have the same bounds and the same true mean as the seeds."""
_LEVELS = (np.arange(2000) + 0.5) / 2000
"""Evenly spaced quantile levels, over which `_lowest_difference` averages."""


def rate(successes: int, trials: int) -> Estimate:
    """Return the share of successes, with the exact interval of Clopper and Pearson."""
    if not trials:
        return Estimate(math.nan)
    failures = trials - successes
    low = stats.beta.ppf(_TAIL, successes, failures + 1) if successes else 0
    high = stats.beta.isf(_TAIL, successes + 1, failures) if failures else 1
    return Estimate(successes / trials, float(low), float(high))


def rate_difference(first: Sequence[bool], second: Sequence[bool]) -> Estimate:
    """Return the success rate of the `first` group minus that of the `second`.

    The interval melds the two rates' exact intervals (Fay, Proschan and Brittain, 2015). It
    excludes zero exactly when Fisher's one-sided test has a p-value under 0.025.
    """
    if not (first and second):
        return Estimate(math.nan)
    own = sum(first), len(first)
    other = sum(second), len(second)
    difference = own[0] / own[1] - other[0] / other[1]
    return Estimate(difference, _lowest_difference(*own, *other), -_lowest_difference(*other, *own))


@cache
def _lowest_difference(wins: int, trials: int, other_wins: int, other_trials: int) -> float:
    """Return the 2.5% quantile of the difference between two beta distributions.

    The first gives the lower end of one rate's exact interval, and the second the upper end of the
    other's. With no wins the first is always 0, and with no losses the second is always 1.
    """
    if wins == 0:
        return -rate(other_wins, other_trials).high
    if other_wins == other_trials:
        return rate(wins, trials).low - 1
    others = special.betaincinv(other_wins + 1, other_trials - other_wins, _LEVELS)

    def excess(difference: float) -> float:
        below = special.betainc(wins, trials - wins + 1, (others + difference).clip(0, 1))
        return float(below.mean()) - _TAIL

    return float(optimize.brentq(excess, -1, 1, xtol=1e-9))


def fisher(first: Sequence[bool], second: Sequence[bool]) -> float:
    """Return the p-value of Fisher's exact test that two groups succeed at the same rate."""
    if not (first and second):
        return np.nan
    table = [[sum(group), len(group) - sum(group)] for group in (first, second)]
    return float(stats.fisher_exact(table).pvalue)


def bounded_mean(values: Sequence[float], low: float = 0.0, high: float = 1.0) -> Estimate:
    """Return the mean of values that must lie in [low, high], such as accuracies.

    The interval is that of Gaffke, and of Learned-Miller and Thomas (arXiv:1905.06208). It allows
    for one more seed, at the bound, that the sample may have missed. On values of 0 and 1 it is
    Clopper and Pearson's interval.
    """
    if not len(values):
        return Estimate(math.nan)
    points = np.asarray(values, dtype=float)
    if (size := math.ceil(len(points) / _MOST_POINTS)) > 1:
        points = np.array([group.mean() for group in np.array_split(points, len(points) // size)])
    lower_end = _lower_quantile(np.append(points, low))
    upper_end = -_lower_quantile(-np.append(points, high))
    return Estimate(float(np.mean(values)), lower_end, upper_end + 0.0)


def _lower_quantile(points: Float[np.ndarray, " point"]) -> float:
    """Return the 2.5% quantile of the mean of `points`, under weights from a flat Dirichlet.

    That mean's density is the B-spline whose knots are the points (Curry and Schoenberg, 1966). Its
    integral is a spline of one degree more, so the quantile needs no random draws.
    """
    lowest = float(points.min())
    width = float(np.ptp(points))
    if width == 0:
        return lowest
    count = len(points)
    knots = np.concatenate([[-1] * count, np.sort(points - lowest) / width, [2] * count])
    chance_below = interpolate.BSpline(knots, np.repeat([0.0, 1.0], count), count - 1)
    quantile = optimize.brentq(lambda x: chance_below(x) - _TAIL, 0, 1, xtol=1e-9)
    return lowest + width * float(quantile)


def standard_deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation, or NaN for fewer than two seeds."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan


def median(values: Sequence[float]) -> Estimate:
    """Return the median, with the sign test's exact interval from six seeds on."""
    if not len(values):
        return Estimate(math.nan)
    return Estimate(float(np.median(values)), *median_interval(values, values))


def median_interval(at_least: Sequence[float], at_most: Sequence[float]) -> tuple[float, float]:
    """Return the sign test's interval for a median, where each value is known only to a range.

    The value of seed i is at least `at_least[i]` and at most `at_most[i]`, either of which may be
    infinite. An end of the interval that the ranges leave open is infinite too.
    """
    if len(at_least) < FEWEST_FOR_MEDIANS:
        return math.nan, math.nan
    rank = int(stats.binom.ppf(_TAIL, len(at_least), 0.5))
    return float(sorted(at_least)[rank - 1]), float(sorted(at_most)[-rank])


def sign_flip_test(differences: Sequence[float]) -> float:
    """Return the p-value of a sign-flip permutation test that paired differences centre on zero.

    It is the share of sign flips whose sum is at least as far from zero as the observed sum. The
    test is exact if the setting under test changes nothing. With n seeds, p is at least 2 / 2**n.
    """
    if not len(differences):
        return math.nan
    moved = np.sort([difference for difference in differences if difference != 0])
    is_listed = 2 ** len(moved) <= PERMUTATIONS
    rng = np.random.default_rng(0)
    sums = np.zeros(1 if is_listed else PERMUTATIONS)
    for difference in moved:
        if is_listed:
            sums = np.concatenate([sums + difference, sums - difference])
        else:
            sums += np.where(rng.random(PERMUTATIONS) < 0.5, difference, -difference)
    if not is_listed:
        sums = np.append(sums, moved.sum())
    rounding = 1e-9 * np.abs(moved).sum()
    return float(np.mean(np.abs(sums) >= abs(moved.sum()) - rounding))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values. A NaN stays NaN, and doesn't count as a test."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full_like(p, np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(value) for value in adjusted]
