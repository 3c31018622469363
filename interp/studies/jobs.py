"""The runs that a design needs: checked before any trains, then trained one by one."""

from __future__ import annotations

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interp.config import Settings, merged
from interp.errors import DamagedFile, UsageError
from interp.runs import layout
from interp.runs.run import Run
from interp.studies.design import Cell
from interp.studies.outcomes import is_measured
from interp.tasks.dependencies import Dependencies, is_stored_as
from interp.tasks.registry import with_files
from interp.training.origin import check_fit, start_digest, start_source
from interp.training.plan import Plan, read_request, resolve
from interp.training.session import inherited


@dataclass(frozen=True)
class Job:
    folder: str
    """Within the study. It follows from all that decides the run, so a run is made only once."""
    settings: Settings
    seed: int
    measure: tuple[str, ...] = ()
    donor: Job | None = None
    files: Dependencies = field(default_factory=Dependencies)
    """The task's files as they were when `folder` was named."""
    start: str | None = None
    """The same for a donor or parent from outside the study."""
    memory: int = 0

    @property
    def cell(self) -> str:
        """What the folders of all seeds with these settings begin with."""
        return self.folder.rpartition("-seed")[0]

    def with_seed(self, seed: int) -> Job:
        donor = self.donor.with_seed(seed) if self.donor else None
        return replace(self, folder=f"{self.cell}-seed{seed}", seed=seed, donor=donor)


@dataclass(frozen=True)
class Workload:
    members: list[tuple[dict[str, Any], Job]]
    """Each run's labels and its job."""

    @property
    def jobs(self) -> list[Job]:
        """Donors first, then seed by seed, so that a study cut short is even across its cells."""
        runs = sorted((job for _, job in self.members), key=lambda job: job.seed)
        donors = [job.donor for job in runs if job.donor]
        return list({job.folder: job for job in donors + runs}.values())


def workload(
    cells: list[Cell], measure: tuple[str, ...], study: Path, trains_here: bool = True
) -> Workload:
    """Resolve every cell, so that a misspelt key or an impossible cell is refused at once."""
    for cell in cells:
        with _naming(cell):
            for settings in filter(None, (cell.settings, cell.donor)):
                read_request(inherited(settings, None, study.parent)[0], trains_here)
    members, owners = [], dict[str, Cell]()
    for cell in cells:
        with _naming(cell):
            job = replace(_first_job(cell, study, trains_here), measure=measure)
        if job.cell in owners:
            raise UsageError(f"The cells ({owners[job.cell]}) and ({cell}) have the same settings.")
        owners[job.cell] = cell
        members += [(cell.labels | {"seed": seed}, job.with_seed(seed)) for seed in cell.seeds]
    return Workload(members)


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In the cell {cell}: {error}" if cell.labels else str(error)) from error


def _first_job(cell: Cell, study: Path, trains_here: bool) -> Job:
    root, seed = study.parent, cell.seeds[0]
    plan = resolve(*inherited(cell.settings, seed, root), trains_here=trains_here)
    if cell.donor is None:
        return _job(study / "runs", cell.settings, [(plan, start_digest(plan, root))])
    if plan.start.donor or plan.start.fork:
        raise UsageError("Give a [donor] table, or start.donor or start.fork, not both.")
    donor = resolve(*inherited(cell.donor, seed, root), trains_here=trains_here)
    check_fit(plan.spec, donor.spec, plan.start)
    source = (donor, start_digest(donor, root))
    job = _job(study / "runs", cell.settings, [(plan, None), source])
    return replace(job, donor=_job(study / "donors", cell.donor, [source]))


def _job(place: Path, settings: Settings, plans: list[tuple[Plan, str | None]]) -> Job:
    """The job for the first of `plans`; a second is its donor's. Each has its start's digest."""
    plan, start = plans[0]
    name = f"{_key(plans)}-seed{plan.seed}"
    # An older release took no account of files that a task's code opens. Its runs still count as
    # long as the task draws the same data, which for a recipient would not speak for its donor.
    older = f"{_key(plans, with_opened_files=False)}-seed{plan.seed}"
    if older != name and len(plans) == 1 and is_stored_as(plan.data, place / older / layout.DATA):
        name = older
    task = with_files(settings["task"] | {"name": plan.task_name}, plan.files.settings)
    settings = settings | {"task": task}
    if start is not None:
        source, step = start_source(plan, place.parent.parent)
        key = "start.fork" if plan.start.fork else "start.donor"
        settings = merged(settings, {key: f"{source.path.resolve()}@{step}"})
    return Job(
        f"{place.name}/{name}", settings, plan.seed, (), None, plan.files, start, plan.memory
    )


def _key(plans: list[tuple[Plan, str | None]], with_opened_files: bool = True) -> str:
    identities = [plan.identity(start, with_opened_files) for plan, start in plans]
    return hashlib.sha256(json.dumps(identities, sort_keys=True).encode()).hexdigest()[:10]


def is_done(job: Job, study: Path) -> bool:
    return is_measured(study / job.folder, job.measure) and not _is_misfiled(job, study)


def _is_misfiled(job: Job, study: Path) -> bool:
    """An older release stored a run under its first name even if a file had changed meanwhile."""
    if job.donor and _is_misfiled(job.donor, study):
        return True
    with suppress(DamagedFile):
        if job.files.checksums:
            return bool(job.files.differing(Run(study / job.folder).record.get("checksums", {})))
    return False


def tidy(jobs: list[Job], study: Path) -> None:
    """Remove what a killed process was putting together, and rename runs that are misfiled.

    Only the study's owner may call this.
    """
    for draft in study.glob("*/.new-*"):
        shutil.rmtree(draft, ignore_errors=True)
    for path in [study / job.folder for job in jobs if _is_misfiled(job, study)]:
        if path.exists():
            path.rename(path.with_name(f"{path.name}-stale-{uuid.uuid4().hex[:6]}"))
