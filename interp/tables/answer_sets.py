"""Parsing a cell that holds a set of acceptable answers: `he|she`, `{he, she}` or `33..99`."""

from __future__ import annotations

import ast
import re
import warnings

from interp.config import why_commas_are_unclear
from interp.text import lists
from interp.text.delimited import TableRow

_RANGE = re.compile(r"( *)([0-9]{1,9})\.\.([0-9]{1,9})")
_BETWEEN_BARS = re.compile(r"(?:<\|\w+\|>|[^|])+")
"""Matches one member of a set.

The bars in a special token such as `<|endoftext|>` don't split it.
"""


def set_members(
    row: TableRow, column: str, most: int, lists_are_sets: bool = False
) -> list[str] | None:
    """Return the text of each member of the set in a cell, or None if the cell holds no set.

    A member in quotes keeps its spaces. A range includes both ends, may have up to `most` members,
    and gives its numbers its own leading zeros and spaces. With `lists_are_sets`, square brackets
    mark a set too.
    """
    text = row.get(column)
    brackets = ("{}", "[]") if lists_are_sets else ("{}",)
    if _RANGE.fullmatch(written := row.as_written(column).rstrip()):
        return _expanded(row, column, written, most)
    if text[:1] + text[-1:] not in brackets:
        return _barred_members(row, column, most) if "|" in text else None
    inner = row.as_written(column).strip()[1:-1].strip()
    if inner.startswith(("'", '"')):
        return _quoted_members(row, column, inner)
    if reason := why_commas_are_unclear(inner):
        raise row.error(f"in {column}, {reason}")
    if not inner:
        raise row.error(f"{column} is an empty set")
    items = (item for piece in inner.split(",") for item in _items(piece.strip()))
    return [member for item in items for member in _expanded(row, column, item, most)]


def _items(piece: str) -> list[str]:
    """Split the text between two commas at its spaces, if it is numbers as NumPy prints them."""
    are_numbers = lists.is_list_of_ids(_RANGE.sub(" 0", piece))
    return (lists.parts(piece) if are_numbers else []) or [piece]


def _barred_members(row: TableRow, column: str, most: int) -> list[str] | None:
    """Split a cell such as `he|she` at its bars, or return None if it is no such set.

    A member keeps the space before it, unless the bar has a space on both sides.
    """
    text = row.as_written(column).rstrip(" ").replace(" | ", "|")
    items = _BETWEEN_BARS.findall(text)
    if len(items) < 2 or "|".join(items) != text:
        return None
    return [member for item in items for member in _expanded(row, column, item, most)]


def _expanded(row: TableRow, column: str, item: str, most: int) -> list[str]:
    """Return the numbers of a range such as `33..99`, or else the item alone."""
    if not (ends := _RANGE.fullmatch(item)):
        return [item]
    numbers = range(int(ends[2]), int(ends[3]) + 1)
    if not 0 < len(numbers) <= most:
        raise row.error(f"{column} has the range {item}; a range counts up, over at most {most}")
    return [ends[1] + str(number).zfill(len(ends[2])) for number in numbers]


def _quoted_members(row: TableRow, column: str, inner: str) -> list[str]:
    # NumPy prints a list without commas, and Python would join its members.
    with_commas = re.sub(r"""((['"])(?:\\.|(?!\2)[^\\])*\2)\s*,?""", r"\1,", inner)
    try:
        with warnings.catch_warnings(action="ignore"):
            members = ast.literal_eval(f"[{with_commas}]")
    except (SyntaxError, ValueError, TypeError):
        members = None
    if not isinstance(members, list) or not all(isinstance(one, str) for one in members):
        raise row.error(
            f"{column} is {row.get(column)[:40]!r}; quote all of a set's members or none"
        )
    return members
