"""Decides what a printed table shows: its heading, its rows and columns, and its caption.

table_drawing.py draws that layout for a terminal, and latex.py writes it for a paper. Saved CSV and
JSON always have every row and column.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from interp.text import row_choice, table_width
from interp.text.cells import WrittenColumn, title_of, written_columns
from interp.text.column import Column, Columns
from interp.text.docstrings import summary_of

Rows = Sequence[Mapping[str, Any]]

HEAD_NAME = "layer.head"
"""The heading under which a table joins the columns `layer` and `head`."""
_HEAD_NAME_COLUMN = Column("The attention head. For example, 1.0 is head 0 of layer 1.")
_QUOTED_NAME = re.compile(r"`(\w+)`")


@dataclass(frozen=True)
class Layout:
    """Everything that is printed for one table, in the order in which it is printed."""

    heading: list[WrittenColumn] = field(default_factory=list)
    """The columns that are the same in every row. Each is shown once, above the table."""
    parts: list[list[WrittenColumn]] = field(default_factory=list)
    """The other columns. A table that is too wide has several parts, one under another."""
    is_transposed: bool = False
    """Whether each column is printed as a line."""
    remarks: list[str] = field(default_factory=list)
    """Sentences on how the table is sorted, and on what it leaves out."""
    caption: list[str] = field(default_factory=list)
    """A definition, as `name: meaning`, for each column that is shown."""
    notes: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[WrittenColumn]:
        """Every column that is shown, once, in the order in which a reader meets them."""
        every = (*self.heading, *(one for part in self.parts for one in part))
        return list({one.name: one for one in every}.values())


def lay_out(
    rows: Rows,
    columns: Columns | None = None,
    *,
    shown: Sequence[str] = (),
    rest: str | None = None,
    notes: Sequence[str] = (),
) -> Layout:
    """Lay out rows as a table, with a caption that defines the columns.

    Args:
        rows: The table's records.
        columns: What the columns mean, and how to treat them.
        shown: The names of the columns to show. The default is all of them.
        rest: A sentence on how to see every row. If it is given, a long table is cut to its main
            rows and ends with that sentence.
        notes: Sentences to print last. A column that a note names in backticks is shown even if it
            is blank or spare. A note is dropped if it names only columns that are not on offer.
    """
    if not rows:
        return Layout(remarks=["Nothing to show."], notes=list(notes))
    columns = {HEAD_NAME: _HEAD_NAME_COLUMN, **(columns or {})}
    names = [name for name in shown or rows[0] if any(name in row for row in rows)]
    known = {*columns, *rows[0]}
    notes = [note for note in notes if _is_about(note, names, known)]
    discussed = {name for note in notes for name in _QUOTED_NAME.findall(note)}
    rows, names = _with_head_names(rows, _without_implied(names, rows, columns))
    main = next((name for name in names if name in columns and columns[name].main), None)
    kept_if_blank = [*discussed, *_kept_if_blank(rows, columns)]
    written = written_columns(rows, names, main, kept_if_blank, columns)
    heading, table = _split_off_constants(written, main)

    order, remarks = row_choice.chosen_rows(rows, columns, main, rest)
    table = [replace(one, cells=[one.cells[index] for index in order]) for one in table]
    spare = [one for one in table if columns.get(one.name, Column()).spare]
    spare = [one for one in spare if one.name not in discussed]
    needed = [one for one in table if one not in spare]
    # A table that is transposed in any case has room for its spare columns.
    has_room = table_width.should_transpose(table) and not table_width.fits(needed)
    if spare and not (has_room or table_width.fits(table)):
        table = needed
        remarks.append(f"Only --csv and --json have: {', '.join(one.title for one in spare)}.")
    is_transposed = table_width.should_transpose(table)
    layout = Layout(heading, [table] if is_transposed else table_width.split(table), is_transposed)
    return replace(
        layout,
        remarks=[*_about_intervals(layout.columns, columns), *remarks],
        caption=definitions(columns, (one.name for one in layout.columns)),
        notes=[_with_titles(note, known) for note in notes],
    )


def definitions(columns: Columns, names: Iterable[str]) -> list[str]:
    """Write `name: meaning` for each of `names` that has a meaning, in the order of `names`."""
    meanings = {name: summary_of(columns[name].meaning) for name in names if name in columns}
    return [
        f"{title_of(name)}: {_lowered(_with_titles(meaning, columns))}"
        for name, meaning in meanings.items()
        if meaning
    ]


def _lowered(sentence: str) -> str:
    """Drop the capital that opens a sentence, unless its first word is an acronym such as KL."""
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def _with_titles(sentence: str, names: Iterable[str]) -> str:
    """Spell each column that a sentence names in backticks as the table's heading spells it."""
    known = set(names)
    return _QUOTED_NAME.sub(
        lambda found: f"`{title_of(found[1])}`" if found[1] in known else found[0], sentence
    )


def _is_about(note: str, names: Sequence[str], known: set[str]) -> bool:
    """Whether a note names one of the columns `names`, or else names no `known` column at all."""
    named = known.intersection(_QUOTED_NAME.findall(note))
    return not named or not named.isdisjoint(names)


def _without_implied(names: list[str], rows: Rows, columns: Columns) -> list[str]:
    def is_implied(name: str) -> bool:
        other = columns.get(name, Column()).implied_by
        with_value = (row for row in rows if row.get(name) is not None)
        return other in names and all(row.get(other or "") is not None for row in with_value)

    return [name for name in names if not is_implied(name)]


def _with_head_names(rows: Rows, names: list[str]) -> tuple[Rows, list[str]]:
    """Join `layer` and `head` into names such as 1.0, under a heading that no column has."""
    parts = ("layer", "head")
    if not all(part in names and isinstance(row.get(part), int) for row in rows for part in parts):
        return rows, names
    named = [{**row, HEAD_NAME: f"{row['layer']}.{row['head']}"} for row in rows]
    return named, [HEAD_NAME if name == "head" else name for name in names if name != "layer"]


def _kept_if_blank(rows: Rows, columns: Columns) -> list[str]:
    return [
        name
        for name, column in columns.items()
        if column.kept_if_blank
        or (column.shown_with and any(row.get(column.shown_with) is not None for row in rows))
    ]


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


def _about_intervals(shown: list[WrittenColumn], columns: Columns) -> list[str]:
    """Say what the brackets hold, if the definitions of their lower ends agree on a level."""
    ends = (columns.get(one.lower_end, Column()).meaning for one in shown if one.lower_end)
    levels = {found[0] if (found := re.search(r"\d+%", meaning)) else None for meaning in ends}
    if len(levels) != 1 or None in levels:
        return []
    return [f"Brackets hold {levels.pop()} confidence intervals."]
