import gc

import numpy as np
import pandas as pd
import pytest
import torch
from planted import (
    column,
    gate,
    gate_pairs,
    maximum_reader,
    random_batch,
    random_network,
    random_pairs,
    saved,
)
from scipy.stats import spearmanr

import interp
from interp.models.forward.parts import Parts
from interp.models.lens import to_lens
from interp.models.shape import ModelShape
from interp.models.weights.folding import folded
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.statistics.ranks import spearman, spearman_null
from interp.tasks.data import Batch, Pairs


@pytest.fixture
def reader():
    return saved(maximum_reader(), {"task.examples": 64})


def test_run42_goes_from_nothing_to_the_shortcut_to_the_rule(run42):
    result = interp.heads(run42, step=[0, 256, 2000])
    verdicts = [set(column(result, "verdict", step=step)) for step in (0, 256, 2000)]
    assert verdicts == [{"none"}, {"none", "shortcut"}, {"none", "robust"}]
    assert set(column(result, "why_none", step=0)) == {"no gap"}
    assert column(result, "why_none", step=2000) == [None, None, None, "small effect"]
    assert set(column(result, "first_robust_step")) == {2000}
    assert set(column(interp.heads(run42), "first_robust_step")) == {None}
    assert sum(file.stat().st_size for file in run42.path.iterdir()) < 9e6


def test_ablating_the_maximum_head_costs_everything_and_the_dead_one_nothing(reader):
    for mode in ("resample", "mean", "zero"):
        result = interp.ablate(reader, mode=mode, metric="accuracy", split="consistent")
        assert column(result, "baseline") == [1, 1]
        assert result.rows[0]["ablated"] < 0.7
        assert result.rows[1]["change"] == 0
    assert column(interp.ablate(reader, metric="kl", head=1), "ablated") == [0] * 4


def test_patching_finds_the_maximum_head_and_is_undefined_on_the_rule(reader):
    result = interp.patch(reader, pairs="all")
    assert column(result, "effect", pairs="shortcut") == pytest.approx([1, 1, 0, 0], abs=1e-4)
    assert column(result, "effect", pairs="rule") == [None] * 4
    assert column(interp.heads(reader), "verdict") == ["shortcut", "none"]
    by_position = interp.patch(reader, pairs="shortcut", head=0, by_position=True)
    assert column(by_position, "effect", direction="noise") == pytest.approx(
        [0] * 5 + [1], abs=1e-4
    )


@pytest.mark.parametrize("basis", ["activations", "weights"])
def test_fingerprints_of_the_maximum_head_and_the_dead_one(reader, basis):
    result = interp.fingerprint(reader, basis=basis)
    (value,), (parity,) = (
        result.where(head=0, circuit="qk", feature=f) for f in ("value", "residue-0")
    )
    assert value["rho"] == pytest.approx(1) and 0.5 < value["null"] < 0.65
    assert abs(parity["rho"]) < parity["null"] and parity["cap"] == pytest.approx(0.87, abs=0.005)
    assert column(result, "rho", head=0, circuit="ov", feature="residue-0") == pytest.approx(
        [1, -1]
    )
    assert set(column(result, "rho", head=1)) == {None}


def test_displacement_is_one_minus_rho_against_saturation(run42):
    """The obvious way: each token's mean attention score, from TransformerLens' own cache."""
    inputs = run42.data("iid").inputs

    def qk(step):
        cache = run42.model(step).run_with_cache(inputs)[1]
        scores = cache["blocks.0.attn.hook_attn_scores"][:, 0, -1, :-1]
        scores = scores - scores.mean(1, keepdim=True)
        return [scores[inputs[:, :-1] == token].mean().item() for token in range(12)]

    result = interp.fingerprint(run42, step="saturation,last", layer=0, head=0)
    expected = 1 - spearmanr(qk("saturation"), qk("last"))[0]
    assert expected > 0.1
    assert column(result, "displacement", circuit="qk", feature="value") == pytest.approx(
        [0, expected], abs=1e-6
    )
    assert sum(mass for mass in column(result, "mass", step=2000) if mass) == pytest.approx(1)


@pytest.mark.parametrize("basis", ["activations", "weights"])
def test_folding_changes_no_fingerprint_or_displacement(run42, basis):
    recorder = interp.Recorder("folded", "max-parity")
    for step in (96, 2000):
        recorder.save(step, to_lens(folded(run42.network(step))))
    stored, again = (
        interp.fingerprint(run, basis=basis, data=run42.data("iid"))
        for run in (run42, recorder.run)
    )
    assert min(stored.table.displacement.dropna()) > 0.05
    for figure in ("rho", "displacement"):
        assert column(again, figure) == pytest.approx(column(stored, figure), abs=1e-6)


def test_rho_is_scipys_and_its_null_is_passed_one_time_in_twenty():
    rows, feature = np.random.default_rng(0).normal(size=(2000, 12)), np.arange(12.0)
    assert spearman(rows[:1], feature % 3)[0] == pytest.approx(spearmanr(rows[0], feature % 3)[0])
    assert np.mean(
        abs(spearman(rows, feature)) > spearman_null(rows, feature, 2000, 0)
    ) == pytest.approx(0.05, abs=0.015)


def test_two_heads_that_back_each_other_up_are_redundant():
    pairs = gate_pairs()
    data = Batch.of(torch.cat([pairs.clean, pairs.corrupt]), torch.cat([pairs.answer, pairs.wrong]))
    verdicts = {
        kind: interp.heads(gate(kind), pairs=pairs, data=data) for kind in ("or", "and", "backup")
    }
    assert column(verdicts["or"], "verdict") == ["none", "none"]
    assert column(verdicts["or"], "redundant") == [True, True]
    assert column(verdicts["and"], "redundant") == [False, False]


def test_patching_identities():
    network = random_network()
    pairs = random_pairs(network)
    whole = interp.patch(network, pairs=pairs, site="resid_pre", smallest_gap=0)
    assert column(whole, "effect") == pytest.approx([1] * 4, abs=1e-5)
    itself = interp.patch(
        network, pairs=Pairs.of(pairs.clean, pairs.clean, pairs.answer, pairs.wrong)
    )
    assert column(itself, "raw") == pytest.approx([0] * 8, abs=1e-6)
    assert set(column(itself, "effect")) == {None}


def test_results_do_not_depend_on_the_chunk_size(monkeypatch):
    network = random_network()
    batch, pairs = random_batch(network.spec, 40), random_pairs(network)

    batch.inputs[-3:, 4:], batch.positions[-3:] = -1, 3

    def figures():
        ablated = [
            column(interp.ablate(network, data=batch, mode=m), "high") for m in ("resample", "mean")
        ]
        return [*ablated[0], *ablated[1], *column(interp.patch(network, pairs=pairs), "raw")]

    expected = figures()
    monkeypatch.setattr(ModelShape, "chunk", lambda *given, **named: 5)
    assert figures() == pytest.approx(expected, abs=1e-5)


def test_probes_of_one_checkpoint_share_their_passes(run42, monkeypatch):
    sizes, embed = [], Parts.embed
    monkeypatch.setattr(Parts, "embed", lambda self, x: sizes.append(len(x)) or embed(self, x))
    interp.survey(run42, Patching(), Patching(by_position=True, layer=1))
    assert sizes.count(len(run42.pairs())) == 2


def live_tensor_bytes():
    """`tracemalloc` doesn't see what tensors hold, so they are counted one by one."""
    gc.collect()
    storages = [o.untyped_storage() for o in gc.get_objects() if type(o) is torch.Tensor]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.slow
def test_memory_is_flat_in_checkpoints_and_examples(run42, monkeypatch):
    def growth(probe):
        held = []

        def count(done, total):
            if done in (2, total):
                held.append(live_tensor_bytes())

        interp.survey(run42, probe, step="all", progress=count)
        return held[1] - held[0]

    class Leaky(Ablation):
        def measure(self, subject):
            subject.once(subject.step, lambda: subject.network)
            return super().measure(subject)

    few, checkpoint = run42.data("iid")[:16], 4 * run42.spec.parameters
    assert growth(Ablation(data=few)) < checkpoint / 2 < growth(Leaky(data=few)) / 30
    sizes, embed = [], Parts.embed
    monkeypatch.setattr(Parts, "embed", lambda self, x: sizes.append(len(x)) or embed(self, x))
    interp.ablate(run42, data=few[torch.arange(20_000) % 16], layer=1)
    assert max(sizes) < 5000


@pytest.mark.slow
def test_one_example_head_layer_and_position():
    network = random_network(layers=1, heads=1, context=1)
    one, pair = {"data": random_batch(network.spec, 1)}, {"pairs": random_pairs(network, 1)}
    for probe, options in [
        (interp.ablate, one),
        (interp.ablate, one | {"mode": "mean"}),
        (interp.patch, pair | {"by_position": True}),
        (interp.heads, one | pair),
        (interp.fingerprint, one),
        (interp.attribute, one),
        (interp.logit_lens, one),
        (interp.path_patch, pair),
        (interp.circuit, pair | {"smallest_gap": 0}),
        (interp.sharpness, one | {"draws": 2}),
    ]:
        result = probe(network, **options)
        assert result.rows and result.plot().axes and "NaN" not in result.to_json()


def test_folding_keeps_the_logits():
    network = random_network()
    batch = random_batch(network.spec)
    assert torch.allclose(
        folded(network)(batch.inputs, batch.positions),
        network(batch.inputs, batch.positions),
        atol=1e-5,
    )


def test_gradient_conflict_matches_autograd(families):
    run = families["shortcut"]
    model, train, gradients = run.model(), run.data("train"), []
    for group in (0, 1):
        rows = train[train.groups == group]
        loss = torch.nn.functional.cross_entropy(model(rows.inputs)[:, -1], rows.answers)
        gradients.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])
        )
    row = interp.conflict(run).rows[0]
    assert row["cosine"] == pytest.approx(
        torch.cosine_similarity(*gradients, dim=0).item(), abs=1e-4
    )
    assert row["ratio"] == pytest.approx(
        (gradients[1].norm() / gradients[0].norm()).item(), rel=1e-4
    )
    assert row["weighted_ratio"] == pytest.approx(row["ratio"] * 13 / 115)


def test_an_own_measurement_may_return_a_number_a_dictionary_or_a_table(families):
    run = families["shortcut"]
    norms = interp.over_steps(run, lambda model: model.W_E.norm())
    assert column(norms, "value") == pytest.approx(
        [run.weights(s)["embed.W_E"].norm().item() for s in run.steps]
    )
    assert column(interp.over_steps(run, lambda model, step: {"twice": 2 * step}), "twice") == [
        2 * s for s in run.steps
    ]
    assert (
        len(interp.over_steps(run, lambda model: pd.DataFrame({"a": [1, 2]}), step="last").rows)
        == 2
    )
