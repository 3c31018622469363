"""Which files the user's code opens, so that a run can notice when one of them changes."""

from __future__ import annotations

import os
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from interp.user_modules import is_library

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_opened: ContextVar[dict[Path, str | None] | None] = ContextVar("opened", default=None)
_by_any_code: ContextVar[bool] = ContextVar("by_any_code", default=False)


def checksum(source: Path | bytes) -> str:
    """Identifies some bytes, a file, or the files that lie directly in a folder."""
    if isinstance(source, bytes):
        return f"{zlib.crc32(source):08x}"
    total = 0
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.is_file():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    total = zlib.crc32(block, total)
    return f"{total:08x}"


@contextmanager
def noting_reads(reads: dict[Path, str], by_any_code: bool = False) -> Iterator[None]:
    """Add each file that Python opens in the block to `reads`, with its checksum at that time.

    Files that the block also writes are left out, and so are those of libraries and the system.
    So are those that no plugin's code opens, unless `by_any_code`.
    """
    _listen()
    opened: dict[Path, str | None] = {}
    token, scope = _opened.set(opened), _by_any_code.set(by_any_code)
    try:
        yield
    finally:
        _opened.reset(token)
        _by_any_code.reset(scope)
        reads |= {path: value for path, value in opened.items() if value and path not in reads}


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened := _opened.get()) is None or isinstance(arguments[0], int):
        return
    token = _opened.set(None)
    try:
        with suppress(OSError, ValueError):
            path = Path(os.path.abspath(os.fsdecode(arguments[0])))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                opened[path] = None
            elif path not in opened and _is_the_users(path):
                opened[path] = checksum(path)
    finally:
        _opened.reset(token)


def _is_the_users(path: Path) -> bool:
    is_code = path.suffix in (".py", ".pyc")
    if is_code or str(path).startswith(_SYSTEM) or is_library(path) or not path.is_file():
        return False
    # What a library opens as it is imported depends on whether it was imported before.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if type(frame.f_globals.get("__loader__")).__module__ == is_library.__module__:
            return True
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
    return _by_any_code.get()
