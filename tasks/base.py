"""What every task provides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from interp.config import Config, Settings
from interp.tasks.data import Batch, Dataset
from interp.tasks.scoring import correct, losses

Predict = Callable[[Batch], Tensor]
"""The model being trained: a batch to its logits, as (example, scored, output)."""


class Task(Config):
    """A task's fields are its `task.*` settings."""

    files: ClassVar[tuple[str, ...]] = ()
    """The settings that name a file, so that a study can find them and ship them to a cluster."""

    def build(self, rng: np.random.Generator) -> Dataset:
        """Draw the data. It must have a split called `train`."""
        raise NotImplementedError

    def build_for_import(self, rng: np.random.Generator, trained: Tensor | None) -> Dataset:
        """The data for a model trained elsewhere, perhaps with the indices that it `trained` on.

        By default that split is taken to be unknown, and is left out.
        """
        data = self.build(rng)
        return replace(data, splits={k: batch for k, batch in data.splits.items() if k != "train"})

    def defaults(self, kind: str | None) -> Settings:
        """The `model.*` and `train.*` settings that suit this task, and `model.kind` if given."""
        return {}

    def metrics(self, data: Dataset, batch: Batch, predict: Predict) -> dict[str, float]:
        """What is logged for one split at each evaluation."""
        logits = predict(batch)
        return {
            "loss": float(losses(logits, batch.targets).mean()),
            "accuracy": float(correct(logits[:, -1], batch.answers).mean()),
            **self.more_metrics(data, batch, logits[:, -1]),
        }

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        """Metrics beside loss and accuracy, from the logits at the read-out."""
        return {}


def evaluate(task: Task, data: Dataset, predict: Predict, examples: int) -> dict[str, float]:
    """One row of a run's metrics. Only the first `examples` of the training split are scored."""
    row: dict[str, float] = {}
    for split, batch in data.splits.items():
        scored = batch[:examples] if split == "train" else batch
        row |= {f"{split}_{k}": v for k, v in task.metrics(data, scored, predict).items()}
    return row
