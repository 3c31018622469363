"""The base class of all tasks, and the evaluation that logs a task's metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from interp.config import Config, Settings
from interp.errors import CodeFailed, UsageError, is_out_of_memory, with_notes
from interp.plugins import Plugin, is_ours
from interp.tasks.algorithms import mixture_metrics
from interp.tasks.data import Batch, Dataset
from interp.tasks.scoring import (
    accuracy,
    answer_rows,
    at_readout,
    blind_excess_loss,
    excess_loss,
    loss,
    token_accuracy,
    with_dominant_answer,
)
from interp.tasks.variables import Variable

Predict = Callable[[Batch], Tensor]
"""A function that runs the model on a batch, and returns logits as (example, scored, output)."""

FreshBatches = Callable[[np.random.Generator, int], Batch]
"""A function that draws a given number of new training examples, using only the given generator."""

LOGITS_AT_ONCE = 2**22
"""The most logits that an evaluation holds at once, whatever the number of outputs."""
_NOTHING_TO_EXPLAIN = 1e-6
"""The excess loss under which a predictor that ignores the tokens counts as the best possible."""


@dataclass(frozen=True)
class Sizes:
    """Lower bounds on the sizes of a task's data, known before the data is drawn."""

    vocabulary: int = 1
    context: int = 1
    outputs: int = 1
    examples: int = 1
    """The number of examples in the training split."""


class Task(Config):
    """The base class of tasks.

    A task builds a `Dataset`, and its fields are its `task.*` settings.
    """

    files: ClassVar[tuple[str, ...]] = ()
    """The settings that hold a file's path, so that a study can send those files to a cluster."""
    _plugin: Plugin | None = None

    def least_sizes(self) -> Sizes:
        """Return lower bounds on the data's sizes.

        With them, a model or batch that is too large is refused before the data is drawn.
        """
        return Sizes()

    def build(self, rng: np.random.Generator) -> Dataset:
        """Draw the task's data, which must have a split called `train`."""
        raise NotImplementedError

    def fresh_batches(self, data: Dataset) -> FreshBatches | None:
        """Return a function that draws each step's examples, or None to train on the split `train`.

        With such a function, the split `train` is only scored, and `data.facts` must have `fresh`
        set.
        """
        return None

    def _fresh_in_bulk(self, data: Dataset) -> FreshBatches | None:
        """Return a faster `fresh_batches` that can draw the examples of many steps, or None."""
        return None

    def build_for_import(self, rng: np.random.Generator, trained: Tensor | None) -> Dataset:
        """Draw the data for a model that was trained elsewhere.

        `trained` holds the indices of its training examples, if its checkpoint lists them. By
        default the training split is taken to be unknown, and is left out.
        """
        data = self.build(rng)
        return replace(data, splits={k: batch for k, batch in data.splits.items() if k != "train"})

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        """Return the intermediate variables of the task's rule on `batch`, for `subspace` to look
        for. `label` and `shortcut` are available anyway, and need not be included."""
        return {}

    def defaults(self, kind: str | None) -> Settings:
        """Return the task's default `model.*` and `train.*` settings.

        `kind` is the user's `model.kind`, or None if it was not given.
        """
        return {}

    def metrics(self, data: Dataset, batch: Batch, predict: Predict) -> dict[str, float]:
        """Return the metrics that are logged for one split at each evaluation.

        If over three quarters of the split have one answer, they include `balanced_accuracy`: the
        mean of the accuracy on those examples and on the others. A constant answer scores 0.5 on
        it.

        If answers are uncertain there is no accuracy. A split with true distributions then has
        `excess_loss`, and `explained`: the share of the excess loss of a predictor that ignores the
        tokens that the model avoids.
        """
        scorers = {"loss": loss}
        if not data.has_uncertain_answers:
            scorers["accuracy"] = accuracy
            scorers |= {"token_accuracy": token_accuracy} if batch.has_several_answers else {}
        elif batch.distribution is not None:
            scorers["excess_loss"] = excess_loss
        has_more = type(self).more_metrics is not Task.more_metrics
        scores = []
        last_logits = []
        at_once = max(1, LOGITS_AT_ONCE // (batch.positions.shape[1] * data.outputs))
        for chunk in [batch] if 0 < len(batch) <= at_once else batch.chunks(at_once):
            logits = predict(chunk)
            scores.append([score(logits, chunk) for score in scorers.values()])
            last_logits += [at_readout(logits, chunk)] if has_more else []
        each = dict(zip(scorers, map(torch.cat, zip(*scores, strict=True)), strict=True))
        row = {name: float(values.mean()) for name, values in each.items()}
        if "excess_loss" in row and (blind := blind_excess_loss(batch)) > _NOTHING_TO_EXPLAIN:
            row["explained"] = 1 - row["excess_loss"] / blind
        is_dominant = with_dominant_answer(batch) if "accuracy" in row else None
        if is_dominant is not None and not is_dominant.all():
            right = each["accuracy"].cpu()
            both = right[is_dominant].mean() + right[~is_dominant].mean()
            row["balanced_accuracy"] = float(both / 2)
        return row | (self.more_metrics(data, batch, torch.cat(last_logits)) if has_more else {})

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        """Return any further metrics of a split, given the logits at its last scored position."""
        return {}


@contextmanager
def running(task: Task) -> Iterator[None]:
    """Wrap any call of a task's methods, so that an error in a user's task becomes `CodeFailed`."""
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
    """Return a row of metrics for all splits. Only the first `examples` of `train` are scored."""
    row: dict[str, float] = {}
    with running(task):
        for split, batch in data.splits.items():
            scored = batch[:examples] if split == "train" else batch
            row |= {f"{split}_{k}": v for k, v in task.metrics(data, scored, predict).items()}
    if f"{data.goal}_accuracy" in row and not _can_test_the_rule(data):
        row[f"{data.goal}_balanced_accuracy"] = row[f"{data.goal}_accuracy"] / 2
    return row | mixture_metrics(data.splits, predict, LOGITS_AT_ONCE // data.outputs)


def _can_test_the_rule(data: Dataset) -> bool:
    """Return False if the splits that test the rule have a single answer, and training has others.

    A constant model is then right on all of those splits. Nothing shows that it gets the other
    answers, so they count as wrong in the balanced accuracy, which stays at or under 0.5.
    """
    names = [data.goal, "consistent"] if data.goal == "adversarial" else [data.goal]
    tested = {_only_answer(data.splits[name]) for name in names if name in data.splits}
    if len(tested) != 1 or None in tested or "train" not in data.splits:
        return True
    return _only_answer(data.splits["train"]) in tested


def _only_answer(batch: Batch) -> tuple[float, ...] | None:
    """Return the answer that every example has, or None if their answers differ."""
    answers = answer_rows(batch)
    if not len(batch) or not (answers == answers[0]).all():
        return None
    return tuple(batch.targets[0][batch.counted[0]].tolist())
