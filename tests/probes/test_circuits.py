import numpy as np
import pytest
import torch
from planted import (
    TINY,
    column,
    gate,
    gate_pairs,
    maximum_reader,
    random_batch,
    random_network,
    random_pairs,
    saved,
)

import interp
from interp.models.graph import Graph
from interp.models.lens import to_lens
from interp.models.network import Network
from interp.probes.circuits import search


@pytest.mark.parametrize(
    ("kind", "denoise", "noise"),
    [("and", [0, 0], [1, 1]), ("or", [1, 1], [0, 0]), ("backup", [1, 0.9], [0.1, 0])],
)
def test_the_two_directions_differ_as_theory_says(kind, denoise, noise):
    result = interp.patch(gate(kind), pairs=gate_pairs())
    assert column(result, "effect", direction="denoise") == pytest.approx(denoise, abs=1e-5)
    assert column(result, "effect", direction="noise") == pytest.approx(noise, abs=1e-5)
    assert all(column(result, "disagree"))


def edges(result):
    return {(row["sender"], row["receiver"]) for row in result.rows}


def path(head):
    return {("embed", f"{head}.v"), (head, "mlp0"), ("mlp0", "logits")}


@pytest.mark.slow
def test_planted_circuits_are_recovered():
    found = {
        kind: interp.circuit(gate(kind), pairs=gate_pairs(), keep=0.95)
        for kind in ("and", "or", "backup")
    }
    assert edges(found["and"]) == path("0.0") | path("0.1")
    assert edges(found["or"]) in (path("0.0"), path("0.1"))
    assert edges(found["backup"]) == {("embed", "0.0.v"), ("0.0", "logits")}
    for result in found.values():
        assert result.rows[0]["faithfulness"] == pytest.approx(1, abs=1e-4)
        assert result.rows[0]["random"] < 0.7
    assert edges(interp.circuit(gate("and"), pairs=gate_pairs(), search="gradients")) == edges(
        found["and"]
    )


@pytest.mark.slow
def test_completeness_says_how_much_of_the_gap_the_attributions_recover(run42):
    options = {"search": "gradients", "examples": 64, "controls": 1}
    rough, fine = (interp.circuit(run42, integration_steps=n, **options) for n in (2, None))
    assert abs(rough.rows[0]["completeness"] - 1) > 0.05 and "completeness" in rough.notes[-1]
    assert fine.rows[0]["completeness"] == pytest.approx(1, abs=0.02)
    (only_note,) = fine.notes
    assert only_note.startswith("The two inputs of the rule pairs differ")


def test_path_patching_separates_the_direct_path_from_the_backup():
    result = interp.path_patch(gate("backup"), pairs=gate_pairs(), sender="0.0", receiver="all")
    assert column(result, "effect", receiver="logits", direction="noise") == pytest.approx([1])
    assert column(result, "effect", receiver="mlp0", direction="noise") == pytest.approx([-0.9])


def test_path_patching_equals_hooks_on_split_inputs():
    network = random_network()
    model, pairs = to_lens(network), random_pairs(network)
    model.set_use_split_qkv_input(True)
    model.set_use_attn_result(True)
    clean, corrupt = (
        model.run_with_cache(x)[1]["blocks.0.attn.hook_result"][:, :, 1]
        for x in (pairs.clean, pairs.corrupt)
    )

    def metric(*hooks):
        logits = model.run_with_hooks(pairs.clean, fwd_hooks=list(hooks))[:, -1]
        return (
            (logits.gather(1, pairs.answer[:, None]) - logits.gather(1, pairs.wrong[:, None]))
            .mean()
            .item()
        )

    def edit(stream, hook):
        return stream + (corrupt - clean)[:, :, None] * torch.tensor([1.0, 0])[:, None]

    for part in "qkv":
        row = interp.path_patch(network, pairs=pairs, sender="0.1", receiver=f"1.0.{part}").rows[1]
        assert row["raw"] == pytest.approx(
            metric() - metric((f"blocks.1.hook_{part}_input", edit)), abs=1e-5
        )


def test_an_edge_that_is_not_swapped_still_has_a_gradient():
    network = random_network()
    graph, (clean, corrupt) = Graph(network), random_pairs(network).sides

    def gradient(share):
        swap = (share * graph.edges).requires_grad_()
        logits = graph.swapped(clean, graph.run(clean), graph.run(corrupt).kept, swap)
        return torch.autograd.grad(logits.sum(), swap)[0]

    torch.testing.assert_close(gradient(0.0), gradient(1e-7), atol=1e-3, rtol=1e-3)
    assert gradient(0.0).ne(0).equal(graph.edges)


@pytest.mark.slow
@torch.no_grad()
def test_all_edges_give_the_model_and_none_give_the_corrupt_run():
    network = random_network(layers=3)
    graph, pairs = Graph(network), random_pairs(network)
    trial = search.EdgePatcher(graph, pairs)
    assert torch.allclose(
        graph.run(pairs.sides[0]).logits,
        network(pairs.clean, pairs.positions[:, None]),
        atol=1e-5,
    )
    assert trial.faithfulness(graph.edges) == pytest.approx(1)
    assert trial.faithfulness(torch.zeros_like(graph.edges)) == pytest.approx(0, abs=1e-4)
    assert trial.attributions(64).sum().item() == pytest.approx(1, abs=0.002)
    sparse = graph.edges & (
        torch.rand(graph.edges.shape, generator=torch.Generator().manual_seed(0)) < 0.15
    )
    assert trial.faithfulness(search.connected(graph, sparse)) == pytest.approx(
        trial.faithfulness(sparse), abs=1e-4
    )
    for size in (1, 20, int(graph.edges.sum())):
        assert (
            search.random_circuit(graph, size, np.random.default_rng(0)) & graph.edges
        ).sum() == size


@pytest.mark.parametrize("norm", ["LN", "RMS", "LNPre", None])
def test_attributions_sum_to_the_logits_and_totals_are_ablations(norm):
    network = random_network(norm=norm)
    batch = random_batch(network.spec)
    result, ablated = interp.attribute(network, data=batch), interp.ablate(network, data=batch)
    assert sum(column(result, "direct")) == pytest.approx(ablated.rows[0]["baseline"], abs=1e-5)
    assert column(result, "total", component="0.1") == pytest.approx(
        [-ablated.rows[1]["change"]], abs=1e-5
    )


def test_the_lens_is_the_model_cut_off_at_each_layer():
    network = random_network()
    batch = random_batch(network.spec)
    short = Network(network.spec.model_copy(update={"layers": 1}), network.weights)
    expected = [interp.ablate(model, data=batch).rows[0]["baseline"] for model in (short, network)]
    assert column(interp.logit_lens(network, data=batch), "logit_diff")[1:] == pytest.approx(
        expected, abs=1e-5
    )


def test_linear_probes_read_the_planted_feature_and_no_other():
    result = interp.decode(saved(maximum_reader(), {"task.examples": 64}), feature="shortcut,label")
    (planted,), (absent,) = (
        result.where(site="L0", feature=name) for name in ("shortcut", "label")
    )
    assert planted["score"] == 1
    assert (
        max(
            planted["shuffled"],
            absent["score"],
            result.where(site="embed", feature="shortcut")[0]["score"],
        )
        < 0.7
    )


def test_swapping_finds_the_one_component_that_changed():
    after = maximum_reader()
    before = Network(
        after.spec, after.weights | {"blocks.0.attn.W_O": 0 * after.weights["blocks.0.attn.W_O"]}
    )
    data = saved(after, {"task.examples": 64}).data("consistent")
    for result in (interp.diff(before, after, data=data), interp.diff(after, before, data=data)):
        effects = {row["component"]: row["effect"] for row in result.rows}
        assert effects == pytest.approx({"all": 1, "E": 0, "0.0": 1, "0.1": 0, "attn0": 1, "U": 0})
    assert result.rows[0]["broken"] == int(data.answers.sum())


def test_diff_over_a_series_and_its_whole(run42, cli):
    rows = cli(f"diff {run42.path}@256,640 {run42.path}@last --json").rows
    assert [(r["step"], r["effect"]) for r in rows if r["component"] == "all"] == [
        (s, pytest.approx(1)) for s in (256, 256, 640, 640)
    ]


@pytest.mark.slow
def test_unrelated_runs_are_matched_and_never_swapped(cli):
    for seed in (0, 1):
        interp.train(f"s{seed}", None, TINY, steps=10, seed=seed)
    assert {row["effect"] for row in cli("diff s0 s1 --json").rows} == {None}
    cli("diff s0 s1 --swap").refuses("share no history")
    network = random_network()
    flipped = {
        k: w.flip(0) if ".attn." in k and not k.endswith("b_O") else w
        for k, w in network.weights.items()
    }
    result = interp.diff(
        network, Network(network.spec, flipped), data=random_batch(network.spec), swap=False
    )
    assert column(result, "match")[1:] == ["0.1", "0.0", "1.1", "1.0"]
