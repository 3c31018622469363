"""Finds what a run was made from: its task's files, and the run that it started from.

A run starts from another if it is a fork of a parent, or takes components from a donor.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.config import Settings, flattened
from interp.digests import tensor_digest
from interp.errors import InterpWarning, UsageError
from interp.plugins import is_plugin, split_plugin
from interp.runs import layout
from interp.runs.locate import find_run, stored_folders
from interp.runs.paths import candidate_paths, portable_path
from interp.runs.pretrained import FolderSeries
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.study import Study
from interp.storage import checksum
from interp.tasks.registry import load_task_class, with_file_paths


def portable_task_settings(
    settings: Mapping[str, Any], files: Mapping[str, Path], run: Path | None
) -> Settings:
    """Return the `task.*` settings to store in the run at `run`, with `files` as relative paths."""
    return with_file_paths(
        settings, {key: Path(portable_path(file, run)) for key, file in files.items()}
    )


def located_task_settings(run: Run, given: Mapping[str, Any], may_differ: bool = False) -> Settings:
    """Return the run's `task.*` settings, with the paths at which their files are now.

    Settings in `given` override the stored ones. A file whose content has changed raises
    `UsageError`, or with `may_differ` gives a warning.
    """
    settings = run.config["task"] | dict(given)
    if is_plugin(run.task_name) and "name" not in given:
        file, member = split_plugin(run.task_name)
        settings["name"] = f"{_locate_file(run, 'task.name', str(file), may_differ)}:{member}"
    for key in load_task_class(str(settings["name"]))[0].files:
        if settings.get(key) and key not in given:
            settings[key] = str(_locate_file(run, f"task.{key}", settings[key], may_differ))
    return settings


def located_optimiser(run: Run, may_differ: bool = False) -> Settings:
    """Return `train.optimiser` with the present path of its file, if it is the user's own."""
    if not is_plugin(name := run.config.get("train", {}).get("optimiser", "")):
        return {}
    file, member = split_plugin(name)
    path = _locate_file(run, "train.optimiser", str(file), may_differ)
    return {"train.optimiser": f"{path}:{member}"}


def portable_optimiser(setting: str, run: Path) -> str:
    """Return `train.optimiser` as the run at `run` stores it, with no absolute path."""
    if not is_plugin(setting):
        return setting
    file, member = split_plugin(setting)
    return f"{portable_path(file, run)}:{member}"


def _locate_file(run: Run, key: str, file: str, may_differ: bool) -> Path:
    """Return the present path of the `file` that the setting `key` names."""
    recorded = run.record["checksums"].get(key)
    paths = list(candidate_paths(file, run.path))
    name = Path(file).name
    for path in paths:
        if recorded in (None, checksum(path)):
            return path
    is_code = key in ("task.name", "train.optimiser")
    member = f":{flattened(run.config)[key].rpartition(':')[2]}" if is_code else ""
    option = f"--set {key}=FOLDER/{name}{member}"
    if not paths:
        also = f", or with --task FOLDER/{name}{member} in training" if key == "task.name" else ""
        raise UsageError(
            f"{run.name} needs {name}, which can't be found. Give it with {option}{also}."
        )
    changed = f"{paths[0]} has changed since {run.name} began"
    if not may_differ:
        raise UsageError(f"{changed}. Restore it, or give the original with {option}.")
    warnings.warn(f"{changed}; it is used as it is now.", InterpWarning, stacklevel=2)
    return paths[0]


def task_inputs(source: Series | Study) -> Iterator[Path]:
    """Yield the files that a series or study was made from, so that no output replaces one.

    These are the files named by a run's task, as far as they can be found, or the files of a
    Hugging Face folder. No task code is run.
    """
    if isinstance(source, FolderSeries):
        yield from filter(Path.exists, source.files())
    if not isinstance(source, Run | Study):
        return
    cells = {} if isinstance(source, Run) else {m.path.name[:10]: m for m in source.finished}
    for run in (
        [source] if isinstance(source, Run) else _readable_runs([m.path for m in cells.values()])
    ):
        # An imported run has no checksums to say which settings name files, so any of them may.
        settings = {key: value for key, value in run.config["task"].items() if key != "name"}
        for key, file in [*settings.items(), *(("", one) for one in run.record.get("opened", ()))]:
            may_be_folder = key == "file" or f"task.{key}" in run.record["checksums"]
            for path in candidate_paths(file, run.path) if file and isinstance(file, str) else ():
                yield from _files_at(path, may_be_folder)


def _files_at(path: Path, may_be_folder: bool) -> list[Path]:
    if path.is_file():
        return [path]
    return list(path.iterdir()) if may_be_folder and path.is_dir() else []


def start_kind(run: Run) -> str:
    """Return `fork` if the run was forked from a parent, and otherwise `donor`."""
    return "fork" if "fork" in run.lineage else "donor"


def began_from(run: Run, source: Run, step: int) -> bool:
    """Whether `run` started from the weights that `source` has at `step`.

    If `run` recorded no digest of those weights, it is enough that `source` has the step.
    """
    recorded = run.record.get("start_weights")
    return step in source.steps and recorded in (None, tensor_digest(source.weights(step)))


def find_start(run: Run) -> Run | None:
    """Return the run's donor or parent, or None if that can't be found.

    It is recognised by its weights, either at its recorded path or under any name in the run
    folder.
    """
    renamed = [path for root in _search_folders(run) for path in stored_folders(root)]
    others = _readable_runs(renamed if "start_weights" in run.record else [])
    for sources in (runs_named_as_start(run), others):
        for source in sources:
            is_itself = source.path.resolve() == run.path.resolve()
            if not is_itself and _is_start_of(run, source):
                return source
    return None


def _is_start_of(run: Run, source: Run) -> bool:
    # Another fork from the same step has the same weights there, but is not the parent.
    is_sibling = source.lineage.get("fork") and source.lineage["step"] == run.lineage["step"]
    with suppress(UsageError):
        return not is_sibling and began_from(run, source, run.lineage["step"])
    return False


def runs_named_as_start(run: Run) -> Iterator[Run]:
    """Yield the runs that now have the donor's or parent's path or name, whatever their weights."""
    kind = start_kind(run)
    text = str(run.config["start"][kind])
    name = run.lineage[kind]
    paths = [*candidate_paths(text.rpartition("@")[0] or text, run.path)]
    return _readable_runs([*paths, *(root / name for root in _search_folders(run))])


def _search_folders(run: Run) -> list[Path]:
    """Return the folders in which to look for a run's donor or parent.

    These are the folder that holds the run, and for a study's run also the study's `donors` and the
    run folder.
    """
    folder = run.path.resolve().parent
    if not layout.holds_study(folder.parent):
        return [folder]
    return [folder, folder.parent / "donors", folder.parent.parent]


def _readable_runs(paths: list[Path]) -> Iterator[Run]:
    """Yield the runs at `paths`, skipping any path that doesn't open as a run."""
    for path in paths:
        with suppress(UsageError):
            yield find_run(path.resolve())[0]
