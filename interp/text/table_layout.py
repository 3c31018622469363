"""Decides what a printed table shows: its heading, its rows and columns, and its caption.

Saved CSV and JSON always have every row and column. table_drawing.py fits the rest to the width.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from interp.text.cells import WrittenColumn, title_of, written_columns
from interp.text.column import Columns
from interp.text.docstrings import summary_of
from interp.text.main_rows import both_ends, main_rows
from interp.text.terminal import WIDTH, filled

_MOST_ROWS = 60


def format_table(
    rows: Sequence[Mapping[str, Any]],
    columns: Columns | None = None,
    *,
    shown: Sequence[str] = (),
    rest: str | None = None,
    notes: Sequence[str] = (),
) -> str:
    """Lay out rows as plain text, with a caption that defines the columns.

    A column that is the same in every row moves into a heading above the table.

    Args:
        rows: The table's records.
        columns: What the columns mean, and how to treat them.
        shown: The names of the columns to show. The default is all of them.
        rest: A sentence on how to see every row. If it is given, a long table is cut to its main
            rows and ends with that sentence.
        notes: Sentences to print last.
    """
    # Importing rich at the top would slow down `interp --help`, which prints no table.
    from interp.text import table_drawing

    if not rows:
        return "\n\n".join(["Nothing to show.", *filter(None, ["\n".join(map(filled, notes))])])
    columns = columns or {}
    visible = [_as_shown(row, columns) for row in rows]
    names = [name for name in shown or rows[0] if any(name in row for row in visible)]
    main = next((name for name in names if name in columns and columns[name].main), None)
    kept_if_blank = [name for name, column in columns.items() if column.kept_if_blank]
    constant, table = _split_off_constants(
        written_columns(visible, names, main, kept_if_blank), main
    )
    footer = []
    if rest is not None and len(rows) > _MOST_ROWS:
        claims = [name for name, column in columns.items() if column.claim]
        is_ranked = main is not None and columns[main].ranks
        kept, which = both_ends(len(rows)) if is_ranked else main_rows(rows, main, claims)
        table = [replace(one, cells=[one.cells[index] for index in kept]) for one in table]
        footer.append(filled(f"These are {which}. {rest}"))
    spare = [one for one in table if one.name in columns and columns[one.name].spare]
    if spare and not table_drawing.fits(table):
        table = [one for one in table if one not in spare]
        footer.append(filled(f"Only --csv and --json have: {', '.join(c.title for c in spare)}."))
    defined = definitions(columns, (one.name for one in (*constant, *table)))
    blocks = [
        _heading(constant),
        [*table_drawing.draw_table(table), *footer],
        [filled(sentence, indent=2) for sentence in defined],
        [filled(note) for note in notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def definitions(columns: Columns, names: Iterable[str]) -> list[str]:
    """Write `name: meaning` for each of `names` that has a meaning, with the main column first."""
    described = [name for name in names if name in columns and columns[name].meaning]
    described.sort(key=lambda name: not columns[name].main)
    return [
        f"{title_of(name)}: {_lowered(summary_of(columns[name].meaning))}" for name in described
    ]


def _lowered(sentence: str) -> str:
    """Drop the capital that opens a sentence, unless its first word is an acronym such as KL."""
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def _as_shown(row: Mapping[str, Any], columns: Columns) -> Mapping[str, Any]:
    """Drop the values that another column implies, and merge a layer and a head into `1.0`."""
    shown = {
        name: value
        for name, value in row.items()
        if name not in columns or row.get(columns[name].implied_by or "") is None
    }
    if isinstance(shown.get("layer"), int) and isinstance(shown.get("head"), int):
        return shown | {"layer": None, "head": f"{row['layer']}.{row['head']}"}
    return shown


def _split_off_constants(
    table: list[WrittenColumn], main: str | None
) -> tuple[list[WrittenColumn], list[WrittenColumn]]:
    """Return the columns that go into the heading, and those that stay in the table."""
    constant = [
        one for one in table if one.cells[1:] and one.name != main and len(set(one.cells)) == 1
    ]
    # A table of labels alone would say nothing, so its measurements stay even if they are constant.
    if all(one.is_label for one in table if one not in constant):
        constant = [one for one in constant if one.is_label and len(constant) < len(table)]
    return constant, [one for one in table if one not in constant]


def _heading(constant: list[WrittenColumn]) -> list[str]:
    """Write `name: value` for each constant column, with as many on a line as fit."""
    lines: list[str] = []
    for fact in (f"{one.title}: {one.cells[0].rstrip()}" for one in constant):
        if lines and len(lines[-1]) + len(fact) + 3 <= WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines += textwrap.wrap(fact, WIDTH)
    return lines
