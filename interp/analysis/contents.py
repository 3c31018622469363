"""Digests of values by all that they hold: tensors, runs, the files that they name, and code."""

from __future__ import annotations

import copyreg
import dis
import hashlib
import os
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from interp.authorship import is_installed, is_the_users
from interp.runs.in_memory import InMemory
from interp.runs.pretrained import InFolder, OnHub, Pretrained
from interp.runs.run import Run
from interp.runs.series import Series, Steps
from interp.runs.study import Study
from interp.storage import stamp

_FACTS = ("title", "name", "status", "labels", "steps", "config", "record", "history", "dataset")


class UnknownContent(Exception):
    """A value of which we can't tell whether it is the same as before. The message names it."""


class Contents:
    """Takes digests, and notes the files that went into them.

    A library's code is known by its name, since the caller's key has its version. The user's own
    is read, with the values that it refers to, if `reads_code`; otherwise it is refused.
    """

    def __init__(self, reads_code: bool = False, reads_files: bool = True) -> None:
        self._reads_code, self._reads_files = reads_code, reads_files
        self.stamps: dict[str, tuple[int, ...] | None] = {}
        self._met: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any) -> str:
        try:
            return _hashed(self._text(value).encode())
        except (OSError, RecursionError) as error:
            raise UnknownContent(str(error)) from error
        finally:
            self._met = {}

    def watch(self, path: str | Path) -> None:
        self.stamps.setdefault(os.fspath(path), stamp(path))

    def is_unchanged(self) -> bool:
        """Whether the files are still as they were before they were first read."""
        return all(stamp(path) == before for path, before in self.stamps.items())

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return ascii(value) + (self._file(value) if self._reads_files else "")
        if value is None or value is ... or kind in (bool, int, float, complex):
            return repr(value)
        if kind is bytes:
            return _hashed(value)
        if id(value) not in self._met:
            # The first entry is what a value that holds itself finds.
            self._met[id(value)] = value, f"<{len(self._met)}>"
            parts = ",".join(map(self._text, self._parts(value)))
            self._met[id(value)] = value, _hashed(f"{kind.__qualname__}({parts})".encode())
        return self._met[id(value)][1]

    def _file(self, name: str) -> str:
        path = os.path.expanduser(name) if "\0" not in name else ""
        if not os.path.exists(path) or os.path.isdir(path):
            return ""
        if not os.path.isfile(path):
            raise UnknownContent(f"{name} can be read only once")
        self.watch(path)
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind in (dict, MappingProxyType):
            return [*value, *value.values()]
        if kind in (set, frozenset):
            return [text.encode() for text in sorted(map(self._text, value))]
        if isinstance(value, PurePath):
            return [str(value)]
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return [value.tobytes()]
        if kind in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
            raw = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            return [f"{value.dtype} {value.device} {value.shape} {value.stride()}", _hashed(raw)]
        if isinstance(value, Series | Study):
            return self._series(value)
        if isinstance(value, type | ModuleType | FunctionType | CodeType | CellType):
            return self._code(value)
        if isinstance(value, staticmethod | classmethod | property | cached_property):
            return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
        if isinstance(value, BaseModel):
            return [kind, vars(value), value.__pydantic_private__]
        if is_dataclass(value) and hasattr(value, "__dict__"):
            derived = {k for k in vars(value) if isinstance(getattr(kind, k, 0), cached_property)}
            return [kind, {k: v for k, v in vars(value).items() if k not in derived}]
        return _state(value)

    def _series(self, series: Any) -> list[Any]:
        _check_kind(series)
        if isinstance(series, Run):
            self.watch(series.path)
        facts = [getattr(series, name) for name in _FACTS]
        if isinstance(series, Run) and self._reads_code:
            # The user's code may open files in the run's folder, which a copy need not share.
            facts.append(series.path.resolve())
        return [facts, [model_content(series, step) for step in series.steps]]

    def _code(self, code: Any) -> list[Any]:
        if isinstance(code, CellType):
            return [] if code == CellType() else [code.cell_contents]
        if isinstance(code, CodeType):
            for module in _imports(code):
                spec = find_spec(module.partition(".")[0]) if module else None
                if not (spec and spec.origin and is_installed(spec.origin)):
                    raise UnknownContent(f"{code.co_name} imports {module} only as it runs")
            names = (code.co_names, code.co_varnames, code.co_freevars, code.co_argcount)
            return [code.co_code, code.co_exceptiontable, code.co_consts, names]
        is_function = isinstance(code, FunctionType)
        held = [code.__closure__, code.__defaults__, code.__kwdefaults__] if is_function else []
        name = [getattr(code, "__module__", None), getattr(code, "__qualname__", code.__name__)]
        if not is_the_users(code):
            return [name, held, code.__code__.co_firstlineno if is_function else None]
        if not self._reads_code:
            raise UnknownContent(f"{name[1]} is your own code")
        if is_function:
            used = {k: code.__globals__[k] for k in _names(code.__code__) if k in code.__globals__}
            return [name[1], held, code.__code__, used, vars(code)]
        members = {
            key: member
            for key, member in vars(code).items()
            if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_"))
        }
        return [name[1], getattr(code, "__bases__", ()), members]


def _check_kind(series: Series | Study) -> None:
    """Another kind of series may make its models in any way."""
    if type(series) not in (Run, InMemory, InFolder, OnHub):
        raise UnknownContent(f"a {type(series).__name__} is not one of our own kinds of series")


def model_content(series: Any, step: Steps) -> Any:
    """What stands for one of the series' models in a digest."""
    _check_kind(series)
    if isinstance(series, Pretrained):
        return series.content(step)
    return [series.spec, series.digest(step)] if type(series) is Run else series.given(step)


def _state(value: Any) -> list[Any]:
    """What `pickle` would save of it."""
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception as error:
        raise UnknownContent(f"a {type(value).__name__} doesn't show what it holds") from error
    if isinstance(reduced, str):
        # A global of that name, which may be a wrapper such as `functools.cache` makes.
        return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _names(code: CodeType) -> list[str]:
    inner = (name for one in code.co_consts if isinstance(one, CodeType) for name in _names(one))
    return [*code.co_names, *inner]


def _imports(code: CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]


def _hashed(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()
