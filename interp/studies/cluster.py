"""A study on Dask. No disk is shared: a job's files go out as bytes, and its run comes back so."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from interp.config import flattened, merged
from interp.executors import dask_distributed, map_on_cluster
from interp.outputs import is_stored_name
from interp.runs import layout
from interp.runs.paths import portable, without_paths
from interp.runs.sources import opened_files, stored_task
from interp.runs.writer import locked, staged
from interp.storage import write_json, write_whole
from interp.studies.jobs import Job
from interp.studies.work import JobFailure, work
from interp.studies.workers import Executor
from interp.tasks.dependencies import MODULE, OPENED, Dependencies
from interp.tasks.registry import with_files

Files = dict[str, bytes]


@dataclass(frozen=True)
class JobFiles:
    job: Job
    files: Files
    places: dict[str, str]
    """Where each of the job's dependencies, and any run that it starts from, lies among `files`."""


def on_cluster(address: str) -> Executor:
    dask_distributed()

    def execute(jobs: list[Job], study: Path) -> Iterator[tuple[Job, JobFailure | None]]:
        packed = (_packed(job, study) for job in jobs)
        for index, outcome in map_on_cluster(_work_on, packed, address) if jobs else ():
            if isinstance(outcome, Exception):
                reason = f"The cluster lost this run: {type(outcome).__name__}: {outcome}"
                outcome = JobFailure(without_paths(reason)), {}
            setback, files = outcome
            if layout.RECORD in files:
                _store(files, jobs[index], study)
            yield jobs[index], setback

    return execute


def _packed(job: Job, study: Path) -> JobFiles:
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
    """All code goes into one folder, with the files that it opens where they lay beside it."""
    code = {key: key.removeprefix(MODULE) for key in dependencies.paths if key.startswith(MODULE)}
    if file := dependencies.paths.get("task.name"):
        code = {"task.name": file.name} | code
    roots = [dependencies.paths[key].parents[place.count("/")] for key, place in code.items()]
    places = {key: f"code/{place}" for key, place in code.items()}
    for key, path in dependencies.paths.items():
        if not key.startswith(OPENED):
            places.setdefault(key, f"{key}/{path.name}")
        elif root := next((root for root in roots if root in path.parents), None):
            places[key] = f"code/{path.relative_to(root).as_posix()}"
    return places


def _starts(job: Job) -> dict[str, tuple[Path, str]]:
    """The run and step from outside the study that it starts from, under its setting."""
    flat = flattened(job.settings)
    named = {
        key: flat[key].rpartition("@") for key in ("start.fork", "start.donor") if flat.get(key)
    }
    return {key: (Path(run), step) for key, (run, _, step) in named.items()}


def _work_on(sent: JobFiles) -> tuple[JobFailure | None, Files]:
    folder, job = Path(tempfile.mkdtemp(prefix="interp-")).resolve(), sent.job
    try:
        _unpack(sent.files, folder)
        paths = {key: folder / sent.places[key] for key in job.files.paths if key in sent.places}
        files = replace(job.files, paths=paths)
        settings = job.settings | {"task": with_files(job.settings["task"], files.settings)}
        starts = {key: str(folder / sent.places[key]) for key in _starts(job)}
        setback = work(replace(job, settings=merged(settings, starts), files=files), folder)
        return setback, _read_run(folder / job.folder, ".")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _store(files: Files, job: Job, study: Path) -> None:
    """Keep a run that came back, naming its files as they lie here."""
    path, record = study / job.folder, json.loads(files.pop(layout.RECORD))
    record |= opened_files(job.files, path)
    config = record["config"]
    config["task"] = stored_task(config["task"], job.files.settings, path)
    sources = {key.removeprefix("start."): run for key, (run, _) in _starts(job).items()}
    for key, run in (sources | ({"donor": study / job.donor.folder} if job.donor else {})).items():
        config["start"][key] = f"{portable(run.resolve(), path)}@{record['lineage']['step']}"
    if not (path / layout.RECORD).exists():
        with staged(path) as draft:
            _unpack(files, draft)
            write_json(draft / layout.RECORD, record)
        return
    # In place, since the folder may hold the user's own files, and in the order of training.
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
