"""Cells are compared only on what was measured in both, over the same steps."""

from pathlib import Path

import pytest
from projects import study

import interp
from interp.runs import events
from interp.studies import presets


def both_ways(finished):
    """A study, and the CSV of its seeds."""
    interp.per_seed(finished).to_csv("seeds.csv")
    return finished, "seeds.csv"


@pytest.mark.slow
@pytest.mark.parametrize("error", [interp.NotApplicable("It has no heads."), KeyError("a bug")])
def test_a_time_that_was_not_measured_is_not_censored(monkeypatch, error):
    def heads(run):
        if run.config["train"]["lr"] == 0.3:
            raise error
        return {"first_robust_step": 1 if run.config["train"]["lr"] == 0.1 else None}

    monkeypatch.setitem(presets.PRESETS, "heads", heads)
    grid = 'measure = ["heads"]\ngrid."train.lr" = [0.1, 0.2, 0.3]'
    for source in both_ways(study(grid, seeds=4, name="max-parity")):
        result = interp.compare(source, measures=["first_robust_step"])
        never, unmeasured = result.rows
        assert never["p"] == pytest.approx(2 / 70)
        assert (unmeasured["pairs"], unmeasured["p"], unmeasured["difference"]) == (0, None, None)
        assert "4 of 12 runs were not measured for first_robust_step" in " ".join(result.notes)


@pytest.mark.slow
def test_means_over_different_budgets_are_not_compared():
    grid = 'measure = ["early"]\narms.a = {}\narms.b.train.steps = 8\narms.c.train.lr = 0.1'
    for source in both_ways(study(grid, seeds=3, name="max-parity")):
        result = interp.compare(source, measures=["integral", "early_accuracy"])
        assert [row["difference"] is None for row in result.rows] == [True, False] * 2
        assert [row["p"] for row in result.where(arm="b")] == [None, None]
        assert any("differ in train.steps" in note for note in result.notes)


@pytest.mark.parametrize(
    ("accuracies", "watched"),
    [([0, 1, 0], 20), ([0, 1, 0, 1, 1], 29), ([1], -1), ([1, 1, 1, 1, 1, 0, 1], 60)],
)
def test_a_streak_that_is_cut_short_may_have_been_the_confirmation(accuracies, watched):
    history = [{"step": 10 * i, "test_accuracy": value} for i, value in enumerate(accuracies)]
    assert events.confirmation_censoring_step(history, "test") == watched


@pytest.mark.slow
def test_stopping_at_onset_does_not_look_like_slower_confirmation(run42):
    Path("s.toml").write_text(
        f"seeds = 4\nstart = {{donor = '{run42.path}', components = 'all'}}\n"
        "task = {name = 'max-parity', ratio = 0.9}\n"
        "train = {steps = 8, eval_every = 1, keep = 2, lr = 1e-5, engine = 'torch'}\n"
        "grid.'train.stop_at' = ['none', 'onset']"
    )
    for source in both_ways(interp.run_study("s.toml", workers=1)):
        assert interp.compare(source, measures=["confirmation_step"]).rows[0]["p"] is None


def test_an_event_that_neither_cell_reaches_has_no_speedup():
    onsets = {"base": "", "stuck": "", "quick": 50}
    lines = ["arm,seed,status,ever,final,budget,onset_step"]
    for arm, step in onsets.items():
        lines += [f"{arm},{seed},complete,False,False,100,{step}" for seed in (0, 1)]
    Path("seeds.csv").write_text("\n".join(lines))
    stuck, quick = interp.compare("seeds.csv", measures=["onset_step"]).rows
    assert (stuck["pairs"], stuck["difference"], stuck["speedup"]) == (2, None, None)
    assert (quick["speedup"], quick["speedup_is"]) == (pytest.approx(2), "at least")
