"""Where a study's runs are trained: in stacks, in local workers, or on a cluster."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.parallel import Job, Workers, cores
from interp.runs.paths import without_paths
from interp.studies import cluster
from interp.studies.jobs import StudyJob
from interp.studies.stacks import is_stacked, split_into_stacks, train_stack
from interp.studies.work import JobFailure, run_job
from interp.training.engines import threads_for_one_run

_BYTES_PER_PROCESS = 300_000_000


def worker_count(workers: int | None, jobs: list[StudyJob]) -> int:
    """Return `workers` if memory holds that many. The default is one a core, or as many as fit."""
    if workers is not None and workers < 1:
        raise UsageError(f"--workers can't be {workers}; it must be at least 1.")
    wanted = workers or cores()
    largest = sorted((job.memory + _BYTES_PER_PROCESS for job in jobs), reverse=True)[:wanted]
    usable = limits.usable_memory()
    fitting = max(1, sum(need <= usable for need in itertools.accumulate(largest)))
    if fitting >= len(largest):
        return wanted
    if workers:
        advice = f"Use --workers {fitting}."
        limits.check_memory(f"{len(largest)} workers", sum(largest), advice, usable)
    message = f"Memory holds {fitting} of these runs at once, so that many workers are used."
    warnings.warn(message, InterpWarning, stacklevel=3)
    return fitting


def workers_for(
    jobs: list[StudyJob], count: int | None, address: str | None, stack: bool | None
) -> Workers:
    """Return the workers for those `jobs` that are not stacked. The arguments are `run_study`'s."""
    if address and stack:
        raise UsageError("A cluster's workers train one run each; give --cluster or --stack.")
    if address:
        return Workers(cluster=address)
    if stack and any(job.stack_slot is None for job in jobs):
        raise UsageError("Only the torch engine stacks seeds; add --set train.engine=torch.")
    return Workers(worker_count(count, [job for job in jobs if not is_stacked(job, stack)]))


def train_jobs(
    jobs: list[StudyJob],
    study: Path,
    workers: Workers,
    stack: bool | None,
    max_stack_size: int | None,
) -> Iterator[tuple[StudyJob, JobFailure | None]]:
    """Train and measure the jobs in the study's folder, and yield each with its failure, if any."""
    stacked = [] if workers.cluster else [job for job in jobs if is_stacked(job, stack)]
    for seeds in split_into_stacks(stacked, max_stack_size):
        yield from train_stack(seeds, study.resolve())
    apart = [job for job in jobs if workers.cluster or not is_stacked(job, stack)]
    # With fewer jobs than workers, each job gets several threads.
    threads = max(1, min(workers.count or 1, threads_for_one_run()) // max(len(apart), 1))
    sent = (_as_job(job, study.resolve(), threads, bool(workers.cluster)) for job in apart)
    yield from zip(apart, workers.map(sent, len(apart), are_long=True), strict=True)


def _as_job(job: StudyJob, study: Path, threads: int, is_on_cluster: bool) -> Job:
    """Return the work on one run, whose outcome is its `JobFailure` or None."""
    run = partial(run_job, job, study, threads)
    recover = partial(_left_pending, job, "The cluster" if is_on_cluster else "A worker")
    if not is_on_cluster:
        return Job(run, run, recover=recover)
    remote = partial(cluster.train_on_cluster, job, study, cluster.starts_of(job, study))
    files = partial(cluster.files_read, job, study)
    receive = partial(cluster.receive_run, job, study)
    return Job(run, remote, files=files, receive=receive, recover=recover)


def _left_pending(job: StudyJob, sent_to: str, error: BaseException) -> JobFailure:
    """Say why a job was not done. Errors in training never get here: `run_job` returns them."""
    reason = f"{sent_to} lost this run: {type(error).__name__}: {error}"
    unfiled = [f"The class {job.task_class.__name__}"] if job.task_class else []
    unfiled += [f"The measure {m.name}" for m in job.measure if m.call and not m.call.digest()]
    if isinstance(error, BrokenExecutor):
        reason = "Their workers kept being killed, perhaps for lack of memory; use fewer."
    elif unfiled and type(error).__name__ != "KilledWorker":
        reason = (
            f"{unfiled[0]} could not be sent to a worker ({error}). Give workers=1, or put it in a "
            "file and name it as FILE.py:NAME."
        )
    return JobFailure(without_paths(reason))
