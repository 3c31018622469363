"""A study on Dask. No disk is shared: a job's files go out as bytes, and its run comes back so."""

from __future__ import annotations

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from interp.config import flattened, merged
from interp.outputs import is_stored_name
from interp.runs import layout
from interp.runs.paths import portable_path
from interp.runs.sources import portable_task_settings
from interp.runs.writer import locked, staged_folder
from interp.storage import write_json, write_whole
from interp.studies.jobs import Job
from interp.studies.work import JobFailure, work
from interp.tasks.dependencies import MODULE, Dependencies
from interp.tasks.registry import with_files

Files = dict[str, bytes]


@dataclass(frozen=True)
class JobFiles:
    """A job with the content of all the files that it reads, by their relative paths."""

    job: Job
    files: Files
    places: dict[str, str]
    """Where each of the job's dependencies, and any run that it starts from, lies among `files`."""


def pack(job: Job, study: Path) -> JobFiles:
    """Read every file that the job needs: its task's, its own so far, and its donor's."""
    files = _read_run(study / job.folder, job.folder)
    if job.donor:
        files |= _read_run(study / job.donor.folder, job.donor.folder)
    places = _places(job.files)
    for key, place in places.items():
        # The worker will find a file missing, and say that it changed.
        with suppress(FileNotFoundError):
            files |= _read(job.files.paths[key], place)
    for key, (run, step) in _starts(job).items():
        files |= _read_run(run, f"inputs/{run.name}")
        places[key] = f"inputs/{run.name}@{step}"
    return JobFiles(job, files, places)


def _places(dependencies: Dependencies) -> dict[str, str]:
    """Where each of the task's files goes on the worker. All of its code shares one folder."""

    def place(key: str, path: Path) -> str:
        if key.startswith(MODULE):
            return f"code/{key.removeprefix(MODULE)}"
        return f"{'code' if key == 'task.name' else key}/{path.name}"

    return {key: place(key, path) for key, path in dependencies.paths.items()}


def _starts(job: Job) -> dict[str, tuple[Path, str]]:
    """The job's parent or donor from outside the study, as a run and a step, by setting."""
    flat = flattened(job.settings)
    named = {
        key: flat[key].rpartition("@") for key in ("start.fork", "start.donor") if flat.get(key)
    }
    return {key: (Path(run), step) for key, (run, _, step) in named.items()}


def work_in_scratch_folder(sent: JobFiles) -> tuple[JobFailure | None, Files]:
    """On a worker, do the job in a temporary folder, and return the files of its run."""
    folder = Path(tempfile.mkdtemp(prefix="interp-")).resolve()
    job = sent.job
    try:
        _unpack(sent.files, folder)
        paths = {key: folder / sent.places[key] for key in job.files.paths}
        files = replace(job.files, paths=paths)
        settings = job.settings | {"task": with_files(job.settings["task"], files.settings)}
        starts = {key: str(folder / sent.places[key]) for key in _starts(job)}
        failure = work(replace(job, settings=merged(settings, starts), files=files), folder)
        return failure, _read_run(folder / job.folder, ".")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def store(files: Files, job: Job, study: Path) -> None:
    """Write a run that came back, if one did, with its task's files named as they lie here."""
    if layout.RECORD not in files:
        return
    path = study / job.folder
    record = json.loads(files.pop(layout.RECORD))
    config = record["config"]
    config["task"] = portable_task_settings(config["task"], job.files.settings, path)
    sources = {key.removeprefix("start."): run for key, (run, _) in _starts(job).items()}
    for key, run in (sources | ({"donor": study / job.donor.folder} if job.donor else {})).items():
        config["start"][key] = f"{portable_path(run.resolve(), path)}@{record['lineage']['step']}"
    if not (path / layout.RECORD).exists():
        with staged_folder(path) as draft:
            _unpack(files, draft)
            write_json(draft / layout.RECORD, record)
        return
    # The folder may hold the user's own files, so it is updated in place, in training's order.
    last = [name for name in (layout.STATE, layout.OUTCOMES) if name in files]
    with locked(path):
        _unpack({name: files[name] for name in files if name not in last}, path)
        write_json(path / layout.RECORD, record)
        _unpack({name: files[name] for name in last}, path)
        for name in {file.name for file in _stored_files(path)} - {*files, layout.RECORD}:
            (path / name).unlink()


def _stored_files(run: Path) -> list[Path]:
    return [file for file in run.glob("[!.]*") if is_stored_name(file.name)]


def _read_run(run: Path, place: str) -> Files:
    return {Path(place, file.name).as_posix(): file.read_bytes() for file in _stored_files(run)}


def _read(path: Path, place: str) -> Files:
    if not path.is_dir():
        return {place: path.read_bytes()}
    return {f"{place}/{file.name}": file.read_bytes() for file in path.iterdir() if file.is_file()}


def _unpack(files: Files, folder: Path) -> None:
    """Write `files` into `folder`. Unchanged ones are skipped, so a loaded `Run` stays valid."""
    for name, content in files.items():
        path = folder / name
        if not (path.is_file() and path.read_bytes() == content):
            write_whole(path, content)
