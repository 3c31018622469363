"""The losses inside a checkpoint land on their own steps, or the import says why not."""

import pytest
import torch
from planted import random_network

import interp

pytestmark = [
    pytest.mark.filterwarnings("ignore:Nothing checks"),
    pytest.mark.filterwarnings("ignore:Accuracy is only", "ignore:Another reading"),
    pytest.mark.filterwarnings("error:.*losses has"),
]


def losses(drop, every=1, until=1000):
    return [3.0 if step < drop else 0.001 for step in range(0, until, every)]


def imported(epochs=(), task=None, settings=(), **content):
    def weights(seed):
        return random_network(seed=seed, vocabulary=6, context=3, outputs=5, d_mlp=0).weights

    if epochs:
        content |= {"checkpoints": list(map(weights, epochs)), "epochs": list(epochs)}
    torch.save(content if epochs else content | {"model": weights(0)}, "model.pt")
    settings = dict(settings) | ({"task.group": "Z5"} if task else {})
    return interp.import_run("model.pt", "mine", task, settings, overwrite=True)


def moments(run):
    (row,) = interp.grok(run).rows
    return row["verdict"], row["alpha0"], row["alpha1"]


@pytest.mark.parametrize(
    ("train", "test", "more"),
    [(1, 10, {}), (10, 1, {}), (1, 2, {"epochs": (0, 500)}), (10, 10, {"epoch": 1000})],
)
def test_sparse_losses_are_left_out_until_their_spacing_is_given(train, test, more):
    logs = {"train_losses": losses(40, train), "test_losses": losses(600, test)} | more
    with pytest.warns(interp.InterpWarning, match="left out.*--set file.t\\w+_loss_every=N"):
        assert not {"train_loss", "test_loss"} <= set(imported(**logs).metrics)
    run = imported(settings={"file.train_loss_every": train, "file.test_loss_every": test}, **logs)
    assert moments(run) == ("full", 40, 600)


def test_losses_with_known_steps_need_no_warning():
    steps = range(0, 1000, 100)
    stated = dict(zip(range(0, 1000, 50), losses(600, 50), strict=True))
    run = imported(steps, train_losses=losses(100, 100), test_losses=stated)
    assert moments(run) == ("full", 100, 600)


def test_lengths_that_fit_nothing_are_warned_of():
    with pytest.warns(interp.InterpWarning, match="test_losses has 700 .* left out"):
        run = imported(train_losses=losses(40), test_losses=losses(600, until=700))
    assert "test_loss" not in run.metrics


def test_more_losses_than_steps_are_left_out():
    with pytest.warns(interp.InterpWarning, match="1,000 values.* reach step 20"):
        run = imported((10, 20), train_losses=losses(40), test_losses=losses(600))
    assert run.metrics.step.tolist() == [10, 20] and "test_loss" not in run.metrics


@pytest.mark.parametrize("epochs", [(), range(100, 1001, 100)])
def test_our_metrics_neither_hide_nor_join_the_logged_losses(epochs):
    indices = {"train_indices": torch.arange(10), "test_indices": torch.arange(10, 25)}
    run = imported(epochs, "group", train_losses=losses(40), test_losses=losses(600), **indices)
    assert moments(run) == ("full", 40, 600)
    assert run.metrics.test_loss.dropna().tolist() == losses(600)
    assert run.metrics.dropna(subset="checkpoint_test_loss").step.tolist() == run.steps
