"""What a study would cost, from timing a few steps of each cell on this machine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from interp.models.weights.state_dict import flatten, initial_weights
from interp.results import Result
from interp.runs.layout import Folder
from interp.studies.dispatch import worker_count
from interp.studies.jobs import is_done
from interp.studies.runner import prepared
from interp.studies.stacks import is_stacked
from interp.studies.work import as_a_worker
from interp.tasks.base import evaluate
from interp.training.engines import make_engine
from interp.training.forks import plan_new
from interp.training.plan import Plan

_USUAL_CHECKPOINTS = 40


def estimate(
    file: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    quick: bool = False,
    workers: int | None = None,
    stack: bool | None = None,
    root: Folder = None,
    outputs: Iterable[Path | None] = (),
) -> Result:
    """One row per cell: the runs still to do, and their processor time, disk and memory."""
    design, load, folder = prepared(file, quick, settings, root, outputs)
    todo = [job for job in load.jobs if not is_done(job, folder)]
    apart = [job for job in todo if not is_stacked(job, stack)]
    workers, left = worker_count(workers, apart), Counter(job.cell for job in todo)
    labels = {job.cell: cell for cell, job in load.members}
    cells = {job.cell: job for _, run in load.members for job in (run, run.donor) if job}
    rows, minutes = [], 0.0
    for key, job in cells.items():
        cell = {name: labels.get(key, {}).get(name, "donor") for name in design.keys}
        costs = {"seconds": 0.0, "megabytes": 0.0}
        if left[key]:
            plan = plan_new(job.settings, job.seed, folder.parent)
            costs = {"seconds": left[key] * _seconds(plan)}
            costs["megabytes"] = left[key] * _bytes(plan) / 1e6
        rows.append(cell | {"runs": left[key]} | costs | {"memory_megabytes": job.memory / 1e6})
        at_once = 1 if is_stacked(job, stack) else max(1, min(workers, len(apart)))
        minutes += costs["seconds"] / 60 / at_once
    where = f" on {workers} workers" if apart or not todo else ""
    note = (
        f"{left.total()} runs to do: about {minutes:,.1f} minutes{where}, "
        f"and {sum(row['megabytes'] for row in rows):,.0f} MB of disk."
    )
    if len(apart) < len(todo):
        note += " Stacked runs are timed as if one by one, so on a GPU expect less."
    return Result.of(
        {"study": design.name, "workers": workers, "dry_run": True}, rows, notes=[note]
    )


def _seconds(plan: Plan) -> float:
    train, examples = plan.train, len(plan.data.splits["train"])
    weights = flatten(plan.spec, initial_weights(plan.spec, plan.rng("model")))
    chosen, times = torch.arange(min(train.batch or examples, examples)), []
    with as_a_worker():
        engine = make_engine(train, plan.spec, weights, plan.data)
        for _ in range(4):
            engine.differentiate(chosen, torch.ones(examples))
            times.append(time.perf_counter())
        evaluate(plan.task, plan.data, engine.predict, train.eval_examples)
    step = (times[-1] - times[0]) / 3 * (2 if train.sam else 1)
    return train.steps * (step + (time.perf_counter() - times[-1]) / train.eval_every)


def _bytes(plan: Plan) -> float:
    train = plan.train
    saved = train.steps // train.save_every + 1 if train.save_every else _USUAL_CHECKPOINTS
    # The last state is three copies of the weights, and each of about four events' is two.
    copies = min(saved, train.keep or saved, train.steps + 1) + 11 * train.keep_optimiser
    inputs = [batch.inputs for batch in plan.data.splits.values()]
    data = sum(x.numel() * (4 if x.is_floating_point() else 3) for x in inputs)
    return 4 * plan.spec.parameters * copies + data
