import numpy as np
import pytest
import torch
from planted import column, random_batch, random_network

import interp
from interp.models.weights.construction import construction
from interp.models.weights.state_dict import flatten
from interp.probes.spectra.walsh import walsh_hadamard
from interp.probes.weights import pac_bayes
from interp.probes.weights.gradients import loss_shares
from interp.studies.presets import take_preset
from interp.tasks.boolean import (
    bits_of,
    evaluate_terms,
    greedy_chain_logits,
    terms_of,
    with_readout,
)
from interp.training.plan import resolve_plan

TERMS = {(0,): 0.5, (1, 2): -0.6, (0, 3, 4): 0.4, (2, 4): 0.3, (): 0.2}
WRITTEN = "0.5: 0; -0.6: 1 2; 0.4: 0 3 4; 0.3: 2 4; 0.2:"


def every(bits):
    return bits_of(torch.arange(2**bits), bits)


def test_the_transform_recovers_planted_coefficients_and_meets_parseval():
    found = walsh_hadamard(evaluate_terms(TERMS, every(7)).numpy())
    expected = np.zeros(128)
    expected[[sum(1 << bit for bit in subset) for subset in TERMS]] = list(TERMS.values())
    assert found == pytest.approx(expected, abs=1e-6)
    noise = np.random.default_rng(0).normal(size=128)
    assert (walsh_hadamard(noise) ** 2).sum() == pytest.approx(np.mean(noise**2))


def test_majority_and_random_functions():
    data = resolve_plan(
        {"task": {"name": "boolean", "function": "majority", "bits": 5, "degree": 5}}, 0
    ).data
    assert torch.allclose(evaluate_terms(terms_of(data), every(5)), (2.5 - every(5).sum(1)).sign())
    terms = terms_of(resolve_plan({"task": {"name": "boolean", "degree": 3}}, 0).data)
    assert [len(subset) for subset in terms] == [3] * 7
    assert sum(c * c for c in terms.values()) == pytest.approx(1)


def test_a_chain_is_scored_on_the_models_own_steps():
    batch = resolve_plan(
        {"task": {"name": "boolean", "function": "parity", "chain": True, "bits": 4, "degree": 4}},
        0,
    ).data.splits["test"]

    def careful(inputs):
        so_far = torch.cat([torch.zeros(len(inputs), 1).long(), inputs[:, 5:]], 1)
        return torch.eye(2)[so_far ^ inputs[:, :4]]

    def slips_at_first(inputs):
        return torch.cat([careful(inputs)[:, :1].flip(2), careful(inputs)[:, 1:]], 1)

    assert torch.equal(greedy_chain_logits(batch.inputs, 4, careful).argmax(1), batch.answers)
    assert torch.equal(slips_at_first(batch.inputs)[:, -1].argmax(1), batch.answers)
    assert torch.equal(
        greedy_chain_logits(batch.inputs, 4, slips_at_first).argmax(1), 1 - batch.answers
    )


@pytest.mark.slow
@pytest.mark.parametrize("bits", [1, 2, 3, 5, 8, 12])
def test_the_construction_matches_its_function_everywhere(bits):
    rng, inputs = np.random.default_rng(bits), every(bits)
    terms = {
        tuple(np.flatnonzero(rng.random(bits) < share)): rng.normal()
        for share in np.linspace(1, 0.1, bits)
    }
    terms = {subset: c / np.linalg.norm(list(terms.values())) for subset, c in terms.items()}

    def error(logit):
        found = construction(terms, bits, logit).predict(
            with_readout(inputs), torch.full((len(inputs), 1), bits)
        )
        return (found[:, 0, 0] - evaluate_terms(terms, inputs)).abs().max()

    assert error(8) < 1e-4 < error(2)


def test_every_probe_sees_the_construction_for_what_it_is():
    run = interp.construct("built", {"task.bits": 8, "task.terms": WRITTEN})
    test, terms = run.data("test"), interp.spectrum(run)
    assert torch.allclose(run.model()(test.inputs)[:, -1, 0], test.answers, atol=1e-4)
    assert column(terms, "coefficient") == pytest.approx(list(TERMS.values()), abs=1e-4)
    assert column(terms, "target") == list(TERMS.values())
    ablated = interp.ablate(run, metric="loss", split="test")
    assert ablated.rows[0]["baseline"] < 1e-8 and min(column(ablated, "ablated")) > 0.5
    assert column(interp.patch(run, site="mlp_out"), "effect") == pytest.approx(
        [1, 1, 0, 0], abs=1e-3
    )
    for row in interp.spectrum(run, view="mechanism").rows:
        assert row["overlap"] > 0.99 and row["count_r2"] > 0.99 and row["shuffled_r2"] < 0.1


@pytest.mark.slow
def test_estimates_from_queries_hold_the_truth_within_their_errors():
    run = interp.construct(
        "built", {"task.bits": 24, "task.terms": WRITTEN, "task.examples": 8, "task.held_out": 8}
    )
    for row in interp.spectrum(run, queries=2048).rows:
        assert abs(row["coefficient"] - row["target"]) < 4 * row["error"] < 0.1
    rows = interp.spectrum(run, view="degrees", queries=2048).rows
    assert all(row["low"] <= row["target"] <= row["high"] < row["low"] + 0.4 for row in rows)
    sensitivity = sum(len(subset) * c * c for subset, c in TERMS.items())
    assert abs(rows[0]["sensitivity"] - sensitivity) < 4 * rows[0]["sensitivity_error"] < 1


@pytest.mark.slow
def test_a_parity_of_high_degree_is_never_put_at_a_lower_one():
    parity = {"task.function": "parity", "task.degree": 8, "task.examples": 8, "task.held_out": 8}
    result = interp.spectrum(
        interp.construct("built", parity | {"task.bits": 16}), view="degrees", queries=512
    )
    assert len(result.rows) == 17 and "undefined" in result.notes[0]
    for row in result.rows:
        assert row["low"] <= row["target"] <= row["high"] + 1e-3
        assert row["weight"] is None or abs(row["weight"] - row["target"]) < 0.25


@pytest.mark.slow
def test_trace_and_eigenvalue_match_the_exact_hessian():
    network = random_network(
        layers=1, heads=1, d_model=4, d_mlp=3, vocabulary=3, context=3, outputs=2, activation="gelu"
    )
    batch, flat = random_batch(network.spec, 8), flatten(network.spec, network.weights)
    exact = torch.autograd.functional.hessian(lambda w: sum(loss_shares(network, batch, w)), flat)
    (row,) = interp.sharpness(network, data=batch, draws=200, sigma=0.003).rows
    assert abs(row["trace"] - exact.trace()) < 3 * row["trace_error"] < 0.4 * exact.norm()
    assert row["top_eigenvalue"] == pytest.approx(torch.linalg.eigvalsh(exact)[-1].item(), rel=1e-3)
    assert (
        abs(row["noisy_loss"] - row["loss"] - 0.003**2 / 2 * exact.trace())
        < 4 * row["noisy_error"] + 1e-6
    )


@pytest.mark.slow
def test_the_traces_error_covers_the_choice_of_examples():
    """Only the last quarter of these examples is sharp, and each draw sees a sixteenth."""
    network = random_network(
        kind="mlp", input="vectors", vocabulary=2, context=1, d_mlp=3, layers=1, outputs=1
    )
    batch, flat = random_batch(network.spec, 64), flatten(network.spec, network.weights)
    batch.inputs[48:] *= 20
    exact = torch.autograd.functional.hessian(lambda w: sum(loss_shares(network, batch, w)), flat)
    options = {"data": batch, "examples": 4, "draws": 16, "eigenvalue": False}
    rows = [interp.sharpness(network, seed=seed, **options).rows[0] for seed in range(40)]
    assert np.mean([abs(r["trace"] - exact.trace()) < 2.13 * r["trace_error"] for r in rows]) >= 0.9
    assert np.mean([row["trace"] for row in rows]) == pytest.approx(exact.trace().item(), rel=0.1)


@pytest.mark.slow
def test_a_construction_is_bounded_as_a_trained_model_is():
    run = interp.construct("built", {"task.bits": 6, "task.terms": "1: 0 1"})
    as_a_run = interp.bound(run, draws=1).rows[0]["paper_bound"]
    assert take_preset("construction", run)["built_paper_bound"] == pytest.approx(as_a_run)


@pytest.mark.slow
def test_only_weights_that_we_drew_are_a_prior(families):
    run = families["group"]
    task = {"task": {key: value for key, value in run.config["task"].items() if key != "name"}}
    recorder = interp.Recorder("recorded", "group", task)
    recorder.save(0, run.model())
    result = interp.bound(recorder.run, draws=1)
    assert result.rows[0]["certificate"] is None and "never saw the data" in result.notes[-1]
    assert interp.bound(run, draws=1).rows[0]["certificate"] is not None


def test_the_papers_bound_gives_its_check_values():
    assert pac_bayes.paper_bound(15_524, 1303.93, 10**6) == pytest.approx(
        (2.266e-3, 0.239), rel=3e-3
    )
    assert pac_bayes.paper_bound(15_524, 1303.93, 8192)[1] == pytest.approx(1.19, abs=0.005)


def test_the_certificate_holds_as_often_as_it_promises():
    """A linear classifier in 20 dimensions, whose risk under Gaussian noise can be simulated
    closely.
    """
    rng, failures, naive = np.random.default_rng(0), 0, 0

    def sample(count):
        y = rng.choice([-1, 1], count)
        return y[:, None] * (rng.normal(size=(count, 20)) + 0.25 * y[:, None])

    def risk(w, signed):
        return np.mean((signed * (w + 0.2 * rng.normal(size=signed.shape))).sum(1) < 0)

    world = sample(20_000)
    for _ in range(60):
        train = sample(200)
        w = train.mean(0) / np.linalg.norm(train.mean(0))
        seen, truth = risk(w, train[rng.integers(200, size=2000)]), risk(w, world)
        certified = pac_bayes.certificate(seen, 2000, 1 / (2 * 0.2**2), 200, delta=0.05)
        failures, naive = failures + (certified < truth), naive + (seen < truth)
        assert certified < 0.7
    assert failures <= 3 and naive > 30


@pytest.mark.slow
def test_bounds_on_an_untrained_and_a_trained_model():
    settings = {
        "task.bits": 16,
        "task.terms": "1: 3",
        "task.examples": 20_000,
        "model.layers": 1,
        "model.d_model": 4,
        "model.d_mlp": 0,
    }
    run = interp.train(
        "a", "boolean", settings | {"train.engine": "torch", "train.lr": 0.02}, steps=300
    )
    untrained, learned = interp.bound(run, step="first,last", draws=300).rows
    assert untrained["paper_bound"] >= untrained["train_loss"] and untrained["paper_vacuous"]
    assert untrained["certificate"] >= untrained["bounded_test_loss"] and untrained["vacuous"]
    assert learned["bounded_test_loss"] <= learned["certificate"] < learned["bounded_constant_loss"]


def test_indicator_terms_count_the_even_parities():
    settings = {"task.name": "boolean", "task.bits": 5, "task.terms": WRITTEN}
    data = resolve_plan(settings | {"task.indicator": True}, 0).data
    bits = every(5)
    direct = sum(c * (bits[:, list(subset)].sum(1) % 2 == 0) for subset, c in TERMS.items())
    assert evaluate_terms(terms_of(data), bits) == pytest.approx(direct, abs=1e-6)
    train = data.splits["train"]
    assert train.answers.equal(evaluate_terms(terms_of(data), train.inputs[:, :5]))
