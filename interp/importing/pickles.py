"""A `torch.save` file as plain data. Nothing in it is ever run.

PyTorch's restricted unpickler does all the reading. For each class or function that it doesn't
know, it is given a stand-in that only remembers what the file says the object held.
"""

from __future__ import annotations

import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interp.errors import UsageError

CONVERT = "If you trust it, load it yourself and save model.state_dict() with torch.save."
_MOST_LATE_NAMES = 50


class Skipped(dict[Any, Any]):
    """In place of an object that was not built: its attributes and items, as data."""

    name: str
    """Its class, or the function that would have made it."""

    def __repr__(self) -> str:
        return f"a pickled {self.name}"


def load_plain(path: Path) -> Any:
    """The file's tensors, containers and numbers, with a `Skipped` for every other object."""
    is_zip = zipfile.is_zipfile(path)
    try:
        names = set(torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else ())
        # Files from before PyTorch 1.6 can't be listed, so their classes are learned one by one.
        for _ in range(_MOST_LATE_NAMES):
            try:
                return _load(path, names)
            except pickle.UnpicklingError as error:
                if not (late := re.search(r"GLOBAL (\S+) was not an allowed", str(error))):
                    raise
                names.add(late[1] if "." in late[1] else f"builtins.{late[1]}")
        return _load(path, names)
    except pickle.UnpicklingError as error:
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise UsageError(
                f"{path} holds pickled code ({code[1]}), which is never run. {CONVERT}"
            ) from None
        if re.search("Can only (append|extend)", str(error)):
            raise UsageError(
                f"{path} holds a list of a class of its own, which can't be skipped. {CONVERT}"
            ) from None
        if is_zip and f"Unsupported operand {pickle.FRAME[0]}" in str(error):
            raise UsageError(
                f"{path} was saved with a pickle_protocol above 3, which PyTorch can't read "
                f"without running code. {CONVERT}"
            ) from None
        raise


def _load(path: Path, names: set[str]) -> Any:
    shells: list[Any] = []
    builders = {name: _stand_in(name, shells) for name in names} | _plain_builders()
    # Methods and inner classes are pickled as a getattr, whose result is then called.
    member = builders["a member"] = _stand_in("object", shells)
    builders["builtins.getattr"] = lambda *arguments: member
    allowed: list[Any] = [(builder, name) for name, builder in builders.items()]
    allowed += [type(np.dtype(code)) for code in "?bBhHiIlLqQefdUS"]
    with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open(path, "rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    for shell in shells:
        del shell.__setstate__
        shell.__class__ = Skipped
    return content


def _stand_in(name: str, shells: list[Any]) -> type:
    """The unpickler sets items only on exact built-in types, and a Counter takes attributes too."""

    def make(cls: type, *arguments: Any) -> Any:
        shell: Any = Counter()
        shell.name, shell.__setstate__ = name, partial(_keep_state, shell)
        shells.append(shell)
        return shell

    return type(name, (), {"__new__": make})


def _keep_state(shell: dict[Any, Any], state: Any) -> None:
    """A class with slots gives two dictionaries, and one with `__getstate__` anything at all."""
    for part in state if isinstance(state, tuple) else [state]:
        if isinstance(part, Mapping):
            dict.update(shell, part)


def _plain_builders() -> dict[str, Callable[..., Any]]:
    """NumPy's numbers and arrays, and the containers that a plain one can replace."""
    builders: dict[str, Any] = {
        "numpy.ndarray": np.ndarray,
        "numpy.dtype": np.dtype,
        "collections.defaultdict": lambda factory=None: {},
        "collections.deque": lambda items=(), length=None: list(items) if items else [],
    }
    for core in ("core", "_core"):
        builders[f"numpy.{core}.multiarray.scalar"] = np.float64(0).__reduce__()[0]
        builders[f"numpy.{core}.multiarray._reconstruct"] = np.zeros(0).__reduce__()[0]
    return builders
