"""Draws a table's layout as text of at most 100 characters a line, with rich.

No cell is given to rich as a string, so nothing in a user's data is read as markup. The result
is plain text, which is the same in any terminal, pipe or notebook.
"""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.rule import Rule
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from interp.text.cells import WrittenColumn
from interp.text.column import Columns
from interp.text.table_layout import Layout, Rows, lay_out
from interp.text.table_width import GAP, NARROWEST_TEXT, total_width, transposed, width_of
from interp.text.terminal import WIDTH, filled


def format_table(
    rows: Rows,
    columns: Columns | None = None,
    *,
    shown: Sequence[str] = (),
    rest: str | None = None,
    notes: Sequence[str] = (),
) -> str:
    """Return rows as a table in plain text. The arguments are those of `lay_out`."""
    return as_text(lay_out(rows, columns, shown=shown, rest=rest, notes=notes))


def as_text(layout: Layout) -> str:
    """Return the heading, the table, the caption and the notes, with empty lines between them."""
    draw = _transposed if layout.is_transposed else _side_by_side
    table = [line for part in layout.parts for line in ("", *draw(part))][1:]
    blocks = [
        _heading(layout.heading),
        [*table, *map(filled, layout.remarks)],
        [filled(sentence, indent=2) for sentence in layout.caption],
        [filled(note) for note in layout.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _heading(constant: list[WrittenColumn]) -> list[str]:
    """Write `name: value` for each constant column, with as many on a line as fit."""
    lines: list[str] = []
    for fact in (f"{one.title}: {one.cells[0].rstrip()}" for one in constant):
        if lines and len(lines[-1]) + len(fact) + 3 <= WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines += textwrap.wrap(fact, WIDTH)
    return lines


def _side_by_side(columns: list[WrittenColumn]) -> list[str]:
    widths = [width_of(one) for one in columns]
    whole_titles = [max(w, cell_len(one.title)) for one, w in zip(columns, widths, strict=True)]
    widths = whole_titles if total_width(whole_titles) <= WIDTH else widths
    must_wrap = total_width(widths) > WIDTH
    table = _plain_table(show_header=True)
    cells = []
    for one, width in zip(columns, widths, strict=True):
        title = Text(one.title, justify="left" if one.is_text else "right")
        if must_wrap and one.is_text and width > NARROWEST_TEXT:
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


def _transposed(columns: list[WrittenColumn]) -> list[str]:
    table = _plain_table(show_header=False)
    for row in transposed(columns):
        table.add_row(*map(Text, row))
    return _lines(table)


def _plain_table(show_header: bool) -> Table:
    return Table(box=None, padding=(0, GAP, 0, 0), pad_edge=False, show_header=show_header)


def _lines(table: Table) -> list[str]:
    console = Console(
        file=io.StringIO(), width=WIDTH, height=1, force_jupyter=False, legacy_windows=False
    )
    lines = console.render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
