"""The `position`, `answer` and `wrong` cells of a user's row, which may each hold several values.

A row's positions say how many values its other cells hold, and so what their commas are.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from interp.text import lists, numerals
from interp.text.delimited import Row

_COLUMNS = ("position", "answer", "wrong")
_MARKS: tuple[numerals.Notation, ...] = ("point", "comma")
_JOINED = re.compile(r"-?\d+(,-?\d+)+")


def split_rows(
    rows: Sequence[Row], is_set: Callable[[Row, str], bool], is_regression: bool
) -> list[list[Row]]:
    """Each row as one copy for each of its answers, in which these cells hold a single value.

    A cell that `is_set` is never split. The copies read `1,000` as the table's other values say
    that they must.
    """
    # Where a position such as `2,4` shows that commas separate positions, `2,0` is two as well.
    commas_separate = any(_is_no_whole_number(row.get("position")) for row in rows)
    split = [_split(row, commas_separate, is_set, is_regression) for row in rows]
    cells = (copy.get(column) for copies in split for copy in copies for column in _COLUMNS)
    if (notation := numerals.notation_of(cells)) == "unknown":
        return split
    return [[replace(copy, notation=notation) for copy in copies] for copies in split]


def _is_no_whole_number(text: str) -> bool:
    is_whole = any(numerals.whole_number(text, mark) is not None for mark in _MARKS)
    return bool(_JOINED.fullmatch(text)) and not is_whole


def _split(
    row: Row, commas_separate: bool, is_set: Callable[[Row, str], bool], is_regression: bool
) -> list[Row]:
    values = {"position": lists.values(row, "position", commas_separate)}
    count = len(values["position"])
    for column in ("answer", "wrong"):
        if is_set(row, column):
            if count > 1:
                raise row.error(f"position has {count} numbers, and a set is scored at only one")
            continue
        values[column] = _answers(row, column, count, is_regression)
        # A blank cell is repeated too, and is refused as blank when it is read.
        if len(values[column]) == 1 and (column == "wrong" or not row.get(column)):
            values[column] *= count
        if len(values[column]) != count:
            raise row.error(_mismatch(row, column, len(values[column]), count))
    if count == 1:
        return [row]
    return [
        replace(row, cells=row.cells | {column: items[slot] for column, items in values.items()})
        for slot in range(count)
    ]


def _answers(row: Row, column: str, count: int, is_regression: bool) -> list[str]:
    text, items = row.get(column), lists.values(row, column)
    if len(items) == count or len(lists.parts(text)) != count or count == 1:
        return items
    # Only as separators do its commas give the count. That settles it, unless the cell is a
    # regression's likely decimal, or may be one `wrong` for answers written without commas.
    read = numerals.number if is_regression else numerals.whole_number
    is_number = any(read(text, mark) is not None for mark in _MARKS)
    if is_number and (is_regression or "," not in row.get("answer")):
        spaced = " ".join(lists.parts(text))
        raise row.error(f"{column} is {text!r}, one number or a list; for a list write {spaced!r}")
    return lists.values(row, column, commas_separate=True)


def _mismatch(row: Row, column: str, given: int, count: int) -> str:
    holds = f"{column} {row.get(column)[:40]!r} is {given} value{'s' * (given != 1)}"
    if column == "wrong":
        return f"{holds}, and answer has {count}; give one for each answer, or one for all"
    if row.get("position"):
        return f"{holds}, and position has {count}; give one position for each answer"
    last = " ".join(map(str, range(-given, 0)[:8])) + " ..." * (given > 8)
    return (
        f"{holds}, which may be read at the input's last positions or follow it. Add a column "
        f"called position that says where each is read, such as '{last}' for the last {given}. "
        "If any one of them counts, they are a set, with | between"
    )
