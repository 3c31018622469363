"""Splitting a table that may have no header, so that only its cells show the delimiter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from interp.text.decoding import read_text
from interp.text.delimited import CsvLine, lines

_BRACKETED = r'(?:\((?:[^()"\n]|\([^()"\n]*\))*\)|\[[^\[\]"\n]*\]|\{[^{}"\n]*\}|<[^<>"\n]*>)'
_PROTECTED = rf'"[^"\n]*"|{_BRACKETED}'
# The likelier a character is to appear inside a cell, the later it comes.
_DELIMITERS = "\t;|, "


def read_grids(path: Path) -> Iterator[list[CsvLine]]:
    """Yield each plausible way to split the file into cells, likeliest first and at least one.

    Square brackets are first taken to be those of a printed array, and then to be part of a cell.
    """
    text = read_text(path)
    for version in dict.fromkeys([re.sub(r"[\[\]]", "", text), text]):
        last = version.rstrip(f'\n"{_DELIMITERS}').rpartition("\n")[2]
        # Quotes that were stripped from the end of the line are put back.
        outside = re.sub(_PROTECTED, "x", last + '"').strip()
        for delimiter in [mark for mark in _DELIMITERS if mark in outside] or [
            _single_column_delimiter(version)
        ]:
            yield _split(version, delimiter, path)


def _single_column_delimiter(text: str) -> str:
    """Guess the delimiter of a one-column table, where it appears only before blank cells."""
    return next((mark for mark in "\t;|" if mark in text), ",")


def _split(text: str, delimiter: str, path: Path) -> list[CsvLine]:
    if delimiter == " ":
        delimiter = "\t"
        text = re.sub(rf"({_PROTECTED})|(?<=\S) +(?=\S)", lambda m: m[1] or "\t", text)
    plain = rf'[^{delimiter}"\n()\[\]{{}}<>]*+'
    return list(lines(text, delimiter, path, whole=f"(?:{plain}{_BRACKETED})++{plain}"))
