"""Where a study's jobs run: in this process, in local ones, or on a Dask cluster."""

from __future__ import annotations

import itertools
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from pathlib import Path

import loky

from interp import limits
from interp.errors import InterpWarning, Interrupted, UsageError
from interp.studies.jobs import Job
from interp.studies.work import Setback, work

Executor = Callable[[list[Job], Path], Iterator[tuple[Job, Setback | None]]]
"""Does the jobs in a study's folder, and yields each as it ends, with any setback."""

_RESTARTS = 3
_BYTES_PER_PROCESS = 300_000_000


def worker_count(workers: int | None, jobs: list[Job]) -> int:
    """`workers`, if memory holds so many jobs; by default one a core, or as many as fit."""
    if workers is not None and workers < 1:
        raise UsageError(f"--workers can't be {workers}; it must be at least 1.")
    wanted = workers or loky.cpu_count()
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
    """Single-threaded processes. With one worker, none is started."""

    def execute(jobs: list[Job], study: Path) -> Iterator[tuple[Job, Setback | None]]:
        count = min(workers, len(jobs))
        if count <= 1:
            yield from ((job, work(job, study)) for job in jobs)
            return
        left = list(jobs)
        for _ in range(_RESTARTS):
            try:
                for job, setback in _in_processes(list(left), study.resolve(), count):
                    left.remove(job)
                    yield job, setback
                return
            except BrokenExecutor:
                continue
        raise Interrupted(
            "Workers keep being killed, perhaps for lack of memory. Run the study again with "
            "fewer --workers; it goes on from here."
        )

    return execute


def _in_processes(jobs: list[Job], study: Path, count: int) -> Iterator[tuple[Job, Setback | None]]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    pool = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=(os.getpid(),), env=threads
    )
    try:
        futures = {pool.submit(work, job, study): job for job in jobs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, so that no orphan holds a run."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
