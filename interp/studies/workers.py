"""A study's jobs in local processes, as many at once as memory holds."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.executors import cores, map_locally
from interp.studies.jobs import Job
from interp.studies.work import JobFailure, work
from interp.training.engines import lone_threads

Executor = Callable[[list[Job], Path], Iterator[tuple[Job, JobFailure | None]]]
"""Does the jobs in a study's folder, and yields each as it ends, with any setback."""

_BYTES_PER_PROCESS = 300_000_000


def worker_count(workers: int | None, jobs: list[Job]) -> int:
    """`workers`, if memory holds so many jobs; by default one a core, or as many as fit."""
    if workers is not None and workers < 1:
        raise UsageError(f"--workers can't be {workers}; it must be at least 1.")
    wanted = workers or cores()
    largest = sorted((job.memory + _BYTES_PER_PROCESS for job in jobs), reverse=True)[:wanted]
    usable = limits.usable_memory()
    fitting = max(1, sum(need <= usable for need in itertools.accumulate(largest)))
    if fitting >= len(largest):
        return wanted
    if workers:
        what, advice = f"{len(largest)} workers", f"Use --workers {fitting}."
        limits.check_memory(what, sum(largest), advice, usable)
    message = f"Memory holds {fitting} of these runs at once, so that many workers are used."
    warnings.warn(message, InterpWarning, stacklevel=3)
    return fitting


def local(workers: int) -> Executor:
    """With fewer jobs than `workers`, each job gets several threads."""

    def execute(jobs: list[Job], study: Path) -> Iterator[tuple[Job, JobFailure | None]]:
        threads = max(1, min(workers, lone_threads()) // max(len(jobs), 1))
        each = partial(work, study=study.resolve(), threads=threads)
        for index, setback in map_locally(each, jobs, workers):
            yield jobs[index], setback

    return execute
