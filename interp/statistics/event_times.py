"""Statistics of the step at which each seed reaches an event, where some seeds never do."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from interp.statistics.intervals import Estimate
from interp.statistics.over_seeds import PERMUTATIONS, median_interval

Time = tuple[float | None, float]
"""A seed's step of an event, or None if it was censored, and the step at which watching ended."""
Times = Sequence[Time]


def _earliest(times: Times) -> Sequence[float]:
    """A censored seed arrives no earlier than the step at which watching ended."""
    return [end if step is None else step for step, end in times]


def _latest(times: Times) -> Sequence[float]:
    return [math.inf if step is None else step for step, _ in times]


def median_time(times: Times) -> Estimate:
    """The Kaplan-Meier median, with the sign test's exact interval from six seeds on.

    The median is NaN if it lies past the end of watching, and the interval's upper end infinite.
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
    """The median, over paired seeds, of `own` time minus the `baseline` time.

    The median counts a censored seed as arriving when watching ended. The interval allows for any
    later arrival, so an end of it may be infinite.
    """
    if not own:
        return Estimate(math.nan)
    at_least = np.subtract(_earliest(own), _latest(baseline)).tolist()
    at_most = np.subtract(_latest(own), _earliest(baseline)).tolist()
    median = float(np.median(np.subtract(_earliest(own), _earliest(baseline))))
    return Estimate(median, *median_interval(at_least, at_most))


def median_speedup(own: Times, baseline: Times) -> Estimate:
    """The median, over paired seeds, of the `baseline` time divided by `own` time.

    Censored seeds count as in `median_delay`. If any time is 0, the ratio is undefined.
    """
    if not own or min(*_earliest(own), *_earliest(baseline)) <= 0:
        return Estimate(math.nan)

    def logarithms(times: Times) -> Times:
        return [(None, math.log(end)) if t is None else (math.log(t), end) for t, end in times]

    return Estimate(*map(math.exp, median_delay(logarithms(baseline), logarithms(own))))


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
        n_resamples=PERMUTATIONS,
        batch=1000,
        random_state=0,
    )
    return float(test.pvalue)
