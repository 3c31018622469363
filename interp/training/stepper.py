"""One optimiser step after another: which examples each sees, at what rate, under which regime."""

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
from interp.training.interventions import regime
from interp.training.optimiser import Optimiser
from interp.training.origin import Origin
from interp.training.plan import Plan
from interp.training.progress import MetricsLog

_FRESH = 1
"""The sub-stream of a seed from which each step's fresh examples come."""


def fresh_batches(plan: Plan) -> Callable[[int], Batch] | None:
    """A function from a step to its new examples, or None if the run trains on a stored split."""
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
    """Holds all that decides the next step. It neither evaluates nor saves.

    Training and the replay of a stored run both go through it, so they give the same bits.
    """

    def __init__(self, plan: Plan, origin: Origin, engine: Engine) -> None:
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
        self._adopt_regime()

    def advance(self) -> TrainingCoroutine[float]:
        """Learn from this step's examples, and return their loss. The caller counts the step."""
        return self.optimiser.step(self._examples(), self.rate())

    def rate(self) -> float:
        """The learning rate of this step."""
        now = self.optimiser.regime
        rate = now.lr * min(1, (self.step + 1) / max(1, self.plan.train.warmup))
        if now.closed_loop:
            rate *= 1 - self._latest_accuracy()
        return rate

    def _latest_accuracy(self) -> float:
        """Held-out accuracy at the latest evaluation that the schedule asks for.

        A run that stopped earlier was also evaluated there, which must not change how it goes on.
        """
        rows = self.log.rows
        due = (r for r in reversed(rows) if schedule.is_evaluated(int(r["step"]), self.plan.train))
        return next(due, rows[0])[f"{self.log.goal}_accuracy"]

    def begin(self, entry: dict[str, Any]) -> None:
        """Put an intervention into force. `entry` is as the run's record lists it."""
        self.begun.append(entry)
        self._adopt_regime()

    def network(self) -> Network:
        """The model as it is now, with the clamps that have begun."""
        plan = self.plan
        names = [name for one in self.begun for name in one.get("clamps", ())]
        network = Network(plan.spec, views(plan.spec, self.engine.weights))
        examples = plan.data.splits["train"][: plan.train.eval_examples]
        return clamped(network, names, self.clamp_tensors, examples)

    def _examples(self) -> Tensor:
        """The indices of this step's examples, among those that the engine has."""
        if self._fresh_batch is None:
            return self._stored_examples(self.step)
        drawn = self._fresh_batch(self.step)
        self.engine.take(drawn)
        self.optimiser.weigh(drawn)
        return torch.arange(len(drawn))

    def _adopt_regime(self) -> None:
        plan = self.plan
        changes = [
            plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
            for entry in self.begun
        ]
        self.optimiser.adopt(regime(plan.train, plan.spec, plan.data, changes))
        self.optimiser.weigh(plan.data.splits["train"])
        if clamps := self.network().clamps:
            assert isinstance(self.engine, TorchEngine)
            self.engine.clamps = clamps
