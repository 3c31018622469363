"""Sends a study's jobs to a Dask cluster that shares no disk with this machine.

A job's input files are sent as bytes, and the files of the trained run come back as bytes.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from interp.config import flattened, merged
from interp.outputs import is_stored_name
from interp.plugins import split_plugin
from interp.runs import layout
from interp.runs.inputs import portable_optimiser, portable_task_settings
from interp.runs.paths import portable_path
from interp.runs.writer import locked, staged_folder
from interp.storage import write_atomically, write_json
from interp.studies.jobs import StudyJob
from interp.studies.work import JobFailure, run_job
from interp.tasks.dependencies import MODULE, OPTIMISER, OPTIMISER_MODULE, Dependencies
from interp.tasks.registry import with_file_paths

Files = dict[str, bytes]
"""The content of some files, by relative path."""


@dataclass(frozen=True)
class JobFiles:
    """A job together with the content of all the files that it reads."""

    job: StudyJob
    files: Files
    destinations: dict[str, str]
    """The relative path of each of the task's files, and of any parent or donor from outside the
    study. The keys are like `task.table` or `start.fork`."""


def pack_job(job: StudyJob, study: Path) -> JobFiles:
    """Read all the files that a job needs on a cluster.

    These are the files of its task and its measures, its run as far as that is trained, and its
    donor or parent.
    """
    files = _read_run(study / job.folder, job.folder)
    if job.donor:
        files |= _read_run(study / job.donor.folder, job.donor.folder)
    destinations = _destinations(job.files)
    for key, destination in destinations.items():
        # If a file has been deleted, the worker reports that it changed.
        with suppress(FileNotFoundError):
            files |= _read(job.files.paths[key], destination)
    for key, (run, step) in _outside_starts(job).items():
        files |= _read_run(run, f"inputs/{run.name}")
        destinations[key] = f"inputs/{run.name}@{step}"
    for index, measure in enumerate(job.measure):
        for key, path in measure.files.paths.items():
            with suppress(FileNotFoundError):
                files |= _read(path, f"measures/{index}/{key}")
    return JobFiles(job, files, destinations)


def _destinations(dependencies: Dependencies) -> dict[str, str]:
    """Return the relative path of each of the task's files on the worker.

    The task's code goes into one folder, so that its modules can import each other, and the
    optimiser's into another.
    """

    def destination(key: str, path: Path) -> str:
        if key.startswith(OPTIMISER_MODULE):
            return f"{OPTIMISER}/{key.removeprefix(OPTIMISER_MODULE)}"
        if key.startswith(MODULE):
            return f"code/{key.removeprefix(MODULE)}"
        return f"{'code' if key == 'task.name' else key}/{path.name}"

    return {key: destination(key, path) for key, path in dependencies.paths.items()}


def _outside_starts(job: StudyJob) -> dict[str, tuple[Path, str]]:
    """Return the path and step of the job's parent or donor from outside the study.

    The key is the setting that names it, `start.fork` or `start.donor`.
    """
    flat = flattened(job.settings)
    named = {
        key: flat[key].rpartition("@") for key in ("start.fork", "start.donor") if flat.get(key)
    }
    return {key: (Path(run), step) for key, (run, _, step) in named.items()}


def work_in_scratch_folder(sent: JobFiles) -> tuple[JobFailure | None, Files]:
    """Do a job in a temporary folder on a worker, and return any failure and the run's files."""
    folder = Path(tempfile.mkdtemp(prefix="interp-")).resolve()
    job = sent.job
    try:
        _unpack(sent.files, folder)
        moved = (one.moved_to(folder / f"measures/{i}") for i, one in enumerate(job.measure))
        job = replace(job, measure=tuple(moved))
        paths = {key: folder / sent.destinations[key] for key in job.files.paths}
        files = replace(job.files, paths=paths)
        settings = job.settings | {"task": with_file_paths(job.settings["task"], files.settings)}
        if OPTIMISER in paths:
            member = split_plugin(flattened(settings)[OPTIMISER])[1]
            settings = merged(settings, {OPTIMISER: f"{paths[OPTIMISER]}:{member}"})
        starts = {key: str(folder / sent.destinations[key]) for key in _outside_starts(job)}
        failure = run_job(replace(job, settings=merged(settings, starts), files=files), folder)
        return failure, _read_run(folder / job.folder, ".")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def store_returned_run(files: Files, job: StudyJob, study: Path) -> None:
    """Write a run that a worker returned into the study's folder.

    Nothing is written if there is none.

    The paths in its `run.json` are rewritten, so that they refer to the files on this machine.
    """
    if layout.RECORD not in files:
        return
    path = study / job.folder
    record = json.loads(files.pop(layout.RECORD))
    config = record["config"]
    config["task"] = portable_task_settings(config["task"], job.files.settings, path)
    if OPTIMISER in job.files.paths:
        config["train"]["optimiser"] = portable_optimiser(flattened(job.settings)[OPTIMISER], path)
    sources = {key.removeprefix("start."): run for key, (run, _) in _outside_starts(job).items()}
    for key, run in (sources | ({"donor": study / job.donor.folder} if job.donor else {})).items():
        config["start"][key] = f"{portable_path(run.resolve(), path)}@{record['lineage']['step']}"
    if not (path / layout.RECORD).exists():
        with staged_folder(path) as draft:
            _unpack(files, draft)
            write_json(draft / layout.RECORD, record)
        return
    # The folder may hold the user's own files, so it is updated in place. The files are written in
    # the order that training writes them.
    last = [name for name in (layout.STATE, layout.OUTCOMES) if name in files]
    with locked(path):
        _unpack({name: files[name] for name in files if name not in last}, path)
        write_json(path / layout.RECORD, record)
        _unpack({name: files[name] for name in last}, path)
        for name in {file.name for file in _stored_files(path)} - {*files, layout.RECORD}:
            (path / name).unlink()


def _stored_files(run: Path) -> list[Path]:
    return [file for file in run.glob("[!.]*") if is_stored_name(file.name)]


def _read_run(run: Path, destination: str) -> Files:
    """Return the content of a run's files, under paths that begin with `destination`."""
    return {
        Path(destination, file.name).as_posix(): file.read_bytes() for file in _stored_files(run)
    }


def _read(path: Path, destination: str) -> Files:
    """Return the content of a file, or of the files in a folder, under the path `destination`."""
    if not path.is_dir():
        return {destination: path.read_bytes()}
    return {
        f"{destination}/{file.name}": file.read_bytes() for file in path.iterdir() if file.is_file()
    }


def _unpack(files: Files, folder: Path) -> None:
    """Write `files` into `folder`. Unchanged ones are skipped, so a loaded `Run` stays valid."""
    for name, content in files.items():
        path = folder / name
        if not (path.is_file() and path.read_bytes() == content):
            write_atomically(path, content)
