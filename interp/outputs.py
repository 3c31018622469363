"""Writing the files that a user asks for, without overwriting an input or a run's own file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from interp.errors import UsageError
from interp.storage import write_atomically

# These are the names in `runs/layout.py`. Case is ignored, as it is on many disks.
_RECORDS = ("run.json", "study.json")
_STORED = re.compile(
    r"(run|study|outcomes|branches)\.json|metrics\.csv|\.lock"
    r"|(data|state|(step|optimiser)-\d+)\.safetensors",
    re.IGNORECASE,
)
_WRITTEN_BY_HAND = (".py", ".toml")


def is_stored_name(name: str) -> bool:
    """Return whether a run or a study uses this name for one of its own files."""
    return bool(_STORED.fullmatch(name))


def files_among(values: Iterable[object]) -> tuple[Path, ...]:
    """Return the real paths of those `values` that name existing files."""
    texts = (os.path.expanduser(value) for value in values if isinstance(value, str | os.PathLike))
    return tuple(_real(text) for text in texts if os.path.isfile(text))


def is_within(path: Path, place: Path) -> bool:
    """Return whether `path` is `place` or lies inside it, following any links."""
    return any(_are_same(step, place) for step in (_real(path), *_real(path).parents))


def check_outputs(
    outputs: Iterable[str | Path | None],
    inputs: Iterable[Path] = (),
    stores: Iterable[Path] = (),
    new_run: Path | None = None,
) -> None:
    """Refuse outputs that would overwrite one another, an input, or a file of any run or study.

    Hard links to a run's files are looked for in the folders `stores`. `new_run` is the folder of a
    run that is about to be created.
    """
    paths = [Path(path) for path in outputs if path]
    inputs = list(inputs)
    stores = list(stores)
    for index, path in enumerate(paths):
        if os.path.isdir(path):
            raise UsageError(f"{path} is a folder; name a file.")
        if os.path.exists(path) and not os.path.isfile(path):
            continue  # Writing to a device or a pipe overwrites nothing.
        if os.path.isfile(path) and not os.access(path, os.W_OK):
            raise UsageError(f"{path} is read-only. Make it writable, or choose another name.")
        if any(_are_same(path, other) for other in paths[:index]):
            raise UsageError(
                f"Two outputs would both be written to {path}. Give each its own name."
            )
        if _is_input(path, inputs):
            raise UsageError(f"{path} is an input, and would be replaced. Choose another name.")
        if _is_stored(path, stores, new_run):
            raise UsageError(
                f"{path} is where a run or a study keeps a file of its own. Choose another name."
            )


def write_output(path: str | Path, content: bytes | str, inputs: Iterable[Path] = ()) -> None:
    """Write a user's output file atomically, after checking it with `check_outputs`."""
    check_outputs([path], inputs)
    write_atomically(Path(path), content)


def _is_input(path: Path, inputs: list[Path]) -> bool:
    if not os.path.isfile(path):
        return False
    # We write neither Python nor TOML, so such a file is a user's task, probe or study.
    return _real(path).suffix.lower() in _WRITTEN_BY_HAND or any(
        is_within(path, given) for given in inputs
    )


def _is_stored(path: Path, stores: list[Path], new_run: Path | None) -> bool:
    """Return whether `path` is, or is a link to, one of the files of a run or a study."""
    real = _real(path)
    if real.name.lower() in _RECORDS:
        return True
    if is_stored_name(real.name):
        has_record = any(os.path.isfile(real.with_name(name)) for name in _RECORDS)
        if has_record or (new_run and _are_same(real.parent, new_run)):
            return True
    if not os.path.isfile(real) or real.stat().st_nlink == 1:
        return False
    records = (file for store in stores for name in _RECORDS for file in store.rglob(name))
    kept = (file for record in records for file in record.parent.iterdir())
    return any(is_stored_name(file.name) and _are_same(real, file) for file in kept)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _are_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return _real(first) == _real(second)
