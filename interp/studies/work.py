"""Does one job of a study, and decides whether an error in it counts against its seed."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from interp.config import merged
from interp.errors import (
    OUT_OF_MEMORY,
    CodeFailed,
    Diverged,
    InterpWarning,
    Interrupted,
    UsageError,
    is_out_of_memory,
)
from interp.models.devices import outside_inference_mode
from interp.probes.causal.verdicts import find_heads
from interp.runs import layout
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.writer import locked
from interp.studies.jobs import StudyJob
from interp.studies.outcomes import save_outcomes
from interp.tasks.dependencies import changed_meanwhile
from interp.tasks.registry import register_task_class
from interp.training.coroutine import TrainingCoroutine, one_fast_thread, run_to_end
from interp.training.origin import StartingState
from interp.training.plan import Plan
from interp.training.session import resume_training, train_new


@dataclass(frozen=True)
class JobFailure:
    """Why a job did not finish."""

    reason: str
    counts_against_seed: bool = False
    """Whether the run itself failed, as by diverging, and so counts against the study's rates. If
    this is False, the run stays pending and is tried again next time."""


@contextmanager
def worker_context() -> Iterator[None]:
    """Set this process up to train a study's run, on one thread and outside inference mode.

    Any `InterpWarning` is silenced, since the study warns once and not for every run.
    """
    with warnings.catch_warnings(), outside_inference_mode(), one_fast_thread():
        warnings.simplefilter("ignore", InterpWarning)
        yield


def run_job(job: StudyJob, study: Path, threads: int = 1) -> JobFailure | None:
    """Train and measure the job's run in the folder `study`. Return its failure, or None."""
    with worker_context():
        return run_to_end(job_coroutine(job, study, threads))


def job_coroutine(
    job: StudyJob, study: Path, threads: int = 1
) -> TrainingCoroutine[JobFailure | None]:
    """Do what `run_job` does as a coroutine, so that a stack can drive several jobs at once.

    Any error is returned as a `JobFailure`, so that it stops no other job.
    """
    try:
        job.files.check_unchanged()
        if job.task_class:
            register_task_class(job.task_class)
        try:
            run = yield from _train_or_resume(job, study, threads)
        except Exception:
            # An error from a file that was edited meanwhile says nothing about the seed.
            job.files.check_unchanged()
            raise
        save_outcomes(run, job.measure)
    except Exception as error:
        reason = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        reason = OUT_OF_MEMORY if is_out_of_memory(error) else reason
        return JobFailure(without_paths(reason), _counts_against_seed(error))
    return None


def _train_or_resume(job: StudyJob, study: Path, threads: int) -> TrainingCoroutine[Run]:
    """Train the job's run, resume it if it exists, or just return it if it is complete."""

    def check_as_planned(plan: Plan, origin: StartingState) -> None:
        if changed := plan.files.differing(job.files.checksums):
            raise changed_meanwhile(plan.files.paths[changed[0]].name)
        if job.start_digest not in (None, origin.source_digest):
            raise changed_meanwhile("The run that it starts from")

    path = study / job.folder
    settings = job.settings
    if job.donor:
        settings = merged(settings, {"start.donor": str((study / job.donor.folder).resolve())})
    if not (path / layout.RECORD).exists():
        return (
            yield from train_new(
                path,
                settings,
                job.seed,
                find_heads,
                check_plan=check_as_planned,
                threads=threads,
                optimiser=job.optimiser,
            )
        )
    # A worker whose parent process was killed may take a moment to release the lock.
    with locked(path, patience=10):
        run = Run(path)
    # Resuming a complete run only updates the stored path of its outside donor or parent.
    if run.status == "complete" and not job.start_digest:
        return run
    return (yield from resume_training(path, settings, job.seed, find_heads, threads=threads))


def _counts_against_seed(error: BaseException) -> bool:
    """Whether an error is divergence or a fault in the task's code, with no outside cause.

    Outside causes are an interruption, a failed file operation or import, and lack of memory.
    """
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, Interrupted | OSError | ImportError) or is_out_of_memory(cause):
            return False
        cause = cause.__cause__
    return isinstance(error, Diverged | CodeFailed)
