"""Interventions at any place, against hooks that are written out by hand."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import (
    TINY,
    column,
    gate,
    gate_pairs,
    random_batch,
    random_network,
    random_pairs,
    study_of,
)

import interp
from interp import Place
from interp.models.lens import to_lens
from interp.models.shape import ModelShape
from interp.tasks.data import Batch, Pairs

ALL = slice(None)
HOOKS = {
    "0.1": ("blocks.0.attn.hook_z", (ALL, ALL, 1)),
    "1.0": ("blocks.1.attn.hook_z", (ALL, ALL, 0)),
    "1.1": ("blocks.1.attn.hook_z", (ALL, ALL, 1)),
    "0.0": ("blocks.0.attn.hook_z", (ALL, ALL, 0)),
    "0.1@2": ("blocks.0.attn.hook_z", (ALL, 2, 1)),
    "1.0.q": ("blocks.1.attn.hook_q", (ALL, ALL, 0)),
    "1.0.k": ("blocks.1.attn.hook_k", (ALL, ALL, 0)),
    "1.1.v@1": ("blocks.1.attn.hook_v", (ALL, 1, 1)),
    "0.1.pattern": ("blocks.0.attn.hook_pattern", (ALL, 1)),
    "1.0.pattern": ("blocks.1.attn.hook_pattern", (ALL, 0)),
    "0.0.pattern@3": ("blocks.0.attn.hook_pattern", (ALL, 0, 3)),
    "attn0": ("blocks.0.hook_attn_out", ALL),
    "mlp0": ("blocks.0.hook_mlp_out", ALL),
    "mlp1": ("blocks.1.hook_mlp_out", ALL),
    "mlp0.n17": ("blocks.0.mlp.hook_post", (ALL, ALL, 17)),
    "mlp1.n3@-1": ("blocks.1.mlp.hook_post", (ALL, -1, 3)),
    "resid1@-1": ("blocks.1.hook_resid_pre", (ALL, -1)),
    "resid1@scored": ("blocks.1.hook_resid_pre", (ALL, -1)),
    "resid2": ("blocks.1.hook_resid_post", ALL),
}
TOGETHER = ["0.1,1.0", "0.1.pattern,mlp0.n17,1.1.v@1"]
BACKENDS = pytest.mark.parametrize("backend", ["fast", "lens"])


@pytest.fixture(scope="module")
def network():
    return random_network(heads=2, layers=2, activation="gelu")


@pytest.fixture(scope="module")
def model(network):
    return to_lens(network).requires_grad_(False)


def hooked(model, inputs, names, source, held=(), own=None):
    """The last logits, with `source(hook)` at the named places, and `own[hook]` at those held."""

    def hook_for(name, cache):
        hook, index = HOOKS[name]

        def put(activation, hook):
            activation = activation.clone()
            activation[index] = cache(hook.name)[index]
            return activation

        return hook, put

    hooks = [hook_for(name, lambda hook: own[hook]) for name in held]
    hooks += [hook_for(name, source) for name in names.split(",") if name]
    return model.run_with_hooks(inputs, fwd_hooks=hooks)[:, -1]


def margin(logits, answer, wrong=None):
    rows = range(len(logits))
    if wrong is not None:
        return logits[rows, answer] - logits[rows, wrong]
    return logits[rows, answer] - (logits.sum(1) - logits[rows, answer]) / (logits.shape[1] - 1)


def stand_in(cache, mode, count):
    """The source examples go round a ring, in the order that the seed gives."""
    ring = np.random.default_rng(0).permutation(count)
    sources = np.empty_like(ring)
    sources[ring] = np.roll(ring, -1)
    return {
        "resample": lambda hook: cache[hook][sources],
        "mean": lambda hook: cache[hook].mean(0, keepdim=True).expand_as(cache[hook]),
        "zero": lambda hook: torch.zeros_like(cache[hook]),
    }[mode]


@BACKENDS
@pytest.mark.parametrize("mode", ["resample", "mean", "zero"])
def test_ablation_equals_hooks(network, model, backend, mode):
    batch, at = random_batch(network.spec), [*HOOKS, *TOGETHER]
    source = stand_in(model.run_with_cache(batch.inputs)[1], mode, len(batch))
    logits = [hooked(model, batch.inputs, names, source) for names in at]
    expected = [margin(one, batch.answers).mean().item() for one in logits]
    result = interp.ablate(model, data=batch, at=at, mode=mode, backend=backend)
    assert column(result, "at") == at
    assert column(result, "ablated") == pytest.approx(expected, abs=1e-5)


@BACKENDS
@pytest.mark.parametrize("held", [[], ["mlp0", "1.0.pattern", "0.1"]])
def test_patching_equals_hooks(network, model, backend, held):
    pairs, at = random_pairs(network), [*HOOKS, *TOGETHER]
    (clean, ours), (corrupt, theirs) = map(model.run_with_cache, (pairs.clean, pairs.corrupt))

    def score(logits):
        return margin(logits, pairs.answer, pairs.wrong).mean().item()

    expected = []
    for names in at:
        restored = hooked(model, pairs.corrupt, names, ours.__getitem__, held, theirs)
        noised = hooked(model, pairs.clean, names, theirs.__getitem__, held, ours)
        expected += [score(restored) - score(corrupt[:, -1]), score(clean[:, -1]) - score(noised)]
    result = interp.patch(model, pairs=pairs, at=at, hold=held or None, backend=backend)
    assert column(result, "raw") == pytest.approx(expected, abs=1e-5)


@BACKENDS
def test_only_edits_the_other_heads_and_hold_keeps_the_unedited(network, model, backend):
    batch = random_batch(network.spec)
    cache = model.run_with_cache(batch.inputs)[1]
    source, options = stand_in(cache, "resample", len(batch)), {"data": batch, "backend": backend}

    def expected(names, held=()):
        logits = hooked(model, batch.inputs, names, source, held, cache)
        return pytest.approx(margin(logits, batch.answers).mean().item(), abs=1e-5)

    only = interp.ablate(model, at=["0.1,1.0", "0.*,1.*"], only=True, **options)
    assert column(only, "ablated") == [expected("0.0,1.1"), expected("")]
    assert "interaction" not in only.rows[0]
    swept = interp.ablate(model, only=True, layer=1, **options)
    assert column(swept, "ablated") == [expected("0.0,0.1,1.1"), expected("0.0,0.1,1.0")]
    direct = interp.ablate(model, head="0.1", hold="mlp0,1.*,mlp1", **options)
    assert column(direct, "ablated") == [expected("0.1", ["mlp0", "1.0", "1.1", "mlp1"])]
    assert direct.rows[0]["hold"] == "mlp0,1.*,mlp1"


def test_sweeps_are_their_places_one_by_one(network):
    batch, pairs = random_batch(network.spec), random_pairs(network)
    sweeps = {
        "pattern": [f"{layer}.{head}.pattern" for layer in (0, 1) for head in (0, 1)],
        "resid_post": ["resid1", "resid2"],
        "neurons": [f"mlp{layer}.n{unit}" for layer in (0, 1) for unit in range(24)],
    }
    for site, at in sweeps.items():
        for call, figure in ((interp.ablate, "change"), (interp.patch, "raw")):
            rows = {"data": batch} if call is interp.ablate else {"pairs": pairs}
            swept, named = call(network, site=site, **rows), call(network, at=at, **rows)
            assert column(swept, figure) == pytest.approx(column(named, figure), abs=1e-6)
            assert set(column(swept, "site")) == {site} and set(column(swept, "layer")) == {0, 1}
    moving = interp.patch(network, pairs=pairs, at="0.1,mlp0", by_position=True)
    fixed = interp.patch(network, pairs=pairs, at=[f"0.1@{p},mlp0@{p}" for p in range(6)])
    for figure in ("raw", "interaction"):
        assert column(moving, figure) == pytest.approx(column(fixed, figure), abs=1e-6)


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("call", [interp.ablate, interp.patch])
def test_gradients_predict_and_rank_the_neurons_of_a_linear_read_out(call, backend):
    """With no norm, the logits are linear in the last layer's neurons."""
    network = random_network(norm=None, layers=2, d_mlp=300)
    model, figure = to_lens(network), "change" if call is interp.ablate else "raw"
    options = {"pairs": random_pairs(network), "site": "neurons", "layer": 1, "backend": backend}
    top, whole = call(model, top=32, **options), call(model, **options)
    assert column(top, "estimate") == pytest.approx(column(top, figure), abs=1e-5)
    ranked = sorted(whole.rows, key=lambda row: -abs(row[figure]))
    assert column(top, "at") == [row["at"] for row in ranked[: len(top.rows)]]
    assert len(set(column(top, "at"))) == 32 and any("32 of 300" in note for note in top.notes)
    assert "estimate" not in whole.rows[0] and len(set(column(whole, "at"))) == 300
    for metric in ("accuracy", "kl"):
        other = call(model, metric=metric, top=3, **options)
        assert "estimate" not in other.rows[0] and any("no useful" in x for x in other.notes)


def test_a_figure_of_many_neurons_shows_those_that_matter_most(run42):
    result = interp.ablate(run42, data=run42.data("iid")[:64], site="neurons", layer=1)
    shown = {label.get_text() for label in result.plot().axes[0].get_xticklabels()}
    ranked = sorted(result.rows, key=lambda row: -abs(row["change"]))
    assert shown == {row["at"] for row in ranked[:32]}


def test_backup_heads_show_nothing_alone_and_everything_together():
    pairs, at = gate_pairs(64), ["0.0", "0.1", "0.0,0.1"]
    ablated = interp.ablate(gate("or"), pairs=pairs, at=at, mode="zero", metric="accuracy")
    assert column(ablated, "change") == [0, 0, -1]
    assert column(ablated, "interaction") == [None, None, -1]
    assert ablated.rows[2]["alone"] == 0 and -1 < ablated.rows[2]["interaction_high"] < -0.85
    patched = interp.patch(gate("or"), pairs=pairs, at=at)
    assert column(patched, "effect", direction="noise") == pytest.approx([0, 0, 1], abs=1e-5)
    assert column(patched, "interaction", at=at[2]) == pytest.approx([-1, 1], abs=1e-5)
    alone = interp.ablate(gate("or"), pairs=pairs, only=True, mode="zero", metric="accuracy")
    assert column(alone, "ablated") == [1, 1]


def test_an_interaction_in_accuracy_may_lie_on_either_side_of_zero():
    options = {"pairs": gate_pairs(64), "mode": "zero", "metric": "accuracy"}
    (row,) = interp.ablate(gate("or"), at="0.0,0.1@0", **options).rows
    assert row["interaction"] == 0 and row["interaction_low"] == -row["interaction_high"] < 0


def test_holding_shows_what_self_repair_hides():
    options = {"pairs": gate_pairs(), "at": "0.0"}
    total, direct = (interp.patch(gate("backup"), hold=x, **options) for x in (None, "mlp0"))
    assert column(total, "effect", direction="noise") == pytest.approx([0.1], abs=1e-5)
    assert column(direct, "effect", direction="noise") == pytest.approx([1], abs=1e-5)


def test_places_that_add_have_no_interaction_and_others_have_an_interval():
    network = random_network(norm=None, layers=2)
    batch, at = random_batch(network.spec, 200), ["mlp1.n0,mlp1.n1", "0.0,1.1", "0.0", "1.1"]
    added, joint, first, second = interp.ablate(network, data=batch, at=at).rows
    assert added["interaction"] == pytest.approx(0, abs=1e-6)
    assert joint["alone"] == pytest.approx(first["change"] + second["change"])
    assert joint["interaction_low"] < joint["change"] - joint["alone"] < joint["interaction_high"]


@BACKENDS
def test_directions_and_own_values_equal_hooks(network, model, backend):
    batch, pairs = random_batch(network.spec), random_pairs(network)
    vector = torch.randn(16, generator=torch.Generator().manual_seed(0))
    unit, basis = vector / vector.norm(), torch.eye(16)[:3]

    def score(change, inputs=batch.inputs, *answers):
        hooks = [("blocks.1.hook_resid_pre", lambda x, hook: change(x))]
        logits = model.run_with_hooks(inputs, fwd_hooks=hooks)[:, -1]
        return margin(logits, *answers or [batch.answers]).mean().item()

    cases = {
        Place("resid1", direction=vector): lambda x: x - (x @ unit)[..., None] * unit,
        Place("resid1", add=vector): lambda x: x + vector,
        Place("resid1", direction=vector, add=3): lambda x: x + 3 * unit,
        Place("resid1", basis=basis, value=[1, 2, 3]): lambda x: (
            x + (torch.tensor([1.0, 2, 3]) - x[..., :3]) @ basis
        ),
        Place("resid1", value=lambda x: x.flip(1)): lambda x: x.flip(1),
    }
    result = interp.ablate(model, data=batch, at=list(cases), mode="zero", backend=backend)
    assert column(result, "ablated") == pytest.approx([*map(score, cases.values())], abs=1e-5)
    assert column(result, "mode") == ["zero"] + ["value"] * 4
    assert len(set(column(result, "at"))) == 5

    clean = model.run_with_cache(pairs.clean)[1]["blocks.1.hook_resid_pre"]
    changes = (lambda x: x + (clean - x) @ basis.T @ basis, lambda x: x)
    patched, before = (score(one, pairs.corrupt, pairs.answer, pairs.wrong) for one in changes)
    found = interp.patch(model, pairs=pairs, at=Place("resid1", basis=basis), backend=backend)
    assert found.rows[0]["raw"] == pytest.approx(patched - before, abs=1e-5)


def test_two_directions_are_two_rows_and_two_methods(network):
    batch, ways = random_batch(network.spec), torch.eye(16)[:2]
    at = [Place("resid1", direction=way) for way in ways]
    both, first, second = (interp.ablate(network, data=batch, at=x) for x in (at, *at))
    assert column(both, "at") == ["resid1 (1 direction) #1", "resid1 (1 direction) #2"]
    assert first.method["at"] != second.method["at"]


@pytest.mark.slow
@pytest.mark.parametrize("call", [interp.ablate, interp.patch, interp.path_patch, interp.circuit])
def test_every_analysis_takes_every_metric(call, run42):
    Path("own.py").write_text(
        "def margin(logits, batch):\n"
        "    return (logits[..., 1] - logits[..., 0]) * (2 * batch.targets - 1)\n"
    )
    pairs = run42.pairs()[:16]
    results = {
        metric: call(run42, step=1056, pairs=pairs, metric=metric)
        for metric in ("logit-diff", "own.py:margin", "probability", "loss", "accuracy", "KL")
    }
    figure = "change" if call is interp.ablate else "effect"
    figures = {metric: column(result, figure) for metric, result in results.items()}
    assert figures["own.py:margin"] == pytest.approx(figures["logit-diff"], abs=1e-4)
    assert len({tuple(one) for one in figures.values()}) >= 5
    assert results["own.py:margin"].method["metric"] == "margin"


def test_patching_on_kl_measures_from_the_clean_run(network, model):
    pairs = random_pairs(network)
    (clean, cache), corrupt = model.run_with_cache(pairs.clean), model(pairs.corrupt)

    def kl(logits):
        before = clean[:, -1].log_softmax(-1)
        return (before.exp() * (before - logits.log_softmax(-1))).sum(1).mean().item()

    left = kl(hooked(model, pairs.corrupt, "0.1", cache.__getitem__))
    row = interp.patch(model, pairs=pairs, at="0.1", metric="kl", smallest_gap=0).rows[0]
    assert row["effect"] == pytest.approx(1 - left / kl(corrupt[:, -1]), abs=1e-4)


@pytest.mark.parametrize("call", [interp.ablate, interp.patch])
def test_a_sweep_that_is_too_much_work_asks_for_top(call):
    network = random_network(layers=1, d_model=64, d_mlp=30_000)
    pairs = random_pairs(network, 2)[torch.arange(64) % 2]
    with pytest.raises(interp.UsageError, match=r"all 30,000 neurons .* --top"):
        call(network, pairs=pairs, site="neurons")
    assert len(set(column(call(network, pairs=pairs[:4], site="neurons", top=2), "at"))) == 2


def test_patterns_are_taken_only_from_inputs_of_the_same_layout(network):
    batch = random_batch(network.spec, 21)
    batch.inputs[10:, 4:], batch.positions[10:] = -1, 3
    batch.inputs[20, 2:], batch.positions[20] = -1, 1
    for mode in ("resample", "mean"):
        options = {"site": "pattern", "mode": mode}
        whole = interp.ablate(network, data=batch, **options)
        parts = [interp.ablate(network, data=batch[i : i + 10], **options) for i in (0, 10)]
        expected = np.mean([column(part, "ablated") for part in parts], axis=0)
        assert column(whole, "ablated") == pytest.approx(expected, abs=1e-6)
        assert any("1 of" in note and "left out" in note for note in whole.notes)


@pytest.mark.parametrize("mode", ["resample", "mean"])
def test_scored_positions_of_several_answers_are_those_positions(network, mode, monkeypatch):
    single = random_batch(network.spec)
    positions = torch.tensor([[5, 2]] * 24)
    batch = Batch(single.inputs, single.targets.expand(-1, 2), positions)
    at = ["0.1@scored", "0.1@2,0.1@5", "0.0.pattern@scored", "0.0.pattern@2,0.0.pattern@5"]
    found = column(interp.ablate(network, data=batch, at=at, mode=mode), "ablated")
    assert found[::2] == pytest.approx(found[1::2], abs=1e-6)
    monkeypatch.setattr(ModelShape, "chunk", lambda *given, **named: 5)
    again = interp.ablate(network, data=batch, at=at, mode=mode)
    assert column(again, "ablated") == pytest.approx(found, abs=1e-6)


def test_the_neurons_of_an_mlp():
    network = random_network(kind="mlp")
    batch = random_batch(network.spec)
    swept = interp.ablate(network, data=batch, site="neurons", mode="zero", layer=0)
    logits = network(batch.inputs, batch.positions, [interp.Edit("mlp0.n2", 0.0)])
    assert swept.rows[2]["ablated"] == pytest.approx(margin(logits[:, 0], batch.answers).mean())
    with pytest.raises(interp.NotApplicable, match="--site neurons"):
        interp.ablate(network, data=batch)
    with pytest.raises(interp.UsageError, match="no positions"):
        interp.ablate(network, data=batch, at="mlp0.n2@3")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--at 1.0.patern", "Did you mean 1.0.pattern?"),
        ("--at L1H0", "Did you mean 1.0?"),
        ("--at blocks.1.hook_resid_mid", "one of hook_resid_pre, "),
        ("--at bias", "not an activation"),
        ("--at z --at mlp_out", "as in z0"),
        ("--at mlp1.17", "Did you mean mlp1.n17?"),
        ("--at resid_post0@last", "Did you mean resid1@-1?"),
        ("--at 2.0", "layers are 0 to 1"),
        ("--at 1.2.q", "heads are 0 to 1"),
        ("--at mlp1.n128", "neurons are 0 to 127"),
        ("--at 0.0 --hold resid3", "layers are 0 to 2"),
        ("--at 0.0@6", "positions 0 to 5"),
        ("--at 0.0,0.0", "twice"),
        ("--at 0.0 --layer 1", "drop --site"),
        ("--at mlp0 --only", "whole heads"),
        ("--top 3", "--site neurons"),
        ("--site patern", "pattern"),
        ("--metric los", "loss"),
        ("--head 0.0,1.0", "--at 0.0,1.0"),
    ],
)
@pytest.mark.parametrize("command", ["ablate", "patch"])
def test_mistakes_are_named(cli, run42, command, options, words):
    cli(f"{command} --ckpt {run42.path} {options}").refuses(words)


def test_a_site_that_has_no_name_is_not_taken_for_another(network):
    for call in (interp.ablate, interp.activations):
        for part, words in (({"units": (3,)}, "a basis"), ({"positions": (1, 2)}, "resid1@1,")):
            with pytest.raises(interp.UsageError, match=words):
                at = Place(interp.Site("resid", 1, **part))
                call(network, at=at, data=random_batch(network.spec))


def test_a_position_that_only_pads_some_input_is_refused(network):
    pairs = random_pairs(network)
    pairs.clean[0, 4:], pairs.corrupt[0, 4:] = -1, -1
    padded = Pairs.of(pairs.clean, pairs.corrupt, pairs.answer, pairs.wrong)
    with pytest.raises(interp.UsageError, match="only padding"):
        interp.patch(network, pairs=replace(pairs, clean=pairs.clean.clamp(min=0)))
    for call in (interp.ablate, interp.patch):
        with pytest.raises(interp.UsageError, match="positions 0 to 3"):
            call(network, pairs=padded, at="resid1@4")


@pytest.mark.slow
def test_over_a_series_and_a_study_with_a_plot(cli, run42):
    for command in ("ablate --split iid", "patch"):
        line = f"{command} --ckpt {run42.path}@256,2000 --at 1.0,1.1 --at 1.0.pattern --json"
        rows = cli(f"{line} --plot both.svg").rows
        assert {(row["step"], row["at"]) for row in rows} == {
            (step, at) for step in (256, 2000) for at in ("1.0,1.1", "1.0.pattern")
        }
        assert "joint minus singles" in Path("both.svg").read_text()
    study = study_of(TINY | {"train.steps": 10})
    for options in ({"at": ["0.0,1.1"], "hold": "mlp1"}, {"site": "neurons", "top": 2}):
        result = interp.ablate(study, step="all", split="iid", **options)
        assert set(column(result, "seed")) == {0, 1} and result.plot().axes


@pytest.mark.slow
def test_an_imported_run_gives_what_its_models_give(run42):
    recorder, pairs = interp.Recorder("imported"), run42.pairs()[:64]
    recorder.save(7, run42.model())
    options = {"pairs": pairs, "at": "0.1.v,1.0.pattern", "hold": "mlp1"}
    for call in (interp.ablate, interp.patch):
        found, expected = (call(run, **options) for run in (recorder.run, run42))
        for figure in ("low", "interaction_high"):
            assert column(found, figure) == pytest.approx(column(expected, figure), abs=1e-4)
    fitted = interp.subspace(recorder.run, pairs=pairs, at="resid2@-1", dims=1)
    assert column(fitted, "used") == [True]
