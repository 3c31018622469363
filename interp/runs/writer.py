"""A stored run, for writing. One process at a time holds it."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from interp.errors import Interrupted, UsageError
from interp.outputs import is_stored_name, is_within
from interp.runs import layout
from interp.runs.events import History
from interp.storage import cannot_write, copy_permissions, write_json, write_tensors, write_whole
from interp.tasks.data import Dataset
from interp.text.delimited import numbers_to_csv


class Busy(Interrupted):
    """Another process is writing this run or study."""


class RunWriter:
    def __init__(self, path: Path, record: Mapping[str, Any]) -> None:
        self.path = path
        self.record = dict(record)

    def checkpoint(self, step: int, weights: Mapping[str, Tensor]) -> None:
        write_tensors(self.path / layout.checkpoint(step), weights)

    def metrics(self, history: History) -> None:
        columns = dict.fromkeys(["step", *(column for row in history for column in row)])
        write_whole(self.path / layout.METRICS, numbers_to_csv(list(columns), history))

    def update(self, **changes: Any) -> None:
        """Rewrite the record, with the checkpoints that are there now unless `steps` is given."""
        self.record |= {"steps": layout.steps_in(self.path)} | changes
        write_json(self.path / layout.RECORD, self.record)

    def keep_only(self, steps: set[int]) -> None:
        present = layout.steps_in(self.path)
        self.update(steps=[step for step in present if step in steps])
        for step in set(present) - steps:
            (self.path / layout.checkpoint(step)).unlink()
            (self.path / layout.optimiser(step)).unlink(missing_ok=True)


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[None]:
    """Hold a folder against other writers. The system lets go if this process dies."""
    lock = FileLock(path / ".lock", timeout=patience)
    try:
        lock.acquire()
    except Timeout as error:
        raise Busy(f"Another process is writing {path}; wait for it, or stop it.") from error
    except OSError as error:
        raise cannot_write(path, error) from error
    try:
        for leftover in path.glob(".*.partial"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def refuse_existing(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace a run unasked, or one whose folder holds an input or any other file."""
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
    """What a run's folder holds beside the run."""
    entries = (entry for entry in sorted(path.iterdir()) if not is_stored_name(entry.name))
    return [entry for entry in entries if not re.fullmatch(r"\..*\.partial|\.DS_Store", entry.name)]


@contextmanager
def staged(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """A hidden folder that becomes `path` if the block ends well, and vanishes if it doesn't."""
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
        raise cannot_write(path, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def start_run(path: Path, record: Mapping[str, Any], data: Dataset | None) -> RunWriter:
    """Fill an empty folder with all of a run but its checkpoints."""
    about = {"data": data is not None} | ({"goal": data.goal} if data else {})
    writer = RunWriter(path, {"format": layout.FORMAT, **record, **about, "versions": _versions()})
    if data is not None:
        data.save(path / layout.DATA)
    writer.metrics([])
    writer.update()
    return writer


def share_data(path: Path, other: Path) -> None:
    """Store two runs' identical data once. A hard link leaves each run whole if it is moved."""
    mine, theirs, link = path / layout.DATA, other / layout.DATA, path / ".link.partial"
    with suppress(OSError):
        if not mine.samefile(theirs) and mine.read_bytes() == theirs.read_bytes():
            os.link(theirs, link)
            link.replace(mine)


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("interp", "torch", "numpy", "transformer-lens"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
