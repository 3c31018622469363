"""What every task provides."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from interp.authorship import is_ours
from interp.config import Config, Settings
from interp.errors import CodeFailed, UsageError, is_out_of_memory, with_notes
from interp.plugins import Plugin
from interp.tasks.data import PADDING, Batch, Dataset
from interp.tasks.scoring import METRICS, at_readout, with_dominant_answer
from interp.tasks.variables import Variable

Predict = Callable[[Batch], Tensor]
"""The model being trained: a batch to its logits, as (example, scored, output)."""

FreshBatches = Callable[[np.random.Generator, int], Batch]
"""So many new training examples, drawn with nothing but the generator."""

LOGITS_AT_ONCE = 2**22
"""How many an evaluation holds, whatever the vocabulary."""


@dataclass(frozen=True)
class Sizes:
    """What a task's data will have at least, as far as that is known before it is drawn."""

    vocabulary: int = 1
    context: int = 1
    outputs: int = 1
    examples: int = 1
    """In the training split."""


class Task(Config):
    """A task's fields are its `task.*` settings."""

    files: ClassVar[tuple[str, ...]] = ()
    """The settings that name a file, so that a study can find them and ship them to a cluster."""
    _plugin: Plugin | None = None

    def least_sizes(self) -> Sizes:
        """Lets a model or a batch that is too large be refused before the data is drawn."""
        return Sizes()

    def build(self, rng: np.random.Generator) -> Dataset:
        """Draw the data. It must have a split called `train`."""
        raise NotImplementedError

    def fresh_batches(self, data: Dataset) -> FreshBatches | None:
        """What draws each step's examples, if training is not to use the split `train`.

        That split is then only scored, and `data.facts` must have `fresh` set.
        """
        return None

    def build_for_import(self, rng: np.random.Generator, trained: Tensor | None) -> Dataset:
        """The data for a model trained elsewhere, perhaps with the indices that it `trained` on.

        By default that split is taken to be unknown, and is left out.
        """
        data = self.build(rng)
        return replace(data, splits={k: batch for k, batch in data.splits.items() if k != "train"})

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        """The steps of its rule, for `subspace`. `label` and `shortcut` need not be among them."""
        return {}

    def defaults(self, kind: str | None) -> Settings:
        """The `model.*` and `train.*` settings that suit this task, and `model.kind` if given."""
        return {}

    def metrics(self, data: Dataset, batch: Batch, predict: Predict) -> dict[str, float]:
        """What is logged for one split at each evaluation.

        Where over three quarters of the split have one answer, `balanced_accuracy` is the mean of
        the accuracy on those examples and on the others. A constant answer then scores 0.5.
        """
        names = ("loss", "accuracy", "token-accuracy")[: 2 + batch.has_several_answers]
        has_more = type(self).more_metrics is not Task.more_metrics
        scores, last_logits = [], []
        for chunk in batch.chunks(
            max(1, LOGITS_AT_ONCE // (batch.positions.shape[1] * data.outputs))
        ):
            logits = predict(chunk)
            scores.append([METRICS[name](logits, chunk) for name in names])
            last_logits += [at_readout(logits, chunk)] if has_more else []
        each = dict(zip(names, map(torch.cat, zip(*scores, strict=True)), strict=True))
        row = {name.replace("-", "_"): float(values.mean()) for name, values in each.items()}
        if (is_dominant := with_dominant_answer(batch)) is not None and not is_dominant.all():
            right = each["accuracy"].cpu()
            both = right[is_dominant].mean() + right[~is_dominant].mean()
            row["balanced_accuracy"] = float(both / 2)
        return row | (self.more_metrics(data, batch, torch.cat(last_logits)) if has_more else {})

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        """Metrics beside loss and accuracy, from the logits at the last scored position."""
        return {}


@contextmanager
def running(task: Task) -> Iterator[None]:
    """The setting for any call of a task's methods. What goes wrong in them is `CodeFailed`."""
    try:
        with task._plugin.running() if task._plugin else nullcontext():
            yield
    except UsageError as error:
        if type(error) is not UsageError:
            raise
        raise CodeFailed(str(error)) from error
    except Exception as error:
        # A class made by `type(...)` claims the module of its metaclass, which is a library's.
        if task._plugin or is_out_of_memory(error) or is_ours(type(task)):
            raise
        raise CodeFailed(f"{type(task).__name__}: {with_notes(error)}") from error


def evaluate(task: Task, data: Dataset, predict: Predict, examples: int) -> dict[str, float]:
    """One row of a run's metrics. Only the first `examples` of the training split are scored."""
    row: dict[str, float] = {}
    with running(task):
        for split, batch in data.splits.items():
            scored = batch[:examples] if split == "train" else batch
            row |= {f"{split}_{k}": v for k, v in task.metrics(data, scored, predict).items()}
    if f"{data.goal}_accuracy" in row and not _can_show_the_rule(data):
        row[f"{data.goal}_balanced_accuracy"] = row[f"{data.goal}_accuracy"] / 2
    return row


def _can_show_the_rule(data: Dataset) -> bool:
    """False if the splits that test the rule have a single answer, and training has others.

    A constant model is then right on all of them. Nothing shows that it gets the other answers, so
    they count as wrong in the balanced accuracy, which stays at or under 0.5.
    """
    names = [data.goal, "consistent"] if data.goal == "adversarial" else [data.goal]
    tested = {_only_answer(data.splits[name]) for name in names if name in data.splits}
    if len(tested) != 1 or None in tested or "train" not in data.splits:
        return True
    return _only_answer(data.splits["train"]) in tested


def _only_answer(batch: Batch) -> tuple[float, ...] | None:
    """The answer that every example has, or None if their answers differ."""
    answers = batch.targets.where(batch.counted, PADDING)
    if not len(batch) or not (answers == answers[0]).all():
        return None
    return tuple(batch.targets[0][batch.counted[0]].tolist())
