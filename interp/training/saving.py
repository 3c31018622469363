"""Writing a run's files during training, in an order that lets it stop at any moment."""

from __future__ import annotations

import time
from copy import deepcopy
from typing import Any, NamedTuple

from interp.models.weights.state_dict import Weights, views
from interp.runs import layout
from interp.runs.writer import RunWriter
from interp.storage import tensor_bytes, write_tensors
from interp.training import schedule
from interp.training.metrics_log import MetricsLog
from interp.training.optimiser import Optimiser
from interp.training.plan import Plan

BegunInterventions = list[dict[str, Any]]
"""The interventions that have begun, as the run's record lists them, each with any `end`."""
SECONDS_BETWEEN_WRITES = 1.0
"""How long a run may hold its latest checkpoints in memory, to write them together.

Early checkpoints come milliseconds apart, and each write waits for the disk. A process that is
killed has to repeat at most this much more training.
"""
_MOST_HELD_FILES = 32
_MOST_HELD_PARAMETERS = 2**18
"""A larger model is written at once, since copies of it would take much memory."""


class _ResumableState(NamedTuple):
    step: int
    begun: BegunInterventions
    rows: list[dict[str, float]]
    tensors: Weights


class Saver:
    """Decides when a run saves, and writes its checkpoints, metrics, record and resumable state.

    For a small model the `save_` methods take copies in memory, and `write` puts those on the disk.
    """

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
        self._is_large = plan.spec.parameters > _MOST_HELD_PARAMETERS
        self._files: dict[str, Weights] = {}
        self._state: _ResumableState | None = None
        self._written_at = time.monotonic()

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
        """Save the weights at `step`, and the optimiser's state if asked for and kept."""
        weights = self.optimiser.engine.weights
        own = views(self.plan.spec, weights if self._is_large else weights.to("cpu", copy=True))
        self._save(layout.checkpoint(step), own | self._held(self.clamp_tensors))
        if with_optimiser and self.plan.train.keep_optimiser:
            self._save(layout.optimiser(step), self._held(self.optimiser.state))

    def _save(self, name: str, tensors: Weights) -> None:
        if self._is_large:
            write_tensors(self.writer.path / name, tensors)
        else:
            self._files[name] = tensors

    def _held(self, tensors: Weights) -> Weights:
        """Return copies to write later. A large model's tensors are written at once, uncopied."""
        if self._is_large:
            return tensors
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}

    def save_state(self, step: int, begun: BegunInterventions) -> None:
        """Save the metrics, the record, and the state from which training resumes."""
        tensors = self.optimiser.state | {"weights": self.optimiser.engine.weights}
        tensors = self._held(tensors | self.clamp_tensors)
        self._state = _ResumableState(step, deepcopy(begun), list(self.log.rows), tensors)
        self.mark_saved(step)
        if self._is_large:
            self.write()

    def write_if_due(self) -> None:
        """Call `write`, unless it was called a moment ago and little has been saved since."""
        if self._state is None:
            return
        has_waited = time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES
        if has_waited or len(self._files) >= _MOST_HELD_FILES:
            self.write()

    def write(self, **changes: Any) -> None:
        """Write all that was saved since the last write, with any `changes` to the record."""
        if (state := self._state) is None:
            if changes:
                self.writer.update(**changes)
            return
        files = {name: tensor_bytes(tensors) for name, tensors in self._files.items()}
        resumable = tensor_bytes(state.tensors, {"step": state.step, "begun": state.begun})
        self.writer.progress(files, state.rows, resumable, **{"begun": state.begun, **changes})
        self._files = {}
        self._state = None
        self._written_at = time.monotonic()

    def mark_diverged(self, message: str) -> None:
        self.write()
        self.writer.metrics(self.log.rows)
        self.writer.update(status="diverged", error=message)

    def mark_complete(self, begun: BegunInterventions) -> None:
        """Thin the checkpoints to `train.keep`, and record that the run is complete."""
        train = self.plan.train
        path = self.writer.path
        if train.keep:
            self.write()
            edges = [entry[key] for entry in begun for key in ("step", "end") if key in entry]
            important = [train.prior_steps, *edges, *self.log.turning_points()]
            self.writer.keep_only(schedule.thinned(layout.steps_in(path), train.keep, important))
        self.write(status="complete", begun=begun)
        if not train.keep_optimiser:
            (path / layout.STATE).unlink(missing_ok=True)
