import math

import numpy as np
import pytest
import torch
from planted import column, gate, gate_pairs, random_network, random_pairs

import interp
from interp.models.forward.tensors import pick
from interp.models.graph import Graph
from interp.models.lens import to_lens
from interp.probes.circuits import search
from interp.probes.circuits.faithfulness import SHARES
from interp.tasks.scoring import logit_diff


def test_a_planted_circuit_gives_the_curve_and_areas_worked_out_by_hand():
    """Of the 13 edges, the two paths need 5, which the top half holds and the top fifth can't."""
    result = interp.faithfulness(gate("and"), pairs=gate_pairs(), controls=20)
    for ranking in ("signed", "absolute"):
        curve = column(result, "faithfulness", ranking=ranking)
        assert curve == pytest.approx([0] * 8 + [1, 1], abs=1e-4)
        assert column(result, "share", ranking=ranking) == list(SHARES)
        assert column(result, "cpr", ranking=ranking) == pytest.approx([0.15 + 0.5] * 10, abs=1e-4)
        assert column(result, "cmd", ranking=ranking) == pytest.approx([0.349] * 10, abs=1e-4)
    assert column(result, "cpr", ranking="random")[0] == pytest.approx(0.25, abs=0.03)
    assert any("13 edges" in note for note in result.notes)


def test_a_head_that_does_harm_lifts_the_signed_curve_over_1():
    network = gate("backup")
    network.weights["blocks.0.mlp.W_out"].zero_()
    network.weights["unembed.W_U"][3, 1] = -2
    result = interp.faithfulness(network, pairs=gate_pairs())
    halfway = {row["ranking"]: row["faithfulness"] for row in result.where(share=0.5)}
    assert (halfway["signed"], halfway["absolute"]) == pytest.approx((2, 1), abs=1e-4)


def test_input_attributions_are_those_of_transformer_lens_hooks():
    network = random_network(layers=2, heads=2)
    pairs, graph, model = random_pairs(network, 6), Graph(network), to_lens(network)
    patcher = search.EdgePatcher(graph, pairs)
    found = patcher.input_attributions(3)
    for flag in ("use_split_qkv_input", "use_attn_result", "use_hook_mlp_in"):
        getattr(model, f"set_{flag}")(True)
    clean, corrupt = (model.run_with_cache(side)[1] for side in (pairs.clean, pairs.corrupt))
    start, batch = "blocks.0.hook_resid_pre", pairs.sides[0]
    for sender, sent, head, receiver, read, reading_head in [
        ("0.1", "blocks.0.attn.hook_result", 1, "1.0.k", "blocks.1.hook_k_input", 0),
        ("mlp0", "blocks.0.hook_mlp_out", slice(None), "mlp1", "blocks.1.hook_mlp_in", slice(None)),
        ("embed", start, slice(None), "logits", "blocks.1.hook_resid_post", slice(None)),
    ]:
        expected = 0
        for share in (1 / 6, 3 / 6, 5 / 6):
            mixed = share * clean[start] + (1 - share) * corrupt[start]
            nudge = torch.zeros_like(clean[read], requires_grad=True)
            hooks = [(start, lambda _, hook, x=mixed: x), (read, lambda x, hook, n=nudge: x + n)]
            logits = pick(model.run_with_hooks(pairs.clean, fwd_hooks=hooks), batch.positions)
            (gradient,) = torch.autograd.grad(logit_diff(logits, batch).mean(), nudge)
            change = (clean[sent] - corrupt[sent])[:, :, head]
            expected += (change * gradient[:, :, reading_head]).sum().item() / 3 / patcher.gap
        edge = graph.senders.index(sender), graph.receivers.index(receiver)
        assert found[edge].item() == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("block", [{}, {"parallel": True}, {"positions": "rotary"}])
def test_input_attributions_that_leave_the_embedding_sum_to_1(block):
    network = random_network(layers=2, heads=2, activation="gelu", **block)
    graph = Graph(network)
    found = search.EdgePatcher(graph, random_pairs(network, 6)).input_attributions(200)
    assert found[0].sum().item() == pytest.approx(1, abs=0.02)
    assert not found[~graph.edges].any()


@pytest.mark.slow
def test_a_round_adds_each_edges_slope_within_the_positive_circuit():
    network = random_network(layers=2, heads=2, activation="gelu")
    pairs, graph = random_pairs(network, 6), Graph(network)
    patcher, (batch, other) = search.EdgePatcher(graph, pairs), pairs.sides
    scores, traces = patcher.input_attributions(8), (graph.run(batch), graph.run(other).kept)
    added = search.refined(patcher, scores, 1) - scores

    def kept(edge, nudge):
        swap = (graph.edges & (scores <= 0)).float()
        swap[edge] -= nudge
        return logit_diff(graph.swapped(batch, *traces, swap), batch).mean().item() / patcher.gap

    for edge in map(tuple, graph.edges.nonzero().tolist()):
        slope = (kept(edge, 0.01) - kept(edge, -0.01)) / 0.02
        assert added[edge].item() == pytest.approx(slope, rel=0.02, abs=0.01)
    assert torch.equal(search.refined(patcher, scores, 0), scores)


@pytest.mark.slow
@pytest.mark.parametrize("integrate", ["inputs", "edges"])
def test_the_curve_comes_from_pairs_that_the_ranking_never_saw(integrate):
    network = random_network(layers=3, heads=4)
    pairs, graph = random_pairs(network, 12), Graph(network)
    result = interp.faithfulness(network, pairs=pairs, smallest_gap=0, seed=3, integrate=integrate)
    order = torch.from_numpy(np.random.default_rng(3).permutation(12))
    seen, held = (search.EdgePatcher(graph, pairs[order[start::2]]) for start in (0, 1))
    scores = seen.input_attributions(8) if integrate == "inputs" else seen.attributions(8)
    edges = [tuple(edge) for edge in graph.edges.nonzero().tolist()]
    for ranking, own in (("signed", search.refined(seen, scores, 1)), ("absolute", scores.abs())):
        ranked = sorted(edges, key=lambda edge: -own[edge].item())
        for row in result.where(ranking=ranking):
            # Edges that lead nowhere are left in here, and must make no difference.
            circuit = torch.zeros_like(graph.edges)
            for edge in ranked[: math.floor(row["share"] * len(edges))]:
                circuit[edge] = True
            assert row["faithfulness"] == pytest.approx(held.faithfulness(circuit), abs=1e-4)
            assert row["edges"] <= circuit.sum()


@pytest.mark.slow
def test_without_a_gap_nothing_is_a_number_and_the_plot_still_draws(run42):
    result = interp.faithfulness(run42, step="first,last", examples=64, controls=1)
    assert {row[k] for row in result.where(step=0) for k in ("faithfulness", "cpr")} == {None}
    assert column(result, "faithfulness", step=2000, share=1.0) == pytest.approx([1] * 3)
    curve, cpr, cmd = result.plot().axes
    assert (curve.get_xscale(), cpr.get_ylabel(), cmd.get_ylabel()) == ("log", "CPR", "CMD")
