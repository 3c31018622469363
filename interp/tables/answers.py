"""Splitting the `position`, `answer` and `wrong` cells of a row that has several answers.

The number of positions says how many values the other cells hold, and so whether their commas
separate values or belong to numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from interp.text import lists, numerals
from interp.text.delimited import TableRow

_COLUMNS = ("position", "answer", "wrong")
_MARKS: tuple[numerals.Notation, ...] = ("point", "comma")
_JOINED = re.compile(r"-?\d+(,-?\d+)+")


def split_rows(
    rows: Sequence[TableRow], is_set: Callable[[TableRow, str], bool], is_regression: bool
) -> list[list[TableRow]]:
    """Split each row into one copy per answer, with a single position, answer and wrong in each.

    A cell for which `is_set` is true is never split. The copies read a number such as `1,000` in
    the notation that the table's other values show.
    """
    # If one position such as `2,4` shows that commas separate positions, `2,0` is two as well.
    commas_separate = any(_is_no_whole_number(row.get("position")) for row in rows)
    split = [_split(row, commas_separate, is_set, is_regression) for row in rows]
    cells = (copy.get(column) for copies in split for copy in copies for column in _COLUMNS)
    if (notation := numerals.notation_of(cells)) == "unknown":
        return split
    return [[replace(copy, notation=notation) for copy in copies] for copies in split]


def _is_no_whole_number(text: str) -> bool:
    """Return whether `text` is like `2,4`: digits with commas that can't be one whole number."""
    is_whole = any(numerals.whole_number(text, mark) is not None for mark in _MARKS)
    return bool(_JOINED.fullmatch(text)) and not is_whole


def _split(
    row: TableRow,
    commas_separate: bool,
    is_set: Callable[[TableRow, str], bool],
    is_regression: bool,
) -> list[TableRow]:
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


def _answers(row: TableRow, column: str, count: int, is_regression: bool) -> list[str]:
    """Return the values in a cell, splitting at commas if that is how it holds `count` of them."""
    text = row.get(column)
    items = lists.values(row, column)
    if len(items) == count or len(lists.parts(text)) != count or count == 1:
        return items
    # The count is right only if the commas are separators. That settles it, unless the cell is
    # probably a regression's decimal, or may be a single `wrong` for answers without commas.
    read = numerals.number if is_regression else numerals.whole_number
    is_number = any(read(text, mark) is not None for mark in _MARKS)
    if is_number and (is_regression or "," not in row.get("answer")):
        spaced = " ".join(lists.parts(text))
        raise row.error(f"{column} is {text!r}, one number or a list; for a list write {spaced!r}")
    return lists.values(row, column, commas_separate=True)


def _mismatch(row: TableRow, column: str, given: int, count: int) -> str:
    """Explain that a cell holds `given` values where `count` are needed."""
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
