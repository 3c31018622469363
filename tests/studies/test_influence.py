"""`interp influence`: its scores against obvious code, its parts, and planted answers."""

import json
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from planted import TINY, column

import interp
from interp.models.network import Network
from interp.models.weights import components
from interp.models.weights.state_dict import flatten, views
from interp.studies.influence import attribution, trajectory
from interp.studies.influence.check import CheckRow, sets_to_drop, unlike_random_sets
from interp.studies.influence.findings import about_the_check
from interp.studies.influence.tables import Stretch
from interp.tasks.scoring import loss
from interp.training import schedule
from interp.training.cpu_engine import why_unsupported
from interp.training.forks import plan_new

SMALL = TINY | {"task.examples": 24, "train.batch": 8, "train.eval_every": 4}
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


def trained(name="p", task="max-parity", steps=12, **more):
    return interp.train(name, task, SMALL | more, steps=steps, seed=1)


def planted(steps, **more):
    Path("planted_task.py").write_text(PLANTED)
    settings = {"train.batch": 100, "model.layers": 1, "train.eval_every": 50} | more
    return interp.train("p", "planted_task.py:Planted", settings, steps=steps)


def scores_of(result):
    rows = sorted(result.rows, key=lambda row: row["example"])
    return torch.tensor([row["score"] for row in rows], dtype=torch.float64)


def gradient(run, step, batch):
    leaf = flatten(run.spec, run.weights(step)).double().requires_grad_()
    logits = Network(run.spec, views(run.spec, leaf))(batch.inputs, batch.positions)
    return torch.autograd.grad(loss(logits, batch).mean(), leaf)[0]


def batches_of(run):
    plan = plan_new(run.config, run.record["seed"], Path())
    return schedule.examples_by_step(24, plan.train, lambda epoch: plan.rng("train", epoch))


def assert_adds_up(result, within=0.02):
    parts = result.method["parts"]
    assert abs(parts["left_over"]) < within * abs(result.method["change"])
    assert sum(parts.values()) == pytest.approx(result.method["change"])


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    """Compile no kernel for an odd shape. The planted tasks have the default one, and use it."""

    def only_the_default(spec, batches):
        return why_unsupported(spec, batches) if spec.d_model == 64 else "this shape"

    monkeypatch.setattr("interp.studies.influence.targets.why_unsupported", only_the_default)


@pytest.fixture
def finely(monkeypatch):
    """Integrate so finely that a fault of a few percent in any part would show."""
    monkeypatch.setattr("interp.studies.influence.integration._TOLERANCE", 0.002)


@pytest.mark.slow
def test_under_plain_sgd_the_scores_are_a_brute_force_sum():
    sgd = {"train.optimiser": "sgd", "train.momentum": 0, "train.weight_decay": 0}
    run = trained(**sgd, **{"train.lr": 1e-4, "train.save_every": 1, "model.init_scale": 0.2})
    train = run.data("train")
    expected = torch.zeros(24, dtype=torch.float64)
    for step in range(2, 11):
        of_target = gradient(run, step, run.data("adversarial"))
        for index in batches_of(run)(step).tolist():
            expected[index] += 1e-4 / 8 * of_target @ gradient(run, step, train[index : index + 1])
    found = scores_of(interp.influence("p@2,11"))
    assert (found - expected).abs().max() < 0.01 * expected.abs().max()
    assert (found - expected.roll(1)).abs().max() > 0.3 * expected.abs().max()


@pytest.mark.slow
def test_under_adamw_each_example_keeps_its_own_momentum_across_segments(monkeypatch):
    monkeypatch.setattr(trajectory, "_SEGMENT_STEPS", (5, 5))
    run = trained(**{"train.lr": 1e-4, "train.save_every": 1, "model.init_scale": 0.2})
    train = run.data("train")
    slopes = [gradient(run, step, run.data("adversarial")) for step in range(13)]
    moments = torch.zeros(24, run.spec.parameters, dtype=torch.float64)
    square = torch.zeros_like(moments[0])
    expected = torch.zeros(24, dtype=torch.float64)
    for step in range(12):
        own = torch.zeros_like(moments)
        for index in batches_of(run)(step).tolist():
            own[index] += gradient(run, step, train[index : index + 1]) / 8
        moments = 0.9 * moments + 0.1 * own
        square = 0.999 * square + 0.001 * own.sum(0) ** 2
        denominator = (square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
        updates = -1e-4 * moments / (1 - 0.9 ** (step + 1)) / denominator
        gains = -updates @ (slopes[step] + slopes[step + 1]) / 2
        if step == 0:
            of_first_step = float(gains.sum())
        else:
            expected += gains
    result = interp.influence(run)
    assert (scores_of(result) - expected).abs().max() < 0.01 * expected.abs().max()
    assert result.method["parts"]["first_step"] == pytest.approx(of_first_step, rel=0.01)
    assert "first_step" not in interp.influence(run, step=(1, 3)).method["parts"]


@pytest.mark.parametrize(
    "more",
    [
        {"train.weight_decay": 3, "train.warmup": 5, "train.schedule": "cosine"},
        {"train.optimiser": "adam", "train.amsgrad": True, "train.betas": (0.8, 0.5)},
        {"train.optimiser": "sgd", "train.clip": 0.3, "train.lr": 0.1},
        {"train.sam": 0.2, "train.engine": "torch"},
        {"intervention": [{"at": 5, "until": 7, "freeze": "U,L0", "reweight": {"adversarial": 5}}]},
        {"intervention": [{"at": 4, "drop": "adversarial", "closed_loop": True}]},
        {"train.batch": None, "model.kind": "mlp"},
        {"model.positions": "rotary", "model.norm": "RMS", "model.gated": True}
        | {"model.kv_heads": 1, "model.activation": "silu", "train.engine": "torch"},
    ],
)
def test_the_parts_add_up_to_the_change_in_the_logged_loss(more, finely):
    run = trained(**more)
    result = interp.influence(run, step=(4, 8), split="consistent")
    logged = run.metrics.set_index("step").consistent_loss
    assert result.method["change"] == pytest.approx(logged[4] - logged[8], abs=1e-5)
    assert_adds_up(result, within=0.01)
    assert float(scores_of(result).sum()) == pytest.approx(result.method["parts"]["examples"])


def test_a_clamp_and_a_removed_layer_have_a_part_of_their_own(finely):
    change = {"at": 4, "until": 9, "clamp": "mlp0=mean", "remove_layer": 1}
    run = trained(intervention=[change], **{"model.init_scale": 0.3})
    result = interp.influence(run, by="part")
    assert_adds_up(result)
    assert abs(result.where(part="interventions")[0]["share"]) > 0.02
    assert sum(column(result, "share")) == pytest.approx(1)


@pytest.mark.slow
def test_all_the_tables_split_the_same_change():
    run = trained(**{"model.kv_heads": 1, "train.engine": "torch"})
    examples = interp.influence(run, step="3,10")
    parts = examples.method["parts"]
    table = examples.table.set_index("example").sort_index()
    train = run.data("train")
    assert column(examples, "score") == sorted(column(examples, "score"), reverse=True)
    assert table.tokens[5] == " ".join(map(str, train.inputs[5, :-1].tolist()))
    assert table.label.tolist() == train.answers.tolist()
    assert table.batches.sum() == 7 * 8
    table["max"] = train.features["max"].numpy()
    for key in ("group", "label", "max"):
        groups = interp.influence(run, step="3,10", by=key).table.set_index("group").score
        expected = table[table.batches > 0].groupby(table[key].astype(str)).score.sum()
        assert groups.to_dict() == pytest.approx(expected.to_dict())
    steps = interp.influence(run, step="3,10", by="step,label", stretches=3).table
    assert steps.step.unique().tolist() == [5, 7, 10]
    assert steps.score.sum() == pytest.approx(parts["examples"])
    assert steps.running[steps.step == 10].sum() == pytest.approx(parts["examples"])
    weights = interp.influence(run, step="3,10", by="component").table.set_index("component")
    assert weights.index.tolist() == components.parts(run.spec)
    assert weights.score.sum() == pytest.approx(parts["examples"], rel=1e-3)
    assert weights.weight_decay.sum() == pytest.approx(parts["weight_decay"])
    within = interp.influence(run, step="3,10", component="mlp1")
    assert within.table.score.sum() == pytest.approx(weights.score["mlp1"], rel=1e-3)
    assert within.method["parts"]["left_over"] == pytest.approx(parts["left_over"], abs=1e-6)


def test_frozen_weights_carry_nothing_and_a_dropped_example_scores_zero():
    run = trained(intervention=[{"freeze": "0.1", "drop": [3, 4]}])
    weights = interp.influence(run, by="component").table.set_index("component").total
    assert weights["0.1"] == 0 != weights["0.0"]
    assert (scores_of(interp.influence(run)) == 0).nonzero()[:, 0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("at", "direction", "metric"),
    [("1.0", "denoise", "auto"), ("0.1,mlp0", "noise", "loss"), ("0.0.pattern", "denoise", "prob")],
)
def test_a_patching_target_is_the_raw_effect_of_patch(at, direction, metric, finely):
    run = trained(steps=3, **{"model.init_scale": 0.3})
    result = interp.influence(run, at=at, direction=direction, metric=metric, by="part")
    patched = interp.patch(run, at=at, metric=metric, step=[0, 3]).where(direction=direction)
    ends = [result.method["target_from"], result.method["target_to"]]
    assert ends == pytest.approx([row["raw"] for row in patched], rel=1e-3, abs=1e-6)
    assert_adds_up(result)


@pytest.mark.parametrize("role", ["previous", "prefix", "copying"])
def test_a_roles_target_is_the_score_of_roles_on_fresh_data(role, finely):
    settings = {"model.d_model": 16, "train.batch": 8, "task.held_out": 16}
    run = interp.train("p", "recall", settings | {"task.examples": "fresh"}, steps=3)
    result = interp.influence(run, at="1.1", role=role)
    scored = interp.roles(run, head="1.1", step=[0, 3]).where(role=role)
    ends = [result.method["target_from"], result.method["target_to"]]
    assert ends == pytest.approx([row["score"] for row in scored], abs=1e-5)
    assert column(result, "group") == ["all"]
    assert_adds_up(result)


@pytest.mark.parametrize("family", ["group", "boolean", "chain", "mlp", "vectors"])
@pytest.mark.slow
def test_the_parts_add_up_in_every_family_of_tasks(families, family):
    result = interp.influence(families[family], step="10,13", examples=32)
    assert_adds_up(result, within=0.1)
    assert len(result.rows) == len(families[family].data("train"))
    assert "score" in repr(result)


@pytest.mark.slow
def test_fresh_and_changed_data_are_split_by_group_and_step(cli):
    fresh = trained("fresh", **{"task.examples": "fresh", "task.ratio": 0.5})
    result = interp.influence(fresh)
    assert column(result, "group") == ["consistent", "adversarial"]
    assert_adds_up(result, within=0.1)
    cli("influence --ckpt fresh --by example").refuses("never recur", "--by group")
    cli("influence --ckpt fresh --check").refuses("never recur", "drop=GROUP")
    trained("mixed", intervention=[{"at": 6, "task": {"ratio": 0.5}}])
    assert "example" in cli("influence --ckpt mixed@0,6 --json").rows[0]
    assert "example" not in cli("influence --ckpt mixed@0,7 --json").rows[0]


@pytest.mark.slow
def test_your_own_data_and_metric_and_the_files_that_are_written(cli):
    run = trained(**{"task.examples": 80})
    batch = run.data("iid")[:8]
    tokens = [" ".join(map(str, row[:-1])) for row in batch.inputs.tolist()]
    pd.DataFrame({"tokens": tokens, "answer": batch.answers}).to_csv("mine.csv", index=False)
    Path("m.py").write_text(
        "from interp.tasks.scoring import loss\ndef gain(x, batch): return -loss(x, batch)"
    )
    printed = cli("influence --ckpt p --data mine.csv --metric m.py:gain --csv o.csv --plot o.png")
    saved = pd.read_csv("o.csv")
    expected = interp.influence(run, split="iid", examples=8)
    assert saved.score.tolist() == pytest.approx(column(expected, "score"), abs=1e-6)
    shown = [line.split()[0] for line in printed.out.splitlines()[4:24]]
    assert shown == [str(one) for one in (*saved.example[:10], *saved.example[-10:])]
    assert "estimate" in printed.out
    assert Path("o.png").stat().st_size
    lines = {line.get_label(): line.get_ydata()[-1] for line in expected.plot().axes[2].lines}
    for group, score in expected.table.groupby("group").score.sum().items():
        assert lines[group] == pytest.approx(score)
    cli("influence --ckpt p --data mine.csv --csv mine.csv").refuses("mine.csv")


def test_the_steps_held_in_memory_do_not_grow_with_their_number(monkeypatch):
    monkeypatch.setattr(trajectory, "_SEGMENT_STEPS", (3, 3))
    run = trained(steps=18)
    alive = weakref.WeakSet()
    counts = []
    original = trajectory.Point.of

    def counted(stepper):
        alive.add(point := original(stepper))
        counts.append(len(alive))
        return point

    monkeypatch.setattr(trajectory.Point, "of", counted)
    interp.influence(run, step=9)
    of_few = max(counts)
    interp.influence(run)
    assert max(counts) == of_few < 12


def test_a_replay_that_strays_is_refused_with_a_command_that_works(cli, monkeypatch):
    run = trained(**{"train.save_every": 6})
    record = json.loads((run.path / "run.json").read_text())

    def with_rate(factor):
        changed = record["config"] | {"train": record["config"]["train"] | {"lr": 1e-3 * factor}}
        (run.path / "run.json").write_text(json.dumps(record | {"config": changed}))

    assert not any("rounds differently" in note for note in interp.influence("p").notes)
    with_rate(1.001)
    assert any("rounds differently" in note for note in interp.influence("p@0,5").notes)
    with_rate(1.5)
    refusal = cli("influence --ckpt p@0,5")
    refusal.refuses("can't be replayed", "step 6")
    assert cli(refusal.err.split("`")[1].removeprefix("interp ")).status == 0
    assert cli("influence --ckpt again@0,5 --json").rows


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("p@8,4", "earlier step"),
        ("p@0,4,8", "two steps"),
        ("p@0,99", "ended at step 12"),
        ("p@0,onset", "never reached onset"),
        ("p@soon", "Can't read the step"),
        ("p --metric accuracy", "no gradient"),
        ("p --metric kl", "give --at"),
        ("p --by colour", "Unknown --by"),
        ("p --by label,group", "one name"),
        ("p --at 7.0", "layer"),
        ("p --at 1.0 --pairs all", "one kind"),
        ("p --role previous", "--at"),
        ("p --role previous --at mlp0", "one whole head"),
        ("p --role copying --at 0.0", "classes are not its tokens"),
        ("p --direction noise", "needs --at"),
        ("p --component 9.9", "Unknown component"),
        ("p --top 13", "at most half"),
        ("p --branches 4", "--check"),
        ("p --check --outcome nothing", "Unknown outcome"),
        ("p@4,8 --check --steps 4", "--steps"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_scored(cli, monkeypatch, line, words):
    trained()
    monkeypatch.setattr(attribution, "_loss_derivatives", None)
    cli(f"influence --ckpt {line}").refuses(words)
    assert not Path("checkpoints/p-branches").exists()


def test_steps_that_are_no_sum_over_examples_are_refused_by_name(cli):
    Path("own.py").write_text(
        "import torch\ndef mine(named): return torch.optim.SGD([p for _, p in named], lr=0.1)"
    )
    trained("a", steps=2, **{"train.optimiser": "muon"})
    trained("b", steps=2, **{"train.optimiser": "own.py:mine"})
    trained("c", intervention=[{"at": 6, "project": "adversarial"}])
    cli("influence --ckpt a").refuses("muon")
    cli("influence --ckpt b").refuses("own.py:mine")
    cli("influence --ckpt c").refuses("intervention.project")
    assert cli("influence --ckpt c@0,6").status == 0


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
