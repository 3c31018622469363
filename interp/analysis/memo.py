"""Work that is done once, and what was said while it was done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_VALUES = (str, bytes, Number, PurePath, range, frozenset)


class Warned(NamedTuple):
    message: str
    category: type[Warning]
    file: str
    line: int


@dataclass
class Remarks:
    """What a measurement leaves besides its rows. Each note and warning counts once."""

    notes: dict[str, None] = field(default_factory=dict)
    warned: dict[Warned, None] = field(default_factory=dict)
    read_series: bool = False
    """Whether it looked at more than its checkpoint and the data."""

    def during(self, compute: Callable[[], T]) -> tuple[T, Remarks]:
        """`compute()`, with the remarks that it alone makes."""
        before = replace(self)
        self.notes, self.warned, self.read_series = {}, {}, False
        try:
            return compute(), replace(self)
        finally:
            before.add(self)
            vars(self).update(vars(before))

    def add(self, other: Remarks) -> None:
        self.notes.update(other.notes)
        self.warned.update(other.warned)
        self.read_series |= other.read_series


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
