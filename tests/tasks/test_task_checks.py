"""A user's task with several scored positions, well made and badly made."""

from pathlib import Path

import pytest
from planted import TINY

import interp

TASK = """
import torch
from dataclasses import replace
from interp.tasks.base import Task
from interp.tasks.data import Batch, Dataset, Pairs

class Copy(Task):
    def build(self, rng):
        x = torch.from_numpy(rng.integers(5, size=(64, 4)))
        at, mask = torch.tensor([[2, 3]] * 64), torch.arange(128).view(64, 2) % 4 != 3
        b = Batch(x, x[:, :2].where(mask, -100), at, mask=mask)
        p = Pairs(x, x.flip(0), x[:, :2], x.flip(0)[:, :2], at, mask)
        {change}
        return Dataset(dict(train=b, test=b), 5, 5, "test", dict(rule=p))
"""


def train(change):
    Path("copying.py").write_text(TASK.format(change=change))
    settings = {key: value for key, value in TINY.items() if not key.startswith("task")}
    return interp.train("mine", "copying.py:Copy", settings, steps=2)


def test_masks_and_pairs_with_several_answers_are_stored_as_built():
    run = train("pass")
    assert run.data("test").targets[1, 1] == -100
    assert run.pairs().mask.equal(run.data("test").mask) and run.pairs().answer.shape == (64, 2)
    assert (run.metrics.test_token_accuracy > run.metrics.test_accuracy).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("b = replace(b, mask=None)", "'train' has the answer -100"),
        ("b = replace(b, mask=mask[:, 0])", r"mask of shape \(64,\)"),
        ("b = replace(b, mask=mask / 2)", "not all true or false"),
        ("b = replace(b, mask=mask & False)", "leaves no answer"),
        ("b = replace(b, targets=x[:, :1])", r"targets of shape \(64, 1\)"),
        ("b = replace(b, positions=at + 1)", "position 4"),
        ("b = replace(b, positions=at.where(mask, -100))", "under its mask"),
        ("b = replace(b, positions=at - 4)", "negative position"),
        ("p = replace(p, corrupt=x[:, :3])", r"'rule' pairs .*corrupt \(64, 3\)"),
        ("p = replace(p, answer=x[:5, :2])", r"answer \(5, 2\)"),
        ("p = replace(p, wrong=x[:, :3])", r"wrong of shape \(64, 3\)"),
        ("p = replace(p, positions=at[:, 0])", r"targets of shape \(64, 2\)"),
        ("return b", "must return a Dataset"),
    ],
)
def test_malformed_data_is_refused_before_any_training(change, words):
    with pytest.raises(interp.UsageError, match=words):
        train(change)
    assert not Path("checkpoints/mine").exists()
