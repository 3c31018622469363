"""Run a study, or go on with it."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from interp.analysis.survey import Progress
from interp.digests import file_digest
from interp.errors import DamagedFile, InterpWarning, UsageError, hide_traceback
from interp.outputs import check_outputs
from interp.runs import layout
from interp.runs.paths import short_labels, without_paths
from interp.runs.run import Run
from interp.runs.study import Study
from interp.runs.writer import deduplicate_data, locked, staged_folder
from interp.storage import write_json
from interp.studies.design import Design, read_design, study_file
from interp.studies.dispatch import train_jobs, workers_for
from interp.studies.jobs import Job, Workload, is_done, tidy, workload
from interp.studies.measures import check_measure
from interp.studies.work import JobFailure
from interp.tasks.dependencies import changed_meanwhile

_NO_KERNEL = (
    "The cpu engine could not be built, so runs are training with the slower torch engine. "
    "Install a C++ compiler where they train, or name one with CXX."
)


def prepared(
    file: str | Path,
    quick: bool,
    settings: Mapping[str, Any] | None,
    root: layout.Folder,
    outputs: Iterable[Path | None] = (),
    trains_here: bool = True,
) -> tuple[Design, Workload, Path]:
    """The design, its checked jobs and its folder. Nothing is written."""
    path = study_file(file)
    design = read_design(path, quick, settings)
    for name in design.measure:
        check_measure(name)
    folder = layout.place_for(design.name, root)
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    if not (is_free or layout.holds_study(folder)):
        raise UsageError(f"{folder} already exists and is not a study. Choose another --name.")
    load = workload(design.cells(path.parent), design.measure, folder, trains_here)
    check_outputs(
        outputs, {path, *(file for job in load.jobs for file in job.files.paths.values())}
    )
    return design, load, folder


@hide_traceback
def run_study(
    file: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    quick: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    stack: bool | None = None,
    root: layout.Folder = None,
    progress: Progress | None = None,
    outputs: Iterable[Path | None] = (),
) -> Study:
    """Train what a study still lacks.

    Args:
        file: A study's TOML file, or the name of a built-in study.
        settings: These override the file's. `task.name` may be a class.
        quick: Run the small version that the file's `[quick]` table describes.
        workers: How many runs train at once. By default there is a process for each core, or a
            stack has all of a cell's seeds, as far as memory holds them.
        cluster: The address of a Dask scheduler, in place of local processes.
        stack: Train a cell's seeds as one batched model. By default that is done on a GPU.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of runs done, and the total.
        outputs: Files that you mean to write afterwards. One that is among the study's inputs is
            refused before anything trains.
    """
    if cluster and stack:
        raise UsageError("A cluster's workers train one run each; give --cluster or --stack.")
    design, load, folder = prepared(file, quick, settings, root, outputs, trains_here=not cluster)
    left = [job for job in load.jobs if not is_done(job, folder)]
    with workers_for(left, workers, cluster, stack) as team:
        if not folder.exists():
            with staged_folder(folder) as draft:
                _record(draft, design, load, {})
        with locked(folder):
            train = partial(train_jobs, study=folder, workers=team, stack=stack, tallest=workers)
            _train_what_is_missing(design, load, folder, train, progress)
    study = Study(folder)
    _warn_of_pending(study)
    return study


def _train_what_is_missing(
    design: Design,
    load: Workload,
    folder: Path,
    train: Callable[[list[Job]], Iterator[tuple[Job, JobFailure | None]]],
    progress: Progress | None,
) -> None:
    """Train the donors and then the other runs, and keep the study's record up to date."""
    # A record that is lost or damaged is simply written anew.
    with suppress(DamagedFile):
        _warn_of_dropped(Study(folder), load)
    tidy(folder)
    failures: dict[str, JobFailure] = {}
    _record(folder, design, load, failures)
    todo = [job for job in load.jobs if not is_done(job, folder)]
    # A run that goes on keeps its engine, whatever could be built now.
    new = {job.folder for job in todo if not (folder / job.folder).exists()}
    first_with_data: dict[str, Path] = {}
    has_warned = False
    done = 0
    if progress:
        progress(0, len(todo))
    for are_donors in (True, False):
        wave = [job for job in todo if job.folder.startswith("donors/") == are_donors]
        for job in wave:
            if job.donor and job.donor.folder in failures:
                failures[job.folder] = _for_recipient(failures[job.donor.folder])
        for job, failure in train([job for job in wave if job.folder not in failures]):
            path = folder / job.folder
            if failure:
                failures[job.folder] = failure
                _record(folder, design, load, failures)
            else:
                deduplicate_data(
                    path, first_with_data.setdefault(file_digest(path / layout.DATA), path)
                )
                if not has_warned and job.folder in new and _lacked_kernel(job, path):
                    warnings.warn(_NO_KERNEL, InterpWarning, stacklevel=3)
                    has_warned = True
            done += 1
            if progress:
                progress(done, len(todo))
        failures |= _set_aside_if_data_changed(
            [j for j in wave if j.folder not in failures], load, folder
        )
    _record(folder, design, load, failures)


def _set_aside_if_data_changed(
    trained: list[Job], load: Workload, folder: Path
) -> dict[str, JobFailure]:
    """Leave a cell's new runs pending if its task no longer draws the data that it was planned on.

    A file that the task reads, but doesn't list, has then been edited while they trained.
    """
    changed = {cell for cell in {job.cell for job in trained} if load.data_checks[cell]()}
    stale = [job for job in trained if job.cell in changed]
    for job in stale:
        (folder / job.folder / layout.OUTCOMES).unlink(missing_ok=True)
    failure = JobFailure(str(changed_meanwhile("The task's data")))
    return {job.folder: failure for job in stale}


def _lacked_kernel(job: Job, path: Path) -> bool:
    """Whether the run took the torch engine on a CPU, though its settings were not the cause."""
    record = Run(path).record
    return job.seat is None and (record["engine"], record["device"]) == ("torch", "cpu")


def _for_recipient(donors: JobFailure) -> JobFailure:
    fate = "failed" if donors.is_failure else "is not finished"
    return JobFailure(f"Its donor {fate}. {donors.reason}", donors.is_failure)


def _record(
    folder: Path, design: Design, load: Workload, failures: Mapping[str, JobFailure]
) -> None:
    members, shortened = [], short_labels([labels for labels, _ in load.members])
    for labels, (_, job) in zip(shortened, load.members, strict=True):
        entry = {"labels": labels, "folder": job.folder, "error": None, "interruption": None}
        if failure := failures.get(job.folder):
            entry["error" if failure.is_failure else "interruption"] = failure.reason
        members.append(entry)
    about = {"format": layout.FORMAT, "design": without_paths(design.model_dump(mode="json"))}
    write_json(folder / layout.STUDY, about | {"keys": design.keys, "members": members})


def _warn_of_pending(study: Study) -> None:
    reasons = Counter(member.interruption for member in study.members if member.interruption)
    for reason, count in reasons.most_common(3):
        message = (
            f"{count} of {study.name}'s {len(study.members)} runs are pending, not failed: "
            f"{reason} Run the study again to finish them."
        )
        warnings.warn(message, InterpWarning, stacklevel=3)


def _warn_of_dropped(before: Study, load: Workload) -> None:
    wanted = {before.path / job.folder for _, job in load.members}
    if dropped := [member for member in before.finished if member.path not in wanted]:
        message = (
            f"{len(dropped)} runs of {before.name} are outside the design as it is now, or were "
            "made from other files. They stay on disk, and count again if you go back."
        )
        warnings.warn(message, InterpWarning, stacklevel=3)
