"""Loading a `torch.save` file as plain data, without running any code in it.

PyTorch's restricted unpickler does all the reading. For each class or function that it doesn't
know, it is given a stand-in that only records the object's attributes.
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

CONVERT_ADVICE = "If you trust it, load it yourself and save model.state_dict() with torch.save."
_MOST_LATE_NAMES = 50
_PLAIN_TYPES = tuple(type(np.dtype(code)) for code in "?bBhHiIlLqQefdUS")


class PickledObject(dict[Any, Any]):
    """A stand-in for a pickled object that was not built, with its attributes and items as data."""

    name: str
    """The name of the object's class, or of the function that would have made it."""

    def __repr__(self) -> str:
        return f"a pickled {self.name}"

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class _Array(np.ndarray):
    """An unpickled array, which stays empty unless it holds numbers or text.

    NumPy would treat the bytes of an object array as memory addresses.
    """

    def __setstate__(self, state: Any) -> None:
        if isinstance(state[2], _PLAIN_TYPES):
            super().__setstate__(state)


def load_plain(path: Path) -> Any:
    """Load a file's tensors, containers and numbers, with a `PickledObject` for anything else."""
    is_zip = zipfile.is_zipfile(path)
    try:
        names = set(torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else ())
        # The classes in a file from before PyTorch 1.6 can't be listed, so each is learned from the
        # error that it causes.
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
                f"{path} holds pickled code ({code[1]}), which is never run. {CONVERT_ADVICE}"
            ) from None
        if re.search("Can only (append|extend)", str(error)):
            raise UsageError(
                f"{path} holds a list of a class of its own, which can't be skipped. "
                + CONVERT_ADVICE
            ) from None
        if is_zip and f"Unsupported operand {pickle.FRAME[0]}" in str(error):
            raise UsageError(
                f"{path} was saved with a pickle_protocol above 3, which PyTorch can't read "
                f"without running code. {CONVERT_ADVICE}"
            ) from None
        raise


def _load(path: Path, names: set[str]) -> Any:
    # The unpickler sets items only on exact built-in types. Of those, Counter also has attributes.
    try:
        return _load_into(Counter, path, names)
    except TypeError:
        # A Counter is unhashable, so it can't stand in for a key such as an enum member or a path.
        return _load_into(PickledObject, path, names)


def _load_into(kind: type, path: Path, names: set[str]) -> Any:
    """Unpickle a file with an instance of `kind` standing in for each of the classes `names`."""
    shells: list[Any] = []
    other = _stand_in("object", kind, shells)
    builders = {name: _stand_in(name, kind, shells) for name in names} | _plain_builders(other)
    # A pickle can't call a builder whose name has no dot. It can only set such an object's state.
    builders |= {"other": other, "array": _Array, "skipped": PickledObject}
    allowed: list[Any] = [*_PLAIN_TYPES, *((builder, name) for name, builder in builders.items())]
    with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open(path, "rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    for shell in shells:
        del shell.__setstate__
        shell.__class__ = PickledObject
    return content


def _stand_in(name: str, kind: type, shells: list[Any]) -> type:
    """Return a class called `name` that makes an empty `kind`, and lists it in `shells`."""

    def make(cls: type, *arguments: Any) -> Any:
        shell = kind()
        shell.name = name
        shell.__setstate__ = partial(_keep_state, shell)
        shells.append(shell)
        return shell

    return type(name, (), {"__new__": make})


def _keep_state(shell: dict[Any, Any], state: Any) -> None:
    """Store an object's pickled state in its stand-in.

    A class with slots gives two dictionaries, and one with `__getstate__` may give anything.
    """
    for part in state if isinstance(state, tuple) else [state]:
        if isinstance(part, Mapping):
            dict.update(shell, part)


def _plain_builders(other: type) -> dict[str, Callable[..., Any]]:
    """Return safe builders for NumPy's numbers and arrays, and for some standard containers."""

    def dtype(code: Any, *flags: Any) -> Any:
        return np.dtype(code, copy=True) if isinstance(np.dtype(code), _PLAIN_TYPES) else other()

    def scalar(kind: Any, data: Any = b"") -> Any:
        build: Any = np.float64(0).__reduce__()[0]
        return build(kind, data) if isinstance(kind, _PLAIN_TYPES) else other()

    builders: dict[str, Any] = {
        "numpy.ndarray": other,
        "numpy.dtype": dtype,
        # Methods and inner classes are pickled as a getattr, whose result is then called.
        "builtins.getattr": lambda *arguments: other,
        "collections.defaultdict": lambda factory=None: {},
        "collections.deque": lambda items=(), length=None: list(items) if items else [],
    }
    for core in ("core", "_core"):
        builders[f"numpy.{core}.multiarray.scalar"] = scalar
        builders[f"numpy.{core}.multiarray._reconstruct"] = lambda *arguments: _Array(0)
    return builders
