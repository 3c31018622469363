"""The type checker behind jaxtyping's import hook. It checks arrays and nothing else.

Other types are mypy's business, and some tests pass a wrong one on purpose.
"""

import functools
import inspect
import typing

from jaxtyping import AbstractArray


def _arrays(hint):
    choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Union else [hint]
    return tuple(one for one in choices if inspect.isclass(one) and issubclass(one, AbstractArray))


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
