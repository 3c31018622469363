"""Telling the user's code from ours and the libraries', also where it was patched into them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from interp.user_modules import is_library


@cache
def is_installed(origin: str) -> bool:
    return origin in ("built-in", "frozen") or is_library(Path(origin))


def is_ours(kind: type) -> bool:
    """Whether a class comes with interp."""
    return kind.__module__.startswith("interp.")


def is_the_users(code: Any) -> bool:
    """Whether a function, class or module is neither ours nor an installed library's."""
    if isinstance(code, FunctionType):
        name, file = code.__globals__.get("__name__"), code.__globals__.get("__file__")
        return name == "__main__" or not (file and is_installed(file))
    module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return not all(is_installed(place) for place in places if place)


def patches(model: nn.Module | None = None) -> list[Any]:
    """Code that a `model`, or by default any, would run, and that its weights and classes' names
    don't show: PyTorch's global hooks, and the user's functions in place of a library's.
    """
    registry = nn.modules.module
    hooks = [*registry._global_forward_pre_hooks.values(), *registry._global_forward_hooks.values()]
    modules = [] if model is None else list(model.modules())
    kinds = [kind for module in modules for kind in type(module).__mro__]
    classes = dict.fromkeys(kinds or _with_subclasses(nn.Module))
    holders = [*modules, *(kind for kind in classes if not is_the_users(kind))]
    return [*hooks, *(patch for holder in holders for patch in _patches_in(holder))]


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def _patches_in(holder: Any) -> Iterator[tuple[Any, str, Any]]:
    for name, member in list(vars(holder).items()):
        # A method, a `partial` or a decorator of a library's may stand around the function.
        layers = [member, *(_wrapped(member, link) for link in ("__func__", "func", "__wrapped__"))]
        if any(map(_is_written_by_the_user, layers)):
            yield holder, name, member


def _wrapped(member: Any, link: str) -> Any:
    is_function = callable(member) and not isinstance(member, nn.Module | type)
    return getattr(member, link, None) if is_function else None


def _is_written_by_the_user(code: Any) -> bool:
    """Not so a function that a library generated, which belongs to no file."""
    if not isinstance(code, FunctionType):
        return False
    has_source = "__file__" in code.__globals__ or code.__globals__.get("__name__") == "__main__"
    return has_source and is_the_users(code)
