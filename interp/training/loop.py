"""The training loop: taking steps, and what happens between two."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from interp.errors import Diverged
from interp.models.network import Network
from interp.models.weights import views
from interp.runs.writer import RunWriter
from interp.tasks.base import evaluate, running
from interp.tasks.checks import checked_batch
from interp.tasks.data import Dataset
from interp.training import schedule
from interp.training.autograd_engines import TorchEngine
from interp.training.clamping import clamped
from interp.training.engines import Engine
from interp.training.interventions import FOUND_BY_ANALYSIS, regime
from interp.training.optimiser import Optimiser
from interp.training.origin import Origin
from interp.training.plan import Plan
from interp.training.progress import MetricsLog
from interp.training.saving import Saver
from interp.training.steps import Steps

Watch = Callable[[Mapping[str, float], int], None]
"""Told each row of metrics, and the step at which training will end."""

FindHeads = Callable[[str, Network, Dataset], list[str]]
"""Turns `shortcut-heads` or `robust-heads` into the names of heads."""

_FRESH = 1
"""The sub-stream of the task's seed from which each step's fresh examples come."""


class Trainer:
    def __init__(
        self, plan: Plan, origin: Origin, engine: Engine, writer: RunWriter, find_heads: FindHeads
    ) -> None:
        self.plan, self.engine, self.find_heads = plan, engine, find_heads
        self.step, self.begun = origin.step, origin.begun
        self.log = MetricsLog(origin.history, plan.data.goal)
        self.optimiser = Optimiser(engine, plan.train, origin.optimiser)
        self.saver = Saver(plan, writer, self.optimiser, self.log, origin.clamp_tensors)
        if origin.saved:
            self.saver.mark_saved(self.step)
        self._adopt_regime()

    def steps(self, watch: Watch | None = None) -> Steps[None]:
        batch = self._batches()
        if self.saver.last is None:
            self._observe(watch)
        while not self._is_over():
            self._check_finite((yield from self.optimiser.step(batch(self.step), self._rate())))
            self.step += 1
            self._observe(watch)
        self.saver.completion(self.begun)

    def _batches(self) -> Callable[[int], Tensor]:
        """For a step, the indices of its examples among those that the engine has."""
        plan = self.plan
        with running(plan.task):
            draw = plan.task.fresh_batches(plan.data)
        if draw is None:
            examples = len(plan.data.splits["train"])
            return schedule.examples_by_step(examples, plan.train, partial(plan.rng, "train"))

        def fresh(step: int) -> Tensor:
            sizes = plan.spec.vocabulary, plan.spec.context, plan.spec.outputs
            with running(plan.task):
                drawn = draw(plan.rng("task", _FRESH, step), plan.train.batch or 1)
                drawn = checked_batch(drawn, f"The fresh batch of step {step}", *sizes)
            self.engine.take(drawn)
            self.optimiser.weigh(drawn)
            return torch.arange(len(drawn))

        return fresh

    def _is_over(self) -> bool:
        return self.step >= self.plan.train.steps or self.plan.train.stop_at in self.log.reached

    def _rate(self) -> float:
        now = self.optimiser.regime
        rate = now.lr * min(1, (self.step + 1) / max(1, self.plan.train.warmup))
        if now.closed_loop:
            rate *= 1 - self.log.accuracy
        return rate

    def _observe(self, watch: Watch | None) -> None:
        """Between two steps: evaluate, begin interventions, and save, each if it is due."""
        train, turning_point = self.plan.train, False
        if self.saver.last is None or schedule.is_evaluated(self.step, train):
            turning_point = self.log.add(self._evaluated())
            self.log.rows[-1]["lr"] = self._rate()
            if watch:
                watch(self.log.rows[-1], train.steps)
        # The checkpoint shows the model that the metrics describe, before any layer is removed.
        due = self._due_interventions()
        if self._is_over() or due or self.saver.is_due(self.step, turning_point):
            self._check_finite(float(self.engine.weights.norm()))
            self.saver.checkpoint(self.step, with_optimiser=turning_point or bool(due))
            for index in due:
                self._begin(index)
            self.saver.state(self.step, self.begun)

    def _evaluated(self) -> dict[str, float]:
        plan = self.plan
        row = evaluate(plan.task, plan.data, self.engine.predict, plan.train.eval_examples)
        row["weight_norm"] = float(self.engine.weights.norm())
        self._check_finite(row["train_loss"] + row["weight_norm"])
        return {"step": self.step} | row

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            message = (
                f"The loss diverged at step {self.step}; the checkpoints before it are kept. "
                f"Lower train.lr (now {self.plan.train.lr:g}) or model.init_scale."
            )
            self.saver.divergence(message)
            raise Diverged(message)

    def _due_interventions(self) -> list[int]:
        begun = {entry["index"] for entry in self.begun}
        return [
            index
            for index, change in enumerate(self.plan.interventions)
            if index not in begun
            and (
                self.step >= change.at
                if isinstance(change.at, int)
                else change.at in self.log.reached
            )
        ]

    def _begin(self, index: int) -> None:
        network, change = self._network(), self.plan.interventions[index]
        frozen: list[str] = []
        for name in change.freeze:
            analysed = name in FOUND_BY_ANALYSIS
            frozen += self.find_heads(name, network, self.plan.data) if analysed else [name]
        entry = {"index": index, "step": self.step, "frozen": frozen}
        self.begun.append(entry | ({"clamps": list(change.clamp)} if change.clamp else {}))
        self._adopt_regime()

    def _network(self) -> Network:
        """The model as it is now, with the clamps that have begun."""
        plan, names = self.plan, [name for one in self.begun for name in one.get("clamps", ())]
        network = Network(plan.spec, views(plan.spec, self.engine.weights))
        examples = plan.data.splits["train"][: plan.train.eval_examples]
        return clamped(network, names, self.saver.clamp_tensors, examples)

    def _adopt_regime(self) -> None:
        plan = self.plan
        changes = [
            plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
            for entry in self.begun
        ]
        self.optimiser.adopt(regime(plan.train, plan.spec, plan.data, changes))
        self.optimiser.weigh(plan.data.splits["train"])
        if clamps := self._network().clamps:
            assert isinstance(self.engine, TorchEngine)
            self.engine.clamps = clamps
