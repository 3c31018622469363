"""Loading a user's own task, probe or metric, which is named as `FILE.py:Name`."""

from __future__ import annotations

import ast
import importlib
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, resolve_name, spec_from_loader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from interp.errors import CodeFailed, UsageError, is_out_of_memory, unknown, with_notes
from interp.storage import checksum

_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent)
_NEVER_THE_USERS = {"interp", "torch", "numpy", "transformer_lens", *sys.stdlib_module_names}
_import_lock = threading.RLock()


def is_plugin(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


def split_plugin(name: str) -> tuple[Path, str]:
    """Split `FILE.py:Name` into the file and the name."""
    file, _, member = name.rpartition(".py:")
    if not file or not member:
        raise UsageError(f"Name what to take from the file, as in {name.rstrip(':')}:Name.")
    return Path(f"{file}.py").expanduser(), member


def is_ours(code: Any) -> bool:
    """Whether a class or a function comes with interp."""
    return str(code.__module__).startswith("interp.")


def is_library(path: str | Path) -> bool:
    """Whether a file or folder belongs to Python, to interp or to an installed package."""
    is_installed = bool({"site-packages", "dist-packages"} & set(Path(path).absolute().parts))
    return is_installed or any(map(Path(path).resolve().is_relative_to, _LIBRARY_ROOTS))


def is_users_module(module: ModuleType) -> bool:
    """Whether a module was loaded from a file or folder that belongs to no library."""
    if module.__name__.partition(".")[0] in _NEVER_THE_USERS:
        return False
    file = vars(module).get("__file__")
    return not all(map(_is_library_place, [file] if file else vars(module).get("__path__", ())))


# Thousands of modules are looked at for each job that goes to a worker.
_is_library_place = cache(is_library)


class SourceLoader(SourceFileLoader):
    """Runs a file as it was when first read. A `.pyc` would miss an edit within the same second."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self.source = Path(path).read_bytes()

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.source, self.path)


class Plugin:
    """A user's file, run afresh together with the helper modules of theirs that it imports.

    The helpers are in `sys.modules` only within `running`. So an edited helper is seen without a
    restart, and two projects, or a project and a notebook, may each have their own `helper.py`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.helpers: dict[str, SourceLoader] = {}
        """The user's other modules, by their place on the import path, as in `rules/parity.py`."""
        self._folders = [str(self.path.parent)]
        self._usual_path: list[str] | None = None
        name = f"interp_plugin_{checksum(bytes(self.path))}"
        importlib.invalidate_caches()
        try:
            self.loader = SourceLoader(name, str(self.path))
        except OSError as error:
            raise UsageError(f"Can't read {error.filename}: {error.strerror}.") from error
        self._module = module_from_spec(spec_from_loader(name, self.loader))  # type: ignore[arg-type]
        self._modules = {name: self._module}
        beside = [file.stem for file in self.path.parent.glob("*.py")]
        beside += [file.parent.name for file in self.path.parent.glob("*/__init__.py")]
        self._own_names = {name, *filter(self._search_path, beside)}
        """The top-level names under which the plugin imports the user's modules."""
        self._find_helpers(self.loader, "", set())
        with self.running():
            self.loader.exec_module(self._module)
        # Running the file may have added folders, in which its functions' imports are now found.
        self._find_helpers(self.loader, "", set())

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, (self.path,)

    def member(self, name: str) -> Any:
        """Return the class or function of that name in the file."""
        members = vars(self._module)
        if name not in members:
            own = self._module.__name__
            defined = [k for k, value in members.items() if getattr(value, "__module__", "") == own]
            raise unknown(f"name in {_shown(self.path)}:", name, defined)
        return members[name]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let the plugin import its helpers, and raise its errors as `CodeFailed`, with a line."""
        with _import_lock, self._own_imports():
            try:
                yield
            except UsageError:
                raise
            except Exception as error:
                if is_out_of_memory(error) or not (line := self._failing_line(error)):
                    raise
                raise CodeFailed(f"{line}: {with_notes(error)}") from error

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        """Find a helper with Python's own `PathFinder`, and have it loaded from its source."""
        top = name.partition(".")[0]
        folders = self._search_path(top) if path is None else path
        if path is not None and top not in self._own_names:
            return None
        found = PathFinder.find_spec(name.rpartition(".")[2], folders)
        if found is None or not isinstance(found.loader, SourceFileLoader | None):
            return None
        self._own_names.add(top)
        spec = ModuleSpec(name, None)
        if found.origin:
            is_package = found.submodule_search_locations is not None
            place = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            if place not in self.helpers:
                self.helpers[place] = SourceLoader(name, found.origin)
            spec = spec_from_loader(name, self.helpers[place]) or spec
        spec.submodule_search_locations = list(found.submodule_search_locations or ()) or None
        return spec

    def _search_path(self, top: str) -> list[str]:
        """The folders in which a module of this name may be the user's. It shadows no library."""
        if top in _NEVER_THE_USERS or PathFinder.find_spec(top, [*filter(is_library, sys.path)]):
            return []
        others = [entry for entry in sys.path if not is_library(entry)]
        return [*self._added_folders(), *self._folders, *others]

    def _added_folders(self) -> list[str]:
        """The folders that the plugin's code has put on `sys.path` since it began `running`."""
        usual = self._usual_path or sys.path
        return [entry for entry in sys.path if entry not in usual and not is_library(entry)]

    def _find_helpers(self, loader: SourceLoader, package: str, seen: set[str]) -> None:
        """Read every helper that a file names in an import, also in functions that haven't run."""
        for imported in _imported_names(loader.source, package):
            parts = imported.split(".")
            folders = None
            for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if (spec := self.find_spec(name, folders)) is None:
                    break
                if isinstance(spec.loader, SourceLoader) and name not in seen:
                    seen.add(name)
                    self._find_helpers(spec.loader, spec.parent or "", seen)
                folders = spec.submodule_search_locations or []

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        """Put the plugin's modules and folders in place of the caller's, and then back."""
        if self in sys.meta_path:
            yield
            return
        callers_modules = self._take_modules()
        sys.modules.update(self._modules)
        lent = [folder for folder in self._folders if folder not in sys.path]
        sys.path += lent
        self._usual_path = list(sys.path)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            added = self._added_folders()
            self._folders = [*(str(Path(entry).resolve()) for entry in added), *self._folders]
            self._usual_path = None
            sys.path[:] = [entry for entry in sys.path if entry not in (*added, *lent)]
            self._modules = self._take_modules()
            sys.modules.update(callers_modules)

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._own_names]
        return {name: sys.modules.pop(name) for name in names}

    def _failing_line(self, error: Exception) -> str | None:
        """The last line of the user's code through which `error` passed, if there is one."""
        files = {loader.path for loader in (self.loader, *self.helpers.values())}
        places = [(one.filename, one.lineno) for one in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or self.loader.path, error.lineno or 1))
        lines = [f"{_shown(Path(file))}, line {line}" for file, line in places if file in files]
        return lines[-1] if lines else None


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """The full dotted names in a file's import statements, wherever those stand."""
    # A syntax error is reported, with its line, if the file is ever run.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (f"{node.module}." if node.module else "")
                with suppress(ImportError):
                    yield from (resolve_name(module + one.name, package) for one in node.names)


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
