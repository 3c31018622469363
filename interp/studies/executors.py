"""Where a study's jobs run: in this process, in local ones, or on a Dask cluster."""

from __future__ import annotations

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from pathlib import Path

import loky

from interp.config import merged
from interp.errors import InterpWarning, UsageError
from interp.runs.writer import locked
from interp.studies.jobs import Job
from interp.studies.outcomes import save_outcomes
from interp.studies.training import train_or_continue
from interp.training.loop import one_fast_thread

Executor = Callable[[list[Job], Path], Iterator[tuple[Job, str | None]]]
"""Does the jobs in a study's folder, and yields each as it ends, with its error if it failed."""

_RESTARTS = 3


def work(job: Job, study: Path) -> str | None:
    """Train and measure one run. Whatever goes wrong is its own failure, not the study's."""
    path, settings = study / job.folder, job.settings
    if job.donor:
        settings = merged(settings, {"start.donor": str((study / job.donor.folder).resolve())})
    try:
        with warnings.catch_warnings(), one_fast_thread():
            warnings.simplefilter("ignore", InterpWarning)
            if path.is_dir():
                # A worker whose parent was killed may take a moment to let go.
                with locked(path, patience=10):
                    pass
            save_outcomes(train_or_continue(path, settings, job.seed), job.measure)
    except Exception as error:
        return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return None


def local(workers: int | None = None) -> Executor:
    """One single-threaded process per core, or `workers` of them. With one, none is started."""
    if workers is not None and workers < 1:
        raise UsageError(f"--workers can't be {workers}; it must be at least 1.")

    def execute(jobs: list[Job], study: Path) -> Iterator[tuple[Job, str | None]]:
        count = min(workers or loky.cpu_count(), len(jobs))
        if count <= 1:
            yield from ((job, work(job, study)) for job in jobs)
            return
        left = list(jobs)
        for _ in range(_RESTARTS):
            try:
                for job, error in _in_processes(list(left), study.resolve(), count):
                    left.remove(job)
                    yield job, error
                return
            except BrokenExecutor:
                continue
        raise UsageError(
            "Workers keep being killed, perhaps for lack of memory. Run the study again with "
            "fewer --workers; it goes on from here."
        )

    return execute


def _in_processes(jobs: list[Job], study: Path, count: int) -> Iterator[tuple[Job, str | None]]:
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
