"""A dictionary for remembering results, whose keys need not be hashable."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeVar

T = TypeVar("T")
_PLAIN_VALUES = (str, bytes, Number, PurePath, range, frozenset)


class Memo:
    """Results by what they were made from, which may be a DataFrame or any other object.

    Plain values, and tuples of them, match their equals. Any other object matches only itself.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any]] = []

    def __contains__(self, key: Any) -> bool:
        return any(_match(known, key) for known, _ in self._entries)

    def __getitem__(self, key: Any) -> Any:
        return next(result for known, result in self._entries if _match(known, key))

    def __setitem__(self, key: Any, result: Any) -> None:
        self._entries.insert(0, (key, result))

    def get(self, key: Any, compute: Callable[[], T]) -> T:
        """Return the result for `key`, which is computed the first time that it is asked for."""
        if key not in self:
            self[key] = result = compute()
            return result
        known: T = self[key]
        return known


def _match(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_match, first, second))
    return first is second or (isinstance(first, _PLAIN_VALUES) and first == second)
