"""Taking optimiser steps, each with its examples, learning rate and active interventions."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from interp.models.clamps import CLAMP_PREFIX
from interp.models.network import Network
from interp.models.weights.state_dict import views
from interp.tasks.data import Batch
from interp.training import schedule
from interp.training.clamping import clamped
from interp.training.coroutine import TrainingCoroutine
from interp.training.engines import Engine
from interp.training.examples import training_examples
from interp.training.interventions import combined_effects, output_weights
from interp.training.metrics_log import MetricsLog
from interp.training.optimiser import Optimiser
from interp.training.optimiser_settings import make_rule
from interp.training.origin import StartingState
from interp.training.plan import Plan

REMOVED_PREFIX = f"{CLAMP_PREFIX}removed/"
"""Begins the name under which a removed layer's output weights wait for its window to end."""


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
        rule = make_rule(
            plan.train, plan.own_optimiser, plan.spec, engine.weights, origin.optimiser,
            plan.seeds["train"],
        )  # fmt: skip
        self.optimiser = Optimiser(engine, plan.train, rule)
        self._loaded: Batch | None = None
        self._examples_for: tuple[Any, ...] | None = None
        self._apply_interventions()

    def advance(self) -> TrainingCoroutine[float]:
        """Take this step, and return its loss. The caller then increments `step`."""
        return self.optimiser.step(self._next_examples(), self.step, self.learning_rate())

    @property
    def examples(self) -> Batch:
        """The examples into which the latest step's `GradientRequest` indexes."""
        assert self._loaded is not None
        return self._loaded

    def learning_rate(self) -> float:
        """Return the learning rate of this step."""
        now = self.optimiser.effects
        rate = now.lr * schedule.share_of_peak_rate(self.step, self.plan.train)
        if now.closed_loop:
            rate *= 1 - self._latest_accuracy()
        return rate

    def _latest_accuracy(self) -> float:
        """Return the held-out accuracy, or loss explained, at the latest scheduled evaluation.

        A resumed run was also evaluated where it stopped. That row is skipped, so that stopping
        doesn't change how the run goes on.
        """
        rows = self.log.rows
        due = (r for r in reversed(rows) if schedule.is_evaluated(int(r["step"]), self.plan.train))
        row = next(due, rows[0])
        goal = self.log.goal
        return row.get(f"{goal}_accuracy", max(0, row.get(f"{goal}_explained", 0)))

    def begin(self, entry: dict[str, Any]) -> None:
        """Begin an intervention.

        `entry` has the form of an entry of `begun` in the run's record.
        """
        self.begun.append(entry)
        self._apply_interventions()

    def end(self, index: int) -> None:
        """End the plan's intervention of this index, and undo what it holds."""
        (entry,) = (entry for entry in self._active() if entry["index"] == index)
        entry["end"] = self.step
        self._apply_interventions()

    def network(self) -> Network:
        """Return the current model, with the clamps that hold."""
        plan = self.plan
        network = Network(plan.spec, views(plan.spec, self.engine.weights))
        examples = plan.data.splits["train"][: plan.train.eval_examples]
        return clamped(network, self._clamps(), self.clamp_tensors, examples)

    def _active(self) -> list[dict[str, Any]]:
        return [entry for entry in self.begun if "end" not in entry]

    def _clamps(self) -> list[str]:
        return [name for entry in self._active() for name in entry.get("clamps", ())]

    def _next_examples(self) -> Tensor:
        """Return the indices of this step's examples, and load them if the engine lacks them."""
        examples, chosen = self._examples_at(self.step)
        if examples is not self._loaded:
            self._loaded = examples
            self.engine.set_examples(examples)
            self.optimiser.weight_examples(examples)
        return chosen

    def _apply_interventions(self) -> None:
        """Pass the effects of the active interventions on to the optimiser and the engine."""
        plan = self.plan
        changes = [
            plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
            for entry in self._active()
        ]
        effects = combined_effects(plan.train, plan.spec, plan.data, changes)
        self._remove_layers(effects.removed_layers)
        self.optimiser.set_effects(effects)
        wanted = (effects.task, effects.dropped_groups, effects.dropped_indices)
        if wanted != self._examples_for:
            self._examples_for = wanted
            self._examples_at = training_examples(plan, *wanted)
        # The examples' weights in the loss may have changed, so the next step loads them again.
        self._loaded = None
        # A clamp that begins again later takes its mean anew.
        held = {CLAMP_PREFIX + name for name in self._clamps()}
        for name in [name for name in self.clamp_tensors if name.endswith("=mean")]:
            if name not in held:
                del self.clamp_tensors[name]
        self.engine.clamps = self.network().clamps

    def _remove_layers(self, layers: set[int]) -> None:
        """Zero the output weights of these layers, and restore those of all the others."""
        weights = self.engine.weights
        changes = self.plan.interventions
        for layer in {one.remove_layer for one in changes if one.remove_layer is not None}:
            mask = output_weights(self.plan.spec, layer).to(weights.device)
            name = f"{REMOVED_PREFIX}{layer}"
            if layer in layers:
                if any(one.until is not None for one in changes if one.remove_layer == layer):
                    self.clamp_tensors.setdefault(name, weights[mask].cpu())
                weights[mask] = 0
            elif name in self.clamp_tensors:
                weights[mask] = self.clamp_tensors.pop(name).to(weights.device)
