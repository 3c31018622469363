"""Every probe, and training, on blocks that are not GPT-2's."""

import pytest
import torch
from hypothesis import given, settings
from planted import TINY, architectures, column, random_batch, random_network, random_pairs

import interp
from interp.models.graph import Graph
from interp.models.weights.folding import folded
from interp.probes.circuits.search import EdgePatcher
from interp.probes.registry import ANALYSES

MODERN = {"positions": "rotary", "rotary_dim": 2, "heads": 4, "kv_heads": 2, "norm": "RMS"}
MODERN |= {"gated": True, "parallel": True, "activation": "silu"}


@pytest.mark.slow
@settings(max_examples=25)
@given(architectures())
def test_identities_hold_on_any_architecture(kind):
    network = random_network(**kind)
    batch, pairs, graph = random_batch(network.spec), random_pairs(network, 8), Graph(network)
    shares, ablated = interp.attribute(network, data=batch), interp.ablate(network, data=batch)
    assert sum(column(shares, "direct")) == pytest.approx(ablated.rows[0]["baseline"], abs=1e-4)
    heads = [row["total"] for row in shares.rows if "." in row["component"]]
    assert heads == pytest.approx([-change for change in column(ablated, "change")], abs=1e-4)
    last = interp.logit_lens(network, data=batch).rows[-1]["logit_diff"]
    assert last == pytest.approx(ablated.rows[0]["baseline"], abs=1e-4)
    inputs = (batch.inputs, batch.positions)
    torch.testing.assert_close(folded(network)(*inputs), network(*inputs), atol=1e-4, rtol=1e-3)
    # With no edge clean the run is the corrupt one, which it would not be if an edge were missing.
    patcher = EdgePatcher(graph, pairs)
    assert patcher.faithfulness(torch.zeros_like(graph.edges)) == pytest.approx(0, abs=1e-3)


def test_a_parallel_block_has_no_edge_from_its_heads_to_its_mlp():
    for parallel in (False, True):
        network = random_network(parallel=parallel)
        result = interp.path_patch(network, pairs=random_pairs(network), receiver="mlp1")
        heads_too = set() if parallel else {"1.0", "1.1"}
        assert set(column(result, "sender")) == {"embed", "0.0", "0.1", "mlp0"} | heads_too


@pytest.mark.slow
def test_such_a_model_learns_resumes_and_takes_every_analysis():
    model = {f"model.{key}": value for key, value in MODERN.items()}
    chosen = TINY | model | {"train.engine": "auto", "train.lr": 0.01}
    run = interp.train("modern", None, chosen, steps=60)
    assert run.record["engine"] == "cpu" and run.spec.model_dump().items() >= MODERN.items()
    assert run.history[-1]["train_loss"] < 0.9 * run.history[0]["train_loss"]
    interp.train("halves", None, chosen, steps=30)
    resumed = interp.train("halves", steps=60, resume=True)
    assert resumed.digest() == run.digest() != run.digest(0)
    quick = {"circuit": {"examples": 8, "search": "gradients", "controls": 1, "smallest_gap": 0}}
    quick |= {"bound": {"draws": 2}, "sharpness": {"draws": 2}, "diff": {"second": "modern@0"}}
    quick |= {"llc": {"burn_in": 0, "draws": 8}, "subspace": {"iterations": 2, "dims": "1"}}
    quick |= {"evolution": {"examples": 8, "smallest_gap": 0, "step": "0,last"}}
    for name in set(ANALYSES) - {"spectrum", "align"}:
        assert getattr(interp, name)(run, **quick.get(name, {})).rows
    assert interp.align([run, resumed]).rows
    assert interp.fingerprint(run, basis="weights").notes


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("model.kv_heads=3", "doesn't divide"),
        ("model.rotary_dim=4", "needs model.positions=rotary"),
        ("model.positions=rotary --set model.rotary_dim=64", "can't turn 64"),
    ],
)
def test_impossible_blocks_are_refused(cli, setting, words):
    cli(f"train --name a --steps 1 --set {setting}").refuses(words)
