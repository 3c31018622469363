"""The work that a pass skips changes no result. TransformerLens' hooks skip none."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings, strategies as st
from planted import architectures, column, random_batch, random_network

import interp
from interp import Batch, Edit, Site
from interp.models.forward import bulk
from interp.models.forward.parts import Parts
from interp.models.model import FastModel
from interp.models.network import Network
from interp.runs.in_memory import model_on_backend
from interp.tasks.data import Pairs, last_positions

LENGTH = 9
KINDS = ["resid", "q", "k", "v", "pattern", "z", "attn", "neurons", "mlp"]


def drawn_pairs(data, count):
    """Each pair has its own length, its own shared prefix, and its own scored positions."""
    clean, other = torch.randint(11, (2, count, LENGTH))
    lengths = torch.randint(data.draw(st.sampled_from([4, LENGTH])), LENGTH + 1, (count, 1))
    shared = data.draw(st.sampled_from([0, 2, lengths - 1, torch.randint(1, 4, (count, 1))]))
    corrupt = clean.where(torch.arange(LENGTH) < shared, (clean + 1 + other % 10) % 11)
    clean, corrupt = (x.where(torch.arange(LENGTH) < lengths, -1) for x in (clean, corrupt))
    scored = data.draw(st.sampled_from([1, 3]))
    positions = (lengths - 1 - torch.randint(3, (count, scored)) * (scored > 1)).long()
    mask = (torch.rand(count, scored) < 0.7) | (torch.arange(scored) == 0)
    return Pairs(clean, corrupt, 0 * positions, 0 * positions + 1, positions, mask)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.data())
def test_patches_between_inputs_with_a_common_prefix(data):
    torch.manual_seed(seed := data.draw(st.integers(0, 99)))
    kind = data.draw(architectures()) | {"context": LENGTH, "layers": 4, "d_mlp": 24}
    network = random_network(seed, **kind)
    clean, corrupt = drawn_pairs(data, data.draw(st.sampled_from([1, 4]))).sides
    places = st.builds(
        Site,
        st.sampled_from(KINDS),
        st.integers(0, 2),
        positions=st.sampled_from([None, None, (3,), (-2,), "scored"]),
    )
    variants = data.draw(st.lists(st.lists(places, min_size=1, max_size=2), min_size=1, max_size=3))
    keep, logits = [site for sites in variants for site in sites], []
    for model in (FastModel(network), model_on_backend(network, "lens")):
        source, _ = (model.run(side, keep=keep) for side in (clean, corrupt))
        edits = [[Edit(site, source[site]) for site in sites] for sites in variants]
        logits.append(torch.stack(list(model.run_each(corrupt, edits)))[:, corrupt.counted])
    torch.testing.assert_close(*logits, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize(("attention", "computed"), [("causal", 2), ("bidirectional", LENGTH)])
def test_only_a_causal_model_skips_the_common_prefix(attention, computed, monkeypatch):
    network, rows = random_network(layers=3, context=LENGTH, attention=attention), []
    clean = random_batch(network.spec, 4)
    corrupt = replace(clean, inputs=clean.inputs.clone())
    corrupt.inputs[:, -2] = (corrupt.inputs[:, -2] + 1) % 11
    model, neurons = FastModel(network), Parts.neurons
    source, _ = (model.run(side, keep=["0.1"]) for side in (clean, corrupt))
    monkeypatch.setattr(
        Parts, "neurons", lambda self, i, x: rows.append(x[..., 0].numel()) or neurons(self, i, x)
    )
    model.run(corrupt, [Edit("0.1", source["0.1"])])
    assert rows == [4 * computed, 4 * computed, 4]


def test_a_pass_that_only_keeps_leaves_whole_landmarks():
    network = random_network(layers=4)
    model, batch, edits = FastModel(network), random_batch(network.spec, 3), [Edit("1.0", 0.5)]
    for keep in ([], ["0.0.q"]):
        model.run(batch, keep=keep)
    expected = model_on_backend(network, "lens").run(batch, edits).logits
    torch.testing.assert_close(model.run(batch, edits).logits, expected, atol=1e-4, rtol=1e-3)


def test_under_autocast_the_logits_are_only_rounded():
    network = random_network()
    batch = random_batch(network.spec, 64)
    with torch.autocast("cpu"):
        rounded = FastModel(network).run(batch).logits
    torch.testing.assert_close(rounded, network(batch.inputs, batch.positions), atol=0.1, rtol=0)


def test_an_edit_that_changes_nothing_still_has_its_gradient_at_every_position():
    network = random_network(layers=3)
    batch, slopes = random_batch(network.spec, 2), []
    for model in (FastModel(network), model_on_backend(network, "lens")):
        value = model.run(batch, keep=["0.1"])["0.1"].clone().requires_grad_()
        slopes += torch.autograd.grad(model.run(batch, [Edit("0.1", value)]).logits.sum(), value)
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-3)
    assert slopes[0][:, 0].abs().max() > 1e-3


@pytest.mark.slow
@settings(max_examples=30)
@given(architectures(), st.sampled_from([1, 2, 6]), st.sampled_from([None, 2]))
def test_many_examples_over_few_tokens(kind, scored, pad_token):
    network = random_network(**kind, pad_token=pad_token)
    inputs = random_batch(network.spec, 300).inputs
    inputs[:, 0], inputs[:20, 4:] = 1, -1
    positions = (last_positions(inputs)[:, None] - torch.arange(scored)).clamp(min=0)
    assert bulk.is_lookup_cheaper(network, inputs)
    batch = Batch(inputs, 0 * positions, positions)
    for edits in ([], [Edit("0.0", 0.5)], [Edit("resid0@1", 0.5)]):
        models = FastModel(network), model_on_backend(network, "lens")
        fast, lens = (model.run(batch, edits).logits for model in models)
        torch.testing.assert_close(fast, lens, atol=2e-4, rtol=2e-3)


def test_resampling_prompts_that_begin_alike():
    network = random_network(layers=3)
    batch = random_batch(network.spec, 5)
    batch.inputs[:, :3] = 7
    fast, lens = (interp.ablate(network, data=batch, backend=name) for name in ("fast", "lens"))
    assert column(fast, "ablated") == pytest.approx(column(lens, "ablated"), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "positions"),
    [
        ({}, [5]),
        ({}, [2, -1, 3, 0]),
        ({"positions": "rotary", "gated": True}, [-1]),
        ({"kind": "mlp"}, [5]),
    ],
    ids=str,
)
def test_seeds_stacked_by_vmap_have_the_logits_and_gradients_of_each_alone(kind, positions):
    networks = [random_network(seed, **kind) for seed in range(3)]
    spec, scored = networks[0].spec, torch.tensor(positions).expand(3, 64, -1)
    weights = {
        name: torch.stack([network.weights[name] for network in networks]).requires_grad_()
        for name in spec.shapes()
    }
    inputs = torch.stack([random_batch(spec, 64, seed).inputs for seed in range(3)])
    inputs[0, :9, -1] = -1

    def logits_of(weights, inputs, positions):
        return Network(spec, weights)(inputs, positions)

    def with_gradients(logits):
        loss = logits.sin().mean()
        return logits, torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)

    alone = [
        logits_of({name: w[seed] for name, w in weights.items()}, inputs[seed], scored[seed])
        for seed in range(3)
    ]
    expected = with_gradients(torch.stack(alone))
    for axis, given_positions in ((0, scored), (None, scored[0])):
        stacked = torch.func.vmap(logits_of, (0, 0, axis))(weights, inputs, given_positions)
        torch.testing.assert_close(with_gradients(stacked), expected, atol=1e-5, rtol=1e-4)
