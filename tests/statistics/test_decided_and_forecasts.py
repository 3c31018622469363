"""The decided share and forecasts, on planted processes whose true figures are known."""

import numpy as np
import pytest

from interp.statistics import decided_share as module
from interp.statistics.decided_share import FEWEST_BRANCHES, FEWEST_PARENTS, decided_share
from interp.statistics.prediction import FEWEST_OF_EACH, forecast_from_cells, forecast_from_figures
from interp.studies.branches.tables import outcome_rows

WALLS = 10


def walk(places, rng, steps):
    """Walk at random between absorbing ends. The chance of ending at WALLS is place / WALLS."""
    places = np.array(places)
    for _ in range(steps):
        if not (is_open := (places > 0) & (places < WALLS)).any():
            break
        places += is_open * rng.choice([-1, 1], places.shape)
    return places


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 8, 30])
def test_a_walks_decided_share_is_unbiased_and_covered_at_the_smallest_size(step, monkeypatch):
    monkeypatch.setattr(module, "_RESAMPLES", 300)
    rng = np.random.default_rng(step)
    truth = (walk([WALLS // 2] * 100_000, rng, step) / WALLS).var() / 0.25
    starts = walk(np.full((2000, FEWEST_PARENTS, 1), WALLS // 2), rng, step)
    ends = walk(starts.repeat(FEWEST_BRANCHES, 2), rng, 10**4) == WALLS
    found = np.array([decided_share(one.tolist()) for one in ends])
    value, low, high = found[~np.isnan(found[:, 0])].T
    assert abs(value.mean() - truth) < 0.04 and ((low <= truth) & (truth <= high)).mean() >= 0.95


@pytest.mark.parametrize("branches", [1, 4])
def test_a_walks_chance_is_unbiased_and_covered(branches):
    ends = walk(np.full((400, branches), 3), np.random.default_rng(0), 10**4) == WALLS
    same = {"event": None, "vary": "order", "changed": False, "outcome": "top", "end": 1}
    rows = [
        same | {"step": trial, "branch": index, "value": bool(value), "status": "trained"}
        for trial, own in enumerate(ends)
        for index, value in enumerate(own)
    ]
    table = outcome_rows(rows, [])
    assert np.mean([row["value"] for row in table]) == pytest.approx(0.3, abs=0.05)
    assert np.mean([row["low"] <= 0.3 <= row["high"] for row in table]) >= 0.95


def test_the_decided_share_is_the_intraclass_correlation_whatever_the_outcomes_type():
    values = np.random.default_rng(0).normal(size=(400, 1)) + np.random.default_rng(1).normal(
        size=(400, 3)
    )
    between, within = 3 * values.mean(1).var(ddof=1), values.var(1, ddof=1).mean()
    expected = (between - within) / (between + 2 * within)
    assert decided_share((1e6 + values).tolist()).value == pytest.approx(expected, abs=0.002)
    names = np.where(values[:20] > 0, "0.1", "none").tolist()
    assert decided_share(names).value == pytest.approx(
        decided_share((values[:20] > 0).tolist()).value
    )
    assert decided_share([[one] * 2 for one in "abcabc"]).value == 1
    assert np.isnan(decided_share([[True] * 2] * 9).value)
    assert np.isnan(decided_share(values[: FEWEST_PARENTS - 1].tolist()).value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("each", "cells", "within"), [(FEWEST_OF_EACH, 1, False), (10, 3, False), (10, 3, True)]
)
def test_two_hundred_figures_of_noise_are_announced_one_time_in_twenty(each, cells, within):
    """With several cells, a seed has the same figures and the same outcome in all of them."""
    rng = np.random.default_rng(0)
    seeds = np.tile(np.arange(2 * each), cells)
    labels = np.repeat(np.arange(cells), 2 * each).tolist() if within else None
    found = [
        forecast_from_figures(rng.normal(size=(2 * each, 200))[seeds], seeds % 2, seeds, labels, 39)
        for _ in range(120)
    ]
    # An exact test gives over 11 of 120 only one time in 60.
    assert sum(one.p <= 0.05 for one in found) <= 11
    assert np.mean([one.auroc.value for one in found]) == pytest.approx(0.5, abs=0.05)
    assert np.mean([one.auroc.low <= 0.5 <= one.auroc.high for one in found]) >= 0.9


def test_a_planted_figure_and_a_planted_cell_get_their_true_auroc():
    rng = np.random.default_rng(0)
    outcomes = np.arange(400) % 2
    figures = rng.normal(size=(400, 30))
    figures[:, 7] -= 2**0.5 * outcomes
    figures[::9, 3] = np.nan
    found = forecast_from_figures(figures, outcomes, range(400), None, 99)
    assert (found.figure, found.is_rising, found.p) == (7, False, 0.01)
    assert found.auroc.low < 0.8413 < found.auroc.high < found.auroc.low + 0.12
    cells = outcomes ^ (rng.random(400) < 0.2)
    by_cell = forecast_from_cells(outcomes, range(400), cells.tolist())
    assert by_cell.auroc.low < 0.8 < by_cell.auroc.high and by_cell.p < 0.01


def test_a_predictor_within_cells_is_found_despite_lost_runs_and_a_proxy_of_the_settings():
    rng = np.random.default_rng(0)
    cells, seeds = np.divmod(np.flatnonzero(rng.random(80) < 0.7), 10)
    outcomes = rng.random(len(cells)) < np.where(cells % 2, 0.8, 0.2)
    figures = np.stack([cells % 2, outcomes - 5 * (cells % 2)], axis=1) + rng.normal(
        0, 0.1, (len(cells), 2)
    )
    found = forecast_from_figures(figures, outcomes, seeds, cells.tolist(), 199)
    assert (found.figure, found.is_rising) == (1, True) and found.p <= 0.01
