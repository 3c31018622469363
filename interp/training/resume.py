"""Checks that a stored run can resume, with the settings, files and start that it began with."""

from __future__ import annotations

import warnings
from contextlib import suppress

from interp.config import Settings, flattened, merged
from interp.errors import Diverged, InterpWarning, UsageError
from interp.plugins import is_ours
from interp.runs import layout
from interp.runs.inputs import (
    began_from,
    find_start,
    located_optimiser,
    located_task_settings,
    runs_named_as_start,
    start_kind,
)
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.tasks.registry import is_in_memory
from interp.training.origin import stored_interventions
from interp.training.plan import Plan, resolve_plan
from interp.training.settings import Training, read_interventions
from interp.training.task_changes import describe_task_change, draws_same_data

_MAY_CHANGE = ("train.steps", "train.stop_at", "train.device", "start.donor", "start.fork")
"""The settings that may differ on resuming. A donor or parent may only have moved."""


def plan_resume(run: Run, settings: Settings, seed: int | None) -> Plan:
    """Return the plan for resuming `run`, with the user's `settings` applied to its stored ones.

    Raise `UsageError` if the seed, a fixed setting, the task, or the donor or parent has changed.
    """
    if "engine" not in run.record:
        raise UsageError(
            f"{run.name} was not trained by interp. Fork it: --set start.fork={run.name} "
            "--set start.optimiser=fresh --name NEW."
        )
    if run.status == "diverged":
        raise Diverged(run.record["error"])
    if seed not in (None, run.record["seed"]):
        raise UsageError(f"{run.name} has seed {run.record['seed']}, not {seed}; drop --seed.")
    task = settings.get("task", {})
    if not isinstance(task, dict):
        raise UsageError("task is a group of settings: write task.KEY=VALUE.")
    name = str(task.get("name", run.task_name))
    if name.rpartition(":")[2] != run.task_name.rpartition(":")[2]:
        raise UsageError(f"{run.name} trains on {run.task_name}, not {name}; drop --task.")
    if "fork" in run.lineage and _has_interventions(run, settings.get("intervention", [])):
        settings = {key: value for key, value in settings.items() if key != "intervention"}
    optimiser = {} if "train.optimiser" in flattened(settings) else located_optimiser(run)
    given = merged(run.config, optimiser, settings, {"task": located_task_settings(run, task)})
    if flattened(given).get("train.engine") == "auto":
        # A clamp or a parent may have turned `auto` into the torch engine when the run began.
        given = merged(given, {"train.engine": run.config["train"]["engine"]})
    plan = resolve_plan(
        merged(given, _located_start(run, settings)), run.record["seed"], run.dataset
    )
    _check_files(run, plan)
    _check_schedule(run, plan)
    # A run from an earlier release lacks the settings that came later, and has their defaults.
    before = flattened(merged({"train": Training().model_dump(mode="json")}, run.config))
    if plan.own_optimiser and before["train.optimiser"].endswith(f":{plan.own_optimiser.name}"):
        before["train.optimiser"] = plan.train.optimiser  # Its file may have moved.
    before["intervention"] = [one.model_dump(mode="json") for one in stored_interventions(run)]
    for key, value in flattened(plan.config()).items():
        may_change = key in _MAY_CHANGE or key.removeprefix("task.") in plan.files.settings
        if not may_change and (key in before or key.endswith(".seed")) and value != before.get(key):
            raise UsageError(
                f"{run.name} has {key}={before.get(key)}, not {value}. "
                f"To change a setting, fork it: --set start.fork={run.name} --name NEW."
            )
    if not is_ours(type(plan.task)) and (
        change := describe_task_change(run, plan, may_log_more=True)
    ):
        raise UsageError(
            f"The task {name.rpartition(':')[2]} {change} than when {run.name} was trained, so "
            "the run can't resume. Restore the task, or train under a new name."
        )
    return plan


def _check_schedule(run: Run, plan: Plan) -> None:
    """Refuse more steps past the end of a decay, where the learning rate is zero."""
    end = plan.train.decay_steps
    if end is not None and plan.train.steps > max(end, run.config["train"]["steps"]):
        raise UsageError(
            f"The {plan.train.schedule} schedule of {run.name} reaches zero at step {end}, so "
            f"more steps would change nothing. Fork it with a new schedule: --set "
            f"start.fork={run.name} --set train.decay_steps={plan.train.steps} --name NEW."
        )


def _has_interventions(run: Run, given: object) -> bool:
    """Whether all the `given` interventions are among the run's stored ones.

    A fork stores its parent's interventions too, so the user may repeat only some of them.
    """
    stored = stored_interventions(run)
    return all(change in stored for change in read_interventions(given))


def _check_files(run: Run, plan: Plan) -> None:
    """Raise `UsageError` if the task's files have changed, or if it now draws other data."""
    recorded = run.record["checksums"]
    if changed := [key for key in recorded if plan.files.checksums.get(key) != recorded[key]]:
        what = f"file of {changed[0]}" if changed[0].startswith(("task.", "train.")) else changed[0]
        raise UsageError(
            f"The {what} has changed since {run.name} began, so it can't resume. "
            "Restore the file, or train under a new name."
        )
    is_unverifiable = run.record.get("earlier_drawing") and not is_in_memory(plan.task_name)
    if is_ours(type(plan.task)) or is_unverifiable:
        return
    is_same = plan.start.data == "kept" or draws_same_data(run, plan)
    if is_in_memory(plan.task_name) and not is_same:
        raise UsageError(
            f"{plan.task_name} draws other data than when {run.name} began, so it can't resume. "
            "Restore the class, or train under a new name."
        )
    if is_same is False:
        raise UsageError(
            f"The task's data has changed since {run.name} began, so it can't resume. Restore "
            f"what the task reads, or go on with the stored data in a fork: --set "
            f"start.fork={run.name} --set start.data=kept --name NEW."
        )


def _located_start(run: Run, settings: Settings) -> Settings:
    """Return the setting `start.donor` or `start.fork`, with the present path of that run.

    Raise `UsageError` if the run found there has other weights. If none is found, the stored
    setting is returned, provided that `run` is complete or has a saved state to resume from.
    """
    if not run.lineage:
        return {}
    kind = start_kind(run)
    step = run.lineage["step"]
    source = None
    wanted = None
    if named := flattened(settings).get(f"start.{kind}"):
        with suppress(UsageError):
            source, wanted = find_run(str(named), run.path.parent)
    source = source or find_start(run) or next(runs_named_as_start(run), None)
    if source and (wanted is not None or step in source.steps):
        chosen = step if wanted is None else source.one_step(wanted)
        if chosen != step or not began_from(run, source, step):
            raise UsageError(
                f"{source.name}@{chosen} is not what {run.name} began from: it has changed, or is "
                f"another run. Give the original with --set start.{kind}=RUN, or go on in a fork: "
                f"--set start.fork={run.name} --name NEW."
            )
        return {f"start.{kind}": f"{source.path.resolve()}@{step}"}
    lost = f"{run.name} began from {run.lineage[kind]}@{step}, which can't be found"
    if run.status != "complete" and not (run.path / layout.STATE).exists():
        raise UsageError(f"{lost}. Give it with --set start.{kind}=RUN.")
    if source:
        message = f"{lost}: {source.name} has no such step now. {run.name} goes on from its own."
        warnings.warn(message, InterpWarning, stacklevel=2)
    return {f"start.{kind}": run.config["start"][kind]}
