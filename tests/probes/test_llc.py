"""The learning coefficient where it is known: a quadratic loss, and reduced-rank regression."""

from pathlib import Path

import numpy as np
import pytest
import torch
from planted import TINY, column, random_batch, random_network, study_of
from scipy.signal import lfilter

import interp
from interp.probes.weights import llc
from interp.probes.weights.llc import LearningCoefficient
from interp.tasks.data import Batch


def estimate(start, loss_and_gradient, **settings):
    probe, weights, gradient = LearningCoefficient(**settings), start.clone(), start.clone()

    def rise(rng):
        loss, slope = loss_and_gradient(weights.numpy())
        gradient.copy_(torch.from_numpy(slope))
        return float(loss)

    return probe.estimate("all", probe.sample(weights, gradient, start, rise), 0.0)


def quadratic(curvatures, centre=0.0):
    return lambda w: (curvatures @ ((w - centre) ** 2 - centre**2) / 2, curvatures * (w - centre))


def test_a_quadratic_loss_has_its_analytic_value():
    h = np.repeat([0, 0.1, 1, 3], 25)
    settings = {"step_size": 5e-4, "nbeta": 30, "localisation": 30, "chains": 8}
    found = estimate(torch.zeros(100), quadratic(h), burn_in=400, draws=600, **settings)
    exact = np.sum(30 * h / (30 * h + 30)) / 2
    assert found.low < exact < found.high and found.high - found.low < 0.2 * exact


@pytest.mark.slow
def test_the_interval_covers_where_one_soft_direction_raises_the_loss():
    """The chains' means are most skewed there. Student's interval covers 88% of the time."""
    probe, rng, curvature = LearningCoefficient(), np.random.default_rng(0), 3.0
    kept = 1 - probe.step_size * (probe.localisation + probe.nbeta * curvature) / 2
    noise = rng.normal(0, probe.step_size**0.5, (1500, probe.chains, probe.burn_in + probe.draws))
    weights = lfilter([1], [1, -kept], noise)
    exact = probe.nbeta * curvature / 2 * probe.step_size / (1 - kept**2)
    found = [probe.estimate("all", curvature * chains**2 / 2, 0.0) for chains in weights]
    assert np.mean([one.low < exact < one.high for one in found if not one.problem]) > 0.94


@pytest.mark.slow
@pytest.mark.parametrize(("rank", "exact"), [(3, 6.5), (4, 8)])
def test_reduced_rank_regression_onto_zero(rank, exact):
    """Aoyagi and Watanabe's values, for sizes (5, rank, 5)."""

    def loss_and_gradient(weights):
        first, second = weights[: 5 * rank].reshape(rank, 5), weights[5 * rank :].reshape(5, rank)
        product = second @ first
        slopes = [(second.T @ product).ravel(), (product @ first.T).ravel()]
        return np.sum(product**2) / 2, np.concatenate(slopes)

    settings = {"step_size": 2e-4, "nbeta": 1000, "localisation": 2, "burn_in": 1000, "draws": 2000}
    found = estimate(torch.zeros(10 * rank), loss_and_gradient, **settings)
    assert found.llc == pytest.approx(exact, rel=0.25)


@pytest.mark.parametrize(
    ("problem", "centre", "settings"),
    [
        ("diverged", 0, {"step_size": 1.0}),
        ("unsettled", 0, {"step_size": 1e-5, "burn_in": 0}),
        ("below", 3, {"step_size": 1e-3}),
    ],
)
def test_a_failed_chain_gives_no_number(problem, centre, settings):
    with np.errstate(all="ignore"):
        loss = quadratic(np.ones(200), centre)
        found = estimate(torch.zeros(200), loss, nbeta=30, localisation=1, **settings)
    assert found.problem == problem and np.isnan([found.llc, found.low, found.high]).all()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_a_read_out_that_fits_exactly_is_a_quadratic(engine, monkeypatch):
    if engine == "torch":
        monkeypatch.setattr(llc, "why_unsupported", lambda *given: "asked not to")
    network = random_network(kind="mlp", outputs=1, layers=1, init_scale=1.0)
    batch = random_batch(network.spec, 64)
    batch = Batch.of(batch.inputs, network(batch.inputs, batch.positions)[:, 0, 0])
    hidden = np.c_[interp.activations(network, "mlp0.n*", data=batch).values[:, 0], np.ones(64)]
    h = np.linalg.eigvalsh(2 * hidden.T @ hidden / 64)
    settings = {"nbeta": 10, "localisation": 200, "step_size": 1e-4, "chains": 6, "draws": 500}
    (row,) = interp.llc(network, data=batch, component="U", **settings).rows
    assert row["low"] < np.sum(10 * h / (10 * h + 200)) / 2 < row["high"]


@pytest.mark.slow
def test_run42_by_component_with_its_chains(cli, run42):
    line = f"llc --ckpt {run42.path} --examples 32 --chains 3 --burn-in 60 --draws 40"
    hot = f"{line} --step-size 1e-4 --localisation 500 --nbeta 10"
    whole, head = cli(f"{hot} --component all,0.1 --json --plot chains.svg").rows
    assert (whole["problem"], whole["llc"]) == ("lost", None) and len(whole["chains"]) == 3
    assert np.mean(head["chains"]) < np.mean(whole["chains"]) / 3
    assert "rise of the loss" in Path("chains.svg").read_text()
    cli(f"{line} --component 0.7").refuses("component")
    cli(f"{line} --step-size 1e-3").refuses("times --localisation is 3")


@pytest.mark.slow
def test_weights_without_effect_have_a_coefficient_of_zero():
    network = random_network()
    network.weights["ln_final.w"][:] = 0
    options = {"examples": 8, "burn_in": 4, "draws": 8, "component": "0.0,0.1,mlp0"}
    result = interp.llc(network, data=random_batch(network.spec), **options)
    assert column(result, "llc") == [0] * 3


@pytest.mark.slow
def test_it_is_a_study_measure():
    study = study_of(TINY | {"train.steps": 10, "measure": ["llc"]})
    assert column(interp.per_seed(study), "llc")[0] == interp.llc(study[0]).rows[0]["llc"]
