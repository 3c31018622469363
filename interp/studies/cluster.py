"""A study on Dask. No disk is shared: a job's files go out as bytes, and its run comes back so."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from interp.config import flattened, merged
from interp.errors import UsageError
from interp.runs import layout
from interp.runs.writer import staged
from interp.storage import write_whole
from interp.studies.executors import Executor, work
from interp.studies.jobs import Job
from interp.tasks.registry import task_files

Files = dict[str, bytes]


@dataclass(frozen=True)
class Parcel:
    job: Job
    files: Files
    moved: dict[str, str]
    """Each path that the settings name, and where it lies among `files`."""


def on_cluster(address: str) -> Executor:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise UsageError(
            "--cluster needs Dask: install interp with its `cluster` extra."
        ) from error

    def execute(jobs: list[Job], study: Path) -> Iterator[tuple[Job, str | None]]:
        if not jobs:
            return
        try:
            client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {address}; check the address."
            ) from error
        with client:
            sent = {client.submit(_work_on, _packed(job, study), pure=False): job for job in jobs}
            for future in as_completed(list(sent), loop=client.loop):
                job = sent.pop(future)
                try:
                    failure, files = future.result()
                except Exception as error:
                    failure, files = (
                        f"The cluster lost this run: {type(error).__name__}: {error}",
                        {},
                    )
                future.release()
                if files:
                    with staged(study / job.folder, overwrite=True) as draft:
                        _unpack(files, draft)
                yield job, failure

    return execute


def _packed(job: Job, study: Path) -> Parcel:
    files = _read(study / job.folder, job.folder)
    if job.donor:
        files |= _read(study / job.donor.folder, job.donor.folder)
    flat = flattened(job.settings)
    runs = [flat[key].rpartition("@")[0] for key in ("start.fork", "start.donor") if flat.get(key)]
    needed = [*task_files(job.settings["task"]).values(), *map(Path, runs)]
    moved = {str(path): f"inputs/{index}/{path.name}" for index, path in enumerate(needed)}
    for path, place in moved.items():
        files |= _read(Path(path), place)
    return Parcel(job, files, moved)


def _work_on(parcel: Parcel) -> tuple[str | None, Files]:
    folder = Path(tempfile.mkdtemp(prefix="interp-")).resolve()
    try:
        _unpack(parcel.files, folder)
        there = {path: str(folder / place) for path, place in parcel.moved.items()}
        settings = flattened(parcel.job.settings)
        for key, value in settings.items():
            for path, place in there.items():
                if isinstance(value, str) and value.startswith(path):
                    settings[key] = place + value.removeprefix(path)
        job = replace(parcel.job, settings=merged({"task": {}}, settings))
        failure, files = work(job, folder), _read(folder / job.folder, ".")
        for path, place in there.items() if files else ():
            escaped = (json.dumps(text)[1:-1].encode() for text in (place, path))
            files[layout.RECORD] = files[layout.RECORD].replace(*escaped)  # type: ignore[arg-type]
        return failure, files
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _read(path: Path, place: str) -> Files:
    if path.is_file():
        return {place: path.read_bytes()}
    inside = (file for file in path.glob("[!.]*") if file.is_file())
    return {(Path(place) / file.name).as_posix(): file.read_bytes() for file in inside}


def _unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        write_whole(folder / name, content)
