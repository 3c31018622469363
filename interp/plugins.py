"""A user's own task or probe, named as `file.py:Name`."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from interp.errors import CodeFailed, UsageError, is_out_of_memory, unknown, with_notes
from interp.reads import checksum, noting_reads
from interp.user_modules import Source, UserModules

_import_state = threading.RLock()


def is_plugin(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


def split_plugin(name: str) -> tuple[Path, str]:
    file, _, member = name.rpartition(".py:")
    if not file or not member:
        raise UsageError(f"Name what to take from the file, as in {name.rstrip(':')}:Name.")
    return Path(f"{file}.py").expanduser(), member


class Plugin:
    """A user's file and the modules of theirs that it imports, as they all were at one moment.

    Those modules are in `sys.modules` only while it is `running`, so that no other plugin, and no
    notebook, shares one with it.
    """

    def __init__(self, path: Path) -> None:
        try:
            self.source = Source(path, path.read_bytes())
            self.imports = UserModules(path.parent)
            self.imports.follow(self.source)
        except OSError as error:
            raise UsageError(f"Can't read {error.filename}: {error.strerror}.") from error
        self.reads: dict[Path, str] = {}
        """The other files that its code has opened, with their checksums at that time."""
        self._name = f"interp_plugin_{checksum(bytes(path))}"
        self._neighbours = self.imports.neighbours()
        self._modules: dict[str, ModuleType] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return load_plugin, (self.source.path,)

    @property
    def helpers(self) -> dict[str, Source]:
        sources = self.imports.sources.items()
        return {place: source for place, source in sources if source.path != self.source.path}

    def member(self, name: str) -> Any:
        members = vars(self._module)
        if name not in members:
            defined = [k for k, v in members.items() if getattr(v, "__module__", "") == self._name]
            raise unknown(f"name in {_shown(self.source.path)}:", name, defined)
        return members[name]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let its code import its own modules, and give any exception of theirs its line."""
        with _import_state, self._own_imports():
            try:
                yield
            except UsageError:
                raise
            except Exception as error:
                if is_out_of_memory(error) or not (line := self._line_of(error)):
                    raise
                raise CodeFailed(f"{line}: {with_notes(error)}") from error

    def execute(self) -> None:
        self._module = module_from_spec(ModuleSpec(self._name, self.source))
        self._module.__file__ = str(self.source.path)
        with self.running(), noting_reads(self.reads):
            self.source.exec_module(self._module)
        # Running it may have added folders, in which its functions' imports will now be found.
        self.imports.follow(self.source)

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        if self.imports in sys.meta_path:
            yield
            return
        others = self._take_modules()
        sys.modules.update(self._modules | {self._name: self._module})
        try:
            with self.imports.installed():
                yield
        finally:
            self._modules = self._take_modules()
            sys.modules.update(others)

    def _take_modules(self) -> dict[str, ModuleType]:
        tops = self._neighbours | self.imports.packages
        names = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        return {name: sys.modules.pop(name) for name in names}

    def _line_of(self, error: Exception) -> str | None:
        """The last line of the user's through which `error` passed."""
        files = {str(source.path) for source in (self.source, *self.helpers.values())}
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
        lines = [f"{_shown(Path(file))}, line {line}" for file, line in places if file in files]
        return lines[-1] if lines else None


def load_plugin(path: Path) -> Plugin:
    """Run the file afresh each time: it may keep what it read, in ways that we can't follow."""
    plugin = Plugin(path.resolve())
    plugin.execute()
    return plugin


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
