"""`interp influence`: its scores against obvious code, its parts, and its refusals."""

import json
import weakref
from pathlib import Path

import pandas as pd
import pytest
import torch
from influence_runs import assert_adds_up, trained, without_compiling  # noqa: F401
from planted import column
from printed import check_printed

import interp
from interp.models.network import Network
from interp.models.weights import components
from interp.models.weights.state_dict import flatten, views
from interp.studies.influence import attribution, trajectory
from interp.tasks.scoring import loss
from interp.training import schedule
from interp.training.forks import plan_new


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
    check_printed(result)
    logged = run.metrics.set_index("step").consistent_loss
    assert result.method["change"] == pytest.approx(logged[4] - logged[8], abs=1e-5)
    assert_adds_up(result, within=0.01)
    assert float(scores_of(result).sum()) == pytest.approx(result.method["parts"]["examples"])


@pytest.mark.slow
def test_a_clamp_and_a_removed_layer_have_a_part_of_their_own(finely):
    change = {"at": 4, "until": 9, "clamp": "mlp0=mean", "remove_layer": 1}
    run = trained(intervention=[change], **{"model.init_scale": 0.3})
    result = interp.influence(run, by="part")
    assert_adds_up(result)
    check_printed(result)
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


@pytest.mark.slow
def test_frozen_weights_carry_nothing_and_a_dropped_example_scores_zero():
    run = trained(intervention=[{"freeze": "0.1", "drop": [3, 4]}])
    weights = interp.influence(run, by="component").table.set_index("component").total
    assert weights["0.1"] == 0 != weights["0.0"]
    assert (scores_of(interp.influence(run)) == 0).nonzero()[:, 0].tolist() == [3, 4]


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_examples_are_shown_by_the_tasks_names_and_the_origin_has_digests():
    class Named(interp.SequenceTask):
        length: int = 4
        values: int = 4

        def label(self, x):
            return x[0] % 2

        def token_names(self):
            return ["a", "b", "c", "d"]

        def class_names(self):
            return ["even", "odd"]

    small = {"model.layers": 1, "model.d_model": 4, "model.d_mlp": 4, "train.engine": "torch"}
    run = interp.train("named", Named, small, steps=2)
    result = interp.influence(run)
    for row in result.rows:
        tokens = run.data("train").inputs[row["example"], :4].tolist()
        assert row["tokens"] == " ".join("abcd"[token] for token in tokens)
        assert row["label"] == ["even", "odd"][tokens[0] % 2]
    assert result.origin["weights_digest"] == run.digest()
    assert result.origin["dataset_digest"] == run.dataset.digest()


@pytest.mark.slow
def test_labels_have_the_tasks_names_and_the_digest_is_that_of_the_scored_steps():
    small = {"task.examples": 64, "task.held_out": 16, "train.engine": "torch"}
    run = interp.train("b", "brackets", small, steps=6)
    early = interp.influence(run, step="1,3", by="label")
    assert column(early, "group") == run.dataset.facts["class_names"]
    longer = interp.train("b", steps=8, resume=True)
    digests = [interp.influence(longer, step=s).method["weights_digest"] for s in ("1,3", "1,4")]
    assert early.method["weights_digest"] == digests[0] != digests[1]
