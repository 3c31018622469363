"""Recovering a run's weights and optimiser state at any step, from its files or by replay."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from interp.errors import UsageError
from interp.models.clamps import DONOR_PREFIX, tensors_of_clamps
from interp.models.weights.state_dict import Weights, flatten, initial_weights, views
from interp.runs import layout
from interp.runs.inputs import find_start, located_task_settings
from interp.runs.run import Run
from interp.storage import read_tensors
from interp.tasks.base import Task
from interp.tasks.registry import make_task
from interp.tasks.seeds import STREAMS
from interp.training.coroutine import run_to_end
from interp.training.engines import make_engine, stored_engine_version
from interp.training.interventions import entries_before
from interp.training.origin import StartingState, saved_state, stored_interventions
from interp.training.plan import Plan
from interp.training.settings import Training
from interp.training.stepper import Stepper
from interp.training.update_rules import OptimiserState

_NORM_ROUNDING = 1e-6


class NoOptimiserState(UsageError):
    """Raised when the optimiser's state at a step was not stored and can't be replayed."""

    def __init__(self, run: Run, step: int, reason: str) -> None:
        super().__init__(
            f"{run.name} has no optimiser state for step {step}, and {reason}. Fork it at a step "
            "that has one, such as an event, or accept a new optimiser with "
            "--set start.optimiser=fresh."
        )


class TrainingState(NamedTuple):
    """All that training needs to go on from some step."""

    stored: Weights
    """What a checkpoint's file would hold: the weights, and any tensors that clamps need."""
    optimiser: OptimiserState | None


def states_at(
    run: Run, steps: Collection[int], fork: Plan, with_optimiser: bool = True
) -> dict[int, TrainingState]:
    """Return the state of `run` at steps that need not have been saved, replaying where needed.

    Without `with_optimiser`, a saved step needs no replay and has no optimiser state. `fork` is as
    for `optimiser_at`.
    """
    states = {}
    replays = defaultdict(list)
    for step in steps:
        start = replay_start(run, step + 1)
        if step in run.steps and (start == step or not with_optimiser):
            optimiser = optimiser_at(run, step, fork) if with_optimiser else None
            states[step] = TrainingState(run.stored(step), optimiser)
        else:
            replays[start].append(step)
    for start, wanted in replays.items():
        states |= _replayed(run, start, wanted, fork)
    return states


def optimiser_at(run: Run, step: int, fork: Plan) -> OptimiserState | None:
    """Return the optimiser state of `run` at `step`, or None if the optimiser was new there.

    If the state was not stored, training is replayed from the last step that has one. The replay
    must reproduce the stored weights to the bit. `fork` is the plan that needs the state, and may
    say where the run's task file is now.
    """
    if (path := run.path / layout.optimiser(step)).exists():
        return read_tensors(path)[0]
    if (latest := saved_state(run)) and latest.step == step:
        return latest.optimiser
    first = first_step(run)
    if step == 0 or (step == first and run.lineage["optimiser"] == "fresh"):
        return None
    if "engine" not in run.record:
        raise NoOptimiserState(run, step, "it was not trained by interp")
    if step == first:
        if not (parent := find_start(run)):
            raise NoOptimiserState(run, step, "the run that it was forked from can't be found")
        return optimiser_at(parent, step, fork)
    return _replayed(run, replay_start(run, step), [step], fork)[step].optimiser


def first_step(run: Run) -> int:
    """Return the step at which the run's own training began, which for a fork is not 0."""
    return int(run.lineage["step"]) if "fork" in run.lineage else 0


def replay_start(run: Run, before: int) -> int:
    """Return the latest step under `before` with a stored optimiser state, or else the first."""
    stored = (s for s in run.steps if s < before and (run.path / layout.optimiser(s)).exists())
    return max(stored, default=first_step(run))


class Replay:
    """Takes a stored run's steps again, with the metrics and interventions that it recorded.

    `fork` is as for `optimiser_at`. A replay evaluates nothing and saves nothing.
    """

    def __init__(self, run: Run, fork: Plan) -> None:
        self.run = run
        self.plan = _plan_of(run, fork)
        self._fork = fork
        self._rows = {int(row["step"]): row for row in run.history}
        self._saved = set(run.steps)
        self._begun = run.record.get("begun", [])

    def stored_state(self, step: int, wanted: int) -> TrainingState:
        """Return the state at a step that `replay_start` gave, on the way to the step `wanted`."""
        run = self.run
        if step in self._saved:
            stored = run.stored(step)
        elif not run.lineage:
            stored = initial_weights(self.plan.spec, self.plan.rng("model"))
        else:
            raise NoOptimiserState(run, wanted, f"its checkpoint {step}, to replay from, is gone")
        return TrainingState(_donor_tensors(run) | stored, optimiser_at(run, step, self._fork))

    def stepper_from(self, step: int, state: TrainingState) -> Stepper:
        """Return a stepper that goes on from `state`. It updates the optimiser's state in place."""
        plan = self.plan
        origin = StartingState(
            flatten(plan.spec, state.stored),
            step,
            state.optimiser,
            [row for row in self.run.history if row["step"] < step],
            entries_before(self._begun, step),
            tensors_of_clamps(state.stored),
        )
        version = stored_engine_version(self.run.record)
        engine = make_engine(plan.train, plan.spec, origin.weights, plan.data, version=version)
        return Stepper(plan, origin, engine)

    def prepare_step(self, stepper: Stepper) -> bool:
        """Do what the run did before this step. Return whether an intervention began or ended."""
        if stepper.step in self._rows:
            stepper.log.add(self._rows[stepper.step])
        ending = [entry for entry in self._begun if entry.get("end") == stepper.step]
        so_far = entries_before(self._begun, stepper.step + 1)
        beginning = [entry for entry in so_far if entry["step"] == stepper.step]
        for entry in ending:
            stepper.end(entry["index"])
        for entry in beginning:
            stepper.begin(entry)
        return bool(ending or beginning)

    def take_step(self, stepper: Stepper) -> None:
        """Take the stepper's next step, as the run did."""
        self.prepare_step(stepper)
        run_to_end(stepper.advance())
        stepper.step += 1

    def next_checked_step(self, step: int) -> int:
        """Return the first step from `step` on at which the run was saved or evaluated."""
        return min(one for one in (*self._rows, *self._saved) if one >= step)

    def is_on_course(self, stepper: Stepper) -> bool:
        """Whether a stepper has the bits of the run's checkpoint, or else the norm it logged."""
        weights = stepper.engine.weights
        if stepper.step in self._saved:
            return weights.cpu().equal(flatten(self.run.spec, self.run.weights(stepper.step)))
        logged = self._rows.get(stepper.step, {}).get("weight_norm")
        return logged is None or math.isclose(weights.norm(), logged, rel_tol=_NORM_ROUNDING)


def state_of(stepper: Stepper) -> TrainingState:
    """Return a copy, on the CPU, of all that is needed to go on from the stepper's present step."""
    stored = views(stepper.plan.spec, stepper.engine.weights) | stepper.clamp_tensors
    return TrainingState(_copied(stored), _copied(stepper.optimiser.state))


def _replayed(
    run: Run, start: int, wanted: Collection[int], fork: Plan
) -> dict[int, TrainingState]:
    """Train `run` again from step `start`, and return its state at each of the `wanted` steps.

    The replay goes on to the next step that was saved or evaluated, to check that it is on course.
    """
    replay = Replay(run, fork)
    end = replay.next_checked_step(max(wanted))
    first = replay.stored_state(start, end)
    states = {0: TrainingState(_copied(first.stored), None)} if 0 in wanted else {}
    stepper = replay.stepper_from(start, first)
    while stepper.step < end:
        replay.take_step(stepper)
        if not replay.is_on_course(stepper):
            raise _off_course(run, start, max(wanted), fork)
        if stepper.step in wanted:
            states[stepper.step] = state_of(stepper)
    return states


def _copied(tensors: Weights) -> Weights:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


def _off_course(run: Run, start: int, step: int, fork: Plan) -> UsageError:
    cause = "Another kind of processor, another release or a stack of seeds rounds differently"
    is_fresh = run.dataset and run.dataset.facts.get("fresh")
    if is_fresh and fork.files.differing(run.record["checksums"]):
        cause = "Its task, which draws the fresh data, has been edited since"
    reason = f"a replay from step {start} doesn't reach its stored weights. {cause}"
    if step in run.steps:
        return NoOptimiserState(run, step, reason)
    stored = [one for one in run.steps if one == 0 or (run.path / layout.optimiser(one)).exists()]
    advice = f" Its whole state is stored at the steps {', '.join(map(str, stored))}." * bool(
        stored
    )
    return UsageError(f"{run.title} has no checkpoint at step {step}, and {reason}.{advice}")


def _donor_tensors(run: Run) -> Weights:
    return {name: one for name, one in run.stored().items() if name.startswith(DONOR_PREFIX)}


def _plan_of(run: Run, fork: Plan) -> Plan:
    """Reconstruct the plan that `run` followed, with its stored data."""
    assert run.dataset is not None
    settings = {key: value for key, value in run.config["train"].items() if key != "seed"}
    settings |= {"engine": run.record["engine"], "device": fork.train.device}
    interventions = stored_interventions(run)
    draws_data = run.dataset.facts.get("fresh") or any(change.task for change in interventions)
    return replace(
        fork,
        task=_task_of(run, fork) if draws_data else Task(),
        data=run.dataset,
        spec=run.spec,
        train=Training.parse(settings, "train"),
        interventions=interventions,
        pinned={section: run.seeds[section] for section in STREAMS},
    )


def _task_of(run: Run, fork: Plan) -> Task:
    """Load the run's task, from the fork's task file if that defines the same class."""
    is_same_class = fork.task_name.rpartition(":")[2] == run.task_name.rpartition(":")[2]
    settings = located_task_settings(run, {"name": fork.task_name} if is_same_class else {}, True)
    return make_task({key: value for key, value in settings.items() if key != "seed"})[1]
