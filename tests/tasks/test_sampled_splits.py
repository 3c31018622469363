"""Training follows a task's `sample`, also where that often draws the same input."""

import numpy as np
import pytest
import torch

import interp
from interp.runs import events
from interp.tasks.base import evaluate
from interp.tasks.data import Batch, Dataset
from interp.tasks.sequence.labels import token_rows


class ShortOrLong(interp.SequenceTask):
    """Half of the draws are among 36 short inputs."""

    values: int = 6
    length: int = 8
    held_out: int | None = 64

    def sample(self, rng):
        return rng.integers(6, size=rng.choice([2, 8]))

    def label(self, x):
        return sum(x) % 2


class WithShortcut(ShortOrLong):
    def shortcut(self, x):
        return x[0] % 2


@pytest.mark.parametrize("kind", [ShortOrLong, WithShortcut])
@pytest.mark.parametrize("examples", [600, "fresh"])
def test_training_has_the_samplers_share_of_short_inputs_and_no_held_out_one(kind, examples):
    task, rng = kind(examples=examples), np.random.default_rng(0)
    data = task.build(rng)
    fresh = task.fresh_batches(data)
    train = fresh(rng, 600) if fresh else data.splits["train"]
    assert float((train.readout == 2).double().mean()) == pytest.approx(0.5, abs=0.07)
    held = [batch.inputs for name, batch in data.splits.items() if name != "train"]
    assert all(len(token_rows(inputs)) == 64 for inputs in held)
    held += [side for pairs in data.pairs.values() for side in (pairs.clean, pairs.corrupt)]
    assert not any(token_rows(inputs) & token_rows(train.inputs) for inputs in held)
    if not fresh and data.groups:
        assert int((train.groups == 0).sum()) == 540


def test_a_constant_answer_has_a_balanced_accuracy_of_a_half():
    task = ShortOrLong(examples=32)
    data = task.build(np.random.default_rng(0))

    def metrics(ones):
        batch = Batch.of(torch.zeros(100, 2).long(), (torch.arange(100) < ones).long())
        return task.metrics(data, batch, lambda rows: torch.eye(2)[0].expand(len(rows), 1, 2))

    assert metrics(5)["accuracy"] == 0.95 and metrics(5)["balanced_accuracy"] == 0.5
    assert "balanced_accuracy" not in metrics(40) | metrics(0)


@pytest.mark.parametrize(
    ("ones", "is_reached"),
    [
        ({"train": 1, "test": 0}, False),
        ({"train": 0, "test": 0}, True),
        ({"train": 50, "consistent": 50, "adversarial": 0}, True),
        ({"train": 1, "consistent": 0, "adversarial": 0}, False),
    ],
)
def test_held_out_examples_with_one_answer_cannot_show_the_rule(ones, is_reached):
    labels = {split: (torch.arange(100) < count).long() for split, count in ones.items()}
    splits = {split: Batch.of(own[:, None], own) for split, own in labels.items()}
    data = Dataset(splits, 2, 2, goal := list(ones)[-1])
    row = evaluate(ShortOrLong(), data, lambda rows: torch.eye(2)[rows.inputs], 100)
    assert row[f"{goal}_accuracy"] == 1
    assert (events.first_occurrence("onset", [row | {"step": 0}], goal) == 0) == is_reached
