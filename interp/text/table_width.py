"""Fits a table's columns to a line of 100 characters, by transposing or splitting the table."""

from __future__ import annotations

import itertools

from interp.text.cells import WrittenColumn
from interp.text.terminal import WIDTH

GAP = 2
"""The spaces between two columns."""
NARROWEST_TEXT = 32
"""A column of words is never wrapped to fewer characters than this."""
_MOST_TRANSPOSED_ROWS = 4
_LABEL_SHARE = 0.6
"""The largest share of the width that the repeated labels may take when a table is split."""


def width_of(column: WrittenColumn, most_text: int | None = None) -> int:
    """Return the width of the widest cell, or of the title's longest word if that is greater."""
    widest = _widest(column.cells)
    if column.is_text and most_text:
        widest = min(widest, most_text)
    return max(1, widest, _widest(column.title.split()))


def total_width(widths: list[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def fits(columns: list[WrittenColumn], width: float = WIDTH) -> bool:
    """Whether the columns fit side by side, once their titles and any long text are wrapped."""
    return total_width([width_of(one, NARROWEST_TEXT) for one in columns]) <= width


def transposed(columns: list[WrittenColumn]) -> list[list[str]]:
    """Return a line of cells for each column, with the column's title first."""
    return [[one.title, *(cell.strip() for cell in one.cells)] for one in columns]


def should_transpose(columns: list[WrittenColumn]) -> bool:
    """Whether a table is too wide, but has few rows and fits with a line for each column."""
    if fits(columns) or len(columns[0].cells) > _MOST_TRANSPOSED_ROWS:
        return False
    widths = [_widest(list(cells)) for cells in zip(*transposed(columns), strict=True)]
    return total_width(widths) <= WIDTH


def split(columns: list[WrittenColumn]) -> list[list[WrittenColumn]]:
    """Split a table into parts that fit. Each part repeats the columns that label the rows."""
    if fits(columns):
        return [columns] if columns else []
    labels = list(itertools.takewhile(lambda one: one.is_label, columns))
    for one in columns[len(labels) :]:
        if one.is_label and one.is_text and _distinct([*labels, one]) > _distinct(labels):
            labels.append(one)
    while not fits(labels, _LABEL_SHARE * WIDTH):
        labels.pop()
    parts: list[list[WrittenColumn]] = [[]]
    for column in (one for one in columns if one not in labels):
        if parts[-1] and not fits([*labels, *parts[-1], column]):
            parts.append([])
        parts[-1].append(column)
    return [[*labels, *part] for part in parts]


def _distinct(columns: list[WrittenColumn]) -> int:
    """Count the rows that these columns tell apart."""
    return max(1, len(set(zip(*(one.cells for one in columns), strict=True))))


def _widest(texts: list[str]) -> int:
    # Importing rich at the top would slow down `interp --help`, which prints no table.
    from rich.cells import cell_len

    return max(map(cell_len, texts), default=0)
