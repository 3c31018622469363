"""Survival statistics of the step at which each seed reaches an event, which some never do."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from interp.statistics.intervals import Estimate
from interp.statistics.over_seeds import PERMUTATIONS, median_interval

Time = tuple[float | None, float]
"""One seed's observation: the step of the event, and the last step that was observed.

The first is None if the seed is censored, which means that it never reached the event.
"""
Times = Sequence[Time]


def _earliest(times: Times) -> Sequence[float]:
    """Return each seed's earliest possible time, which if censored is its last observed step."""
    return [end if step is None else step for step, end in times]


def _latest(times: Times) -> Sequence[float]:
    """Return each seed's latest possible time, which is infinite if it is censored."""
    return [math.inf if step is None else step for step, _ in times]


def median_time(times: Times) -> Estimate:
    """Return the Kaplan-Meier median, with the sign test's exact interval from six seeds on.

    If the median lies past the last observed step, it is NaN and the interval's upper end is
    infinite.
    """
    arrivals = [step for step, _ in times if step is not None]
    if not arrivals:
        return Estimate(math.nan)
    ends = [end for step, end in times if step is None]
    survival = stats.ecdf(stats.CensoredData(arrivals, right=ends)).sf
    crossed = survival.quantiles[survival.probabilities <= 0.5 + 1e-9]
    median = float(crossed[0]) if len(crossed) else math.nan
    return Estimate(median, *median_interval(_earliest(times), _latest(times)))


def median_delay(own: Times, baseline: Times) -> Estimate:
    """Return the median, over paired seeds, of the `own` time minus the `baseline` time.

    The median counts a censored seed as reaching the event at its last observed step. The interval
    allows for any later time, so either of its ends may be infinite.
    """
    if not own:
        return Estimate(math.nan)
    at_least = np.subtract(_earliest(own), _latest(baseline)).tolist()
    at_most = np.subtract(_latest(own), _earliest(baseline)).tolist()
    median = float(np.median(np.subtract(_earliest(own), _earliest(baseline))))
    return Estimate(median, *median_interval(at_least, at_most))


def median_speedup(own: Times, baseline: Times) -> Estimate:
    """Return the median, over paired seeds, of the `baseline` time divided by the `own` time.

    Censored seeds count as in `median_delay`. If any time is 0, the ratio is NaN.
    """
    if not own or min(*_earliest(own), *_earliest(baseline)) <= 0:
        return Estimate(math.nan)

    def logarithms(times: Times) -> Times:
        return [(None, math.log(end)) if t is None else (math.log(t), end) for t, end in times]

    return Estimate(*map(math.exp, median_delay(logarithms(baseline), logarithms(own))))


def censored_alike(first: Times, second: Times) -> tuple[Times, Times]:
    """Censor both groups at the earliest step at which any seed of either was censored.

    Otherwise one group could look faster or slower only because it was trained for longer.
    """
    horizon = min((end for step, end in (*first, *second) if step is None), default=math.inf)

    def cut(times: Times) -> Times:
        return [(None if step is None or step > horizon else step, horizon) for step, _ in times]

    return cut(first), cut(second)


def log_rank(first: Times, second: Times) -> float:
    """Return the p-value of the log-rank test that two groups reach an event equally fast.

    It comes from permuting the seeds between the groups. The usual large-sample p-value is four
    times too small on five seeds against five.
    """
    first, second = censored_alike(first, second)
    steps = np.array([math.inf if step is None else step for step, _ in (*first, *second)])
    if not (first and second) or np.isinf(steps).all():
        return np.nan
    # A seed's score is 1 if it reached the event, minus its cumulative hazard.
    arrivals, counts = np.unique(steps[np.isfinite(steps)], return_counts=True)
    waiting = len(steps) - np.searchsorted(np.sort(steps), arrivals)
    hazard = np.append(0, np.cumsum(counts / waiting))
    scores = np.isfinite(steps) - hazard[np.searchsorted(arrivals, steps, side="right")]
    # SciPy needs two seeds on each side. With one, each seed in turn is a whole permutation.
    if min(len(first), len(second)) == 1:
        lone = scores[0 if len(first) == 1 else -1]
        return float(np.mean(np.abs(scores) >= abs(lone) - 1e-9))
    test = stats.permutation_test(
        np.split(scores, [len(first)]),
        lambda own, other, axis: np.abs(own.sum(axis)).round(9),
        alternative="greater",
        n_resamples=PERMUTATIONS,
        batch=1000,
        random_state=0,
    )
    return float(test.pvalue)
