"""The training loop: taking steps, and what happens between two."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from interp.errors import Diverged
from interp.models.network import Network
from interp.runs.writer import RunWriter
from interp.tasks.base import evaluate
from interp.tasks.data import Dataset
from interp.training import schedule
from interp.training.coroutine import TrainingCoroutine
from interp.training.engines import Engine
from interp.training.interventions import FOUND_BY_ANALYSIS
from interp.training.origin import Origin
from interp.training.plan import Plan
from interp.training.saving import Saver
from interp.training.stepper import Stepper

Watch = Callable[[Mapping[str, float], int], None]
"""Told each row of metrics, and the step at which training will end."""

FindHeads = Callable[[str, Network, Dataset], list[str]]
"""Turns `shortcut-heads` or `robust-heads` into the names of heads."""


class Trainer(Stepper):
    """A stepper that also evaluates, begins interventions and saves, each when it is due."""

    def __init__(
        self, plan: Plan, origin: Origin, engine: Engine, writer: RunWriter, find_heads: FindHeads
    ) -> None:
        super().__init__(plan, origin, engine)
        self.origin = origin
        self.find_heads = find_heads
        self.saver = Saver(plan, writer, self.optimiser, self.log, self.clamp_tensors)
        if origin.saved:
            self.saver.mark_saved(self.step)

    def steps(self, watch: Watch | None = None) -> TrainingCoroutine[None]:
        if not self.origin.saved:
            self._observe(watch, self.origin.is_evaluated)
        while not self._is_over():
            self._check_finite((yield from self.advance()))
            self.step += 1
            self._observe(watch, schedule.is_evaluated(self.step, self.plan.train))
        self.saver.completion(self.begun)

    def _is_over(self) -> bool:
        return self.step >= self.plan.train.steps or self.plan.train.stop_at in self.log.reached

    def _observe(self, watch: Watch | None, is_evaluated: bool) -> None:
        """Between two steps: evaluate, begin interventions, and save, each if it is due."""
        turning_point = False
        if is_evaluated:
            turning_point = self.log.add(self._evaluated())
            self.log.rows[-1]["lr"] = self.rate()
            if watch:
                watch(self.log.rows[-1], self.plan.train.steps)
        # The checkpoint shows the model that the metrics describe, before any layer is removed.
        due = self._due_interventions()
        if self._is_over() or due or self.saver.is_due(self.step, turning_point):
            self._check_finite(float(self.engine.weights.norm()))
            # With the state that it began from, a fork can be replayed without its parent.
            is_inherited = self.step == self.origin.step and self.origin.optimiser is not None
            self.saver.checkpoint(self.step, turning_point or bool(due) or is_inherited)
            for index in due:
                self._begin_intervention(index)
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

    def _begin_intervention(self, index: int) -> None:
        network = self.network()
        change = self.plan.interventions[index]
        frozen: list[str] = []
        for name in change.freeze:
            analysed = name in FOUND_BY_ANALYSIS
            frozen += self.find_heads(name, network, self.plan.data) if analysed else [name]
        entry = {"index": index, "step": self.step, "frozen": frozen}
        self.begin(entry | ({"clamps": list(change.clamp)} if change.clamp else {}))
