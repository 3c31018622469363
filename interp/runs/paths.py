"""Shortens the paths that a run stores, and finds their files again.

A run holds no absolute path, so that it can be moved or shared without revealing where it was.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_ABSOLUTE_FOLDER = re.compile(
    r"""(?<![^\s=('"\[])(?:[A-Z]:)?(?:[/\\](?! )[^/\\\n:,'"]+(?<! ))+[/\\](?=\S)"""
)
"""Matches the folder part of an absolute path within a message."""


def portable_path(file: Path, run: Path | None) -> str:
    """Return the path of `file` relative to the project's folder, for storing in the run at `run`.

    The project's folder is the nearest one that holds both the file and the run, or else the
    working directory. A file outside both keeps only its name.
    """
    shared = [folder for folder in run.resolve().parents if len(folder.parts) > 2] if run else []
    for folder in (*shared, Path.cwd()):
        if folder in file.parents and folder not in Path.home().parents:
            return file.relative_to(folder).as_posix()
    return file.name


def candidate_paths(stored: str, run: Path) -> Iterator[Path]:
    """Yield the existing paths that a path stored in the run at `run` may refer to.

    `stored` is a result of `portable_path`, or an absolute path from an older release.
    """
    path = Path(stored)
    folders = dict.fromkeys([*run.resolve().parents, Path.cwd()])
    # If the project has moved, only the end of an absolute path is still valid.
    starts = range(1, len(path.parts)) if path.is_absolute() else [0]
    paths = [folder.joinpath(*path.parts[start:]) for start in starts for folder in folders]
    paths += [Path(path.name).resolve()]
    return (found for found in dict.fromkeys(paths) if os.path.exists(found))


def without_paths(value: Any) -> Any:
    """Return a message or nested settings, with each absolute path cut down to its last part."""
    if isinstance(value, Mapping):
        return {key: without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if os.path.isabs(value) and ", line " not in value and not value.endswith("."):
        return Path(value).name or value
    return _ABSOLUTE_FOLDER.sub("", value)


def short_labels(labels: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the labels of a study's runs, with absolute paths shortened.

    A path keeps its file name, and as many folders as distinguish it from others of that name.
    """
    values = {value for row in labels for value in row.values() if isinstance(value, str)}
    paths = [Path(value) for value in values if os.path.isabs(value)]
    short = {}
    for value in filter(os.path.isabs, values):
        folders = [path.parent for path in paths if path.name == Path(value).name]
        short[value] = os.path.relpath(value, os.path.commonpath(folders))
    return [{k: short.get(v, v) if isinstance(v, str) else v for k, v in r.items()} for r in labels]
