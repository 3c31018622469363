"""Evaluating a run during training, with one pass over all its splits where that is faster."""

from __future__ import annotations

import torch
from torch import Tensor

from interp.tasks.base import LOGITS_AT_ONCE, Task, evaluate
from interp.tasks.data import Batch
from interp.training.engines import Engine
from interp.training.plan import Plan


class Evaluator:
    """Computes a run's rows of metrics, at the engine's present weights.

    The `cpu` engine computes a prefix only once for all the inputs that share it. So it is given
    all splits as one batch, if they are small and have one shape.
    """

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.plan = plan
        self.engine = engine
        splits = plan.data.splits | {"train": plan.data.splits["train"][: plan.train.eval_examples]}
        self._splits = list(splits.values())
        self._joined = _joined(self._splits) if self._gains_by_joining() else None

    def _gains_by_joining(self) -> bool:
        plan = self.plan
        shares_prefixes = (plan.spec.input, plan.spec.attention) == ("tokens", "causal")
        forms = {(one.length, one.positions.shape[1], one.mask is None) for one in self._splits}
        logits = sum(one.positions.numel() for one in self._splits) * plan.spec.outputs
        return (
            self.engine.name == "cpu"
            and shares_prefixes
            and len(forms) == 1
            and logits <= LOGITS_AT_ONCE
            # A task's own `metrics` may ask for other predictions than those of its splits.
            and type(plan.task).metrics is Task.metrics
        )

    def row(self) -> dict[str, float]:
        """Return the task's metrics on all splits."""
        plan = self.plan
        if self._joined is None:
            return evaluate(plan.task, plan.data, self.engine.predict, plan.train.eval_examples)
        logits = self.engine.predict(self._joined).split(list(map(len, self._splits)))
        known = dict(zip(map(_place_in_memory, self._splits), logits, strict=True))

        def predict(batch: Batch) -> Tensor:
            found = known.get(_place_in_memory(batch))
            return self.engine.predict(batch) if found is None else found

        return evaluate(plan.task, plan.data, predict, plan.train.eval_examples)


def _joined(batches: list[Batch]) -> Batch:
    """Concatenate the tensors of `batches` that a prediction reads."""
    inputs = torch.cat([batch.inputs for batch in batches])
    positions = torch.cat([batch.positions for batch in batches])
    mask = None if batches[0].mask is None else torch.cat([batch.counted for batch in batches])
    return Batch(inputs, torch.zeros_like(positions), positions, mask=mask)


def _place_in_memory(batch: Batch) -> tuple[object, ...]:
    """Return a key that two batches share only if they are views of the same examples."""
    tensors = (batch.inputs, batch.positions, *([] if batch.mask is None else [batch.mask]))
    return tuple((one.data_ptr(), one.shape, one.stride()) for one in tensors)
