"""Subspaces that are planted, variables that are only readable, and the tasks' own variables."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import TINY, blank, column, random_batch, random_network, random_pairs, study_of

import interp
from interp.models.lens import to_lens
from interp.tasks.data import Batch
from interp.training.plan import resolve_plan

CORNERS = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
TOKENS = torch.arange(400)


@pytest.fixture(autouse=True)
def few_untrained_models(monkeypatch):
    """Each one costs a fit for every row."""
    monkeypatch.setattr("interp.probes.causal.subspace._UNTRAINED_MODELS", 2)


def on_a_plane():
    """A token's class is a corner of a square, in a plane that is turned at random. Another bit of
    the token lies along a third direction, which nothing reads. The rest is noise.
    """
    net = blank(vocabulary=400, context=1, outputs=4, layers=1, d_model=12, d_head=1, d_mlp=0)
    rng = torch.Generator().manual_seed(0)
    turn, spare = torch.linalg.qr(torch.randn(12, 12, generator=rng))[0], TOKENS // 4 % 2
    plain = torch.cat(
        [CORNERS[TOKENS % 4], 2.0 * spare[:, None], torch.randn(400, 9, generator=rng)], 1
    )
    net.weights["embed.W_E"][:] = plain @ turn
    net.weights["unembed.W_U"][:] = turn[:2].T @ CORNERS.T * 3
    return net, Batch.of(TOKENS[:, None], TOKENS % 4, features={"shortcut": spare}), turn[:2]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["fast", "lens"])
def test_a_planted_subspace_is_recovered_with_its_dimension(backend):
    net, batch, plane = on_a_plane()
    options = {"data": batch, "at": "resid0@-1", "backend": backend}
    result = interp.subspace(to_lens(net), feature="label", dims=[1, 2, 3], **options)
    line, found, larger = result.rows
    assert line["high"] < 0.6 and found["accuracy"] == larger["accuracy"] == 1
    assert column(result, "used") == [False, True, True] and found["dimension"] == 2
    assert column(result, "why_not_used")[1:] == [None, None]
    assert "accuracy under 0.8" in result.rows[0]["why_not_used"]
    assert torch.linalg.svdvals(torch.tensor(found["basis"]) @ plane.T).min() > 0.98
    assert (found["unpatched"], found["whole"], found["shifted"], found["baseline"]) == (0, 1, 1, 1)
    assert found["random"] < 0.2 and found["shuffled"] < 0.4 and found["untrained"] < 0.4

    pairs = interp.Pairs.of(
        TOKENS[:, None], TOKENS.roll(1)[:, None], TOKENS % 4, TOKENS.roll(1) % 4
    )
    place = interp.Place(found["at"], basis=found["basis"])
    patched = interp.patch(net, pairs=pairs, at=place)
    assert column(patched, "effect") == pytest.approx([1, 1], abs=0.05)
    (own,) = interp.subspace(net, pairs=pairs, at="resid0", dims=2).rows
    assert own["used"] and own["readable"] is None and own["shifted"] is None


@pytest.mark.slow
def test_a_variable_that_is_readable_and_unused_is_not_claimed():
    net, batch, _ = on_a_plane()
    for row in interp.subspace(net, data=batch, feature="shortcut", at="resid0").rows:
        assert row["readable"] == 1 and row["read"]
        assert not row["used"] and row["dimension"] is None


@pytest.mark.slow
def test_a_fit_that_wakes_a_dormant_direction_is_not_claimed():
    """Neuron 0 holds the answer and writes nothing. Neuron 1 is constant, and writes the answer's
    direction. The model itself answers straight from the embedding.
    """
    net = blank(vocabulary=400, context=1, outputs=2, layers=1, d_model=2, d_head=1, d_mlp=2)
    w = net.weights
    w["embed.W_E"][:, 0], w["unembed.W_U"][0, 1] = 2.0 * (TOKENS % 2) - 1, 2
    w["blocks.0.mlp.W_in"][0, 0], w["blocks.0.mlp.b_in"][0], w["blocks.0.mlp.W_out"][1, 0] = 1, 1, 4
    data = Batch.of(TOKENS[:, None], TOKENS % 2)
    (row,) = interp.subspace(net, data=data, at="mlp0.n*", dims=1).rows
    assert row["accuracy"] == row["baseline"] == row["readable"] == 1 and row["untrained"] < 0.9
    assert row["whole"] == row["shifted"] == 0 and row["used"] is False
    assert row["why_not_used"].startswith("whole and shifted under")


@pytest.mark.slow
def test_the_accuracy_equals_a_hand_written_interchange():
    network = random_network(layers=2)
    model, pairs = to_lens(network).requires_grad_(False), random_pairs(network, 80)
    (row,) = interp.subspace(model, pairs=pairs, at="resid1@-1", dims=3, iterations=20).rows
    tested = pairs[torch.from_numpy(np.random.default_rng(0).permutation(80)[40:])]
    basis, name = torch.tensor(row["basis"]), "blocks.1.hook_resid_pre"
    source = model.run_with_cache(tested.corrupt)[1][name][:, -1]

    def accuracy(projector):
        def swap(stream, hook):
            stream[:, -1] += (source - stream[:, -1]) @ projector

        logits = model.run_with_hooks(tested.clean, fwd_hooks=[(name, swap)])[:, -1]
        return (logits.argmax(1) == tested.wrong).double().mean().item()

    projectors = (basis.T @ basis, torch.eye(16), torch.zeros(16, 16))
    assert [row["accuracy"], row["whole"], row["unpatched"]] == [*map(accuracy, projectors)]
    assert row["accuracy"] > row["unpatched"]


def test_a_model_from_elsewhere_has_an_untrained_control_if_we_can_run_it():
    network = random_network(layers=2)
    model = to_lens(network).requires_grad_(False)
    del model.interp_spec
    options = {"pairs": random_pairs(network, 80), "at": "resid1@-1", "dims": 1, "iterations": 2}
    assert interp.subspace(model, **options).rows[0]["untrained"] is not None
    model.add_hook("blocks.0.hook_mlp_out", lambda x, hook: 3 * x, is_permanent=True)
    hooked = interp.subspace(model, **options)
    assert hooked.rows[0]["untrained"] is None and any("`untrained`" in x for x in hooked.notes)


@pytest.mark.slow
def test_run42_can_read_its_shortcut_before_it_uses_it(cli, run42):
    line = f"subspace --ckpt {run42.path}@0,256,2000 --at resid2@-1 --dims 1"
    rows = cli(f"{line} --json --plot used.svg").rows
    assert [row["used"] for row in rows] == [False, True, False]
    assert rows[0]["readable"] > 0.85 and rows[0]["untrained"] > rows[0]["unpatched"] + 0.2
    assert rows[0]["untrained"] < rows[0]["untrained_best"] < rows[1]["low"]
    assert (rows[0]["first_read_step"], rows[0]["first_used_step"]) == (0, 256)
    assert "linear probe" in Path("used.svg").read_text()
    assert "basis" not in cli(f"{line} --iterations 1").out


@pytest.mark.slow
def test_a_row_is_the_same_whatever_else_is_asked(run42):
    quick = {"iterations": 3, "examples": 128}
    many = interp.subspace(run42, feature="label,x1", at=["1.0", "resid1@2"], dims="1,2", **quick)
    (one,) = interp.subspace(run42, feature="x1", at="resid1@2", dims=2, **quick).rows
    assert many.rows[-1] == one


def test_a_row_of_padded_inputs_is_the_same_beside_a_whole_stream():
    network = random_network(layers=2)
    batch = random_batch(network.spec, 80)
    batch.inputs[40:, 4:], batch.positions[40:] = -1, 3
    options = {"data": batch, "dims": 1, "iterations": 2}
    both = interp.subspace(network, at=["resid1", "resid1@-1"], **options)
    assert both.rows[1:] == interp.subspace(network, at="resid1@-1", **options).rows


@pytest.mark.slow
@pytest.mark.parametrize(("step", "feature"), [(2000, "shortcut"), (256, "label")])
def test_nothing_is_claimed_where_the_shortcut_is_the_label(run42, step, feature):
    options = {"at": "resid2@-1", "dims": 1, "iterations": 30, "split": "consistent"}
    result = interp.subspace(run42, step=step, feature=feature, **options)
    assert result.rows[0]["accuracy"] > 0.9 and result.rows[0]["used"] is None
    assert any("can't show which" in note for note in result.notes)


def variables_of(task, **settings):
    plan = resolve_plan({"task.name": task} | {f"task.{k}": v for k, v in settings.items()}, 0)
    batch = plan.data.splits[plan.data.goal][:60]
    return batch, plan.task.variables_in(plan.data, batch)


@pytest.mark.parametrize(
    ("task", "settings", "names"),
    [
        ("max-mod3", {"examples": 64, "length": 4}, {"x0", "x1", "x2", "x3", "prefix2", "prefix3"}),
        ("recall", {}, {"query", "entry"}),
        ("repeat", {}, {"offset"}),
        ("sort", {}, {"least"}),
        ("group", {"group": "S4", "offset": 1}, {"a", "b"}),
        ("boolean", {"bits": 8, "terms": "0.6: 0 1; 0.8: 2"}, {"parity-x0*x1", "parity-x2"}),
    ],
)
def test_swapping_in_an_examples_own_value_gives_its_own_answer(task, settings, names):
    (batch, variables), rows = variables_of(task, **settings), torch.arange(60)
    assert set(variables) == names
    for variable in variables.values():
        same, other = variable.answers(rows, rows), variable.answers(rows, rows.roll(1))
        known = same.isfinite()
        assert known[:, 0].all() and torch.allclose(same[known], batch.targets[known].double())
        differs = ((other - same).abs() > 1e-6).any(1) | other.isnan().all(1)
        assert torch.equal(differs, variable.values != variable.values.roll(1))


def test_swapped_answers_are_those_of_the_spliced_input():
    rows, others = torch.arange(60), torch.arange(60).roll(1)
    batch, variables = variables_of("max-mod3", examples=64)
    spliced = torch.cat([batch.inputs[others, :2], batch.inputs[:, 2:-1]], dim=1)
    assert torch.equal(
        variables["prefix2"].answers(rows, others)[:, 0], spliced.sum(1).double() % 3
    )
    batch, variables = variables_of("group", group="Z13", target="affine", fraction=0.1)
    expected = (2 * batch.inputs[others, 0] + batch.inputs[:, 1]) % 13
    assert torch.equal(variables["a"].answers(rows, others)[:, 0], expected.double())
    batch, variables = variables_of("sort")
    swapped = variables["least"].answers(rows, others)
    assert (
        torch.equal(swapped[:, 0], batch.targets[others, 0].double())
        and swapped[:, 1:].isnan().all()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "feature", "settings"),
    [
        ("repeat", "offset", {}),
        ("sort", "least", {}),
        ("group", "a", {"task.group": "Z17", "model.kind": "mlp"}),
        ("boolean", "parity-x2", {"task.bits": 8, "task.terms": "0.6: 0 1; 0.3: 2"}),
    ],
)
def test_other_tasks_claim_nothing_of_a_model_that_has_not_learned(task, feature, settings):
    run = interp.train("a", task, settings, steps=1)
    rows = interp.subspace(run, feature=f"{feature},label", dims=1, iterations=2, examples=128).rows
    assert {row["feature"] for row in rows} == {feature, "label"}
    assert not any(row["used"] for row in rows) and all(row["accuracy"] < 0.7 for row in rows)


@pytest.mark.slow
def test_a_users_task_is_run_only_when_it_is_named(cli):
    code = """
import interp
class Larger(interp.SequenceTask):
    def label(self, x):
        return int(x[0] > 5) ^ (x[1] % 2)
    def features(self, x):
        return {"large": int(x[0] > 5)}
    def answer_with(self, x, variable, value):
        return value ^ (x[1] % 2)
"""
    Path("larger.py").write_text(code)
    interp.train("a", "larger.py:Larger", TINY | {"task.held_out": 128}, steps=1)
    line = "subspace --ckpt a --feature large --dims 1 --iterations 2"
    cli(line).refuses("--task FILE.py:NAME")
    assert len(cli(f"{line} --task larger.py:Larger --json").rows) == 2
    Path("changed.py").write_text(code.replace("x[0] > 5) ^", "x[0] > 4) ^"))
    cli(f"{line} --task changed.py:Larger").refuses("changed since")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--feature shortcat", "shortcut"),
        ("--feature prefix9", "prefix4"),
        ("--at 1.0,1.1", "one stream or one head"),
        ("--at 1.0.pattern", "one stream or one head"),
        ("--at 1.0 --dims 33", "32 dimensions"),
        ("--dims 0", "from 1 up"),
        ("--examples 6", "more examples"),
        ("--pairs rule --feature label", "drop --feature"),
    ],
)
def test_mistakes_are_named(cli, run42, options, words):
    cli(f"subspace --ckpt {run42.path} {options}").refuses(words)


@pytest.mark.slow
def test_over_a_study_and_a_run_whose_store_has_moved(run42):
    study = study_of(TINY | {"train.steps": 10, "task.held_out": 128})
    result = interp.subspace(study, feature="x0", at="resid1@0", dims=1, iterations=2, step="all")
    assert column(result, "seed", step=0) == [0, 1] and result.plot().axes
    shutil.copytree(run42.path, "moved")
    assert interp.subspace("moved", feature="x0", dims=1, iterations=1).rows[0]["baseline"] > 0.99
