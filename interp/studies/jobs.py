"""Turns a study's cells into jobs, one for each run, and checks them all before any is trained."""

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
from interp.runs import format1
from interp.studies.design import Cell
from interp.studies.measures import Measure
from interp.studies.outcomes import is_measured
from interp.studies.reuse import CellRuns
from interp.tasks.base import Task
from interp.tasks.dependencies import Dependencies
from interp.tasks.registry import is_in_memory, with_file_paths
from interp.training.engines import device_for, engine_for, why_slower
from interp.training.forks import fork_starting_state, inherited, parents_optimiser, plan_new
from interp.training.memory import training_bytes
from interp.training.origin import check_donor_fits, donor_digest, start_source
from interp.training.plan import Plan, read_request
from interp.training.update_rules import OptimiserState


@dataclass(frozen=True)
class StackSlot:
    """What one run needs in a stack, where several seeds train as one batched model."""

    device: str
    memory: int
    """The number of bytes that the run takes on that device."""


@dataclass(frozen=True)
class StudyJob:
    """All that a worker needs to train and measure one run of a study."""

    folder: str
    """The run's folder within the study, such as `runs/HASH-seed3`. The hash covers all that
    determines the run, so the same run is never trained twice."""
    settings: Settings
    seed: int
    measure: tuple[Measure, ...] = ()
    """What to measure once the run is trained."""
    donor: StudyJob | None = None
    """The job that trains this run's donor, if the study trains one."""
    files: Dependencies = field(default_factory=Dependencies)
    """The task's files, with their checksums at the time when the job was planned."""
    start_digest: str | None = None
    """The digest of the donor or parent at that time, if it is from outside the study."""
    memory: int = 0
    """About how many bytes of main memory training takes."""
    stack_slot: StackSlot | None = None
    """What the run needs in a stack of seeds, or None if its engine can't be stacked."""
    task_class: type[Task] | None = None
    """The task's class, if it has no file from which a worker could load it."""
    optimiser: OptimiserState | None = field(default=None, compare=False)
    """For a fork, the parent's optimiser state, which is recovered once for all the seeds."""

    @property
    def cell_key(self) -> str:
        """The folder's path without its seed, such as `runs/HASH`, which identifies the cell."""
        return self.folder.rpartition("-seed")[0]

    def with_seed(self, seed: int) -> StudyJob:
        """Return the job for another seed of the same cell."""
        donor = self.donor.with_seed(seed) if self.donor else None
        return replace(self, folder=f"{self.cell_key}-seed{seed}", seed=seed, donor=donor)


@dataclass(frozen=True)
class Workload:
    """All the jobs of a study, including those that are already done."""

    members: list[tuple[dict[str, Any], StudyJob]]
    """The labels and the job of each run. Donors are reached through `StudyJob.donor`."""
    data_checks: dict[str, Callable[[], bool]]
    """For each `StudyJob.cell_key`, a function that says whether its data changed since
    planning."""
    inputs: tuple[Path, ...] = ()
    """The files that the study's measures and interventions read, which no output may replace."""

    @property
    def jobs(self) -> list[StudyJob]:
        """Every job once, in the order of training.

        Donors come first. The rest go seed by seed, so that an interrupted study has about as many
        runs in every cell.
        """
        runs = sorted((job for _, job in self.members), key=lambda job: job.seed)
        donors = [job.donor for job in runs if job.donor]
        return list({job.folder: job for job in donors + runs}.values())


def plan_workload(
    cells: list[Cell], measure: tuple[Measure, ...], study: Path, trains_here: bool = True
) -> Workload:
    """Plan the jobs of every cell, for the study whose folder is `study`.

    A misspelt setting or an impossible cell raises `UsageError` here, before anything trains. Set
    `trains_here` to False for a cluster, so that this machine's memory is not checked.
    """
    for cell in cells:
        with _errors_naming_cell(cell):
            for settings in filter(None, (cell.settings, cell.donor)):
                read_request(inherited(settings, None, study.parent)[0], trains_here)
    singly = [_with_single_draws(cell, study.parent) for cell in cells]
    if singly != cells and format1.has_single_draws(study):
        cells = singly
    members = []
    owners: dict[str, Cell] = {}
    data_checks: dict[str, Callable[[], bool]] = {}
    for cell in cells:
        with _errors_naming_cell(cell):
            job = replace(_first_job(cell, study, trains_here, data_checks), measure=measure)
        if job.cell_key in owners:
            raise UsageError(
                f"The cells ({owners[job.cell_key]}) and ({cell}) have the same settings."
            )
        owners[job.cell_key] = cell
        members += [(cell.labels | {"seed": seed}, job.with_seed(seed)) for seed in cell.seeds]
    return Workload(members, data_checks)


def _with_single_draws(cell: Cell, root: Path) -> Cell:
    """Return the cell with `train.fresh_draws=single`, if it has fresh data and doesn't say.

    A study so reuses the runs that it has, and draws the data of all its new runs in the same way.
    A fork draws as its parent does.
    """

    def changed(settings: Settings) -> Settings:
        request = read_request(inherited(settings, None, root)[0], trains_here=False)
        is_decided = request.start.fork or "fresh_draws" in request.train_keys
        if is_decided or getattr(request.task, "examples", None) != "fresh":
            return settings
        return merged(settings, {"train.fresh_draws": "single"})

    return replace(cell, settings=changed(cell.settings), donor=cell.donor and changed(cell.donor))


@contextmanager
def _errors_naming_cell(cell: Cell) -> Iterator[None]:
    """Add the cell's labels to the message of any `UsageError` from the block."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In the cell {cell}: {error}" if cell.labels else str(error)) from error


def _first_job(
    cell: Cell, study: Path, trains_here: bool, data_checks: dict[str, Callable[[], bool]]
) -> StudyJob:
    """Return the job for the cell's first seed.

    The cell and any donor are added to `data_checks`.
    """
    root = study.parent
    seed = cell.seeds[0]

    def job_for(settings: Settings, cell_runs: CellRuns) -> StudyJob:
        job = _job_from_plan(settings, cell_runs)
        data_checks[job.cell_key] = cell_runs.data_check()
        return job

    def planner(settings: Settings) -> Callable[[int], Plan]:
        return lambda seed: plan_new(settings, seed, root, trains_here)

    def source_of(
        plan: Plan, plan_for: Callable[[int], Plan]
    ) -> tuple[str | None, OptimiserState | None]:
        """Return the digest of the plan's donor or parent, and a parent's optimiser state."""
        if not plan.start.fork:
            return donor_digest(plan, root), None
        # Plan a second seed too, so that seeds with no effect are refused before training.
        for other in cell.seeds[1:2]:
            plan_for(other)
        optimiser = parents_optimiser(plan, root)
        return fork_starting_state(plan, root, optimiser).source_digest, optimiser

    plan_for = planner(cell.settings)
    plan = plan_for(seed)
    if cell.donor is None:
        start, optimiser = source_of(plan, plan_for)
        runs = CellRuns(study / "runs", cell.seeds, plan_for, [(plan, start)])
        return replace(job_for(cell.settings, runs), optimiser=optimiser)
    if plan.start.donor or plan.start.fork:
        raise UsageError("Give a [donor] table, or start.donor or start.fork, not both.")
    donor_plan = planner(cell.donor)(seed)
    check_donor_fits(plan, donor_plan.spec)
    start, optimiser = source_of(donor_plan, planner(cell.donor))
    source = (donor_plan, start)
    donors = CellRuns(study / "donors", cell.seeds, planner(cell.donor), [source])
    donor = replace(job_for(cell.donor, donors), optimiser=optimiser)
    runs = CellRuns(
        study / "runs", cell.seeds, plan_for, [(plan, None), source], Path(donor.cell_key).name
    )
    return replace(job_for(cell.settings, runs), donor=donor)


def _job_from_plan(settings: Settings, cell_runs: CellRuns) -> StudyJob:
    """Return the job for the first seed of `cell_runs`, without its donor or optimiser state."""
    plan, start = cell_runs.plans[0]
    task = with_file_paths(settings["task"] | {"name": plan.task_name}, plan.files.settings)
    settings = settings | {"task": task}
    if plan.own_optimiser:
        settings = merged(settings, {"train.optimiser": plan.train.optimiser})
    if settings.get("intervention") and any(change.drop for change in plan.interventions):
        # A file of examples to drop is read once, here, and its indices go with the job.
        settings |= {"intervention": plan.config()["intervention"]}
    if start is not None:
        source, step = start_source(plan, cell_runs.folder.parent.parent)
        key = "start.fork" if plan.start.fork else "start.donor"
        settings = merged(settings, {key: f"{source.path.resolve()}@{step}"})
    folder = f"{cell_runs.folder.name}/{cell_runs.key()}-seed{plan.seed}"
    # Python shows a warning from one line once, however many cells give it.
    if notice := why_slower(plan.train, plan.spec, plan.data):
        warnings.warn(notice, InterpWarning, stacklevel=1)
    return StudyJob(
        folder,
        settings,
        plan.seed,
        files=plan.files,
        start_digest=start,
        memory=plan.memory,
        stack_slot=_stack_slot(plan),
        task_class=type(plan.task) if is_in_memory(plan.task_name) else None,
    )


def _stack_slot(plan: Plan) -> StackSlot | None:
    splits = plan.data.splits
    if engine_for(plan.train, plan.spec, list(splits.values())) != "torch":
        return None
    need = training_bytes(plan.spec, plan.train, len(splits["train"]), plan.data, is_stacked=True)
    return StackSlot(str(device_for(plan.train)), need)


def is_done(job: StudyJob, study: Path) -> bool:
    """Whether the job's run is trained, and has up-to-date figures for all the job's measures."""
    return is_measured(study / job.folder, job.measure)


def delete_draft_folders(study: Path) -> None:
    """Delete the half-written run folders that killed processes left.

    Hold the study's lock first.
    """
    for draft in study.glob("*/.new-*"):
        shutil.rmtree(draft, ignore_errors=True)
