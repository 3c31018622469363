"""Statistics whose unit is the seed. Intervals are 95%, and tests two-sided."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

Times = Sequence[tuple[float | None, float]]
"""For each seed, the step of an event or None, and the step at which watching ended."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    if not trials:
        return np.nan, np.nan
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def fisher(first: Sequence[bool], second: Sequence[bool]) -> float:
    table = [[sum(group), len(group) - sum(group)] for group in (first, second)]
    return float(stats.fisher_exact(table).pvalue)


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and Student's interval around it."""
    if len(values) < 2:
        return (values[0] if len(values) else np.nan), np.nan, np.nan
    mean, reach = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(mean), float(mean - reach), float(mean + reach)


def ratio_interval(pairs: Sequence[tuple[float, float]]) -> tuple[float, float, float]:
    """The geometric mean of the pairs' ratios, with its interval. Undefined if any value is 0."""
    if not all(top > 0 and bottom > 0 for top, bottom in pairs):
        return np.nan, np.nan, np.nan
    ratio, low, high = np.exp(mean_interval([np.log(top / bottom) for top, bottom in pairs]))
    return float(ratio), float(low), float(high)


def paired_test(differences: Sequence[float]) -> float:
    """The paired t-test's p. Differences with no spread give it nothing to judge by."""
    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return 1.0 if len(differences) > 1 and not np.any(differences) else np.nan
    return float(stats.ttest_1samp(differences, 0).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. Undefined ones stay so, and don't count toward the family."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full_like(p, np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(value) for value in adjusted]


def median_time(times: Times) -> tuple[float, float, float]:
    """The Kaplan-Meier median with its interval. What lies past the end of watching is NaN."""
    if not any(step is not None for step, _ in times):
        return np.nan, np.nan, np.nan
    survival = stats.ecdf(_censored(times)).sf
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        band = survival.confidence_interval(method="log-log")

    def crossing(curve: np.ndarray) -> float:
        # The band is undefined once every seed has had the event.
        below = np.flatnonzero((curve <= 0.5 + 1e-9) | (survival.probabilities == 0))
        return float(survival.quantiles[below[0]]) if len(below) else np.nan

    curves = (survival.probabilities, band.low.probabilities, band.high.probabilities)
    median, low, high = map(crossing, curves)
    return (median, low, high) if len(times) > 1 else (median, np.nan, np.nan)


def log_rank(first: Times, second: Times) -> float:
    if not any(step is not None for step, _ in (*first, *second)):
        return np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(stats.logrank(_censored(first), _censored(second)).pvalue)


def _censored(times: Times) -> stats.CensoredData:
    seen = [step for step, _ in times if step is not None]
    return stats.CensoredData(seen, right=[end for step, end in times if step is None])
