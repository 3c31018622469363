"""Taking optimiser steps, each with its examples, learning rate and active interventions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.models.network import Network
from interp.models.weights.state_dict import views
from interp.tasks.base import running
from interp.tasks.checks import checked_batch
from interp.tasks.data import Batch
from interp.training import schedule
from interp.training.autograd_engines import TorchEngine
from interp.training.clamping import clamped
from interp.training.coroutine import TrainingCoroutine
from interp.training.engines import Engine
from interp.training.interventions import combined_effects
from interp.training.metrics_log import MetricsLog
from interp.training.optimiser import Optimiser
from interp.training.origin import StartingState
from interp.training.plan import Plan

_FRESH = 1
"""The random sub-stream from which each step's fresh examples are drawn."""


def fresh_batches(plan: Plan) -> Callable[[int], Batch] | None:
    """Return a function from a step to its new examples, or None if the run uses a stored split."""
    with running(plan.task):
        draw = plan.task.fresh_batches(plan.data)
    if draw is None:
        return None

    def batch_of(step: int) -> Batch:
        sizes = plan.spec.vocabulary, plan.spec.context, plan.spec.outputs
        with running(plan.task):
            drawn = draw(plan.rng(plan.train.fresh_seed, _FRESH, step), plan.train.batch or 1)
            return checked_batch(drawn, f"The fresh batch of step {step}", *sizes)

    return batch_of


class Stepper:
    """Takes training steps, and holds all the state that decides them. It never evaluates or saves.

    Training and the replay of a stored run both use this class, so they agree to the bit.
    """

    def __init__(self, plan: Plan, origin: StartingState, engine: Engine) -> None:
        self.plan = plan
        self.engine = engine
        self.step = origin.step
        self.begun = origin.begun
        self.clamp_tensors = origin.clamp_tensors
        self.log = MetricsLog(origin.history, plan.data.goal)
        self.optimiser = Optimiser(engine, plan.train, origin.optimiser)
        self._fresh_batch = fresh_batches(plan)
        self._stored_examples = schedule.examples_by_step(
            len(plan.data.splits["train"]), plan.train, partial(plan.rng, "train")
        )
        self._apply_interventions()

    def advance(self) -> TrainingCoroutine[float]:
        """Take this step, and return its loss. The caller then increments `step`."""
        return self.optimiser.step(self._examples(), self.learning_rate())

    def learning_rate(self) -> float:
        """Return the learning rate of this step."""
        now = self.optimiser.effects
        rate = now.lr * min(1, (self.step + 1) / max(1, self.plan.train.warmup))
        if now.closed_loop:
            rate *= 1 - self._latest_accuracy()
        return rate

    def _latest_accuracy(self) -> float:
        """Return the held-out accuracy at the latest scheduled evaluation.

        A resumed run was also evaluated where it stopped. That row is skipped, so that stopping
        doesn't change how the run goes on.
        """
        rows = self.log.rows
        due = (r for r in reversed(rows) if schedule.is_evaluated(int(r["step"]), self.plan.train))
        return next(due, rows[0])[f"{self.log.goal}_accuracy"]

    def begin(self, entry: dict[str, Any]) -> None:
        """Begin an intervention.

        `entry` has the form of an entry of `begun` in the run's record.
        """
        self.begun.append(entry)
        self._apply_interventions()

    def network(self) -> Network:
        """Return the current model, with the clamps that have begun."""
        plan = self.plan
        names = [name for one in self.begun for name in one.get("clamps", ())]
        network = Network(plan.spec, views(plan.spec, self.engine.weights))
        examples = plan.data.splits["train"][: plan.train.eval_examples]
        return clamped(network, names, self.clamp_tensors, examples)

    def _examples(self) -> Tensor:
        """Return the indices of this step's examples. Fresh data is given to the engine first."""
        if self._fresh_batch is None:
            return self._stored_examples(self.step)
        drawn = self._fresh_batch(self.step)
        self.engine.set_examples(drawn)
        self.optimiser.weight_examples(drawn)
        return torch.arange(len(drawn))

    def _apply_interventions(self) -> None:
        """Pass the effects of the active interventions on to the optimiser and the engine."""
        plan = self.plan
        changes = [
            plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
            for entry in self.begun
        ]
        self.optimiser.set_effects(combined_effects(plan.train, plan.spec, plan.data, changes))
        self.optimiser.weight_examples(plan.data.splits["train"])
        if clamps := self.network().clamps:
            assert isinstance(self.engine, TorchEngine)
            self.engine.clamps = clamps
