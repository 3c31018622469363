"""Recovering the optimiser's state at any checkpoint of a run, from a file or by replay."""

from __future__ import annotations

from dataclasses import replace

from interp.errors import UsageError
from interp.models.clamps import DONOR_PREFIX, tensors_of_clamps
from interp.models.weights.state_dict import Weights, flatten, initial_weights
from interp.runs import layout
from interp.runs.inputs import find_start, located_task_settings
from interp.runs.run import Run
from interp.storage import read_tensors
from interp.tasks.base import Task
from interp.tasks.registry import make_task
from interp.tasks.seeds import STREAMS
from interp.training.coroutine import run_to_end
from interp.training.engines import make_engine
from interp.training.interventions import entries_before
from interp.training.origin import StartingState, saved_state, stored_interventions
from interp.training.plan import Plan
from interp.training.settings import Training
from interp.training.stepper import Stepper
from interp.training.update_rules import OptimiserState


class NoOptimiserState(UsageError):
    """Raised when the optimiser's state at a step was not stored and can't be replayed."""

    def __init__(self, run: Run, step: int, reason: str) -> None:
        super().__init__(
            f"{run.name} has no optimiser state for step {step}, and {reason}. Fork it at a step "
            "that has one, such as an event, or accept a new optimiser with "
            "--set start.optimiser=fresh."
        )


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
    first = run.lineage["step"] if "fork" in run.lineage else 0
    if step == 0 or (step == first and run.lineage["optimiser"] == "fresh"):
        return None
    if "engine" not in run.record:
        raise NoOptimiserState(run, step, "it was not trained by interp")
    if step == first:
        if not (parent := find_start(run)):
            raise NoOptimiserState(run, step, "the run that it was forked from can't be found")
        return optimiser_at(parent, step, fork)
    stored = (s for s in run.steps if s < step and (run.path / layout.optimiser(s)).exists())
    return _replayed(run, max(stored, default=first), step, fork)


def _replayed(run: Run, start: int, end: int, fork: Plan) -> OptimiserState:
    """Train `run` again from step `start` to `end`, and return the optimiser's state there."""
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
        _donor_tensors(run, end)
        | (tensors_of_clamps(run.stored(start)) if start in run.steps else {}),
    )
    engine = make_engine(plan.train, plan.spec, origin.weights, plan.data)
    stepper = Stepper(plan, origin, engine)
    rows = {row["step"]: row for row in run.history}
    saved = set(run.steps)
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
        if stepper.step in saved and not engine.weights.cpu().equal(
            flatten(plan.spec, run.weights(stepper.step))
        ):
            cause = (
                "Another kind of processor, another release or a stack of seeds rounds differently"
            )
            if plan.data.facts.get("fresh") and fork.files.differing(run.record["checksums"]):
                cause = "Its task, which draws the fresh data, has been edited since"
            reason = f"a replay from step {start} doesn't reach its stored weights. {cause}"
            raise NoOptimiserState(run, end, reason)
    return {name: tensor.cpu() for name, tensor in stepper.optimiser.state.items()}


def _donor_tensors(run: Run, step: int) -> Weights:
    return {name: one for name, one in run.stored(step).items() if name.startswith(DONOR_PREFIX)}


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
