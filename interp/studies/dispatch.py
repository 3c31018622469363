"""Where a study's runs are trained: in stacks, in local workers, or on a cluster."""

from __future__ import annotations

import itertools
import shutil
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import cloudpickle

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.parallel import Workers, cores, users_modules_by_value
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.studies import cluster
from interp.studies.jobs import StudyJob
from interp.studies.stacks import is_stacked, split_into_stacks, train_stack
from interp.studies.work import JobFailure, run_job
from interp.tasks.registry import TASKS
from interp.training.engines import threads_for_one_run
from interp.training.forks import plan_new
from interp.training.task_changes import draws_same_data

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
    sent = (_TrainingJob(job, study.resolve(), threads, bool(workers.cluster)) for job in apart)
    for one, failure in workers.map(sent, len(apart), are_long=True):
        yield one.job, failure


@dataclass(frozen=True)
class _TrainingJob:
    """One run of a study, as a `parallel.Job`. Its outcome is its failure, or None."""

    job: StudyJob
    study: Path
    threads: int
    to_cluster: bool
    may_leave = True

    def run(self) -> JobFailure | None:
        return run_job(self.job, self.study, self.threads)

    def pack(self) -> tuple[Callable[[bytes], Any], bytes]:
        call: Callable[[], Any] = self.run
        if self.to_cluster:
            call = partial(cluster.work_in_scratch_folder, cluster.pack_job(self.job, self.study))
        with users_modules_by_value():
            return _unpickle_and_call, cloudpickle.dumps(call)

    def receive(self, returned: Any) -> JobFailure | None:
        if not self.to_cluster:
            return cast("JobFailure | None", returned)
        failure: JobFailure | None = returned[0]
        path = self.study / self.job.folder
        is_new = not path.exists()
        cluster.store_returned_run(returned[1], self.job, self.study)
        if is_new and path.exists() and _has_other_data(Run(path), self.job, self.study):
            shutil.rmtree(path)
            return JobFailure(
                "On the cluster the task draws other data than here. List every file that it reads "
                "in `files`, and draw only from the `rng` that it is given."
            )
        return failure

    def recover(self, error: Exception) -> JobFailure:
        """Leave the run pending. Errors in training never get here: `run_job` returns them."""
        if isinstance(error, BrokenExecutor):
            reason = "Their workers kept being killed, perhaps for lack of memory; use fewer."
        elif (kind := self.job.task_class) and type(error).__name__ != "KilledWorker":
            reason = (
                f"{kind.__name__} can't be sent to a worker ({error}). Give workers=1, or put the "
                f"class in a file and name it as FILE.py:{kind.__name__}."
            )
        elif type(error).__name__ != "KilledWorker" and (
            unfiled := [m.name for m in self.job.measure if m.call and m.call.digest() is None]
        ):
            reason = (
                f"The measure {unfiled[0]} could not be sent to a worker ({error}). Give "
                "workers=1, or put it in a file and name it as FILE.py:NAME."
            )
        else:
            who = "The cluster" if self.to_cluster else "A worker"
            reason = f"{who} lost this run: {type(error).__name__}: {error}"
        return JobFailure(without_paths(reason))


def _has_other_data(run: Run, job: StudyJob, study: Path) -> bool:
    """Whether a worker gave the user's task other files, such as one that the task doesn't list."""
    if run.task_name in TASKS:
        return False
    with suppress(UsageError):
        plan = plan_new(job.settings, job.seed, study.parent, trains_here=False)
        return draws_same_data(run, plan, plan.data) is False
    return False


def _unpickle_and_call(content: bytes) -> Any:
    """Unpickling here, and not on arrival, makes a class that can't be rebuilt a plain error."""
    return cloudpickle.loads(content)()
