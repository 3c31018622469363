"""Writing a run's files during training, in an order that lets it stop at any moment."""

from __future__ import annotations

from typing import Any

from interp.models.weights.state_dict import Weights, views
from interp.runs import layout
from interp.runs.writer import RunWriter
from interp.storage import write_tensors
from interp.training import schedule
from interp.training.metrics_log import MetricsLog
from interp.training.optimiser import Optimiser
from interp.training.plan import Plan

BegunInterventions = list[dict[str, Any]]
"""The interventions that have begun, as the run's record lists them, each with any `end`."""


class Saver:
    """Decides when a run saves, and writes its checkpoints, metrics, record and resumable state."""

    def __init__(
        self,
        plan: Plan,
        writer: RunWriter,
        optimiser: Optimiser,
        log: MetricsLog,
        clamp_tensors: Weights,
    ) -> None:
        self.clamp_tensors = clamp_tensors
        self.plan = plan
        self.writer = writer
        self.optimiser = optimiser
        self.log = log
        self.last: dict[str, float] | None = None
        """The most recent metrics at the time of the last save, with the step of that save."""

    def is_due(self, step: int, is_turning_point: bool) -> bool:
        """Return whether to save a checkpoint at `step`."""
        train = self.plan.train
        log = self.log
        if self.last is None or schedule.is_saved(step, train, log.rows[-1], self.last):
            return True
        return not train.save_every and (is_turning_point or log.is_deepest_relapse(step))

    def mark_saved(self, step: int) -> None:
        self.last = self.log.rows[-1] | {"step": step}

    def save_checkpoint(self, step: int, with_optimiser: bool) -> None:
        """Write the weights at `step`, and the optimiser's state if asked for and kept."""
        weights = views(self.plan.spec, self.optimiser.engine.weights)
        self.writer.checkpoint(step, weights | self.clamp_tensors)
        if with_optimiser and self.plan.train.keep_optimiser:
            write_tensors(self.writer.path / layout.optimiser(step), self.optimiser.state)

    def save_state(self, step: int, begun: BegunInterventions) -> None:
        """Write the metrics, the record, and the state from which training resumes."""
        # The state is written last, so the other files are never behind the step that it names.
        self.writer.metrics(self.log.rows)
        self.writer.update(begun=begun)
        tensors = self.optimiser.state | {"weights": self.optimiser.engine.weights}
        tensors |= self.clamp_tensors
        write_tensors(self.writer.path / layout.STATE, tensors, {"step": step, "begun": begun})
        self.mark_saved(step)

    def mark_diverged(self, message: str) -> None:
        self.writer.metrics(self.log.rows)
        self.writer.update(status="diverged", error=message)

    def mark_complete(self, begun: BegunInterventions) -> None:
        """Thin the checkpoints to `train.keep`, and record that the run is complete."""
        train = self.plan.train
        path = self.writer.path
        if train.keep:
            edges = [entry[key] for entry in begun for key in ("step", "end") if key in entry]
            important = [train.prior_steps, *edges, *self.log.turning_points()]
            self.writer.keep_only(schedule.thinned(layout.steps_in(path), train.keep, important))
        self.writer.update(status="complete")
        if not train.keep_optimiser:
            (path / layout.STATE).unlink(missing_ok=True)
