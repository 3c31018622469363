"""What a training run writes, and in which order, so that it can stop at any moment."""

from __future__ import annotations

from typing import Any

from interp.models.weights.state_dict import Weights, views
from interp.runs import layout
from interp.runs.writer import RunWriter
from interp.storage import write_tensors
from interp.training import schedule
from interp.training.optimiser import Optimiser
from interp.training.plan import Plan
from interp.training.progress import MetricsLog

Begun = list[dict[str, Any]]
"""The interventions that have begun, as the run's record lists them."""


class Saver:
    def __init__(
        self,
        plan: Plan,
        writer: RunWriter,
        optimiser: Optimiser,
        log: MetricsLog,
        clamp_tensors: Weights,
    ) -> None:
        self.clamp_tensors = clamp_tensors
        self.plan, self.writer, self.optimiser, self.log = plan, writer, optimiser, log
        self.last: dict[str, float] | None = None
        """The latest metrics when a step was last saved, with that step."""

    def is_due(self, step: int, is_turning_point: bool) -> bool:
        train, log = self.plan.train, self.log
        if self.last is None or schedule.is_saved(step, train, log.rows[-1], self.last):
            return True
        return not train.save_every and (is_turning_point or log.is_deepest_relapse(step))

    def mark_saved(self, step: int) -> None:
        self.last = self.log.rows[-1] | {"step": step}

    def checkpoint(self, step: int, with_optimiser: bool) -> None:
        weights = views(self.plan.spec, self.optimiser.engine.weights)
        self.writer.checkpoint(step, weights | self.clamp_tensors)
        if with_optimiser and self.plan.train.keep_optimiser:
            write_tensors(self.writer.path / layout.optimiser(step), self.optimiser.state)

    def state(self, step: int, begun: Begun) -> None:
        # The state goes last: whatever step it names, the files before it have reached.
        self.writer.metrics(self.log.rows)
        self.writer.update(begun=begun)
        tensors = self.optimiser.state | {"weights": self.optimiser.engine.weights}
        tensors |= self.clamp_tensors
        write_tensors(self.writer.path / layout.STATE, tensors, {"step": step, "begun": begun})
        self.mark_saved(step)

    def divergence(self, message: str) -> None:
        self.writer.metrics(self.log.rows)
        self.writer.update(status="diverged", error=message)

    def completion(self, begun: Begun) -> None:
        train, path = self.plan.train, self.writer.path
        if train.keep:
            begins = [entry["step"] for entry in begun]
            important = [train.prior_steps, *begins, *self.log.turning_points()]
            self.writer.keep_only(schedule.thinned(layout.steps_in(path), train.keep, important))
        self.writer.update(status="complete")
        if not train.keep_optimiser:
            (path / layout.STATE).unlink(missing_ok=True)
