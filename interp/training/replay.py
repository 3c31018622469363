"""Recovering a run's weights and optimiser state at any step, from its files or by replay."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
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
        start = _replay_start(run, step + 1)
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
    return _replayed(run, _replay_start(run, step), [step], fork)[step].optimiser


def first_step(run: Run) -> int:
    """Return the step at which the run's own training began, which for a fork is not 0."""
    return int(run.lineage["step"]) if "fork" in run.lineage else 0


def _replay_start(run: Run, before: int) -> int:
    """Return the latest step under `before` with a stored optimiser state, or else the first."""
    stored = (s for s in run.steps if s < before and (run.path / layout.optimiser(s)).exists())
    return max(stored, default=first_step(run))


def _replayed(
    run: Run, start: int, wanted: Collection[int], fork: Plan
) -> dict[int, TrainingState]:
    """Train `run` again from step `start`, and return its state at each of the `wanted` steps.

    The replay goes on to the next step that was saved or evaluated, to check that it is on course.
    """
    rows = {int(row["step"]): row for row in run.history}
    saved = set(run.steps)
    end = min(step for step in (*rows, *saved) if step >= max(wanted))
    plan = _plan_of(run, fork)
    if start in run.steps:
        weights = run.weights(start)
    elif not run.lineage:
        weights = initial_weights(plan.spec, plan.rng("model"))
    else:
        raise NoOptimiserState(run, end, f"its checkpoint {start}, to replay from, is gone")
    begun = run.record.get("begun", [])
    origin = StartingState(
        flatten(plan.spec, weights),
        start,
        optimiser_at(run, start, fork),
        [row for row in run.history if row["step"] < start],
        entries_before(begun, start),
        _donor_tensors(run) | (tensors_of_clamps(run.stored(start)) if start in run.steps else {}),
    )
    version = stored_engine_version(run.record)
    engine = make_engine(plan.train, plan.spec, origin.weights, plan.data, version=version)
    stepper = Stepper(plan, origin, engine)
    states = (
        {0: TrainingState(_copied(weights | origin.clamp_tensors), None)} if 0 in wanted else {}
    )
    while stepper.step < end:
        # The run's metrics and interventions are stored, so the replay evaluates nothing.
        if stepper.step in rows:
            stepper.log.add(rows[stepper.step])
        for entry in begun:
            if entry.get("end") == stepper.step:
                stepper.end(entry["index"])
        for entry in entries_before(begun, stepper.step + 1):
            if entry["step"] == stepper.step:
                stepper.begin(entry)
        run_to_end(stepper.advance())
        stepper.step += 1
        if not _is_on_course(run, stepper, stepper.step in saved, rows.get(stepper.step, {})):
            raise _off_course(run, start, max(wanted), fork)
        if stepper.step in wanted:
            stored = views(plan.spec, engine.weights) | stepper.clamp_tensors
            states[stepper.step] = TrainingState(_copied(stored), _copied(stepper.optimiser.state))
    return states


def _copied(tensors: Weights) -> Weights:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


def _is_on_course(run: Run, stepper: Stepper, is_saved: bool, row: Mapping[str, float]) -> bool:
    """Whether a replay has the bits of the run's checkpoint, or else the norm that it logged."""
    weights = stepper.engine.weights
    if is_saved:
        return weights.cpu().equal(flatten(run.spec, run.weights(stepper.step)))
    logged = row.get("weight_norm")
    return logged is None or math.isclose(weights.norm(), logged, rel_tol=_NORM_ROUNDING)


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
