"""A study's figures over seeds, on cases whose right values are known."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from planted import EASY_TASK, TINY, column
from scipy import stats

import interp
from interp.statistics import event_times, over_seeds
from interp.studies import presets

SETTINGS = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
EASY = f'seeds = 2\n{SETTINGS}\ntask.name = "easy.py:Easy"\ntrain.lr = 0.01\ntrain.steps = 80\n'


def seeds(figure, **arms):
    """A per-seed file with one figure. None is a blank cell, and `failed` a failed seed."""
    lines = [f"arm,seed,status,ever,final,budget,{figure}"]
    for arm, values in arms.items():
        for seed, value in enumerate(values):
            rest = f"complete,true,true,1000,{'' if value is None else value}"
            lines.append(f"{arm},{seed},{'failed,,,,' if value == 'failed' else rest}")
    Path("seeds.csv").write_text("\n".join(lines))
    return "seeds.csv"


def compared(figure, **arms):
    return interp.compare(seeds(figure, **arms), measures=[figure]).rows[0]


def study(text):
    Path("easy.py").write_text(EASY_TASK)
    Path("s.toml").write_text(text)
    return interp.run_study("s.toml", workers=1)


def test_textbook_values():
    assert over_seeds.rate(20, 30)[1:] == pytest.approx(stats.binomtest(20, 30).proportion_ci())
    assert over_seeds.fisher([True] * 8 + [False] * 2, [True] + [False] * 5) == pytest.approx(
        0.03497, abs=1e-5
    )
    assert over_seeds.holm([0.01, 0.04, np.nan, 0.03, 0.005]) == pytest.approx(
        [0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True
    )
    assert over_seeds.median(range(1, 11)) == (5.5, 2, 9)


@pytest.mark.parametrize(("wins", "trials"), [(0, 1), (1, 3), (8, 8), (1, 500)])
def test_a_bounded_mean_of_ones_and_zeros_has_the_exact_interval_of_a_rate(wins, trials):
    values = [1] * wins + [0] * (trials - wins)
    assert over_seeds.bounded_mean(values) == pytest.approx(over_seeds.rate(wins, trials), abs=1e-7)


@pytest.mark.parametrize("count", [1, 7, 2500])
def test_a_bounded_mean_against_drawing_the_dirichlet_weights(count):
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 0.5, count)
    weights = rng.dirichlet(np.ones(count + 1), min(400_000, 10**7 // count))
    low = np.quantile(weights @ np.append(values, -1), 0.025)
    high = np.quantile(weights @ np.append(values, 1), 0.975)
    assert over_seeds.bounded_mean(values, -1, 1)[1:] == pytest.approx((low, high), abs=0.004)


def test_a_difference_of_rates_against_drawing_from_the_two_beta_distributions():
    rng = np.random.default_rng(0)
    low = np.quantile(rng.beta(7, 4, 10**6) - rng.beta(3, 4, 10**6), 0.025)
    high = np.quantile(rng.beta(8, 3, 10**6) - rng.beta(2, 5, 10**6), 0.975)
    found = over_seeds.rate_difference([True] * 7 + [False] * 3, [True] * 2 + [False] * 4)
    assert found == pytest.approx((0.7 - 1 / 3, low, high), abs=0.003)


@pytest.mark.parametrize("count", [5, 16])
def test_the_sign_flip_test_against_listing_every_flip(count):
    differences = np.random.default_rng(0).normal(0.4, 1, count).round(1)
    flips = np.array(list(itertools.product((1, -1), repeat=count)))
    listed = np.mean(np.abs(flips @ differences) >= abs(differences.sum()) - 1e-9)
    assert over_seeds.sign_flip_test(differences) == pytest.approx(listed, abs=0.006)


def test_only_a_bounded_figure_has_an_interval_for_its_mean():
    values = [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]
    (accuracy,) = interp.summarise(seeds("test_accuracy", a=values)).rows
    assert 0 < accuracy["test_accuracy_low"] < 0.4 < accuracy["test_accuracy_high"] < 1
    (loss,) = interp.summarise(seeds("test_loss", a=values)).rows
    assert loss["test_loss_low"] is loss["test_loss_high"] is None
    ends = ("", "_sd", "_median", "_median_low", "_median_high")
    assert [loss[f"test_loss{end}"] for end in ends] == pytest.approx(
        [0.4, np.std(values, ddof=1), 0.35, 0.1, 0.9]
    )
    (percent,) = interp.summarise(seeds("test_accuracy", a=[0.5, 99])).rows
    assert percent["test_accuracy_high"] is None


@pytest.mark.parametrize(("ours", "theirs"), [(3, 3), (5, 5), (8, 8), (1, 4)])
def test_seeds_that_all_come_first_have_the_p_of_that_split(ours, theirs):
    row = compared("onset_step", a=[None] * theirs, b=range(100, 100 + ours))
    assert row["p"] == pytest.approx((1 + (ours == theirs)) / math.comb(ours + theirs, ours))


def test_with_many_seeds_the_permutation_test_is_the_usual_log_rank_test():
    steps = np.random.default_rng(0).exponential([[300], [400]], (2, 80)).round()
    times = [[(t if t <= 600 else None, 600) for t in own] for own in steps]
    usual = stats.logrank(
        *(stats.CensoredData.right_censored(s.clip(0, 600), s > 600) for s in steps)
    )
    assert event_times.log_rank(*times) == pytest.approx(usual.pvalue, abs=0.01)


def test_a_difference_of_rates_stays_possible_and_uncertain():
    every, some = (compared("full", a=[False] * 3, b=[True, True, last]) for last in (True, False))
    assert [every[key] for key in ("difference", "low", "high")] == pytest.approx(
        [1, 0.5 ** (1 / 6) - 1, 1], abs=1e-4
    )
    assert -1 < some["low"] < every["low"] and some["high"] < 1


def test_a_run_that_never_gets_there_is_censored_not_dropped():
    assert event_times.median_time([(10, 99), (20, 99), (30, 99)])[0] == 20
    assert event_times.median_time([(10, 99), (20, 99), (30, 99), (None, 99), (None, 99)])[0] == 30
    assert np.isnan(event_times.median_time([(10, 99), (None, 99), (None, 99)])[0])
    assert event_times.median_time([(step, 99) for step in range(1, 11)]) == (5, 2, 9)


def test_a_failed_seed_never_arrives():
    rows = interp.summarise(seeds("onset_step", a=[10, "failed", "failed"], b=[10, 20, 30])).rows
    assert [(row["onset_step"], row["ever"]) for row in rows] == [(None, 1), (20, 3)]


def test_comparisons_pair_by_seed():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 1, 8)
    better = luck + 0.2 + rng.normal(0, 0.05, 8)
    row, gains = compared("integral", a=luck, b=better), better - luck
    assert [row["difference"], row["low"], row["high"]] == pytest.approx(
        [np.median(gains), gains.min(), gains.max()]
    )
    assert (row["test"], row["p"]) == ("sign-flip", 2 / 2**8)


def test_five_seeds_get_no_interval_and_no_small_p():
    row = compared("loss", a=[0] * 5, b=[3, 4, 5, 6, 20])
    assert (row["difference"], row["low"], row["high"], row["p"]) == (5, None, None, 1 / 16)


@pytest.mark.parametrize(
    ("base", "cell", "speedup", "meaning"),
    [
        ([200, 400, 800], [50, 200, 800], 2, "measured"),
        ([None, None, None], [250, 500, 1000], 2, "at least"),
        ([900, 900, 900], [100, 100, None], 9, "at most"),
        ([None, 500, 500], [500, 500, None], 1, "unknown"),
    ],
)
def test_a_speedup_says_what_censoring_leaves_of_it(base, cell, speedup, meaning):
    row = compared("onset_step", a=base, b=cell)
    assert (row["speedup"], row["speedup_is"]) == (pytest.approx(speedup), meaning)


def test_censoring_leaves_one_end_of_a_speedups_interval_open():
    row = compared("onset_step", a=[400] * 5 + [None], b=[100, 200, 200, 200, 200, 100])
    assert [row["speedup"], row["speedup_low"]] == pytest.approx([2, 2])
    assert row["speedup_high"] is row["low"] is None and row["high"] == -200
    assert "[2.000, inf]" in repr(interp.compare("seeds.csv", measures=["onset_step"]))


def test_a_longer_budget_is_no_difference():
    rows = [
        f"{arm},{s},complete,false,false,{n}," for arm, n in (("a", 10), ("b", 99)) for s in (0, 1)
    ]
    header = "arm,seed,status,ever,final,budget,onset_step"
    Path("s.csv").write_text("\n".join([header, *rows, "b,2,complete,true,true,99,50"]))
    (row,) = interp.compare("s.csv", measures=["onset_step"]).rows
    assert (row["speedup"], row["speedup_is"], row["p"]) == (None, None, None)


def test_per_seed_shows_only_the_measures_asked_for(cli):
    seeds("onset_step", a=[None, 20])
    line = "summarise seeds.csv --per-seed --measure"
    assert cli(f"{line} onset_step --json").rows[1] == {
        "arm": "a", "seed": 1, "status": "complete", "onset_step": 20
    }  # fmt: skip
    cli(f"{line} onset_stp").refuses("onset_step?")
    cli("summarise seeds.csv --key arm").refuses("go with --compare")


def test_a_column_of_comments_is_passed_over():
    (row,) = interp.summarise(seeds("comment", a=["looked odd", None])).rows
    assert row["ever"] == 2 and "comment" not in row


def test_a_chosen_baseline(cli):
    seeds("onset_step", never=[None] * 3, slow=[200, 400, 800], fast=[100, 200, 400])
    line = "summarise seeds.csv --compare --measure onset_step"
    never, fast = cli(f"{line} --against slow --json").rows
    assert (never["against"], never["speedup"]) == ("arm=slow", pytest.approx(0.4))
    assert fast["speedup"] == pytest.approx(2)
    cli(f"{line} --against slo").refuses("slow?")


@pytest.mark.slow
def test_stopping_at_the_rule_leaves_the_integral_as_on_the_whole_budget():
    result = interp.per_seed(study(EASY + '[grid]\n"train.stop_at" = ["none", "generalisation"]'))
    whole, stopped = (result.where(**{"train.stop_at": at})[0] for at in ("none", "generalisation"))
    assert stopped["budget"] < stopped["planned"] == whole["budget"]
    assert stopped["integral"] == pytest.approx(whole["integral"]) and whole["integral"] > 0.8
    assert "2 of 4 runs ended before" in result.notes[0]


@pytest.mark.slow
def test_contradicting_the_shortcut_is_not_the_rule():
    settings = TINY | {"task.ratio": 0, "task.name": "first-parity", "train.lr": 0.01}
    run = interp.train("contrary", None, settings | {"task.examples": 400}, steps=60)
    (row,) = interp.milestones(run).rows
    assert row["adversarial_accuracy"] > 0.9 > 0.3 > row["consistent_accuracy"]
    assert (row["ever"], row["final"], row["onset_step"]) == (False, False, None)
    assert row["best_accuracy"] < 0.9


@pytest.mark.slow
def test_a_measure_that_fails_costs_only_its_own_figures(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(presets.PRESETS, "grok", lambda run: 1 / 0)
        result = interp.summarise(study('measure = ["spectrum", "grok", "early"]\n' + EASY))
    (row,) = result.rows
    assert (row["ever"], row["failed"], row["early_accuracy_seeds"]) == (2, 0, 2)
    assert "spectrum" in result.notes[0] and "ZeroDivisionError" in result.notes[1]
    (row,) = interp.summarise(interp.run_study("s.toml", workers=1)).rows
    assert (row["full"], row["full_of"]) == (0, 2)


def test_a_seed_that_was_not_measured_is_no_failure():
    rows = interp.summarise(seeds("full", a=[True, None, "failed"], b=[None] * 3)).rows
    assert [(row["full"], row["full_of"]) for row in rows] == [(1, 2), (None, 0)]


@pytest.mark.slow
def test_rows_saved_under_earlier_definitions_are_not_served_as_they_are():
    stored = study('measure = ["early"]\n' + EASY)
    right = interp.per_seed(stored)
    for run in stored.runs:
        row = json.loads((run.path / "outcomes.json").read_text())
        del row["revision"]
        stale = row | {"integral": 0, "early_accuracy": 0}
        (run.path / "outcomes.json").write_text(json.dumps(stale))
    old = interp.per_seed("s")
    assert "early_accuracy" not in old.rows[0]
    assert (
        column(old, "integral") == column(right, "integral") and "earlier release" in old.notes[0]
    )
    assert interp.per_seed(interp.run_study("s.toml", workers=1)).rows == right.rows
