"""Statistics whose unit is the seed. Intervals are 95%, and tests two-sided.

What the seeds are too few to support is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

Times = Sequence[tuple[float | None, float]]
"""For each seed, the step of an event or None, and the step at which watching ended."""

FEWEST_FOR_MEANS = 3
"""With two seeds that each succeed or fail outright, the t-test errs one time in eight."""
FEWEST_FOR_MEDIANS = 6
"""Five seeds all lie on one side of the true median one time in 16, which is more than 5%."""
_PERMUTATIONS = 19_999
"""Enough to list every split of 8 seeds against 8. Larger cells get this many random splits."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    if not trials:
        return np.nan, np.nan
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def newcombe(first: Sequence[bool], second: Sequence[bool]) -> tuple[float, float, float]:
    """The first rate minus the second, with Newcombe's interval, which joins Wilson's two."""
    if not (first and second):
        return np.nan, np.nan, np.nan
    rate, other = sum(first) / len(first), sum(second) / len(second)
    low, high = wilson(sum(first), len(first))
    other_low, other_high = wilson(sum(second), len(second))
    below = math.hypot(rate - low, other_high - other)
    above = math.hypot(high - rate, other - other_low)
    return rate - other, rate - other - below, rate - other + above


def fisher(first: Sequence[bool], second: Sequence[bool]) -> float:
    if not (first and second):
        return np.nan
    table = [[sum(group), len(group) - sum(group)] for group in (first, second)]
    return float(stats.fisher_exact(table).pvalue)


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and Student's interval around it."""
    mean = float(np.mean(values)) if len(values) else np.nan
    if not _shows_spread(values):
        return mean, np.nan, np.nan
    reach = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return mean, mean - reach, mean + reach


def ratio_interval(pairs: Sequence[tuple[float, float]]) -> tuple[float, float, float]:
    """The geometric mean of the pairs' ratios, with its interval. Undefined if any value is 0."""
    if not all(top > 0 and bottom > 0 for top, bottom in pairs):
        return np.nan, np.nan, np.nan
    ratio, low, high = np.exp(mean_interval([np.log(top / bottom) for top, bottom in pairs]))
    return float(ratio), float(low), float(high)


def paired_test(differences: Sequence[float]) -> float:
    """The paired t-test's p."""
    if len(differences) >= FEWEST_FOR_MEANS and not np.any(differences):
        return 1.0
    return float(stats.ttest_1samp(differences, 0).pvalue) if _shows_spread(differences) else np.nan


def _shows_spread(values: Sequence[float]) -> bool:
    """A few equal values don't show that the next seed would give the same."""
    return len(values) >= FEWEST_FOR_MEANS and bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. Undefined ones stay so, and don't count toward the family."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full_like(p, np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(value) for value in adjusted]


def median_time(times: Times) -> tuple[float, float, float]:
    """The Kaplan-Meier median, and the sign test's exact interval, which lies between two seeds.

    A censored seed counts as arriving at once for the lower end, and as never arriving for the
    upper. What lies past the end of watching is NaN.
    """
    arrivals = sorted(step for step, _ in times if step is not None)
    if not arrivals:
        return np.nan, np.nan, np.nan
    ends = [end for step, end in times if step is None]
    survival = stats.ecdf(stats.CensoredData(arrivals, right=ends)).sf
    crossed = survival.quantiles[survival.probabilities <= 0.5 + 1e-9]
    median = float(crossed[0]) if len(crossed) else np.nan
    if len(times) < FEWEST_FOR_MEDIANS:
        return median, np.nan, np.nan
    rank = int(stats.binom.ppf(0.025, len(times), 0.5))
    low, high = sorted(arrivals + ends)[rank - 1], (arrivals + [np.nan] * len(ends))[-rank]
    return median, float(low), float(high)


def watched_alike(first: Times, second: Times) -> tuple[Times, Times]:
    """Both sets of seeds, censored where watching first ended for a seed that had not arrived.

    Without this, a cell could look faster or slower than another for its budget alone.
    """
    horizon = min((end for step, end in (*first, *second) if step is None), default=math.inf)

    def cut(times: Times) -> Times:
        return [(None if step is None or step > horizon else step, horizon) for step, _ in times]

    return cut(first), cut(second)


def log_rank(first: Times, second: Times) -> float:
    """The log-rank test's p, from the ways to split the seeds in two.

    The usual large-sample p is four times too small on five seeds against five.
    """
    first, second = watched_alike(first, second)
    steps = np.array([math.inf if step is None else step for step, _ in (*first, *second)])
    if not (first and second) or np.isinf(steps).all():
        return np.nan
    # A seed's score is whether it arrived, less the hazard that it lived through.
    arrivals, counts = np.unique(steps[np.isfinite(steps)], return_counts=True)
    waiting = len(steps) - np.searchsorted(np.sort(steps), arrivals)
    hazard = np.append(0, np.cumsum(counts / waiting))
    scores = np.isfinite(steps) - hazard[np.searchsorted(arrivals, steps, side="right")]
    # SciPy wants two seeds on each side. A lone seed is simply each seed in turn.
    if min(len(first), len(second)) == 1:
        lone = scores[0 if len(first) == 1 else -1]
        return float(np.mean(np.abs(scores) >= abs(lone) - 1e-9))
    test = stats.permutation_test(
        np.split(scores, [len(first)]),
        lambda own, other, axis: np.abs(own.sum(axis)).round(9),
        alternative="greater",
        n_resamples=_PERMUTATIONS,
        batch=1000,
        random_state=0,
    )
    return float(test.pvalue)
