"""A study's jobs in this process, with the seeds of each cell as one batched model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch

from interp import limits
from interp.studies.jobs import Job
from interp.studies.work import JobFailure, as_a_worker, attempt
from interp.training.stack import run_stacked

_TALLEST = 64
"""Each run holds a lock file open, and some systems allow a process only 256 open files."""


def is_stacked(job: Job, stack: bool | None) -> bool:
    """Unless `stack` says otherwise, runs on a GPU are."""
    return job.seat is not None and (job.seat.device != "cpu" if stack is None else stack)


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


def train_stack(seeds: list[Job], study: Path) -> Iterator[tuple[Job, JobFailure | None]]:
    """Train the seeds of one cell as one batched model, and yield each as it ends."""
    with closing(run_stacked([attempt(job, study) for job in seeds])) as ending:
        for _ in seeds:
            with as_a_worker():
                index, failure = next(ending)
            yield seeds[index], failure
