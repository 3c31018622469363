"""Building a transformer for a Boolean function by hand, and storing it as an ordinary run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from interp.config import Settings, merged
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.models.weights.construction import construction
from interp.plugins import is_plugin
from interp.runs import layout
from interp.runs.inputs import located_task_settings, portable_task_settings
from interp.runs.locate import Name, find_run
from interp.runs.run import Run
from interp.runs.writer import refuse_existing, staged_folder, start_run
from interp.tasks.base import evaluate
from interp.tasks.boolean import terms_of
from interp.training.plan import resolve_plan
from interp.training.task_changes import draws_same_data


@hide_traceback
def construct(
    name: str,
    settings: Mapping[str, Any] | None = None,
    *,
    like: Name | Run | None = None,
    logit: float = 8,
    seed: int = 0,
    overwrite: bool = False,
    root: layout.Folder = None,
) -> Run:
    """Build a transformer for a Boolean function, with no training, and store it as a run.

    Args:
        name: The name of the new run.
        settings: The `task.*` settings that describe the function.
        like: A run, or its name, whose function is built instead.
        logit: The attention logit, in units of ln T.
        seed: The seed that draws the function and its data.
        overwrite: Replace what has that name already.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    path = layout.path_for_name(name, root)
    given = merged(settings or {})
    run = None if like is None else find_run(like, root)[0]
    refuse_existing(path, overwrite, [run.path] if run else [])
    if stray := [
        key for key, value in given.items() if key != "task" or not isinstance(value, dict)
    ]:
        raise UsageError(f"The construction takes no {min(stray)}.* settings here; drop them.")
    if run is not None:
        given = {"task": _task_of(run, given.get("task", {}))}
        seed = run.record.get("seed", 0)
    plan = resolve_plan(merged({"task.name": "boolean"}, given), seed, trains_here=False)
    if run and (changed := plan.files.differing(run.record["checksums"])):
        raise UsageError(
            f"{plan.files.paths[changed[0]]} has changed since {run.name} began, so it may give "
            "another function. Restore it."
        )
    if run and is_plugin(plan.task_name) and draws_same_data(run, plan, plan.data) is False:
        raise UsageError(
            f"The task's data has changed since {run.name} began, so it may be another function. "
            "Restore the files that the task reads."
        )
    if plan.data.family != "boolean" or plan.data.facts["chain"]:
        raise NotApplicable("The construction is for the boolean task, with no chain of thought.")
    if run and run.dataset and terms_of(run.dataset) != terms_of(plan.data):
        raise UsageError(
            f"The settings of {run.name} no longer draw the function in its data. "
            "Drop --ckpt, and give the function with --set task.terms."
        )
    network = construction(terms_of(plan.data), plan.data.facts["bits"], logit)
    task = portable_task_settings(plan.config()["task"], plan.files.settings, path)
    config = {"task": task, "model": network.spec.model_dump(mode="json")}
    record = {"status": "constructed", "seed": plan.seed, "config": config, "logit": logit}
    record |= {"checksums": plan.files.checksums}
    row = evaluate(plan.task, plan.data, lambda b: network.predict(b.inputs, b.positions), 1024)
    with staged_folder(path, overwrite) as draft:
        writer = start_run(draft, record, plan.data)
        writer.checkpoint(0, network.weights)
        writer.metrics([{"step": 0} | row])
        writer.update()
    return Run(path)


def _task_of(run: Run, given: Settings) -> Settings:
    """Return the task settings of `run`. `given` may only say where the task's files are now."""
    files = {key.removeprefix("task.") for key in run.record["checksums"]}
    files |= {"name"} if is_plugin(run.task_name) else set()
    member = str(given.get("name", run.task_name)).rpartition(":")[2]
    if set(given) - files or member != run.task_name.rpartition(":")[2]:
        raise UsageError(
            f"The task is that of {run.name}, so it takes no task.* settings; drop them."
        )
    return located_task_settings(run, given)
