"""From a name or path, perhaps with `@STEP`, to what is stored there."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch.nn import Module

from interp.errors import DamagedFile, InterpNote, UsageError, hide_traceback, unknown
from interp.models.network import Network
from interp.runs import layout, trainer_folder
from interp.runs.in_memory import InMemory
from interp.runs.layout import Folder
from interp.runs.pretrained import InFolder, in_place
from interp.runs.run import Run
from interp.runs.series import Series, Steps
from interp.runs.study import Study

Name = str | os.PathLike[str]
Source = Name | Series | Study | Module | Network | Mapping[int, Module | Network]
"""What an analysis takes: a run, a study, their name, any series, a model, or `{step: model}`."""
_NOTED: dict[Any, Any] = {}
"""Lets Python show the note on the example once. It belongs to no line of code."""


def _holds_work(path: Path) -> bool:
    return os.path.isfile(path / layout.RECORD) or layout.holds_study(path)


def stored(root: Folder = None) -> list[Path]:
    """Every run and study in the run folder."""
    paths = layout.run_folder(root).glob("[!.]*")
    return sorted(path for path in paths if _holds_work(path))


def open_folder(path: Path) -> Run | Study:
    """A study's run gets its labels, and so a title that says its settings."""
    if layout.holds_study(path):
        return Study(path)
    study, labels = path.resolve().parent.parent, None
    with suppress(DamagedFile):
        members = Study(study).members if os.path.isfile(study / layout.STUDY) else []
        labels = next((one.labels for one in members if one.path == path.resolve()), None)
    return Run(path, labels)


def find(name: Name, root: Folder = None) -> tuple[Run | Study, str | None]:
    """The run or study called `name`, and the text after its `@`, if any."""
    found, step = find_source(name, root)
    if isinstance(found, InFolder):
        raise UsageError(
            f"{found.name} is a Hugging Face folder, not a run. Analyses and reports take it as it "
            "is, and interp.pretrained opens it."
        )
    return found, step


def find_source(name: Name, root: Folder = None) -> tuple[Run | Study | InFolder, str | None]:
    """The same, or a Hugging Face folder."""
    text, folder = os.fspath(name), layout.run_folder(root)
    before, _, after = text.rpartition("@")
    readings = [(text, None), (before, after)] if before else [(text, None)]
    places = [(p, step) for x, step in readings for p in (folder / x, Path(os.path.expanduser(x)))]
    for path, step in places:
        if _holds_work(path):
            return open_folder(path), step
    for path, step in places:
        if series := in_place(path):
            return series, step
    for path, step in reversed(places):
        # The labels may hold a slash themselves, as the name of an arm may.
        study = next((folder for folder in path.parents if layout.holds_study(folder)), None)
        if study and "=" in (labels := path.relative_to(study).as_posix()):
            return Study(study)[labels], step
    for path, _step in places:
        if os.path.isfile(path / layout.METRICS) and layout.steps_in(path):
            raise DamagedFile(f"{path / layout.RECORD} is missing; restore it from a copy.")
        if os.path.isfile(path) and _holds_work(path.parent) and path.stem.startswith("step-"):
            return Run(path.parent), path.stem.removeprefix("step-")
        if trainer_folder.was_begun(path):
            raise UsageError(
                f"{path} holds no whole model: a config.json beside model.safetensors or "
                "pytorch_model.bin, or their shards. Save it with save_pretrained."
            )
        if os.path.isfile(path):
            raise UsageError(f"{path} is a file, not a run. `interp import` makes a run of it.")
    if (before or text) == layout.EXAMPLE and folder.resolve() == layout.run_folder().resolve():
        message = (
            f"{layout.EXAMPLE} is the example that comes with interp; {folder} has no such run."
        )
        warnings.warn_explicit(message, InterpNote, "interp", 0, registry=_NOTED)
        return Run(_example_folder()), after if before else None
    if names := [path.name for path in stored(root)]:
        raise unknown("run", before or text, names)
    raise UsageError(
        f"Unknown run {before or text!r}: there are no runs in {folder}. "
        f"Try the example, {layout.EXAMPLE}; make one with `interp demo`; or give --root."
    )


def _example_folder() -> Path:
    """Return the folder of the example run, which in a checkout is reached through a link."""
    link = Path(__file__).parent.parent / "examples" / layout.EXAMPLE
    # Where Git can't make links, as on Windows, it writes a text file that holds the link's target.
    return (link.parent / link.read_text(encoding="utf-8")).resolve() if link.is_file() else link


def open_source(
    source: Source, step: Steps = None, root: Folder = None
) -> tuple[Series | Study, Steps]:
    """Any source as a series or a study, with the steps asked for.

    Those are `step`; else the ones after `@`; else the series' default.
    """
    if isinstance(source, str | os.PathLike):
        stored_there, after_the_name = find_source(source, root)
        return stored_there, after_the_name if step is None else step
    opened = source if isinstance(source, Series | Study) else InMemory(source)
    return opened, opened.default_steps if step is None and isinstance(opened, Series) else step


def each_series(source: Series | Study) -> Iterator[tuple[dict[str, Any], Series]]:
    """A study's finished runs with their labels, or the one series with none."""
    if isinstance(source, Study):
        return ((run.labels, run) for run in source)
    return iter([({}, source)])


def find_run(name: Name | Run, root: Folder = None) -> tuple[Run, str | None]:
    found, step = (name, None) if isinstance(name, Run) else find(name, root)
    if isinstance(found, Study):
        raise UsageError(
            f"{found.name} is a study. Name one of its runs, as in {found.name}/seed=0."
        )
    return found, step


@hide_traceback
def load(name: Name, root: Folder = None) -> Run:
    """Open a run.

    Args:
        name: Its name in the run folder, or its path. A study's is `STUDY/seed=3,task.ratio=0.9`,
            with only the keys that single it out.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    run, step = find_run(name, root)
    if step is not None:
        raise UsageError(f"Load {run.name} whole, then ask for a step: run.model(step={step}).")
    return run


@hide_traceback
def load_study(name: Name, root: Folder = None) -> Study:
    """Open a study.

    Args:
        name: Its name in the run folder, or its path.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    found, _ = find(name, root)
    if isinstance(found, Run):
        raise UsageError(f"{found.name} is a single run; open it with interp.load.")
    return found
