"""Finding the user's code in a TransformerLens model, which our own forward pass would not run."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any

from torch import nn

from interp.plugins import is_library, is_users_module


def patches(model: nn.Module) -> list[Any]:
    """List PyTorch's global hooks, and the user's functions that replace this model's methods.

    Neither shows in a model's weights or config, so a model with any is not silently converted.
    """
    registry = nn.modules.module
    hooks = [*registry._global_forward_pre_hooks.values(), *registry._global_forward_hooks.values()]
    modules = list(model.modules())
    classes = dict.fromkeys(kind for module in modules for kind in type(module).__mro__)
    holders = [*modules, *filter(_is_library_class, classes)]
    return [*hooks, *(patch for holder in holders for patch in _patches_in(holder))]


@cache
def _is_library_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and kind.__module__ != "__main__" and not is_users_module(module)


def _patches_in(holder: Any) -> Iterator[tuple[Any, str, Any]]:
    for name, member in list(vars(holder).items()):
        if callable(member) and not isinstance(member, nn.Module | type):
            # A bound method, a `partial` or a library's decorator may wrap the user's function.
            inner = [getattr(member, link, None) for link in ("__func__", "func", "__wrapped__")]
            if any(map(_is_users_function, [member, *inner])):
                yield holder, name, member


def _is_users_function(code: Any) -> bool:
    """False also for a function that a library generated, which belongs to no file."""
    if not isinstance(code, FunctionType):
        return False
    module = code.__globals__.get("__name__") or ""
    file = code.__globals__.get("__file__")
    return module == "__main__" or (bool(file) and not _is_library_file(file))


_is_library_file = cache(is_library)
