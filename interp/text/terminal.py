"""Makes a user's text safe to show in a terminal or a figure."""

from __future__ import annotations

import re
import textwrap

WIDTH = 100
"""The most characters in a printed line, whatever the terminal's own width."""
_NOT_TEXT = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Matches control characters, marks that reverse text, and characters that XML can't hold."""


def printable(text: str) -> str:
    """Spell out each control character as its escape sequence. Tabs and newlines are kept."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Spell out every control character, including tabs and newlines, as a table's cell needs."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def filled(text: str, indent: int = 0) -> str:
    """Make text printable and wrap it at its spaces. Lines after the first get the `indent`."""
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
