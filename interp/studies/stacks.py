"""A study's jobs in this process, with the seeds of each cell as one batched model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch

from interp import limits
from interp.errors import UsageError
from interp.studies.jobs import Job
from interp.studies.work import JobFailure, as_a_worker, attempt
from interp.studies.workers import Executor, local, worker_count
from interp.training.stack import run_stacked

_TALLEST = 64
"""Each run holds a lock file open, and some systems allow a process only 256 open files."""


def is_stacked(job: Job, stack: bool | None) -> bool:
    """Unless `stack` says otherwise, runs on a GPU are."""
    return job.seat is not None and (job.seat.device != "cpu" if stack is None else stack)


def on_this_machine(jobs: list[Job], workers: int | None, stack: bool | None) -> Executor:
    """Stacks for the `jobs` that take them, and local processes for the rest."""
    if stack and any(job.seat is None for job in jobs):
        raise UsageError("Only the torch engine stacks seeds; add --set train.engine=torch.")
    in_processes = local(worker_count(workers, [j for j in jobs if not is_stacked(j, stack)]))

    def execute(wave: list[Job], study: Path) -> Iterator[tuple[Job, JobFailure | None]]:
        for seeds in stacks([job for job in wave if is_stacked(job, stack)], workers):
            yield from _trained_together(seeds, study.resolve())
        yield from in_processes([job for job in wave if not is_stacked(job, stack)], study)

    return execute


def stacks(jobs: list[Job], most: int | None) -> Iterator[list[Job]]:
    """Each cell's seeds, in as few stacks as memory allows, of about equal height."""
    cells: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        cells[job.cell].append(job)
    for seeds in cells.values():
        count = math.ceil(len(seeds) / min(most or _TALLEST, _TALLEST, _fitting(seeds[0])))
        for index in range(count):
            yield seeds[len(seeds) * index // count : len(seeds) * (index + 1) // count]


def _fitting(job: Job) -> int:
    assert job.seat is not None
    main, device = limits.usable_memory(), torch.device(job.seat.device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else main
    return max(1, int(min(free / job.seat.memory, main / job.memory)))


def _trained_together(seeds: list[Job], study: Path) -> Iterator[tuple[Job, JobFailure | None]]:
    with closing(run_stacked([attempt(job, study) for job in seeds])) as ending:
        for _ in seeds:
            with as_a_worker():
                index, setback = next(ending)
            yield seeds[index], setback
