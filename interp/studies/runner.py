"""Runs a study, or resumes one that was interrupted."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.analysis.survey import Progress
from interp.digests import file_digest
from interp.errors import DamagedFile, InterpWarning, UsageError, hide_traceback
from interp.outputs import check_outputs
from interp.runs import layout
from interp.runs.paths import portable_path, short_labels, without_paths
from interp.runs.run import Run
from interp.runs.study import Study
from interp.runs.writer import deduplicate_data, locked, staged_folder
from interp.storage import write_json
from interp.studies.design import Design
from interp.studies.dispatch import train_jobs, workers_for
from interp.studies.jobs import StudyJob, Workload, delete_draft_folders, is_done, plan_workload
from interp.studies.measure_checks import check_measures
from interp.studies.measures import read_measures
from interp.studies.sources import find_design
from interp.studies.work import JobFailure
from interp.tasks.dependencies import changed_meanwhile

RecordWriter = Callable[[Path, Mapping[str, JobFailure]], None]
"""Writes `study.json` into a folder, given the failures so far by each job's folder."""
_NO_KERNEL = (
    "The cpu engine could not be built, so runs are training with the slower torch engine. "
    "Install a C++ compiler where they train, or name one with CXX."
)


def study_folder(name: str, root: layout.Folder) -> Path:
    """Return the folder for a study of this name, unless something else is there."""
    folder = layout.path_for_name(name, root)
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    if not (is_free or layout.holds_study(folder)):
        raise UsageError(f"{folder} already exists and is not a study. Choose another --name.")
    return folder


def prepare_study(
    file: str | Path,
    quick: bool,
    settings: Mapping[str, Any] | None,
    root: layout.Folder,
    outputs: Iterable[Path | None] = (),
    trains_here: bool = True,
) -> tuple[Design, Workload, Path]:
    """Read and check a study, and return its design, its jobs and its folder.

    Nothing is written. The arguments are those of `run_study` and `plan_workload`.
    """
    source = find_design(file, root, quick, settings)
    design = source.design(quick, settings)
    measures = read_measures(design.measure, source.beside)
    folder = study_folder(design.name, source.root)
    if (folder / layout.BRANCHES).exists():
        raise UsageError(f"{folder} holds the work of `interp branch`. Choose another --name.")
    with design.explaining_lists():
        cells = design.cells(source.beside)
        workload = plan_workload(cells, measures, folder, trains_here)
    inputs = [file for measure in measures for file in measure.files.paths.values()]
    inputs += [file for cell in cells for file in cell.drop_files]
    workload = replace(workload, inputs=tuple(dict.fromkeys(inputs)))
    task_files = (file for job in workload.jobs for file in job.files.paths.values())
    check_outputs(outputs, {source.path, *inputs, *task_files})
    check_measures(workload, folder, quick, trains_here)
    return design, workload, folder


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
    """Train and measure the runs that a study still lacks, and return the study.

    Finished runs are reused and interrupted ones are resumed, so it is safe to call this again.

    Args:
        file: A study's TOML file, the name of a built-in study, or the name or folder of a stored
            study, which is run again with the design that it recorded.
        settings: Settings that override the file's. `task.name` may be a class, and
            `measure` may list functions and probes.
        quick: Whether to run the small version that the file's `[quick]` table describes.
        workers: How many runs train at once. The default is one process for each core, or all of a
            cell's seeds in a stack, as far as memory allows.
        cluster: The address of a Dask scheduler, to train there and not in local processes.
        stack: Whether to train a cell's seeds as one batched model. By default this is done only on
            a GPU.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: A function that is called with the number of runs done and the total.
        outputs: Files that you mean to write afterwards. If one is an input of the study, it is
            refused before anything trains.
    """
    design, workload, folder = prepare_study(
        file, quick, settings, root, outputs, trains_here=not cluster
    )
    with suppress(DamagedFile):  # A lost or damaged `study.json` is simply written again.
        _warn_of_dropped(Study(folder), workload)
    write_record = partial(_write_record, design, workload)
    return run_workload(workload, folder, write_record, workers, cluster, stack, progress)


def run_workload(
    workload: Workload,
    folder: Path,
    write_record: RecordWriter,
    workers: int | None,
    cluster: str | None,
    stack: bool | None,
    progress: Progress | None,
) -> Study:
    """Do the jobs that are not done yet, in the study at `folder`, and return that study.

    `write_record` is called before and after the work, and whenever a job fails. The other
    arguments are those of `run_study`.
    """
    left = [job for job in workload.jobs if not is_done(job, folder)]
    with workers_for(left, workers, cluster, stack) as pool:
        if not folder.exists():
            with staged_folder(folder) as draft:
                write_record(draft, {})
        with locked(folder):
            train = partial(
                train_jobs, study=folder, workers=pool, stack=stack, max_stack_size=workers
            )
            _train_what_is_missing(workload, folder, write_record, train, progress)
    study = Study(folder)
    _warn_of_pending(study)
    return study


def _train_what_is_missing(
    workload: Workload,
    folder: Path,
    write_record: RecordWriter,
    train: Callable[[list[StudyJob]], Iterator[tuple[StudyJob, JobFailure | None]]],
    progress: Progress | None,
) -> None:
    """Train the donors and then the other runs, and keep the study's record up to date."""
    delete_draft_folders(folder)
    failures: dict[str, JobFailure] = {}
    write_record(folder, failures)
    todo = [job for job in workload.jobs if not is_done(job, folder)]
    # Only new runs can show that the kernel is missing, since a resumed run keeps its engine.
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
                failures[job.folder] = _recipient_failure(failures[job.donor.folder])
        for job, failure in train([job for job in wave if job.folder not in failures]):
            path = folder / job.folder
            if failure:
                failures[job.folder] = failure
                write_record(folder, failures)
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
        failures |= _invalidate_if_data_changed(
            [j for j in wave if j.folder not in failures], workload, folder
        )
    write_record(folder, failures)


def _invalidate_if_data_changed(
    trained: list[StudyJob], workload: Workload, folder: Path
) -> dict[str, JobFailure]:
    """Mark new runs as pending if their task's data has changed since they were planned.

    That happens when a file that the task reads, but doesn't list, is edited during training. The
    runs' saved outcomes are deleted, and their failures are returned by folder.
    """
    changed = {cell for cell in {job.cell_key for job in trained} if workload.data_checks[cell]()}
    stale = [job for job in trained if job.cell_key in changed]
    for job in stale:
        (folder / job.folder / layout.OUTCOMES).unlink(missing_ok=True)
    failure = JobFailure(str(changed_meanwhile("The task's data")))
    return {job.folder: failure for job in stale}


def _lacked_kernel(job: StudyJob, path: Path) -> bool:
    """Whether the run fell back to the torch engine because the C++ kernel could not be built."""
    record = Run(path).record
    return job.stack_slot is None and (record["engine"], record["device"]) == ("torch", "cpu")


def _recipient_failure(donor_failure: JobFailure) -> JobFailure:
    """Return the failure to record for a run whose donor failed or is unfinished."""
    fate = "failed" if donor_failure.counts_against_seed else "is not finished"
    return JobFailure(
        f"Its donor {fate}. {donor_failure.reason}", donor_failure.counts_against_seed
    )


def _write_record(
    design: Design, workload: Workload, folder: Path, failures: Mapping[str, JobFailure]
) -> None:
    """Write `study.json`, with the design and each run's labels, folder and any failure."""
    members = []
    shortened = short_labels([labels for labels, _ in workload.members])
    for labels, (_, job) in zip(shortened, workload.members, strict=True):
        entry = {"labels": labels, "folder": job.folder, "error": None, "interruption": None}
        if failure := failures.get(job.folder):
            entry["error" if failure.counts_against_seed else "interruption"] = failure.reason
        members.append(entry)
    about = {"format": layout.FORMAT, "design": without_paths(design.model_dump(mode="json"))}
    about["measures"] = [measure.key for measure in workload.members[0][1].measure]
    about["inputs"] = [portable_path(file, folder) for file in workload.inputs]
    files = dict.fromkeys(file for job in workload.jobs for file in job.files.paths.values())
    about["files"] = [portable_path(file, folder) for file in files]
    write_json(folder / layout.STUDY, about | {"keys": design.keys, "members": members})


def _warn_of_pending(study: Study) -> None:
    """Warn about the runs that were interrupted, giving the three commonest reasons."""
    reasons = Counter(member.interruption for member in study.members if member.interruption)
    for reason, count in reasons.most_common(3):
        message = (
            f"{count} of {study.name}'s {len(study.members)} runs are pending, not failed: "
            f"{reason} Run the study again to finish them."
        )
        warnings.warn(message, InterpWarning, stacklevel=3)


def _warn_of_dropped(before: Study, workload: Workload) -> None:
    """Warn if finished runs of the study as it was `before` are not part of the new workload."""
    wanted = {before.path / job.folder for _, job in workload.members}
    if dropped := [member for member in before.finished if member.path not in wanted]:
        message = (
            f"{len(dropped)} runs of {before.name} are outside the design as it is now, or were "
            "made from other files. They stay on disk, and count again if you go back."
        )
        warnings.warn(message, InterpWarning, stacklevel=3)
