"""`train.prior_steps`, and the certificate that rests on it."""

import pytest
import torch

import interp
from interp.models.weights.state_dict import flatten
from interp.runs.prior import in_prior
from interp.tasks.boolean import BooleanTask

SMALL = {"task.bits": 12, "task.terms": "1: 3", "task.examples": 1000, "train.engine": "torch"}
SMALL |= {"model.layers": 1, "model.d_model": 16, "model.d_mlp": 16, "train.lr": 0.01}


def test_the_priors_examples_are_evenly_spaced_and_never_change():
    assert in_prior(10, 0.3).nonzero()[:, 0].tolist() == [3, 6, 9]
    assert in_prior(5, 0.5).tolist() == [False, False, True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [64, None])
def test_the_other_examples_have_no_say_in_the_prior(batch, monkeypatch):
    settings = SMALL | {"train.prior_steps": 13, "train.prior_share": 0.3, "train.batch": batch}
    honest, build = interp.train("a", "boolean", settings, steps=14), BooleanTask.build

    def spoiled(task, rng):
        data = build(task, rng)
        data.splits["train"].targets[~in_prior(1000, 0.3)] = 7
        return data

    monkeypatch.setattr(BooleanTask, "build", spoiled)
    other = interp.train("b", "boolean", settings, steps=14)

    def same(step):
        return torch.equal(*(flatten(run.spec, run.weights(step)) for run in (honest, other)))

    assert same(13) and not same(14)


@pytest.mark.slow
def test_a_learned_prior_certifies_what_the_initial_one_cannot():
    settings = SMALL | {"train.prior_steps": 150, "train.keep": 3}
    settings["intervention"] = {"at": 150, "lr": 1e-4}
    run = interp.train("a", "boolean", settings, steps=200)
    first, prior, last = interp.bound(run, step="all", draws=200).rows
    assert (first["prior_step"], first["certified_examples"]) == (0, 1000)
    assert (prior["step"], prior["kl"]) == (150, 0)
    assert (last["prior_step"], last["certified_examples"]) == (150, 500) and last["kl"] > 0
    assert last["bounded_test_loss"] <= last["certificate"] < 0.2 < last["bounded_constant_loss"]
    plain = interp.bound(interp.train("b", "boolean", SMALL, steps=200), draws=200).rows[0]
    assert plain["certificate"] > 2 * last["certificate"]


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"intervention": {"at": "memorisation", "lr": 1}}, "intervention.at"),
        ({"intervention": {"at": 9, "lr": 1}}, "intervention.at"),
        ({"train.keep": 2}, "train.keep"),
        ({"train.prior_share": 0.0001}, "prior_share"),
    ],
)
def test_what_would_spoil_the_prior_is_refused(more, named):
    with pytest.raises(interp.UsageError, match=named):
        interp.train("a", "boolean", SMALL | {"train.prior_steps": 10} | more, steps=20)
