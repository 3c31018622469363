"""How well a yes-or-no outcome can be predicted for seeds that the forecast has not seen.

A forecast is made and scored inside cross-validation. Its p-value comes from permuting the outcomes
and doing all of that again, so it allows for having had many figures to choose from.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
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
    chosen: float | None = None
    """The share of the folds in which that figure was chosen."""


def forecast_from_figures(
    figures: Float[np.ndarray, "run figure"],
    outcomes: Sequence[bool],
    seeds: Sequence[int],
    cells: Sequence[Hashable],
    permutations: int = _PERMUTATIONS,
) -> Forecast:
    """Forecast from the single figure that best ranks the training folds' runs.

    A missing value counts as the figure's median. Outcomes are permuted within each cell, so `p`
    tests whether the figures say anything that the settings don't.
    """
    filled = np.where(np.isnan(figures), np.nanmedian(figures, axis=0), figures)
    choices: Counter[tuple[int, bool]] = Counter()

    def score(labels: Outcomes, is_tested: Mask) -> Float[np.ndarray, "permutation tested"]:
        ranks = stats.rankdata(filled[~is_tested], axis=0)
        # A rank sum's distance from its mean is proportional to the AUROC's distance from 0.5.
        separation = labels[:, ~is_tested] @ (ranks - ranks.mean(0))
        best = np.abs(separation).argmax(1)
        signs = np.sign(separation[np.arange(len(best)), best])
        choices[int(best[0]), bool(signs[0] > 0)] += 1
        return np.asarray(filled[is_tested].T[best] * signs[:, None])

    orders = _exchanging_seeds(seeds, cells, permutations)
    auroc, p = _tested(score, np.asarray(outcomes, dtype=float)[orders], seeds)
    (figure, is_rising), count = choices.most_common(1)[0]
    return Forecast(auroc, p, figure, is_rising, count / choices.total())


def forecast_from_cells(
    outcomes: Sequence[bool], seeds: Sequence[int], cells: Sequence[Hashable]
) -> Forecast:
    """Forecast from the share of each cell's runs in the training folds that reach the outcome."""
    members = np.array([[cell == other for other in dict.fromkeys(cells)] for cell in cells])

    def score(labels: Outcomes, is_tested: Mask) -> Float[np.ndarray, "permutation tested"]:
        seen = members[~is_tested]
        rates = (labels[:, ~is_tested] @ seen + 0.5) / (seen.sum(0) + 1)
        return np.asarray(rates @ members[is_tested].T)

    orders = _exchanging_cells(seeds, _PERMUTATIONS)
    return Forecast(*_tested(score, np.asarray(outcomes, dtype=float)[orders], seeds))


def _tested(score: Scorer, labels: Outcomes, seeds: Sequence[int]) -> tuple[Estimate, float]:
    """Cross-validate a scorer on the true and the permuted outcomes. Return its AUROC and p.

    Runs are compared only with others of their own fold, since each fold has its own forecast.
    """
    right = np.zeros(len(labels))
    pairs = np.zeros(len(labels))
    for is_tested in _folds(seeds):
        ranks = stats.rankdata(score(labels, is_tested), axis=1)
        held_out = labels[:, is_tested]
        reached = held_out.sum(1)
        right += (ranks * held_out).sum(1) - reached * (reached + 1) / 2
        pairs += reached * (is_tested.sum() - reached)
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


def _exchanging_seeds(
    seeds: Sequence[int], cells: Sequence[Hashable], count: int
) -> Int[np.ndarray, "permutation run"]:
    """Return the true order of the runs, and `count` orders in which whole seeds are exchanged.

    Two seeds are exchanged only if they have runs in the same cells, and then in all of those.
    """
    runs_of_seed: dict[int, dict[Hashable, int]] = defaultdict(dict)
    for run, (seed, cell) in enumerate(zip(seeds, cells, strict=True)):
        runs_of_seed[seed][cell] = run
    blocks: dict[frozenset[Hashable], list[dict[Hashable, int]]] = defaultdict(list)
    for runs in runs_of_seed.values():
        blocks[frozenset(runs)].append(runs)
    tables = [
        np.array([[runs[cell] for cell in own[0]] for runs in own]) for own in blocks.values()
    ]
    return _shuffling_rows(tables, len(seeds), count)


def _exchanging_cells(seeds: Sequence[int], count: int) -> Int[np.ndarray, "permutation run"]:
    """Return the true order of the runs, and `count` orders that shuffle the runs of each seed.

    The runs whose seed occurs only once are shuffled with one another.
    """
    runs = Counter(seeds)
    groups: dict[int | None, list[int]] = defaultdict(list)
    for run, seed in enumerate(seeds):
        groups[seed if runs[seed] > 1 else None].append(run)
    return _shuffling_rows([np.array(own)[:, None] for own in groups.values()], len(seeds), count)


def _shuffling_rows(
    tables: Sequence[Int[np.ndarray, "row column"]], runs: int, count: int
) -> Int[np.ndarray, "permutation run"]:
    """Return the true order of the runs, and `count` orders that shuffle each table's rows."""
    orders = np.tile(np.arange(runs), (count + 1, 1))
    rng = np.random.default_rng(1)
    for table in tables:
        orders[1:, table] = table[rng.random((count, len(table))).argsort(1)]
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
