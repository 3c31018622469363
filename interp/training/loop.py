"""The training loop, which takes steps and evaluates, intervenes and saves between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from interp.errors import Diverged, Interrupted
from interp.models.network import Network
from interp.runs.writer import RunWriter
from interp.tasks.data import Dataset
from interp.training import schedule
from interp.training.coroutine import TrainingCoroutine
from interp.training.engines import Engine
from interp.training.evaluation import Evaluator
from interp.training.interventions import FOUND_BY_ANALYSIS
from interp.training.origin import StartingState
from interp.training.plan import Plan
from interp.training.saving import Saver
from interp.training.stepper import Stepper

MetricsCallback = Callable[[Mapping[str, float], int], None]
"""A callback that is given each new row of metrics, and the step at which training will end."""

HeadFinder = Callable[[str, Network, Dataset], list[str]]
"""A function that resolves `shortcut-heads` or `robust-heads` to the names of heads."""


class Trainer(Stepper):
    """A `Stepper` that also evaluates, saves, and begins and ends interventions, when due."""

    def __init__(
        self,
        plan: Plan,
        origin: StartingState,
        engine: Engine,
        writer: RunWriter,
        find_heads: HeadFinder,
    ) -> None:
        super().__init__(plan, origin, engine)
        self.origin = origin
        self.find_heads = find_heads
        self.evaluator = Evaluator(plan, engine)
        self.saver = Saver(plan, writer, self.optimiser, self.log, self.clamp_tensors)
        if origin.saved:
            self.saver.mark_saved(self.step)

    def steps(self, watch: MetricsCallback | None = None) -> TrainingCoroutine[None]:
        """Train to the end of the run, as a coroutine that yields for each gradient."""
        try:
            if not self.origin.saved:
                self._between_steps(watch, self.origin.is_evaluated)
            while not self._is_over():
                self.saver.write_if_due()
                self._check_finite((yield from self.advance()))
                self.step += 1
                self._between_steps(watch, schedule.is_evaluated(self.step, self.plan.train))
        except BaseException:
            # After Ctrl-C or an error, the run resumes from its latest checkpoint.
            with suppress(Interrupted):
                self.saver.write()
            raise
        self.saver.mark_complete(self.begun)

    def _is_over(self) -> bool:
        return self.step >= self.plan.train.steps or self.plan.train.stop_at in self.log.reached

    def _between_steps(self, watch: MetricsCallback | None, is_evaluated: bool) -> None:
        """Do what is due between two steps: evaluate, end and begin interventions, and save."""
        turning_point = False
        if is_evaluated:
            turning_point = self.log.add(self._evaluate())
            self.log.rows[-1]["lr"] = self.learning_rate()
            if watch:
                watch(self.log.rows[-1], self.plan.train.steps)
        # Save before intervening, so that the checkpoint is the model that the metrics describe.
        ending, beginning = self._due_interventions()
        is_due = bool(ending or beginning)
        if self._is_over() or is_due or self.saver.is_due(self.step, turning_point):
            self._check_finite(float(self.engine.weights.norm()))
            # A fork stores the optimiser state it began with, so that it replays without its
            # parent.
            is_inherited = self.step == self.origin.step and self.origin.optimiser is not None
            self.saver.save_checkpoint(self.step, turning_point or is_due or is_inherited)
            for index in ending:
                self.end(index)
            for index in beginning:
                self._begin_intervention(index)
            if is_evaluated:
                self.log.rows[-1]["lr"] = self.learning_rate()
            self.saver.save_state(self.step, self.begun)
            if is_due:
                # No later checkpoint may reach the disk before the record says what holds in it.
                self.saver.write()

    def _evaluate(self) -> dict[str, float]:
        """Evaluate the model, and return this step's row of metrics."""
        row = self.evaluator.row()
        row["weight_norm"] = float(self.engine.weights.norm())
        self._check_finite(row["train_loss"] + row["weight_norm"])
        return {"step": self.step} | row

    def _check_finite(self, loss: float) -> None:
        """Mark the run as diverged, and raise `Diverged`, if `loss` is not finite."""
        if not math.isfinite(loss):
            message = (
                f"The loss diverged at step {self.step}; the checkpoints before it are kept. "
                f"Lower train.lr (now {self.plan.train.lr:g}) or model.init_scale."
            )
            self.saver.mark_diverged(message)
            raise Diverged(message)

    def _due_interventions(self) -> tuple[list[int], list[int]]:
        """Return the indices of the interventions that end at this step, and of those that begin.

        An intervention whose end comes before its beginning, or together with it, never begins.
        """
        changes = self.plan.interventions
        active = (entry["index"] for entry in self._active())
        ending = [index for index in active if self._has_come(changes[index].until)]
        begun = {entry["index"] for entry in self.begun}
        beginning = [
            index
            for index, change in enumerate(changes)
            if index not in begun and self._has_come(change.at) and not self._has_come(change.until)
        ]
        return ending, beginning

    def _has_come(self, time: int | str | None) -> bool:
        return self.step >= time if isinstance(time, int) else time in self.log.reached

    def _begin_intervention(self, index: int) -> None:
        network = self.network()
        change = self.plan.interventions[index]
        frozen: list[str] = []
        for name in change.freeze:
            analysed = name in FOUND_BY_ANALYSIS
            frozen += self.find_heads(name, network, self.plan.data) if analysed else [name]
        entry = {"index": index, "step": self.step, "frozen": frozen}
        self.begin(entry | ({"clamps": list(change.clamp)} if change.clamp else {}))
