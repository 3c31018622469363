"""Draws columns of text as a table of at most 100 characters a line, with rich.

No cell is given to rich as a string, so nothing in a user's data is read as markup. The result
is plain text, which is the same in any terminal, pipe or notebook.
"""

from __future__ import annotations

import io
import itertools

from rich.cells import cell_len
from rich.console import Console
from rich.rule import Rule
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from interp.text.cells import WrittenColumn
from interp.text.terminal import WIDTH

_GAP = 2
_NARROWEST_TEXT = 32
"""A column of words is never wrapped to fewer characters than this."""
_MOST_TRANSPOSED_ROWS = 4
_LABEL_SHARE = 0.6
"""The largest share of the width that the repeated labels may take when a table is split."""


def fits(columns: list[WrittenColumn], width: float = WIDTH) -> bool:
    """Whether the columns fit side by side, once their titles and any long text are wrapped."""
    return _total([_width(one, _NARROWEST_TEXT) for one in columns]) <= width


def draw_table(columns: list[WrittenColumn]) -> list[str]:
    """Return the table's lines.

    A table that is too wide is transposed, if it has few rows and then fits. Otherwise it is split
    into parts, each of which repeats the columns that label the rows.
    """
    if fits(columns):
        return _side_by_side(columns)
    if len(columns[0].cells) <= _MOST_TRANSPOSED_ROWS and (lines := _transposed(columns)):
        return lines
    labels = list(itertools.takewhile(lambda one: one.is_label, columns))
    while not fits(labels, _LABEL_SHARE * WIDTH):
        labels.pop()
    parts: list[list[WrittenColumn]] = [[]]
    for column in columns[len(labels) :]:
        if parts[-1] and not fits([*labels, *parts[-1], column]):
            parts.append([])
        parts[-1].append(column)
    return [line for part in parts for line in ("", *_side_by_side([*labels, *part]))][1:]


def _width(column: WrittenColumn, most_text: int | None = None) -> int:
    """Return the width of the widest cell, or of the title's longest word if that is greater."""
    widest = max(map(cell_len, column.cells))
    if column.is_text and most_text:
        widest = min(widest, most_text)
    return max(1, widest, *map(cell_len, column.title.split()))


def _total(widths: list[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _side_by_side(columns: list[WrittenColumn]) -> list[str]:
    widths = [_width(one) for one in columns]
    whole_titles = [max(w, cell_len(one.title)) for one, w in zip(columns, widths, strict=True)]
    widths = whole_titles if _total(whole_titles) <= WIDTH else widths
    must_wrap = _total(widths) > WIDTH
    table = _plain_table(show_header=True)
    cells = []
    for one, width in zip(columns, widths, strict=True):
        title = Text(one.title, justify="left" if one.is_text else "right")
        if must_wrap and one.is_text and width > _NARROWEST_TEXT:
            table.add_column(title, max_width=width, overflow="fold")
        else:
            table.add_column(title, width=width, overflow="fold")
        # Rich's own right alignment would strip the padding that keeps intervals in line.
        cells.append(one.cells if one.is_text else [cell.rjust(width) for cell in one.cells])
    table.add_row(*(Rule(characters="-") for _ in columns))
    if must_wrap:
        for row in zip(*cells, strict=True):
            table.add_row(*map(Text, row))
    else:
        # With nothing to wrap, a column can be one tall cell, which rich lays out much faster.
        table.add_row(*(Segments([Segment("\n".join(own))]) for own in cells))
    return _lines(table)


def _transposed(columns: list[WrittenColumn]) -> list[str] | None:
    """Draw one line for each column, or return None if those lines would be too long."""
    rows = [[one.title, *(cell.strip() for cell in one.cells)] for one in columns]
    if _total([max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]) > WIDTH:
        return None
    table = _plain_table(show_header=False)
    for row in rows:
        table.add_row(*map(Text, row))
    return _lines(table)


def _plain_table(show_header: bool) -> Table:
    return Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, show_header=show_header)


def _lines(table: Table) -> list[str]:
    console = Console(
        file=io.StringIO(), width=WIDTH, height=1, force_jupyter=False, legacy_windows=False
    )
    lines = console.render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
