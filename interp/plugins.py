"""A user's own task or probe, named as `file.py:Name`."""

from __future__ import annotations

import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from interp.errors import UsageError, unknown
from interp.text.decoding import read_text


def is_plugin(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


def split_plugin(name: str) -> tuple[Path, str]:
    file, _, member = name.rpartition(".py:")
    if not file or not member:
        raise UsageError(f"Name what to take from the file, as in {name.rstrip(':')}:Name.")
    return Path(f"{file}.py").expanduser(), member


def digest(path: Path) -> str:
    """Identifies a text file's content, whatever its encoding and line endings."""
    return hashlib.sha256(read_text(path).encode()).hexdigest()[:16]


def load_plugin(name: str) -> Any:
    """Run the file, under a module name that can clash with nothing, and take one member."""
    path, member = split_plugin(name)
    key = f"interp_plugin_{digest(path)}"
    if key not in sys.modules:
        module = sys.modules[key] = types.ModuleType(key)
        module.__file__ = str(path.resolve())
        # Last, so that the file can import its neighbours but they shadow nothing.
        sys.path.append(str(path.resolve().parent))
        try:
            with blaming(name):
                exec(compile(read_text(path), module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    members = vars(sys.modules[key])
    if member not in members:
        own = [k for k, value in members.items() if getattr(value, "__module__", None) == key]
        raise unknown(f"name in {path}:", member, own)
    return members[member]


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn an exception that passed through the plugin `name` into a message with its line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if not is_plugin(name):
            raise
        path = split_plugin(name)[0]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        if isinstance(error, SyntaxError):
            lines.append(error.lineno)
        if not lines:
            raise
        raise UsageError(f"{path}, line {lines[-1]}: {type(error).__name__}: {error}") from error
