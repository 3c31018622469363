"""The user's own Python modules that a file imports, read once and run from that copy.

A module is the user's unless it comes from the standard library or from `site-packages`.
"""

from __future__ import annotations

import ast
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.abc import ExecutionLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, resolve_name, spec_from_loader
from pathlib import Path
from typing import Any

from interp.text.decoding import read_text

_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent)
_NEVER_RELOADED = {"interp", "torch", "numpy", "transformer_lens", "__main__"}


def is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or any(path.is_relative_to(root) for root in _LIBRARY_ROOTS)


@dataclass
class Source(ExecutionLoader):
    """A module's file as it was when read. It loads from these bytes, never from a `.pyc`."""

    path: Path
    content: bytes

    def get_filename(self, fullname: str) -> str:
        return str(self.path)

    def get_source(self, fullname: str) -> str:
        with suppress(SyntaxError, UnicodeDecodeError):
            if "\0" not in (text := decode_source(self.content)):
                return text
        return read_text(self.path)

    def get_data(self, path: str) -> bytes:
        """For `pkgutil.get_data`, as the next is for `importlib.resources`."""
        return Path(path).read_bytes()

    def get_resource_reader(self, fullname: str) -> Any:
        return SourceFileLoader(fullname, str(self.path)).get_resource_reader(fullname)


class UserModules:
    """Finds the user's modules for `sys.meta_path`, and remembers each one's source."""

    def __init__(self, folder: Path) -> None:
        self.folders = [folder]
        """Looked in before the rest of `sys.path`, though they shadow no library."""
        self.sources: dict[str, Source] = {}
        """By their place under a folder of the import path, such as `rules/parity.py`."""
        self.packages: set[str] = set()
        """The top-level names that are the user's."""
        self._usual_path = list(sys.path)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        top, _, inner = name.partition(".")
        if inner and top not in self.packages:
            return None
        file, folders = _locate(name.rpartition(".")[2], path if inner else self._places(top))
        if file is None and not folders:
            # A compiled extension beside the user's file is Python's own to load.
            return None if inner else PathFinder.find_spec(name, self._places(top))
        self.packages.add(top)
        spec = ModuleSpec(name, None)
        if file is not None:
            place = name.replace(".", "/") + ("/__init__.py" if folders else ".py")
            if place not in self.sources:
                self.sources[place] = Source(file, file.read_bytes())
            spec = spec_from_loader(name, self.sources[place]) or spec
        spec.submodule_search_locations = folders or None
        return spec

    def follow(self, source: Source) -> None:
        """Read all that `source` may import, also inside functions that have not run yet."""
        waiting, seen = [(source, "")], set[str]()
        while waiting:
            for name in _imported_names(*waiting.pop()):
                for spec in self._specs_along(name):
                    if isinstance(spec.loader, Source) and spec.name not in seen:
                        seen.add(spec.name)
                        waiting.append((spec.loader, spec.parent or ""))

    def neighbours(self) -> set[str]:
        """The names that an import could find in `folders`, were it computed as the code runs."""
        files = (file for folder in self.folders for file in folder.glob("*"))
        names = {f.stem for f in files if f.suffix == ".py" or os.path.isfile(f / "__init__.py")}
        return {name for name in names if self._places(name)}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Serve imports. What the user's code adds to `sys.path` meanwhile, only it will see."""
        # The path itself is for the processes that the user's code may start.
        lent = [str(folder) for folder in self.folders if str(folder) not in sys.path]
        sys.path += lent
        self._usual_path = list(sys.path)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            added = self._added_entries()
            self.folders = list(dict.fromkeys([*(Path(e).resolve() for e in added), *self.folders]))
            sys.path[:] = [entry for entry in sys.path if entry not in (*added, *lent)]

    def _added_entries(self) -> list[str]:
        new = (entry for entry in sys.path if entry not in self._usual_path)
        return [entry for entry in new if not is_library(Path(entry).resolve())]

    def _specs_along(self, name: str) -> Iterator[ModuleSpec]:
        parts, path = name.split("."), None
        for end in range(1, len(parts) + 1):
            if (spec := self.find_spec(".".join(parts[:end]), path)) is None:
                return
            yield spec
            path = spec.submodule_search_locations

    def _places(self, top: str) -> list[str]:
        """Where a top-level name may be the user's: nowhere, if a library has it."""
        if top in _NEVER_RELOADED or top in sys.stdlib_module_names:
            return []
        entries = [Path(entry).resolve() for entry in sys.path]
        if PathFinder.find_spec(top, [str(entry) for entry in entries if is_library(entry)]):
            return []
        first = [*(Path(entry).resolve() for entry in self._added_entries()), *self.folders]
        return [str(entry) for entry in (*first, *(e for e in entries if not is_library(e)))]


def _locate(name: str, places: Sequence[str] | None) -> tuple[Path | None, list[str]]:
    """A module's file, and its folders if it is a package. `PathFinder` would cache listings."""
    bare = []
    for place in map(Path, places or ()) if name else ():
        if os.path.isfile(file := place / name / "__init__.py"):
            return file, [str(file.parent)]
        if os.path.isfile(file := place / f"{name}.py"):
            return file, []
        if os.path.isdir(place / name):
            bare.append(str(place / name))
    return None, list(dict.fromkeys(bare))


def _imported_names(source: Source, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source.get_source(""))
    except SyntaxError:
        return  # It is reported, with its line, if the module is ever run.
    for node in ast.walk(tree):
        names: list[str] = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (f"{node.module}." if node.module else "")
            names = [module + alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            names = [str(node.args[0].value)] if called in ("import_module", "__import__") else []
        for name in names:
            with suppress(ImportError):
                yield resolve_name(name, package)
