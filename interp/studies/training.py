"""Training with interventions that depend on an analysis, of which the loop knows nothing."""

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
from interp.training.engines import lone_threads
from interp.training.loop import Watch
from interp.training.plan import resolve
from interp.training.session import train_new, train_on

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
    watch: Watch | None = None,
) -> Run:
    """Train a run, and store it in the run folder.

    Args:
        name: The name of the run.
        task: A built-in task, or your own as `file.py:Name` or as a class; by default `max-parity`.
        settings: The keys of `--set`, dotted or nested. `interp settings` lists them.
        steps: Short for the setting `train.steps`.
        seed: The seed of the data, the first weights and the batches; by default 0.
        resume: Go on with the run of that name from where it stopped, with its own settings.
        overwrite: Replace what has that name already.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        watch: Called with each row of metrics, and the step at which training will end.
    """
    named = {"task.name": task, "train.steps": steps}
    given = merged(settings or {}, {k: v for k, v in named.items() if v is not None})
    given, path = with_task_names(given), layout.place_for(name, root)
    if resume and overwrite:
        raise UsageError("Give --resume or --overwrite, not both.")
    if resume and (path / layout.RECORD).exists():
        return run_to_end(train_on(path, given, seed, find_heads, watch, lone_threads()))
    if resume and not given:
        raise UsageError(f"There is no run {name} in {path.parent} to resume.")
    return run_to_end(
        train_new(path, given, seed, find_heads, watch, overwrite, threads=lone_threads())
    )


def train_demo(name: str, overwrite: bool, root: layout.Folder, watch: Watch | None) -> Run:
    """A chosen example that passes through the shortcut. One that is there already is reused."""
    path = layout.place_for(name, root)
    there = (path / layout.RECORD).exists() and not overwrite
    if there and not _is_demo(Run(path)):
        raise UsageError(f"The run {name} already exists, and is no demo. Choose another --name.")
    return train(
        name, "max-parity", _DEMO, resume=there, overwrite=overwrite, root=root, watch=watch
    )


def _is_demo(run: Run) -> bool:
    """Whether it has the demo's seed and settings. An older run may lack some of those."""
    wanted = flattened(resolve({"task.name": "max-parity"} | _DEMO, 0).config())
    stored = {k: v for k, v in flattened(run.config).items() if k not in _MAY_DIFFER_FROM_DEMO}
    return run.record.get("seed") == 0 and all(
        key in wanted and wanted[key] == value for key, value in stored.items()
    )
