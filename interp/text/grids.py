"""Tables that may have no header, so that nothing but their cells shows the delimiter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from interp.text.decoding import read_text
from interp.text.delimited import Line, lines

_BRACKETED = r'(?:\((?:[^()"\n]|\([^()"\n]*\))*\)|\[[^\[\]"\n]*\]|\{[^{}"\n]*\}|<[^<>"\n]*>)'
_PROTECTED = rf'"[^"\n]*"|{_BRACKETED}'
# The likelier a mark is to stand inside a cell, the later it comes.
_DELIMITERS = "\t;|, "


def read_grids(path: Path) -> Iterator[list[Line]]:
    """Each way to split the file into cells, the likeliest first. There is at least one.

    Square brackets are first taken for those of a printed array, and then for part of a cell.
    """
    text = read_text(path)
    for version in dict.fromkeys([re.sub(r"[\[\]]", "", text), text]):
        last = version.rstrip(f'\n"{_DELIMITERS}').rpartition("\n")[2]
        # Quotes that were stripped from the end of the line are put back.
        outside = re.sub(_PROTECTED, "x", last + '"').strip()
        for delimiter in [mark for mark in _DELIMITERS if mark in outside] or [_lone(version)]:
            yield _split(version, delimiter, path)


def _lone(text: str) -> str:
    """The delimiter of a table with one column, which shows only if blank cells follow it."""
    return next((mark for mark in "\t;|" if mark in text), ",")


def _split(text: str, delimiter: str, path: Path) -> list[Line]:
    if delimiter == " ":
        delimiter = "\t"
        text = re.sub(rf"({_PROTECTED})|(?<=\S) +(?=\S)", lambda m: m[1] or "\t", text)
    plain = rf'[^{delimiter}"\n()\[\]{{}}<>]*+'
    return list(lines(text, delimiter, path, whole=f"(?:{plain}{_BRACKETED})++{plain}"))
