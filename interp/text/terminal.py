"""Users' text as it may be shown, in a terminal or a figure."""

from __future__ import annotations

import re

_NOT_TEXT = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Control characters, the marks that reverse the direction of text, and what XML can't hold."""


def printable(text: str) -> str:
    """`text` with each control character spelled out, as in `\\x1b`. Tabs and newlines stay."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """The printable form of a table's cell, in which a tab or a newline is spelled out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
