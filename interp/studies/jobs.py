"""The runs that a design needs: checked before any trains, then trained one by one."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interp.config import Settings, merged
from interp.errors import InterpWarning, UsageError
from interp.studies.design import Cell
from interp.studies.outcomes import is_measured
from interp.studies.reuse import WantedRuns
from interp.tasks.base import Task
from interp.tasks.dependencies import Dependencies
from interp.tasks.registry import is_in_memory, with_files
from interp.training.engines import device_for, engine_for, why_slower
from interp.training.forks import forked, inherited, parents_optimiser, plan_new
from interp.training.memory import training_bytes
from interp.training.origin import check_donor_fits, donor_digest, start_source
from interp.training.plan import Plan, read_request
from interp.training.replay import State


@dataclass(frozen=True)
class StackSlot:
    device: str
    memory: int
    """On that device."""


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
    seat: StackSlot | None = None
    """What it needs in a stack of seeds, if its engine can be stacked."""
    task_class: type[Task] | None = None
    """A task that has no file goes along to the worker."""
    optimiser: State | None = field(default=None, compare=False)
    """A fork's optimiser state, which is replayed once for all its seeds."""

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
    data_checks: dict[str, Callable[[], bool]]
    """For each `Job.cell`, a function that says whether its data has changed since planning."""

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
    members = []
    owners: dict[str, Cell] = {}
    data_checks: dict[str, Callable[[], bool]] = {}
    for cell in cells:
        with _naming(cell):
            job = replace(_first_job(cell, study, trains_here, data_checks), measure=measure)
        if job.cell in owners:
            raise UsageError(f"The cells ({owners[job.cell]}) and ({cell}) have the same settings.")
        owners[job.cell] = cell
        members += [(cell.labels | {"seed": seed}, job.with_seed(seed)) for seed in cell.seeds]
    return Workload(members, data_checks)


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In the cell {cell}: {error}" if cell.labels else str(error)) from error


def _first_job(
    cell: Cell, study: Path, trains_here: bool, data_checks: dict[str, Callable[[], bool]]
) -> Job:
    """The job for the cell's first seed. The cell and its donors are added to `data_checks`."""
    root = study.parent
    seed = cell.seeds[0]

    def job_for(settings: Settings, wanted: WantedRuns) -> Job:
        job = _job(settings, wanted)
        data_checks[job.cell] = wanted.data_check()
        return job

    def planner(settings: Settings) -> Callable[[int], Plan]:
        return lambda seed: plan_new(settings, seed, root, trains_here)

    def source_of(plan: Plan, plan_for: Callable[[int], Plan]) -> tuple[str | None, State | None]:
        """The digest of what the plan starts from, and for a fork its parent's optimiser state."""
        if not plan.start.fork:
            return donor_digest(plan, root), None
        # Plan a second seed too, so that seeds with no effect are refused before training.
        for other in cell.seeds[1:2]:
            plan_for(other)
        optimiser = parents_optimiser(plan, root)
        return forked(plan, root, optimiser).source_digest, optimiser

    plan_for = planner(cell.settings)
    plan = plan_for(seed)
    if cell.donor is None:
        start, optimiser = source_of(plan, plan_for)
        runs = WantedRuns(study / "runs", cell.seeds, plan_for, [(plan, start)])
        return replace(job_for(cell.settings, runs), optimiser=optimiser)
    if plan.start.donor or plan.start.fork:
        raise UsageError("Give a [donor] table, or start.donor or start.fork, not both.")
    donor_plan = planner(cell.donor)(seed)
    check_donor_fits(plan, donor_plan.spec)
    start, optimiser = source_of(donor_plan, planner(cell.donor))
    source = (donor_plan, start)
    donors = WantedRuns(study / "donors", cell.seeds, planner(cell.donor), [source])
    donor = replace(job_for(cell.donor, donors), optimiser=optimiser)
    runs = WantedRuns(
        study / "runs", cell.seeds, plan_for, [(plan, None), source], Path(donor.cell).name
    )
    return replace(job_for(cell.settings, runs), donor=donor)


def _job(settings: Settings, wanted: WantedRuns) -> Job:
    """The job for the first seed."""
    plan, start = wanted.plans[0]
    task = with_files(settings["task"] | {"name": plan.task_name}, plan.files.settings)
    settings = settings | {"task": task}
    if start is not None:
        source, step = start_source(plan, wanted.place.parent.parent)
        key = "start.fork" if plan.start.fork else "start.donor"
        settings = merged(settings, {key: f"{source.path.resolve()}@{step}"})
    folder = f"{wanted.place.name}/{wanted.key()}-seed{plan.seed}"
    # Python shows a warning from one line once, however many cells give it.
    if notice := why_slower(plan.train, plan.spec, plan.data):
        warnings.warn(notice, InterpWarning, stacklevel=1)
    job = Job(folder, settings, plan.seed, (), None, plan.files, start, plan.memory, _seat(plan))
    task_class = type(plan.task) if is_in_memory(plan.task_name) else None
    return replace(job, task_class=task_class)


def _seat(plan: Plan) -> StackSlot | None:
    splits = plan.data.splits
    if engine_for(plan.train, plan.spec, list(splits.values())) != "torch":
        return None
    need = training_bytes(plan.spec, plan.train, len(splits["train"]), plan.data, is_stacked=True)
    return StackSlot(str(device_for(plan.train)), need)


def is_done(job: Job, study: Path) -> bool:
    return is_measured(study / job.folder, job.measure)


def tidy(study: Path) -> None:
    """Remove what a killed process was putting together. Only the study's owner may call this."""
    for draft in study.glob("*/.new-*"):
        shutil.rmtree(draft, ignore_errors=True)
