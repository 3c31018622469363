"""Parsing numbers with either decimal mark.

`1,000` may be one or a thousand, and only the other numbers in its file can say which.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Literal

Notation = Literal["point", "comma", "mixed", "unknown"]
"""The decimal mark that a file's numbers use. It is `unknown` if none of them shows it."""

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'’\xa0\u2009\u202f])\d{3}(\1\d{3})*(\.\d*)?")
_TWO_READINGS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_SWAPPED = str.maketrans(",.", ".,")


def _reading(text: str, notation: Notation) -> float | None:
    """Parse `text` with a decimal point, or a comma if `notation` says so. Failure gives None."""
    text = text.strip().replace("\u2212", "-")
    text = text.translate(_SWAPPED) if notation == "comma" else text
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def notation_of(cells: Iterable[str]) -> Notation:
    """Return the decimal mark that the unambiguous cells, such as `0,5` or `1,000.5`, agree on."""
    shown: set[Notation] = set()
    for cell in {cell.strip().removesuffix("%") for cell in cells if "," in cell or "." in cell}:
        point = _reading(cell, "point")
        comma = _reading(cell, "comma")
        if (point is None) != (comma is None):
            shown.add("point" if comma is None else "comma")
    return "mixed" if len(shown) > 1 else shown.pop() if shown else "unknown"


def notation_of_counts(cells: Iterable[str], of_file: Notation) -> Notation:
    """Return the decimal mark of a column of steps or indices, or else the file's, `of_file`.

    Such a column holds whole numbers, which settles more. A mark before three digits must group
    thousands if the column also has a bare number such as `500`, or if it would leave a fraction.
    """
    texts = {cell.strip() for cell in cells}
    if (shown := notation_of(texts)) != "unknown":
        return shown
    doubtful = [text for text in texts if _TWO_READINGS.fullmatch(text)]
    marks = {text[-4] for text in doubtful}
    has_fraction = not all(text.endswith("000") for text in doubtful)
    if len(marks) == 1 and (has_fraction or any(text.isdecimal() for text in texts)):
        return "point" if marks == {","} else "comma"
    return of_file


def has_two_readings(text: str, notation: Notation = "unknown") -> bool:
    """Return whether `text` is ambiguous under `notation`, as `1,000` is if that is unknown.

    `1.000` is ambiguous only in a file that mixes both marks.
    """
    if notation in ("point", "comma") or not _TWO_READINGS.fullmatch(text.strip()):
        return False
    return "," in text or notation == "mixed"


def both_readings(text: str) -> str:
    """Return the end of an error message that gives both values of an ambiguous number."""
    small, large = sorted((_reading(text, "point") or 0, _reading(text, "comma") or 0), key=abs)
    return f"may be {small:g} or {large:g}; write it as one of those"


def number(text: str, notation: Notation = "unknown") -> float | None:
    """Parse a finite number, or return None if `text` holds none or is ambiguous."""
    if has_two_readings(text, notation):
        return None
    value = _reading(text, notation)
    return _reading(text, "point" if notation == "comma" else "comma") if value is None else value


def whole_number(text: str, notation: Notation = "unknown") -> int | None:
    """Parse a whole number, such as `3` or `3.0`, or return None."""
    value = number(text, notation)
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else None


def unspaced(text: str) -> str:
    """Remove the spaces that group thousands, so that `12 000` is `12000`."""
    return text.replace(" ", "") if re.fullmatch(r"[1-9]\d{0,2}( \d{3})+", text) else text
