"""Figures of the weights are over the parameters that a model has, each once."""

from dataclasses import replace

import hugging
import numpy as np
import pytest
import torch
from planted import random_batch, random_network

import interp
from interp import Batch, NotApplicable, UsageError
from interp.models.weights.parametrisation import Parametrisation
from interp.probes.weights.gradients import mean_gradient
from interp.probes.weights.llc import _engine, _OwnParameterEngine

TOKENS = torch.randint(len(hugging.WORDS), (8, 5), generator=torch.Generator().manual_seed(0))
BATCH = Batch.of(TOKENS, TOKENS[:, 0])
QUICK = {"draws": 2, "eigenvalue": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("gpt2", {}),
        ("gpt2", {"spread": 0}),
        ("llama", {"tie_word_embeddings": True}),
        ("qwen2", {}),
        ("gptj", {}),
        ("phi3", {}),
    ],
)
def test_parameters_and_gradient_are_transformers_own(kind, changes):
    """With no spread, GPT-2's biases are zero, and count all the same."""
    made = hugging.model(kind, **changes)
    made.save_pretrained(kind)
    torch.nn.functional.cross_entropy(made(TOKENS).logits[:, -1], TOKENS[:, 0]).backward()
    network = interp.pretrained(kind).load().model.network()
    theirs = torch.cat([weight.grad.flatten() for weight in made.parameters()])
    ours = mean_gradient(network, BATCH)
    assert len(ours) == len(theirs)
    assert torch.allclose(ours.sort().values, theirs.sort().values, atol=1e-4)
    norm = torch.nn.utils.parameters_to_vector(made.parameters()).norm().item()
    assert interp.sharpness(kind, data=BATCH, **QUICK).rows[0]["norm"] == pytest.approx(norm)


@pytest.mark.slow
def test_a_model_with_parameters_that_we_lack_is_refused():
    hugging.model("opt").save_pretrained("opt")
    for probe in (interp.sharpness, interp.llc):
        with pytest.raises(NotApplicable, match="own parameters"):
            probe("opt", data=BATCH)


def tied_network():
    network = random_network(outputs=11)
    network.weights["unembed.W_U"] = network.weights["embed.W_E"].T
    network.weights["unembed.b_U"].zero_()
    own = Parametrisation(("unembed.b_U",), {"unembed.W_U": "embed.W_E"})
    return replace(network, parametrisation=own)


def test_the_chains_follow_the_gradient_in_the_own_parameters():
    network = tied_network()
    batch = random_batch(network.spec)
    engine = _OwnParameterEngine(_engine(network, batch), network)
    engine.weights += 0.1 * torch.from_numpy(
        np.random.default_rng(0).normal(size=len(engine.weights))
    )
    engine.differentiate(torch.arange(len(batch)), torch.ones(len(batch)))
    expected = mean_gradient(network.with_parameters(engine.weights), batch)
    assert torch.allclose(engine.gradient, expected, atol=1e-4)


def test_chains_never_move_a_bias_that_the_model_lacks():
    network = tied_network()
    options = {"data": random_batch(network.spec), "component": "unembed.b_U", "burn_in": 0}
    lacking, having = (
        interp.llc(one, draws=8, step_size=1e-4, **options).rows[0]["chains"]
        for one in (network, replace(network, parametrisation=Parametrisation()))
    )
    assert not np.any(lacking) and np.any(having)


@pytest.mark.filterwarnings("ignore:Nothing checks")
def test_an_import_and_its_export_keep_ties_and_absent_biases():
    network = tied_network()
    held = {k: t.clone() for k, t in network.weights.items() if k != "unembed.b_U"}
    torch.save(held, "model.pt")
    run = interp.import_run("model.pt", "mine", None, {"model.activation": "relu"})
    again = interp.import_run(interp.export(run, "model.safetensors"), "again")
    del held["unembed.W_U"]
    norm = torch.cat([tensor.flatten() for tensor in held.values()]).norm().item()
    for one in (run, again):
        assert one.network().parametrisation == network.parametrisation
        (row,) = interp.sharpness(one, data=random_batch(network.spec), **QUICK).rows
        assert row["norm"] == pytest.approx(norm)


def test_the_top_eigenvalue_is_of_the_whole_split():
    network = random_network(layers=1, d_mlp=0)
    data = random_batch(network.spec)
    few, whole = (
        interp.sharpness(network, data=data, examples=count, draws=2).rows[0]["top_eigenvalue"]
        for count in (2, 24)
    )
    assert few == pytest.approx(whole, rel=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"chains": 1000, "draws": 10**6},
        {"chains": 1000, "burn_in": 10**6},
        {"component": "each", "draws": 10**6},
    ],
)
def test_chains_without_end_are_refused_at_once(options):
    network = random_network()
    with pytest.raises(UsageError, match="limit is 10,000,000"):
        interp.llc(network, data=random_batch(network.spec), **options)


def test_draws_without_end_are_refused_at_once():
    network = random_network()
    data = random_batch(network.spec, 20_000)
    with pytest.raises(UsageError, match="--draws times --examples"):
        interp.sharpness(network, data=data, draws=100_000, examples=20_000)
