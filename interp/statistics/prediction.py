"""How well a yes-or-no outcome can be predicted for seeds that the forecast has not seen.

A forecast is made and scored inside cross-validation. Its p-value comes from permuting the outcomes
and doing all of that again, so it allows for having had many figures to choose from.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import optimize, stats

from interp.statistics.intervals import Estimate

FEWEST_OF_EACH = 5
"""How many seeds must reach the outcome, and how many must miss it, for a forecast."""
_FOLDS = 5
_REPEATS = 10
_PERMUTATIONS = 999
_Z_95 = 1.96

Outcomes = Float[np.ndarray, "permutation run"]
"""Outcomes as 0 or 1. The first row has the true ones, and each other row a permutation."""
Mask = Bool[np.ndarray, " run"]
Groups = Bool[np.ndarray, "group run"]
Scorer = Callable[[Outcomes, Mask], Float[np.ndarray, "permutation tested"]]
"""Learns from the runs outside a mask, and returns a score for each run inside it."""


@dataclass(frozen=True)
class Forecast:
    auroc: Estimate
    """The chance that an unseen run with the outcome gets a higher score than one without."""
    p: float
    figure: int | None = None
    """The index of the figure that was chosen most often."""
    is_rising: bool | None = None
    """Whether higher values of that figure foretell the outcome."""


def forecast_from_figures(
    figures: Float[np.ndarray, "run figure"],
    outcomes: Sequence[bool],
    seeds: Sequence[int],
    cells: Sequence[Hashable] | None = None,
    permutations: int = _PERMUTATIONS,
) -> Forecast:
    """Forecast from the single figure that best ranks the training folds' runs.

    A missing value counts as the figure's median. With `cells`, a run is ranked against, compared
    with and permuted with only the runs of its own cell. The forecast then says what the figures
    add to the settings.
    """
    groups = _members(cells or [None] * len(seeds))
    filled = np.where(np.isnan(figures), np.nanmedian(figures, axis=0), figures)
    choices: Counter[tuple[int, bool]] = Counter()

    def score(labels: Outcomes, is_tested: Mask) -> Float[np.ndarray, "permutation tested"]:
        # A rank sum's distance from its mean is proportional to the AUROC's distance from 0.5.
        separation = np.zeros((len(labels), filled.shape[1]))
        for seen in (own for own in groups & ~is_tested if own.any()):
            ranks = stats.rankdata(filled[seen], axis=0)
            separation += labels[:, seen] @ (ranks - ranks.mean(0)) / (len(ranks) + 1)
        best = np.abs(separation.round(9)).argmax(1)
        signs = np.sign(separation.round(9)[np.arange(len(best)), best])
        choices[int(best[0]), bool(signs[0] > 0)] += 1
        return np.asarray(filled[is_tested].T[best] * signs[:, None])

    auroc, p = _tested(score, outcomes, seeds, groups, permutations)
    return Forecast(auroc, p, *choices.most_common(1)[0][0])


def forecast_from_cells(
    outcomes: Sequence[bool], seeds: Sequence[int], cells: Sequence[Hashable]
) -> Forecast:
    """Forecast from the share of each cell's runs in the training folds that reach the outcome."""
    members = _members(cells).T

    def score(labels: Outcomes, is_tested: Mask) -> Float[np.ndarray, "permutation tested"]:
        seen = members[~is_tested]
        rates = (labels[:, ~is_tested] @ seen + 0.5) / (seen.sum(0) + 1)
        return np.asarray(rates @ members[is_tested].T)

    return Forecast(*_tested(score, outcomes, seeds, _members([None] * len(seeds)), _PERMUTATIONS))


def _members(cells: Sequence[Hashable]) -> Groups:
    return np.array([[cell == one for cell in cells] for one in dict.fromkeys(cells)])


def _tested(
    score: Scorer, outcomes: Sequence[bool], seeds: Sequence[int], groups: Groups, permutations: int
) -> tuple[Estimate, float]:
    """Cross-validate a scorer on the true and on permuted outcomes. Return its AUROC and p.

    A run is compared only with those of its own group, and of its own fold, since each fold has its
    own forecast. Both figures are NaN if no two such runs differ in their outcome.
    """
    labels = np.asarray(outcomes, dtype=float)[_orders(seeds, groups, permutations)]
    right = np.zeros(len(labels))
    pairs = np.zeros(len(labels))
    for is_tested in _folds(seeds):
        scores = score(labels, is_tested)
        for own in (own for own in groups[:, is_tested] if own.sum() > 1):
            held_out = labels[:, is_tested][:, own]
            reached = held_out.sum(1)
            ranks = stats.rankdata(scores[:, own], axis=1)
            right += (ranks * held_out).sum(1) - reached * (reached + 1) / 2
            pairs += reached * (own.sum() - reached)
    if not pairs[0]:
        return Estimate(math.nan), math.nan
    aurocs = np.divide(right, pairs, out=np.full(len(labels), 0.5), where=pairs > 0)
    p = float(np.mean(aurocs >= aurocs[0] - 1e-12))
    without, with_it = (len(set(np.compress(labels[0] == kind, seeds))) for kind in (0, 1))
    return _with_interval(float(aurocs[0]), without, with_it, float(aurocs[1:].var())), p


def _folds(seeds: Sequence[int]) -> Iterator[Mask]:
    """Yield which runs each fold tests. Runs with one seed stay together, as they share a start."""
    distinct, index = np.unique(seeds, return_inverse=True)
    folds = min(_FOLDS, len(distinct))
    rng = np.random.default_rng(0)
    for _ in range(_REPEATS):
        fold_of_run = rng.permutation(len(distinct))[index] % folds
        yield from (fold_of_run == fold for fold in range(folds))


def _orders(seeds: Sequence[int], groups: Groups, count: int) -> Int[np.ndarray, "permutation run"]:
    """Return the true order of the runs, and `count` permutations within each group.

    The runs of one seed are not independent, so they move together: a permutation puts the seeds
    in one random order, and sorts every group by that. Runs with the same seed are shuffled.
    """
    distinct, index = np.unique(seeds, return_inverse=True)
    rng = np.random.default_rng(1)
    places = rng.random((count, len(distinct))).argsort(1)[:, index] + rng.random(
        (count, len(index))
    )
    orders = np.tile(np.arange(len(index)), (count + 1, 1))
    for group in groups:
        runs = np.flatnonzero(group)
        runs = runs[index[runs].argsort(kind="stable")]
        orders[1:, runs] = runs[places[:, runs].argsort(1)]
    return orders


def _with_interval(auroc: float, missed: int, reached: int, null_variance: float) -> Estimate:
    """Add Newcombe's score interval (Statistics in Medicine 25, 2006) to a cross-validated AUROC.

    Choosing a figure adds variance. So the interval is widened by as much as the AUROC varies more
    under permuted outcomes than that of a fixed figure would.
    """

    def variance(area: float) -> float:
        size = (missed + reached) / 2 - 1
        factor = 1 + size * ((1 - area) / (2 - area) + area / (1 + area))
        return area * (1 - area) * factor / (missed * reached)

    widening = max(1, null_variance / variance(0.5))

    def excess(area: float) -> float:
        return abs(area - auroc) - _Z_95 * math.sqrt(widening * variance(area))

    inside = min(max(auroc, 1e-9), 1 - 1e-9)
    low, high = (
        float(optimize.brentq(excess, inside, end)) if excess(end) > 0 else end
        for end in (0.0, 1.0)
    )
    return Estimate(auroc, low, high)
