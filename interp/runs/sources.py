"""What a run was made from: its task's files, and its donor or the parent of its fork."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.config import Settings
from interp.digests import tensor_digest
from interp.errors import InterpWarning, UsageError
from interp.plugins import is_plugin, split_plugin
from interp.runs import layout
from interp.runs.locate import find_run, stored
from interp.runs.paths import candidates, portable
from interp.runs.pretrained import InFolder
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.study import Study
from interp.storage import checksum
from interp.tasks.registry import class_and_plugin, with_files


def stored_task(
    settings: Mapping[str, Any], files: Mapping[str, Path], run: Path | None
) -> Settings:
    """The `task.*` settings as the run at `run` keeps them, with no absolute path."""
    return with_files(settings, {key: Path(portable(file, run)) for key, file in files.items()})


def located_task(run: Run, given: Mapping[str, Any], may_differ: bool = False) -> Settings:
    """The run's `task.*` settings and then those `given`, with its files where they are now."""
    settings = run.config["task"] | dict(given)
    if is_plugin(run.task_name) and "name" not in given:
        file, member = split_plugin(run.task_name)
        settings["name"] = f"{_located(run, 'name', str(file), may_differ)}:{member}"
    for key in class_and_plugin(str(settings["name"]))[0].files:
        if settings.get(key) and key not in given:
            settings[key] = str(_located(run, key, settings[key], may_differ))
    return settings


def _located(run: Run, key: str, file: str, may_differ: bool) -> Path:
    recorded = run.record["checksums"].get(f"task.{key}")
    places, name = list(candidates(file, run.path)), Path(file).name
    for place in places:
        if recorded in (None, checksum(place)):
            return place
    member = f":{run.task_name.rpartition(':')[2]}" if key == "name" else ""
    option = f"--set task.{key}=FOLDER/{name}{member}"
    if not places:
        also = f", or with --task FOLDER/{name}{member} in training" if member else ""
        raise UsageError(
            f"{run.name} needs {name}, which can't be found. Give it with {option}{also}."
        )
    changed = f"{places[0]} has changed since {run.name} began"
    if not may_differ:
        raise UsageError(f"{changed}. Restore it, or give the original with {option}.")
    warnings.warn(f"{changed}; it is used as it is now.", InterpWarning, stacklevel=2)
    return places[0]


def task_inputs(source: Series | Study) -> Iterator[Path]:
    """The files that a run's task names, as far as they are found. No task code is run."""
    if isinstance(source, InFolder):
        yield from filter(Path.exists, source.files())
    if not isinstance(source, Run | Study):
        return
    cells = {} if isinstance(source, Run) else {m.path.name[:10]: m for m in source.finished}
    for run in [source] if isinstance(source, Run) else _opened([m.path for m in cells.values()]):
        # An imported run has no checksums to say which settings name files, so any of them may.
        settings = {key: value for key, value in run.config["task"].items() if key != "name"}
        for key, file in [*settings.items(), *(("", one) for one in run.record.get("opened", ()))]:
            may_be_folder = key == "file" or f"task.{key}" in run.record["checksums"]
            for place in candidates(file, run.path) if file and isinstance(file, str) else ():
                yield from _files_at(place, may_be_folder)


def _files_at(place: Path, may_be_folder: bool) -> list[Path]:
    if place.is_file():
        return [place]
    return list(place.iterdir()) if may_be_folder and place.is_dir() else []


def start_kind(run: Run) -> str:
    return "fork" if "fork" in run.lineage else "donor"


def began_from(run: Run, source: Run, step: int) -> bool:
    """Whether `run` began from these weights. For a run that didn't record them, any will do."""
    recorded = run.record.get("start_weights")
    return step in source.steps and recorded in (None, tensor_digest(source.weights(step)))


def find_start(run: Run) -> Run | None:
    """The donor or parent, by its weights: where it was, or in the run folder under any name."""
    renamed = [path for root in _roots(run) for path in stored(root)]
    others = _opened(renamed if "start_weights" in run.record else [])
    for sources in (namesakes(run), others):
        for source in sources:
            is_itself = source.path.resolve() == run.path.resolve()
            if not is_itself and _held_the_start(run, source):
                return source
    return None


def _held_the_start(run: Run, source: Run) -> bool:
    # Another fork from the same step begins with the same weights, but is not their source.
    is_sibling = source.lineage.get("fork") and source.lineage["step"] == run.lineage["step"]
    with suppress(UsageError):
        return not is_sibling and began_from(run, source, run.lineage["step"])
    return False


def namesakes(run: Run) -> Iterator[Run]:
    """The runs that now stand where the donor or parent did, whatever they hold."""
    kind = start_kind(run)
    text, name = str(run.config["start"][kind]), run.lineage[kind]
    places = [*candidates(text.rpartition("@")[0] or text, run.path)]
    return _opened([*places, *(root / name for root in _roots(run))])


def _roots(run: Run) -> list[Path]:
    """The run's own folder, and for a study's run also the donors' and the study's."""
    folder = run.path.resolve().parent
    if not layout.holds_study(folder.parent):
        return [folder]
    return [folder, folder.parent / "donors", folder.parent.parent]


def _opened(paths: list[Path]) -> Iterator[Run]:
    for path in paths:
        with suppress(UsageError):
            yield find_run(path.resolve())[0]
