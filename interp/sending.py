"""Sends a function to a worker, together with the files that it reads if the two share no disk.

The worker copies the files into a scratch folder, each under its whole original path. Wherever the
function holds the path of such a file, it gets the path of the copy.
"""

from __future__ import annotations

import io
import os
import pickle
import re
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

import cloudpickle

from interp.plugins import is_users_module

Files = Mapping[Path, Path]
"""The paths at which a worker is to find files or folders, each with the path of its original.

A folder's path is redirected too, but only those of its files that are listed are copied.
"""
_worker_thread = threading.local()


def pickled(function: Callable[..., Any], files: Files) -> bytes:
    """Pickle a function with copies of the user's modules, which a worker may lack."""
    with ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and module.__name__ == name
            if is_plain and name not in registered and is_users_module(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        buffer = io.BytesIO()
        (_PathPickler(buffer, files) if files else cloudpickle.Pickler(buffer)).dump(function)
    # The ending tells a worker that this is a new function, whose files may have been edited.
    return buffer.getvalue() + uuid.uuid4().bytes


class _PathPickler(cloudpickle.Pickler):
    """Marks the paths of the `files`, so that a worker can point them at its copies."""

    def __init__(self, buffer: io.BytesIO, files: Files) -> None:
        super().__init__(buffer)
        self._paths = {_in_scratch(path): source for path, source in files.items()}

    def persistent_id(self, value: Any) -> bytes | None:
        if isinstance(value, PurePath) and _in_scratch(value) in self._paths:
            return os.fsencode(f"Path {_in_scratch(value)}")
        if type(value) is str and (os.path.isabs(value) or os.path.splitext(value)[1]):
            # `FILE.py:Name` and `RUN@STEP` keep their ending.
            for file in (value, re.sub(r"[:@]\w+\Z", "", value)):
                source = self._paths.get(_in_scratch(file))
                # A plain word, or a folder's name such as a run's, is not taken for a path.
                if source and (os.path.isabs(file) or source.is_file()):
                    return os.fsencode(f"str {_in_scratch(file)}{value.removeprefix(file)}")
        return None


def _in_scratch(path: str | PurePath) -> str:
    """Return where a file's copy lies within a worker's scratch folder."""
    return "/".join(PurePath(os.path.abspath(os.path.expanduser(path))).parts[1:])


class Call:
    """The arguments of one call in a worker, and the content of the files that it reads."""

    def __init__(self, arguments: tuple[Any, ...], files: Files) -> None:
        self._arguments = arguments
        self._has_files = bool(files)
        # A file that has been deleted is left out, and the function then finds it missing.
        self._contents = {
            _in_scratch(path): source.read_bytes()
            for path, source in files.items()
            if source.is_file()
        }

    def run(self, function: bytes) -> Any:
        """Call the pickled `function`. A worker keeps the latest, with all that it remembers."""
        own = _worker_thread
        if not hasattr(own, "scratch"):
            own.scratch = Path(tempfile.gettempdir(), f"interp-{uuid.uuid4().hex}").resolve()
            own.pickled = None
        if self._has_files:
            own.scratch.mkdir(mode=0o700)
        try:
            for name, content in self._contents.items():
                (own.scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (own.scratch / name).write_bytes(content)
            if own.pickled != function:
                own.function = _PathUnpickler(function, own.scratch).load()
                own.pickled = function
            return own.function(*self._arguments)
        finally:
            shutil.rmtree(own.scratch, ignore_errors=True)


class _PathUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, scratch: Path) -> None:
        super().__init__(io.BytesIO(content))
        self._scratch = scratch

    def persistent_load(self, marked: bytes) -> Path | str:
        kind, _, path = os.fsdecode(marked).partition(" ")
        return self._scratch / path if kind == "Path" else str(self._scratch / path)
