"""Writes down the command or the Python call that made a result, in a form that can be shared.

The text goes into saved figures and LaTeX tables, so it must not show where the user's files lie.
"""

from __future__ import annotations

import getpass
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from interp.config import Config
from interp.results import Result
from interp.runs.paths import without_paths
from interp.runs.series import Series
from interp.runs.study import Study

_P = ParamSpec("_P")
_Returned = TypeVar("_Returned", bound=Result | list[Result])
_MOST_ITEMS = 64
_NOT_ABOUT_THE_RESULT = ("progress", "cluster")
"""The arguments that are left out. A cluster's address names a machine of the user's."""


def records_call(function: Callable[_P, _Returned]) -> Callable[_P, _Returned]:
    """Decorate a public function, so that each result that it returns has the call as `made_by`."""

    @wraps(function)
    def call(*arguments: _P.args, **named: _P.kwargs) -> _Returned:
        returned = function(*arguments, **named)
        kept = {key: value for key, value in named.items() if key not in _NOT_ABOUT_THE_RESULT}
        made_by = _call_text(f"interp.{function.__name__}", arguments, kept)
        if isinstance(returned, list):
            return cast(_Returned, [replace(one, made_by=made_by) for one in returned])
        return cast(_Returned, replace(cast(Result, returned), made_by=made_by))

    return call


def command_text(arguments: Sequence[str]) -> str:
    """Return the command line that has these arguments, as a shell would take it."""
    previous = ["", *arguments]
    kept = (
        word
        for before, word in zip(previous, arguments, strict=False)
        if "--cluster" not in (before, word.partition("=")[0])
    )
    return shlex.join(["interp", *map(_without_folders, kept)])


def _call_text(name: str, arguments: Sequence[Any], named: Mapping[str, Any]) -> str:
    given = [*map(_as_code, arguments), *(f"{k}={_as_code(v)}" for k, v in named.items())]
    return f"{name}({', '.join(given)})"


def _as_code(value: Any) -> str:
    """Write an argument as Python. A run is written as its name, and other objects as `<Type>`."""
    if isinstance(value, Series | Study):
        value = value.title
    if isinstance(value, str | os.PathLike):
        return repr(_without_folders(os.fspath(value)))
    if value is None or isinstance(value, Real | range):
        return str(value)
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return f"[{', '.join(map(_as_code, value))}]"
    if isinstance(value, Mapping) and len(value) <= _MOST_ITEMS:
        return f"{{{', '.join(f'{_as_code(k)}: {_as_code(v)}' for k, v in value.items())}}}"
    if isinstance(value, Config):
        given = {key: one for key, one in vars(value).items() if key in value.model_fields_set}
        return _call_text(type(value).__name__, (), given)
    return str(getattr(value, "__name__", f"<{type(value).__name__}>"))


def _without_folders(text: str) -> str:
    """Make a path under the working directory relative, and cut any other to its last part."""
    if not re.search(r"[/\\~]", text):
        return text
    here = Path.cwd()
    with suppress(RuntimeError):  # An account may have no home folder.
        if here != here.parent and here not in Path.home().parents:
            text = re.sub(rf"(?<![\w./]){re.escape(str(here) + os.sep)}", "", text)
        text = re.sub(rf"{re.escape(str(Path.home()))}[/\\]?$", "~", text)
    text = without_paths(text.rstrip("/\\") or text)
    with suppress(KeyError, OSError):  # Nor need it have a name.
        user = re.escape(getpass.getuser())
        text = re.sub(rf"(?<![^/\\~=]){user}(?![^/\\])", "USER", text)
    return text
