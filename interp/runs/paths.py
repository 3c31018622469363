"""How a run names the user's files without showing where they lie, and finds them again."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_FOLDERS = re.compile(
    r"""(?<![^\s=('"\[])(?:[A-Z]:)?(?:[/\\](?! )[^/\\\n:,'"]+(?<! ))+[/\\](?=\S)"""
)


def portable(file: Path, run: Path | None) -> str:
    """`file` from the project's folder: that which also holds `run`, or else the current one.

    A file that lies in neither keeps only its name.
    """
    shared = [folder for folder in run.resolve().parents if len(folder.parts) > 2] if run else []
    for folder in (*shared, Path.cwd()):
        if folder in file.parents and folder not in Path.home().parents:
            return file.relative_to(folder).as_posix()
    return file.name


def candidates(stored: str, run: Path) -> Iterator[Path]:
    """What exists where `portable`'s text may lead, or the whole path that an older run holds."""
    path = Path(stored)
    folders = dict.fromkeys([*run.resolve().parents, Path.cwd()])
    # Of a whole path, only the end still holds once the project has moved.
    starts = range(1, len(path.parts)) if path.is_absolute() else [0]
    places = [folder.joinpath(*path.parts[start:]) for start in starts for folder in folders]
    places += [Path(path.name).resolve()]
    return (place for place in dict.fromkeys(places) if os.path.exists(place))


def without_paths(value: Any) -> Any:
    """Settings or a message, with each absolute path cut down to its last part."""
    if isinstance(value, Mapping):
        return {key: without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if os.path.isabs(value) and ", line " not in value and not value.endswith("."):
        return Path(value).name or value
    return _FOLDERS.sub("", value)


def short_labels(labels: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Labels in which an absolute path keeps only what tells it from the others."""
    values = {value for row in labels for value in row.values() if isinstance(value, str)}
    paths = [Path(value) for value in values if os.path.isabs(value)]
    short = {}
    for value in filter(os.path.isabs, values):
        namesakes = [path.parent for path in paths if path.name == Path(value).name]
        short[value] = os.path.relpath(value, os.path.commonpath(namesakes))
    return [{k: short.get(v, v) if isinstance(v, str) else v for k, v in r.items()} for r in labels]
