"""Writes a run's folder. A lock keeps it to one process at a time."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from interp.errors import Interrupted, UsageError
from interp.outputs import is_stored_name, is_within
from interp.runs import layout
from interp.runs.events import History
from interp.storage import (
    copy_permissions,
    json_text,
    write_atomically,
    write_error,
    write_json,
    write_tensors,
    write_together,
)
from interp.tasks.data import Dataset
from interp.text.delimited import numbers_to_csv


class FolderLocked(Interrupted):
    """Raised when another process is writing the same run or study."""


class RunWriter:
    """Writes the checkpoints, metrics and `run.json` of the run at `path`.

    `record` is the content of `run.json`. The caller must keep other writers out of the folder.
    """

    def __init__(self, path: Path, record: Mapping[str, Any]) -> None:
        self.path = path
        self.record = dict(record)

    def checkpoint(self, step: int, weights: Mapping[str, Tensor]) -> None:
        """Save the weights at `step`. `run.json` lists the step after the next `update`."""
        write_tensors(self.path / layout.checkpoint(step), weights)

    def metrics(self, history: History) -> None:
        """Replace `metrics.csv` with all the rows of `history`."""
        write_atomically(self.path / layout.METRICS, _as_csv(history))

    def progress(
        self, files: Mapping[str, bytes], history: History, state: bytes, **changes: Any
    ) -> None:
        """Write new checkpoint `files`, the metrics, `changes` to `run.json`, and the `state`.

        The other files are never behind the step that the state names, so it comes last. Only a
        record that calls the run complete comes after it.
        """
        steps = {*layout.steps_in(self.path), *layout.steps_among(files)}
        record = self.record | {"steps": sorted(steps)} | changes
        contents: dict[str, bytes | str] = {
            **files,
            layout.METRICS: _as_csv(history),
            layout.RECORD: json_text(record),
        }
        contents[layout.STATE] = state
        if record["status"] == "complete":
            contents[layout.RECORD] = contents.pop(layout.RECORD)
        write_together({self.path / name: content for name, content in contents.items()})
        self.record = record

    def update(self, **changes: Any) -> None:
        """Rewrite `run.json` with `changes`.

        Its `steps` are those on disk, unless they are given.
        """
        self.record |= {"steps": layout.steps_in(self.path)} | changes
        write_json(self.path / layout.RECORD, self.record)

    def keep_only(self, steps: set[int]) -> None:
        """Delete the checkpoints and optimiser states of all steps other than `steps`."""
        present = layout.steps_in(self.path)
        self.update(steps=[step for step in present if step in steps])
        for step in set(present) - steps:
            (self.path / layout.checkpoint(step)).unlink()
            (self.path / layout.optimiser(step)).unlink(missing_ok=True)


def _as_csv(history: History) -> str:
    columns = dict.fromkeys(["step", *(column for row in history for column in row)])
    return numbers_to_csv(list(columns), history)


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[None]:
    """Lock a folder against other writers, and delete any half-written files in it.

    If the lock is not free within `patience` seconds, `FolderLocked` is raised. The operating
    system releases the lock if this process dies.
    """
    lock = FileLock(path / ".lock", timeout=patience)
    try:
        lock.acquire()
    except Timeout as error:
        raise FolderLocked(
            f"Another process is writing {path}; wait for it, or stop it."
        ) from error
    except OSError as error:
        raise write_error(path, error) from error
    try:
        for leftover in path.glob(".*.partial"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def refuse_existing(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise `UsageError` unless a new run may be written at `path`.

    The path must be unused or empty, or hold a run while `overwrite` is set. Even then, the old
    run's folder must hold none of the new run's `inputs`, and no file of the user's.
    """
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / layout.RECORD).exists():
        raise UsageError(f"{path} already exists and is not a run. Choose another name.")
    if not overwrite:
        raise UsageError(
            f"The run {path.name} already exists. Choose another name, replace it with "
            "--overwrite, or continue its training with --resume."
        )
    for given in inputs:
        if is_within(given, path):
            raise UsageError(
                f"Overwriting {path.name} would delete {given}, which the new run is made from. "
                "Choose another name."
            )
    if others := other_files(path):
        raise UsageError(
            f"Overwriting {path.name} would delete {others[0]}, which is not one of the run's own "
            "files. Move it out, or choose another name."
        )


def other_files(path: Path) -> list[Path]:
    """Return the entries in a run's folder that are not the run's own, such as a user's notes."""
    entries = (entry for entry in sorted(path.iterdir()) if not is_stored_name(entry.name))
    return [entry for entry in entries if not re.fullmatch(r"\..*\.partial|\.DS_Store", entry.name)]


@contextmanager
def staged_folder(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden folder to fill, which is renamed to `path` when the block ends.

    If the block raises an error, the hidden folder is deleted and `path` is untouched.
    """
    refuse_existing(path, overwrite)
    draft = path.with_name(f".new-{uuid.uuid4().hex[:12]}")
    replaced = draft.with_name(draft.name.replace("new", "old"))
    try:
        draft.mkdir(parents=True)
        copy_permissions(path, draft)
        yield draft
        refuse_existing(path, overwrite)
        if (path / layout.RECORD).exists():
            with locked(path):
                pass
            path.rename(replaced)
        draft.replace(path)
        shutil.rmtree(replaced, ignore_errors=True)
    except OSError as error:
        refuse_existing(path, overwrite)
        raise write_error(path, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def start_run(path: Path, record: Mapping[str, Any], data: Dataset | None) -> RunWriter:
    """Write a new run's record, data and empty metrics into a folder, and return its writer."""
    about = {"data": data is not None} | ({"goal": data.goal} if data else {})
    writer = RunWriter(
        path, {"format": layout.FORMAT, **record, **about, "versions": {**_versions()}}
    )
    writer.record["steps"] = layout.steps_in(path)
    contents: dict[Path, bytes | str] = {path / layout.DATA: data.file_content()} if data else {}
    contents[path / layout.METRICS] = _as_csv([])
    write_together(contents | {path / layout.RECORD: json_text(writer.record)})
    return writer


def deduplicate_data(path: Path, other: Path) -> None:
    """Replace a run's data file with a hard link to that of the `other` run, if they are identical.

    Each run can still be moved or deleted by itself.
    """
    mine = path / layout.DATA
    theirs = other / layout.DATA
    link = path / ".link.partial"
    with suppress(OSError):
        if not mine.samefile(theirs) and mine.read_bytes() == theirs.read_bytes():
            os.link(theirs, link)
            link.replace(mine)


@cache
def _versions() -> dict[str, str]:
    versions = {}
    for package in ("interp", "torch", "numpy", "transformer-lens"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
