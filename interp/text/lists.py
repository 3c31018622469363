"""Parsing a list of numbers in one cell, as typed or as printed by Python, NumPy or PyTorch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

from interp.config import why_commas_are_unclear
from interp.text import numerals
from interp.text.delimited import TableRow

_WRAPPERS = re.compile(
    r"\b(tensor|array|(np|numpy)\.\w+)(?=\()"
    r"|,\s*(dtype|device|grad_fn|requires_grad)=[^,)]*|,\s*shape=\([^)]*\)"
)


def as_text(value: Any) -> str:
    """Format a Python value as a cell, keeping every element and digit.

    A missing value is blank.
    """
    if isinstance(value, Set):
        members = sorted(repr(_plain(member)) for member in value)
        return "{" + ", ".join(members) + "}" if members else ""
    plain = _plain(value)
    # pandas' NA and NaT can't be compared. They are recognised by name to avoid importing pandas.
    is_missing = plain is None or type(plain).__name__ in ("NAType", "NaTType") or plain != plain
    return "" if is_missing else str(plain)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | bytes | Mapping | set) or not isinstance(value, Iterable):
        return value
    return [int(item) if isinstance(item, bool) else item for item in map(_plain, value)]


def parts(text: str) -> list[str]:
    """Split a list into its items, treating every comma as a separator."""
    return re.sub(r"[\[\](),;]", " ", _WRAPPERS.sub("", text)).split()


def lone(text: str) -> str:
    """Strip what a library prints around a single value, so that `tensor([3])` or `(3,)` is `3`."""
    # Bare round brackets stay, since in accounting (3) means minus three.
    text = re.sub(r"^\((.*),\)$", r"[\1]", text)
    is_printed = text.lstrip().startswith("[") or _WRAPPERS.search(text)
    return _WRAPPERS.sub("", text).strip("[]() ") if is_printed else text


def is_list_of_ids(text: str) -> bool:
    """Return whether `text` is a list of whole numbers, even one that printing cut with `...`."""
    items = parts(text)
    kept = [item for item in items if item != "..."] if "[" in text else items
    return all(item.isdecimal() or numerals.whole_number(item) is not None for item in kept)


def ids(row: TableRow, column: str, below: int) -> list[int]:
    """Parse a cell that `is_list_of_ids`.

    Valid ids are less than `below`, which helps to tell a thousands comma from a separator.
    """
    text = row.get(column)
    pieces = _pieces(row, column)
    if all(piece.isdecimal() and len(piece) < 16 for piece in pieces) and "]" not in text[:-1]:
        return [int(piece) for piece in pieces]
    if re.search(r"\][\s,)]*(\w+\()?\[", text):
        raise row.error(f"{column} holds several lists; give one input")
    is_one_list = len(pieces) == 1 and text.endswith(("]", ")"))
    for piece in pieces:
        if reason := why_commas_are_unclear(piece, lambda n: n < below and not is_one_list):
            raise row.error(f"in {column}, {reason}")
    if len(pieces) > 1 and all(re.fullmatch(r"\d+,0+", piece) for piece in pieces):
        raise row.error(f"{column} is {text[:40]!r}, whose commas may be decimal; use spaces alone")
    items = parts(text)
    # Next to bare integers, `1.000` can't be assumed to be a float printed to three places.
    is_bare = any(item.isdecimal() for item in items)
    return [int(row.real(column, item, "mixed" if is_bare else "point")) for item in items]


def reals(row: TableRow, column: str, count: int) -> list[float] | None:
    """Parse exactly `count` numbers from a cell, or return None if it has another number of them.

    The count decides whether its commas are separators or decimal marks.
    """
    pieces = _pieces(row, column)
    items = pieces if len(pieces) == count else parts(row.get(column))
    if len(items) != count:
        return None
    notation = numerals.notation_of(items)
    return [row.real(column, item, None if notation == "unknown" else notation) for item in items]


def values(row: TableRow, column: str, commas_separate: bool = False) -> list[str]:
    """Split a cell into its values, still as text. A blank cell or a single value stays whole.

    A comma between digits is part of a number, unless `commas_separate` is set or the cell shows
    that commas are separators, by its square brackets or by another comma.
    """
    text = row.get(column)
    if text.isdecimal() or not text:
        return [text]
    items = _pieces(row, column)
    bare = _WRAPPERS.sub("", text)
    if commas_separate or "[" in bare or re.search(r",(?!\d)|(?<!\d),", bare):
        if reason := why_commas_are_unclear(bare):
            raise row.error(f"in {column}, {reason}")
        items = parts(text)
    # A narrow space may group thousands, and in accounting (3) means minus three.
    is_one_number = not (commas_separate and "," in text) and numerals.number(text) is not None
    has_minus = bare == text and re.search(r"\(\s*[\d.]+(,\d+)?\s*\)", text)
    if has_minus and len(items) > 1:
        raise row.error(f"{column} is {text[:40]!r}, whose round brackets may mean a minus")
    return [text] if len(items) < 2 or is_one_number else items


def _pieces(row: TableRow, column: str) -> list[str]:
    """Split a list into its items, except at commas that stand between two digits."""
    text = _WRAPPERS.sub("", row.get(column))
    if "..." in text:
        raise row.error(
            f"{column} was cut short with '...' when it was printed; save each array as a list, "
            "with .tolist()"
        )
    return re.sub(r"[\[\]();]|,(?!\d)|(?<!\d),", " ", text).split()
