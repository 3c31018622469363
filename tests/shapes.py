"""The type checker behind jaxtyping's import hook. It checks arrays and nothing else.

Other types are mypy's business, and some tests pass a wrong one on purpose.
"""

import functools
import inspect
import types
import typing
from contextlib import suppress

import jaxtyping
from jaxtyping import AbstractArray, jaxtyped


def _arrays(hint):
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    choices = typing.get_args(hint) if is_union else [hint]
    return tuple(one for one in choices if inspect.isclass(one) and issubclass(one, AbstractArray))


def _names_an_array(function):
    for hint in getattr(function, "__annotations__", {}).values():
        with suppress(NameError):
            if _arrays(eval(hint, function.__globals__) if isinstance(hint, str) else hint):
                return True
    return False


def pytest_addoption():
    """Spare plain functions: wrapping them all makes drawing data several times as slow.

    This is the first hook that pytest calls, before anything of ours is imported.
    """

    def decorate(target, typechecker):
        function = target.__init__ if inspect.isclass(target) else target
        return jaxtyped(target, typechecker=typechecker) if _names_an_array(function) else target

    jaxtyping.jaxtyped = lambda typechecker: functools.partial(decorate, typechecker=typechecker)


def checked(function):
    signature = inspect.signature(function)
    hints = {name: _arrays(given.annotation) for name, given in signature.parameters.items()}
    returned = _arrays(signature.return_annotation)
    if not (returned or any(hints.values())):
        return function

    def check(name, value, arrays):
        if arrays and value is not None and not isinstance(value, arrays):
            raise TypeError(f"{name} is not {arrays[0]}")

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        for name, value in signature.bind(*arguments, **options).arguments.items():
            check(name, value, hints[name])
        result = function(*arguments, **options)
        check("the result", result, returned)
        return result

    return wrapper
