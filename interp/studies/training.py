"""`interp.train` and the demo run.

Some interventions need an analysis to find their heads. `interp.training` may not import probes, so
this module passes that analysis to the training loop.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from interp.config import flattened, merged
from interp.errors import UsageError, hide_traceback
from interp.probes.causal.verdicts import find_heads
from interp.runs import layout
from interp.runs.run import Run
from interp.tasks.base import Task
from interp.tasks.registry import with_task_names
from interp.training.coroutine import run_to_end
from interp.training.engines import threads_for_one_run
from interp.training.loop import MetricsCallback
from interp.training.plan import resolve_plan
from interp.training.session import resume_training, train_new

_DEMO = {"train.steps": 2000, "train.weight_decay": 0.4}
_MAY_DIFFER_FROM_DEMO = ("train.device", "train.keep", "train.keep_optimiser")


@hide_traceback
def train(
    name: str,
    task: str | type[Task] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    root: layout.Folder = None,
    watch: MetricsCallback | None = None,
) -> Run:
    """Train a model on a task, store it in the run folder, and return the run.

    Args:
        name: The name of the run.
        task: A built-in task's name, or your own task as `file.py:Name` or as a class. The default
            is `max-parity`.
        settings: The settings that `--set` takes, with dotted or nested keys. `interp settings`
            lists them.
        steps: A shorthand for the setting `train.steps`.
        seed: The seed of the data, the initial weights and the batch order. The default is 0.
        resume: Whether to continue the run of that name from where it stopped, with its stored
            settings.
        overwrite: Whether to replace an existing run of that name.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        watch: A function that is called after each evaluation, with the row of metrics and the step
            at which training will end.
    """
    named = {"task.name": task, "train.steps": steps}
    given = merged(settings or {}, {k: v for k, v in named.items() if v is not None})
    given = with_task_names(given)
    path = layout.path_for_name(name, root)
    if resume and overwrite:
        raise UsageError("Give --resume or --overwrite, not both.")
    if resume and (path / layout.RECORD).exists():
        return run_to_end(
            resume_training(path, given, seed, find_heads, watch, threads_for_one_run())
        )
    if resume and not given:
        raise UsageError(f"There is no run {name} in {path.parent} to resume.")
    return run_to_end(
        train_new(path, given, seed, find_heads, watch, overwrite, threads=threads_for_one_run())
    )


def train_demo(
    name: str, overwrite: bool, root: layout.Folder, watch: MetricsCallback | None
) -> Run:
    """Train the demo run, whose settings are chosen so that it learns the shortcut before the rule.

    An existing demo run of that name is reused, and is resumed if it is unfinished.
    """
    path = layout.path_for_name(name, root)
    exists = (path / layout.RECORD).exists() and not overwrite
    if exists and not _is_demo(Run(path)):
        raise UsageError(f"The run {name} already exists, and is no demo. Choose another --name.")
    return train(
        name, "max-parity", _DEMO, resume=exists, overwrite=overwrite, root=root, watch=watch
    )


def _is_demo(run: Run) -> bool:
    """Whether a run has the demo's seed and settings.

    Settings that an older run lacks are ignored.
    """
    wanted = flattened(resolve_plan({"task.name": "max-parity"} | _DEMO, 0).config())
    stored = {k: v for k, v in flattened(run.config).items() if k not in _MAY_DIFFER_FROM_DEMO}
    return run.record.get("seed") == 0 and all(
        key in wanted and wanted[key] == value for key, value in stored.items()
    )
