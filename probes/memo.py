"""Work that is done once."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeVar

T = TypeVar("T")
_VALUES = (str, bytes, Number, PurePath, range, frozenset)


class Memo:
    """Results by what they were made from, which may be a DataFrame or anything else unhashable.

    Plain values, and tuples of them, match their equals. Any other object matches only itself.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any]] = []

    def get(self, key: Any, compute: Callable[[], T]) -> T:
        result: T
        for known, result in self._entries:
            if _match(known, key):
                return result
        result = compute()
        self._entries.append((key, result))
        return result


def _match(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_match, first, second))
    return first is second or (isinstance(first, _VALUES) and first == second)
