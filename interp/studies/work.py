"""One job of a study, and whether what went wrong with it counts against its seed."""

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
from interp.studies.jobs import Job
from interp.studies.outcomes import save_outcomes
from interp.tasks.dependencies import changed_meanwhile
from interp.tasks.registry import task_name
from interp.training.coroutine import TrainingCoroutine, one_fast_thread, run_to_end
from interp.training.origin import Origin
from interp.training.plan import Plan
from interp.training.session import train_new, train_on


@dataclass(frozen=True)
class JobFailure:
    reason: str
    is_failure: bool = False
    """Whether it belongs to the seed. Otherwise the run is only pending."""


@contextmanager
def as_a_worker() -> Iterator[None]:
    """What a run would warn of, the study says once."""
    with warnings.catch_warnings(), outside_inference_mode(), one_fast_thread():
        warnings.simplefilter("ignore", InterpWarning)
        yield


def work(job: Job, study: Path, threads: int = 1) -> JobFailure | None:
    with as_a_worker():
        return run_to_end(attempt(job, study, threads))


def attempt(job: Job, study: Path, threads: int = 1) -> TrainingCoroutine[JobFailure | None]:
    """Train and measure one run. Whatever goes wrong with it stops no other."""
    try:
        job.files.check_unchanged()
        if job.task_class:
            task_name(job.task_class)
        try:
            run = yield from _trained(job, study, threads)
        except Exception:
            # An error from a file that was edited meanwhile says nothing about the seed.
            job.files.check_unchanged()
            raise
        save_outcomes(run, job.measure)
    except Exception as error:
        reason = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        reason = OUT_OF_MEMORY if is_out_of_memory(error) else reason
        return JobFailure(without_paths(reason), _belongs_to_the_seed(error))
    return None


def _trained(job: Job, study: Path, threads: int) -> TrainingCoroutine[Run]:
    def is_as_planned(plan: Plan, origin: Origin) -> None:
        if changed := plan.files.differing(job.files.checksums):
            raise changed_meanwhile(plan.files.paths[changed[0]].name)
        if job.start not in (None, origin.source_digest):
            raise changed_meanwhile("The run that it starts from")

    path, settings = study / job.folder, job.settings
    if job.donor:
        settings = merged(settings, {"start.donor": str((study / job.donor.folder).resolve())})
    if not (path / layout.RECORD).exists():
        return (
            yield from train_new(
                path,
                settings,
                job.seed,
                find_heads,
                approve=is_as_planned,
                threads=threads,
                optimiser=job.optimiser,
            )
        )
    # A worker whose parent was killed may take a moment to let go.
    with locked(path, patience=10):
        run = Run(path)
    # Going on with a complete run only notes where the run that it began from is now.
    if run.status == "complete" and not job.start:
        return run
    return (yield from train_on(path, settings, job.seed, find_heads, threads=threads))


def _belongs_to_the_seed(error: BaseException) -> bool:
    """Divergence and errors in the task's code do, unless the machine lay behind them."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, Interrupted | OSError | ImportError) or is_out_of_memory(cause):
            return False
        cause = cause.__cause__
    return isinstance(error, Diverged | CodeFailed)
