"""From a name or path, perhaps with `@STEP`, to what is stored there."""

from __future__ import annotations

import os
from pathlib import Path

from interp.errors import DamagedFile, UsageError, unknown
from interp.runs import layout
from interp.runs.layout import Folder
from interp.runs.run import Run
from interp.runs.study import Study

Name = str | os.PathLike[str]


def _holds_work(path: Path) -> bool:
    return os.path.isfile(path / layout.RECORD) or layout.holds_study(path)


def stored(root: Folder = None) -> list[Path]:
    """Every run and study in the run folder."""
    paths = layout.run_folder(root).glob("[!.]*")
    return sorted(path for path in paths if _holds_work(path))


def open_folder(path: Path) -> Run | Study:
    return Study(path) if layout.holds_study(path) else Run(path)


def find(name: Name, root: Folder = None) -> tuple[Run | Study, str | None]:
    """The run or study called `name`, and the text after its `@`, if any."""
    text, folder = os.fspath(name), layout.run_folder(root)
    before, _, after = text.rpartition("@")
    readings = [(text, None), (before, after)] if before else [(text, None)]
    places = [(p, step) for x, step in readings for p in (folder / x, Path(x).expanduser())]
    for path, step in places:
        if _holds_work(path):
            return open_folder(path), step
    for path, _step in places:
        if os.path.isfile(path / layout.METRICS) and layout.steps_in(path):
            raise DamagedFile(f"{path / layout.RECORD} is missing; restore it from a copy.")
        if os.path.isfile(path) and _holds_work(path.parent) and path.stem.startswith("step-"):
            return Run(path.parent), path.stem.removeprefix("step-")
        if os.path.isfile(path):
            raise UsageError(f"{path} is a file, not a run. `interp import` makes a run of it.")
    if names := [path.name for path in stored(root)]:
        raise unknown("run", before or text, names)
    raise UsageError(
        f"Unknown run {before or text!r}: there are no runs in {folder}. "
        "Make one with `interp demo`, or give the folder with --root."
    )


def find_run(name: Name | Run, root: Folder = None) -> tuple[Run, str | None]:
    found, step = (name, None) if isinstance(name, Run) else find(name, root)
    if isinstance(found, Study):
        raise UsageError(
            f"{found.name} is a study. Name one of its runs, in {found.path / 'runs'}."
        )
    return found, step


def load(name: Name, root: Folder = None) -> Run:
    """Open a run by its name in the run folder, or by its path."""
    run, step = find_run(name, root)
    if step is not None:
        raise UsageError(f"Load {run.name} whole, then ask for a step: run.model(step={step}).")
    return run


def load_study(name: Name, root: Folder = None) -> Study:
    """Open a study by its name in the run folder, or by its path."""
    found, _ = find(name, root)
    if isinstance(found, Run):
        raise UsageError(f"{found.name} is a single run; open it with interp.load.")
    return found
