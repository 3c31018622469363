"""Estimates a study's time, disk space and memory, by timing a few steps of each cell."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from interp.models.weights.state_dict import flatten, initial_weights
from interp.results import Result
from interp.runs.layout import OUTCOMES, Folder
from interp.studies.dispatch import worker_count
from interp.studies.jobs import is_done
from interp.studies.runner import prepare_study
from interp.studies.stacks import is_stacked
from interp.studies.work import worker_context
from interp.tasks.base import evaluate
from interp.text.column import Column
from interp.training.engines import make_engine
from interp.training.forks import plan_new
from interp.training.origin import start_source
from interp.training.plan import Plan

_USUAL_CHECKPOINTS = 40
"""About how many checkpoints a run saves when `train.save_every` is not set."""
_COLUMNS = {
    "runs": Column("The number of runs with these settings that are still to be trained."),
    "seconds": Column("The estimated processor time for those runs, added up."),
    "megabytes": Column("The estimated disk space for those runs, added up."),
    "memory_megabytes": Column("The estimated memory that one run needs while it trains."),
}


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
    """Return the cost of finishing a study, with one row for each cell.

    Nothing is stored.

    A row has the number of runs left to train, their total processor time and disk space, and the
    memory that one run needs. The arguments are those of `run_study`.
    """
    design, workload, folder = prepare_study(file, quick, settings, root, outputs)
    unfinished = [job for job in workload.jobs if not is_done(job, folder)]
    todo = [job for job in unfinished if not (folder / job.folder / OUTCOMES).exists()]
    unstacked = [job for job in todo if not is_stacked(job, stack)]
    workers = worker_count(workers, unstacked)
    left = Counter(job.cell_key for job in todo)
    labels = {job.cell_key: cell for cell, job in workload.members}
    cells = {job.cell_key: job for _, run in workload.members for job in (run, run.donor) if job}
    rows = []
    minutes = 0.0
    for key, job in cells.items():
        cell = {name: labels.get(key, {}).get(name, "donor") for name in design.keys}
        costs = {"seconds": 0.0, "megabytes": 0.0}
        if left[key]:
            plan = plan_new(job.settings, job.seed, folder.parent)
            start = start_source(plan, folder.parent)[1] if plan.start.fork else 0
            costs = {"seconds": left[key] * seconds_per_step(plan) * (plan.train.steps - start)}
            costs["megabytes"] = left[key] * bytes_of_run(plan) / 1e6
        rows.append(cell | {"runs": left[key]} | costs | {"memory_megabytes": job.memory / 1e6})
        at_once = 1 if is_stacked(job, stack) else max(1, min(workers, len(unstacked)))
        minutes += costs["seconds"] / 60 / at_once
    where = f" on {workers} workers" if unstacked or not todo else ""
    note = (
        f"{left.total()} runs to do: about {minutes:,.1f} minutes{where}, "
        f"and {sum(row['megabytes'] for row in rows):,.0f} MB of disk."
    )
    if len(unstacked) < len(todo):
        note += " Stacked runs are timed as if one by one, so on a GPU expect less."
    if trained := len(unfinished) - len(todo):
        note += f" {trained} more are trained, and need only be measured again."
    if unfinished and design.measure:
        note += " The time for `measure` is not included."
    return Result.of(
        {"study": design.name, "workers": workers, "dry_run": True},
        rows,
        notes=[note],
        keys=tuple(design.keys),
        columns=_COLUMNS,
    )


def seconds_per_step(plan: Plan) -> float:
    """Estimate a step's time on one thread, with its share of the time of an evaluation."""
    train = plan.train
    examples = len(plan.data.splits["train"])
    weights = flatten(plan.spec, initial_weights(plan.spec, plan.rng("model")))
    chosen = torch.arange(min(train.batch or examples, examples))
    times = []
    with worker_context():
        engine = make_engine(train, plan.spec, weights, plan.data)
        for _ in range(4):
            engine.differentiate(chosen, torch.ones(examples))
            times.append(time.perf_counter())
        evaluate(plan.task, plan.data, engine.predict, train.eval_examples)
    step = (times[-1] - times[0]) / 3 * (2 if train.sam else 1)
    return step + (time.perf_counter() - times[-1]) / train.eval_every


def bytes_of_run(plan: Plan) -> float:
    """Estimate the disk space that one run takes."""
    train = plan.train
    saved = train.steps // train.save_every + 1 if train.save_every else _USUAL_CHECKPOINTS
    # The state for resuming is the size of three copies of the weights. The optimiser's state is
    # two more at each of about four events.
    copies = min(saved, train.keep or saved, train.steps + 1) + 11 * train.keep_optimiser
    inputs = [batch.inputs for batch in plan.data.splits.values()]
    data = sum(x.numel() * (4 if x.is_floating_point() else 3) for x in inputs)
    return 4 * plan.spec.parameters * copies + data
