"""The training loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from interp.errors import Diverged
from interp.models.network import Network
from interp.models.weights import views
from interp.runs import events, layout
from interp.runs.writer import RunWriter
from interp.storage import write_tensors
from interp.tasks.base import evaluate
from interp.tasks.data import Dataset
from interp.training import schedule
from interp.training.engines import Engine
from interp.training.interventions import FOUND_BY_ANALYSIS, regime
from interp.training.optimiser import Optimiser
from interp.training.origin import Origin
from interp.training.plan import Plan

Watch = Callable[[Mapping[str, float], int], None]
"""Told each row of metrics, and the step at which training will end."""

FindHeads = Callable[[str, Network, Dataset], list[str]]
"""Turns `shortcut-heads` or `robust-heads` into the names of heads."""

_WORTH_KEEPING: tuple[events.Event, ...] = ("saturation", "onset", "generalisation", "memorisation")


@contextmanager
def one_fast_thread() -> Iterator[None]:
    """One thread gives the same bits on any number of cores. Denormals would slow late training."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


class Trainer:
    def __init__(
        self, plan: Plan, origin: Origin, engine: Engine, writer: RunWriter, find_heads: FindHeads
    ) -> None:
        self.plan, self.engine, self.writer, self.find_heads = plan, engine, writer, find_heads
        self.step, self.history, self.begun = origin.step, origin.history, origin.begun
        self.saved_metrics = self.history[-1] | {"step": self.step} if origin.saved else None
        goal = plan.data.goal
        self.reached = {e for e in events.EVENTS if events.first(e, self.history, goal) is not None}
        self.optimiser = Optimiser(engine, plan.train, origin.optimiser)
        self._adopt_regime()

    def run(self, watch: Watch | None = None) -> None:
        train = self.plan.train
        examples = len(self.plan.data.splits["train"])
        batch = schedule.batches(examples, train.batch, lambda n: self.plan.rng("train", n))
        with one_fast_thread():
            if self.saved_metrics is None:
                self._observe(watch)
            while not self._is_over():
                self._check_finite(self.optimiser.step(batch(self.step), self._rate()))
                self.step += 1
                self._observe(watch)
        self._finish()

    def _is_over(self) -> bool:
        return self.step >= self.plan.train.steps or self.plan.train.stop_at in self.reached

    def _rate(self) -> float:
        now = self.optimiser.regime
        rate = now.lr * min(1, (self.step + 1) / max(1, self.plan.train.warmup))
        if now.closed_loop:
            rate *= 1 - self.history[-1][f"{self.plan.data.goal}_accuracy"]
        return rate

    def _observe(self, watch: Watch | None) -> None:
        """Between two steps: evaluate, begin interventions, and save, each if it is due."""
        train, turning_point = self.plan.train, False
        if self.saved_metrics is None or schedule.is_evaluated(self.step, train):
            turning_point = self._evaluate()
            if watch:
                watch(self.history[-1], train.steps)
        # The checkpoint shows the model that the metrics describe, before any layer is removed.
        due = self._due_interventions()
        save = (
            self.saved_metrics is None
            or self._is_over()
            or bool(due)
            or ((turning_point or self._is_deepest_relapse()) and not train.save_every)
            or schedule.is_saved(self.step, train, self.history[-1], self.saved_metrics)
        )
        if save:
            self._save_checkpoint(with_optimiser=turning_point or bool(due))
        for index in due:
            self._begin(index)
        if save:
            self._save_state()

    def _is_deepest_relapse(self) -> bool:
        """So far. A collapse can be over within a few evaluations, and leave no checkpoint."""
        goal, last = self.plan.data.goal, self.history[-1]
        if last["step"] != self.step or "confirmation" not in self.reached:
            return False
        return last[f"{goal}_accuracy"] <= 0.9 and events.relapse(self.history, goal) == self.step

    def _evaluate(self) -> bool:
        """Log a row, and say whether it shows a new event."""
        plan = self.plan
        row = evaluate(plan.task, plan.data, self.engine.predict, plan.train.eval_examples)
        row["weight_norm"] = float(self.engine.weights.norm())
        self._check_finite(row["train_loss"] + row["weight_norm"])
        self.history.append({"step": self.step} | row)
        self.history[-1]["lr"] = self._rate()
        shown = {
            e for e in events.EVENTS if events.occurs(e, self.history, plan.data.goal) is not None
        }
        new = shown - self.reached
        self.reached |= new
        return bool(new)

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            message = (
                f"The loss diverged at step {self.step}; the checkpoints before it are kept. "
                f"Lower train.lr (now {self.plan.train.lr:g}) or model.init_scale."
            )
            self.writer.metrics(self.history)
            self.writer.update(status="diverged", error=message)
            raise Diverged(message)

    def _due_interventions(self) -> list[int]:
        begun = {entry["index"] for entry in self.begun}
        return [
            index
            for index, change in enumerate(self.plan.interventions)
            if index not in begun
            and (
                self.step >= change.at if isinstance(change.at, int) else change.at in self.reached
            )
        ]

    def _begin(self, index: int) -> None:
        network = Network(self.plan.spec, views(self.plan.spec, self.engine.weights))
        frozen: list[str] = []
        for name in self.plan.interventions[index].freeze:
            analysed = name in FOUND_BY_ANALYSIS
            frozen += self.find_heads(name, network, self.plan.data) if analysed else [name]
        self.begun.append({"index": index, "step": self.step, "frozen": frozen})
        self._adopt_regime()

    def _adopt_regime(self) -> None:
        plan = self.plan
        changes = [
            plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
            for entry in self.begun
        ]
        self.optimiser.adopt(regime(plan.train, plan.spec, plan.data, changes))

    def _save_checkpoint(self, with_optimiser: bool) -> None:
        self._check_finite(float(self.engine.weights.norm()))
        self.writer.checkpoint(self.step, views(self.plan.spec, self.engine.weights))
        if with_optimiser and self.plan.train.keep_optimiser:
            write_tensors(self.writer.path / layout.optimiser(self.step), self.optimiser.state)

    def _save_state(self) -> None:
        # The state goes last: whatever step it names, the files before it have reached.
        self.writer.metrics(self.history)
        self.writer.update(begun=self.begun)
        tensors = self.optimiser.state | {"weights": self.engine.weights}
        note = {"step": self.step, "begun": self.begun}
        write_tensors(self.writer.path / layout.STATE, tensors, note)
        self.saved_metrics = self.history[-1] | {"step": self.step}

    def _finish(self) -> None:
        train, steps = self.plan.train, layout.steps_in(self.writer.path)
        if train.keep:
            goal = self.plan.data.goal
            turning = [events.first(event, self.history, goal) for event in _WORTH_KEEPING]
            turning.append(events.relapse(self.history, goal))
            important = [entry["step"] for entry in self.begun] + [s for s in turning if s]
            self.writer.keep_only(schedule.thinned(steps, train.keep, important))
        self.writer.update(status="complete")
        if not train.keep_optimiser:
            (self.writer.path / layout.STATE).unlink(missing_ok=True)
