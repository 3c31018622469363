"""Trains a study's jobs in stacks, each of which is several seeds as one batched model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch

from interp import limits
from interp.studies.jobs import StudyJob
from interp.studies.work import JobFailure, job_coroutine, worker_context
from interp.training.stack import run_stacked

_MAX_STACK_SIZE = 64
"""The most runs in one stack. Each holds a lock file open, and some systems allow a process only
256 open files."""


def is_stacked(job: StudyJob, stack: bool | None) -> bool:
    """Whether the job trains in a stack. If `stack` is None, only jobs on a GPU do."""
    return job.stack_slot is not None and (
        job.stack_slot.device != "cpu" if stack is None else stack
    )


def split_into_stacks(jobs: list[StudyJob], max_size: int | None) -> Iterator[list[StudyJob]]:
    """Yield stacks of jobs, each with at most `max_size` seeds of one cell.

    A cell is split into as few stacks as memory allows, and they are of about equal size.
    """
    cells: dict[str, list[StudyJob]] = defaultdict(list)
    for job in jobs:
        cells[job.cell_key].append(job)
    for seeds in cells.values():
        count = math.ceil(
            len(seeds) / min(max_size or _MAX_STACK_SIZE, _MAX_STACK_SIZE, _runs_that_fit(seeds[0]))
        )
        for index in range(count):
            yield seeds[len(seeds) * index // count : len(seeds) * (index + 1) // count]


def _runs_that_fit(job: StudyJob) -> int:
    """Return how many runs like this one fit in both main memory and the device's, at least 1."""
    assert job.stack_slot is not None
    main = limits.usable_memory()
    device = torch.device(job.stack_slot.device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else main
    return max(1, int(min(free / job.stack_slot.memory, main / job.memory)))


def train_stack(seeds: list[StudyJob], study: Path) -> Iterator[tuple[StudyJob, JobFailure | None]]:
    """Train jobs as one batched model, and yield each with its failure or None as it ends."""
    with closing(run_stacked([job_coroutine(job, study) for job in seeds])) as ending:
        for _ in seeds:
            with worker_context():
                index, failure = next(ending)
            yield seeds[index], failure
