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
    located_task_settings,
    runs_named_as_start,
    start_kind,
)
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.tasks.registry import is_in_memory
from interp.training.origin import stored_interventions
from interp.training.plan import Plan, resolve_plan
from interp.training.settings import read_interventions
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
    given = merged(run.config, settings, {"task": located_task_settings(run, task)})
    plan = resolve_plan(
        merged(given, _located_start(run, settings)), run.record["seed"], run.dataset
    )
    _check_files(run, plan)
    before = flattened(run.config)
    before["intervention"] = [one.model_dump(mode="json") for one in stored_interventions(run)]
    for key, value in flattened(plan.config()).items():
        may_change = key in (*_MAY_CHANGE, *plan.files.checksums)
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
        what = f"file of {changed[0]}" if changed[0].startswith("task.") else changed[0]
        raise UsageError(
            f"The {what} has changed since {run.name} began, so it can't resume. "
            "Restore the file, or train under a new name."
        )
    if is_ours(type(plan.task)):
        return
    is_same = draws_same_data(run, plan)
    if is_in_memory(plan.task_name) and not is_same:
        raise UsageError(
            f"{plan.task_name} draws other data than when {run.name} began, so it can't resume. "
            "Restore the class, or train under a new name."
        )
    if is_same is False:
        raise UsageError(
            f"The task's data has changed since {run.name} began, so it can't resume. Restore "
            f"what the task reads, or go on in a fork: --set start.fork={run.name} --name NEW."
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
