"""Sends a function to a worker, together with the files that it reads if the two share no disk.

The worker copies the files into a scratch folder, each under its whole original path. Wherever the
function holds a `Path` of such a file, it gets the path of the copy. Text is never changed.
"""

from __future__ import annotations

import io
import os
import pickle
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
"""Maps each path that a function uses to the local file whose content a worker should find there.

A folder's path is redirected too, but only those of its files that are listed are copied.
"""
_worker_thread = threading.local()


def packed(function: Callable[..., Any], files: Files) -> bytes:
    """Pickle a function with its `files`, and with the user's modules, which a worker may lack."""
    buffer = io.BytesIO()
    # None marks a folder or a deleted file. Its path is redirected, but nothing is written there.
    contents = {
        _in_scratch(path): source.read_bytes() if source.is_file() else None
        for path, source in files.items()
    }
    pickle.dump(contents, buffer)
    with ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and module.__name__ == name
            if is_plain and name not in registered and is_users_module(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        (_PathPickler(buffer, files) if files else cloudpickle.Pickler(buffer)).dump(function)
    # A worker reuses a function while its package is unchanged. Random bytes make each package
    # unique, so that nothing cached in the function outlives an edit to a file.
    return buffer.getvalue() + uuid.uuid4().bytes


def call(package: bytes, *arguments: Any) -> Any:
    """In a worker, call the function that `packed` put into `package`.

    The worker keeps the unpickled function for its next call, so that values cached in it are
    reused. The copies of the files exist only during a call.
    """
    own = _worker_thread
    if not hasattr(own, "scratch"):
        own.scratch = Path(tempfile.gettempdir(), f"interp-{uuid.uuid4().hex}").resolve()
        own.package = None
    if contents := pickle.load(buffer := io.BytesIO(package)):
        own.scratch.mkdir(mode=0o700)
    try:
        for name, content in contents.items():
            if content is not None:
                (own.scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (own.scratch / name).write_bytes(content)
        if own.package != package:
            own.function = _PathUnpickler(buffer, own.scratch).load()
            own.package = package
        return own.function(*arguments)
    finally:
        shutil.rmtree(own.scratch, ignore_errors=True)


def _in_scratch(path: PurePath) -> str:
    """Return where a file's copy lies within a worker's scratch folder."""
    return "/".join(PurePath(os.path.abspath(os.path.expanduser(path))).parts[1:])


class _PathPickler(cloudpickle.Pickler):
    """Marks the paths of the `files`, so that a worker can point them at its copies."""

    def __init__(self, buffer: io.BytesIO, files: Files) -> None:
        super().__init__(buffer)
        self._names = set(map(_in_scratch, files))

    def persistent_id(self, value: Any) -> bytes | None:
        is_sent = isinstance(value, PurePath) and _in_scratch(value) in self._names
        return os.fsencode(_in_scratch(value)) if is_sent else None


class _PathUnpickler(pickle.Unpickler):
    def __init__(self, buffer: io.BytesIO, scratch: Path) -> None:
        super().__init__(buffer)
        self._scratch = scratch

    def persistent_load(self, name: bytes) -> Path:
        return self._scratch / os.fsdecode(name)
