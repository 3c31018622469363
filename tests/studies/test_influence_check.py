"""`interp influence` on planted examples, and its check by retraining."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from influence_runs import assert_adds_up, trained, without_compiling  # noqa: F401
from planted import column

import interp
from interp.studies.influence.check import CheckRow, sets_to_drop, unlike_random_sets
from interp.studies.influence.findings import about_the_check
from interp.studies.influence.tables import Stretch

PLANTED = """
import torch
import interp

class Planted(interp.Task):
    '''The answer is the first token's parity, unless the input has the marker 10. Then it is 2.'''

    marked: int = 0
    mislabelled: int = 0

    def build(self, rng):
        def draw(count, marked=0, mislabelled=0):
            x = torch.from_numpy(rng.integers(10, size=(count, 4)))
            x[:, -1] = 11
            x[:marked, 1] = 10
            answers = torch.where(x[:, 1] == 10, 2, x[:, 0] % 2)
            answers[:mislabelled] = 1 - answers[:mislabelled]
            return interp.Batch.of(x, answers)

        splits = {"train": draw(400, self.marked, self.mislabelled), "test": draw(100)}
        return interp.Dataset(splits | {"marked": draw(100, 100)}, 12, 3, "test")
"""


def planted(steps, **more):
    Path("planted_task.py").write_text(PLANTED)
    settings = {"train.batch": 100, "model.layers": 1, "train.eval_every": 50} | more
    return interp.train("p", "planted_task.py:Planted", settings, steps=steps)


@pytest.mark.slow
def test_the_carriers_of_a_planted_rule_come_first_and_dropping_them_removes_it():
    run = planted(steps=80, **{"task.marked": 20, "model.init_scale": 0.1})
    result = interp.influence(
        run, split="marked", check=True, outcome="marked_accuracy", branches=6, workers=1
    )
    assert sum(index < 20 for index in result.method["dropped"]["top"][0]) >= 18
    accuracy = dict(zip(column(result, "dropped"), column(result, "value"), strict=True))
    assert list(accuracy) == ["top", "bottom", "random"]
    assert accuracy["top"] < 0.2 < 0.8 < min(accuracy["random"], result.rows[0]["control"])
    assert "lowers marked_accuracy" in result.notes[0]
    assert "It does more than each of the 6 random sets" in result.notes[0]
    assert result.method["is_estimate"]
    by_loss = interp.influence(
        run, split="marked", check=True, outcome="marked_loss", branches=6, workers=1
    )
    assert "It does more than dropping as many examples at random" in by_loss.notes[0]
    assert not any("estimate" in note for note in by_loss.notes)
    for_the_other_rule = column(interp.influence(run, step=20), "example")[:20]
    assert sum(index < 20 for index in for_the_other_rule) <= 2


@pytest.mark.slow
def test_mislabelled_examples_come_last():
    run = planted(steps=60, **{"task.mislabelled": 20})
    result = interp.influence(run)
    assert sum(index < 20 for index in column(result, "example")[-20:]) >= 18
    assert_adds_up(result, within=0.1)


@pytest.mark.slow
def test_a_check_compares_the_target_in_paired_branches_that_drop_each_set(cli):
    trained(**{"train.batch": None, "task.ratio": 0.5, "model.init_scale": 0.3})
    printed = cli(
        "influence --ckpt p@3,10 --at 1.0 --check --top 9 --branches 2 --workers 1 --json "
        "--plot c.png"
    )
    rows = {row["dropped"]: row for row in printed.rows}
    sets = json.loads(printed.out)["method"]["dropped"]
    assert list(rows) == ["top", "bottom", "random", "matched"]
    by_set = {}
    for run in interp.load_study("p-branches"):
        dropped = tuple(i for change in run.config["intervention"] for i in change["drop"])
        raw = interp.patch(run, at="1.0").where(direction="denoise", step=10)[0]["raw"]
        by_set.setdefault(dropped, []).append(raw)
    means = {
        name: sum(sum(by_set[indices]) for indices in set(map(tuple, own))) / 2
        for name, own in sets.items()
    }
    for name, row in rows.items():
        assert row["value"] == pytest.approx(means[name], abs=1e-6)
        assert row["difference"] == pytest.approx(means[name] - sum(by_set[()]) / 2, abs=1e-6)
    assert rows["top"]["over_matched"] == pytest.approx(means["top"] - means["matched"], abs=1e-6)
    assert rows["top"]["predicted"] < 0 < rows["bottom"]["predicted"]


def test_the_matched_set_has_the_tops_groups_and_avoids_the_top_where_it_can():
    class Found:
        by_example = -torch.arange(100.0)
        uses = (torch.arange(100) < 99).double()

    members = torch.tensor([1] * 8 + [0] * 2 + [1] * 5 + [0] * 85)
    drawn = sets_to_drop(Found, members, 10, branches=2, seed=0)
    sets = {name: own[0] for name, own in drawn.items()}
    assert [own[0] == own[1] for own in drawn.values()] == [True, True, False, False]
    assert sets["top"] == list(range(10))
    assert sets["bottom"] == list(range(89, 99))
    assert members[sets["matched"]].sum() == 8
    assert len(set(sets["matched"])) == len(set(sets["random"])) == 10
    assert len(set(sets["matched"]) & set(sets["top"])) == 3
    assert sets["random"] != sets_to_drop(Found, members, 10, branches=1, seed=1)["random"][0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "also does more than dropping other examples of the same groups"),
        ({"over_matched_p": 0.4}, "no more than the groups"),
        ({"over_matched": -1.0}, "no more than the groups"),
        ({"over_random_p": 0.4}, "not shown to do more than dropping as many"),
        ({"predicted": -1.0}, "predicted the opposite"),
        ({"p": 0.4}, "not shown to alter"),
    ],
)
def test_the_verdict_claims_only_what_the_comparisons_show(changes, words):
    figures = dict.fromkeys(("value", "control", "difference_low", "difference_high"), 1.0)
    figures |= dict.fromkeys(("difference", "predicted", "over_random", "over_matched"), 1.0)
    figures |= dict.fromkeys(("p", "over_random_p", "over_matched_p"), 0.01)
    row = CheckRow(
        stretch=Stretch(0, 8), end=8, dropped="top", examples=1, outcome="target", branches=8,
        statistic="median", **figures,
    )  # fmt: skip
    (said,) = about_the_check([replace(row, **changes)], {"top": [[0]], "matched": [[1]]})
    assert words in said


@pytest.mark.parametrize("noise", [0, 0.3, 3])
def test_a_top_that_is_itself_a_random_set_stands_out_one_time_in_twenty_at_most(noise):
    """Each set has an effect of its own, which no number of branches averages away."""
    rng = np.random.default_rng(0)

    def announced(planted):
        top, *others = rng.normal(size=9)
        differences = planted + top - np.array(others) + rng.normal(0, noise, 8)
        return unlike_random_sets(differences.tolist()) < 0.05

    assert np.mean([announced(0) for _ in range(1000)]) < 0.065
    assert np.mean([announced(6 + 4 * noise) for _ in range(100)]) > 0.9
    assert unlike_random_sets([1.0] * 8) == 1 / 9
