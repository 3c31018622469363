"""Finds and opens what a name such as `run42`, `run42@256` or `STUDY/seed=3` refers to."""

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
from interp.runs.pretrained import FolderSeries, series_in_folder
from interp.runs.run import Run
from interp.runs.series import Series, Steps
from interp.runs.study import Study

Name = str | os.PathLike[str]
"""The name of a run or study in the run folder, or its path."""
Source = Name | Series | Study | Module | Network | Mapping[int, Module | Network]
"""What an analysis takes: a run, a study, the name of one, any series, a model, or
`{step: model}`."""
_WARNING_REGISTRY: dict[Any, Any] = {}
"""The registry that lets `warn_explicit` show the note about the example run only once."""


def _holds_run_or_study(path: Path) -> bool:
    return os.path.isfile(path / layout.RECORD) or layout.holds_study(path)


def stored_folders(root: Folder = None) -> list[Path]:
    """Return the sorted paths of all the runs and studies in the run folder."""
    paths = layout.run_folder(root).glob("[!.]*")
    return sorted(path for path in paths if _holds_run_or_study(path))


def open_folder(path: Path) -> Run | Study:
    """Open the run or study at `path`. A run within a study is given its labels."""
    if layout.holds_study(path):
        return Study(path)
    study = path.resolve().parent.parent
    labels = None
    with suppress(DamagedFile):
        members = Study(study).members if os.path.isfile(study / layout.STUDY) else []
        labels = next((one.labels for one in members if one.path == path.resolve()), None)
    return Run(path, labels)


def find_run_or_study(name: Name, root: Folder = None) -> tuple[Run | Study, str | None]:
    """Return the run or study called `name`, and the text after the name's `@`, if any."""
    found, step = find_source(name, root)
    if isinstance(found, FolderSeries):
        raise UsageError(
            f"{found.name} is a Hugging Face folder, not a run. Analyses and reports take it as it "
            "is, and interp.pretrained opens it."
        )
    return found, step


def find_source(name: Name, root: Folder = None) -> tuple[Run | Study | FolderSeries, str | None]:
    """Return the run, study or Hugging Face folder called `name`, and any text after its `@`.

    The name is looked up in the run folder first, and then as a path. It may also select a study's
    run by its labels, be the file of one checkpoint, or be the example run.
    """
    text = os.fspath(name)
    folder = layout.run_folder(root)
    before, _, after = text.rpartition("@")
    interpretations = [(text, None), (before, after)] if before else [(text, None)]
    candidates = [
        (p, step) for x, step in interpretations for p in (folder / x, Path(os.path.expanduser(x)))
    ]
    for path, step in candidates:
        if _holds_run_or_study(path):
            return open_folder(path), step
    for path, step in candidates:
        if series := series_in_folder(path):
            return series, step
    for path, step in reversed(candidates):
        # The labels may contain a slash, since the name of an arm may.
        study = next((folder for folder in path.parents if layout.holds_study(folder)), None)
        if study and "=" in (labels := path.relative_to(study).as_posix()):
            return Study(study)[labels], step
    for path, _step in candidates:
        if os.path.isfile(path / layout.METRICS) and layout.steps_in(path):
            raise DamagedFile(f"{path / layout.RECORD} is missing; restore it from a copy.")
        if (
            os.path.isfile(path)
            and _holds_run_or_study(path.parent)
            and path.stem.startswith("step-")
        ):
            return Run(path.parent), path.stem.removeprefix("step-")
        if trainer_folder.has_trainer_state(path):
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
        warnings.warn_explicit(message, InterpNote, "interp", 0, registry=_WARNING_REGISTRY)
        return Run(_example_folder()), after if before else None
    if names := [path.name for path in stored_folders(root)]:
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
    """Open any source as a series or a study, and return it with the steps that were asked for.

    The steps are `step` if that is given. Otherwise they are those after the name's `@`, or the
    series' `default_steps`.
    """
    if isinstance(source, str | os.PathLike):
        found, steps_in_name = find_source(source, root)
        return found, steps_in_name if step is None else step
    opened = source if isinstance(source, Series | Study) else InMemory(source)
    return opened, opened.default_steps if step is None and isinstance(opened, Series) else step


def each_series(source: Series | Study) -> Iterator[tuple[dict[str, Any], Series]]:
    """Yield each finished run of a study with its labels.

    A series yields itself, with no labels.
    """
    if isinstance(source, Study):
        return ((run.labels, run) for run in source)
    return iter([({}, source)])


def find_run(name: Name | Run, root: Folder = None) -> tuple[Run, str | None]:
    """Return the run called `name`, and any text after its `@`. A study is refused."""
    found, step = (name, None) if isinstance(name, Run) else find_run_or_study(name, root)
    if isinstance(found, Study):
        raise UsageError(
            f"{found.name} is a study. Name one of its runs, as in {found.name}/seed=0."
        )
    return found, step


@hide_traceback
def load(name: Name, root: Folder = None) -> Run:
    """Open a stored run.

    Args:
        name: The run's name in the run folder, or its path. A run in a study is named as in
            `STUDY/seed=3,task.ratio=0.9`, with as many labels as it takes to identify it.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
    """
    run, step = find_run(name, root)
    if step is not None:
        raise UsageError(f"Load {run.name} whole, then ask for a step: run.model(step={step}).")
    return run


@hide_traceback
def load_study(name: Name, root: Folder = None) -> Study:
    """Open a stored study.

    Args:
        name: The study's name in the run folder, or its path.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
    """
    found, _ = find_run_or_study(name, root)
    if isinstance(found, Run):
        raise UsageError(f"{found.name} is a single run; open it with interp.load.")
    return found
