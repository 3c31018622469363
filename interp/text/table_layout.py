"""Rows as a table that fits a terminal. Files keep every row and column; this is for the eye."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from interp.text.main_rows import main_rows
from interp.text.numbers import UNDEFINED, is_matrix, readable
from interp.text.terminal import one_line, printable

Row = Mapping[str, Any]
WIDTH = 100
_FEW_ROWS, _MOST_ROWS = 4, 60
_NARROWEST_TEXT = 32
_KEPT_IF_BLANK = ("effect", "rho", "key", "alpha0", "alpha1", "intensity", "formed_step")
_SAID_BY_A_PLACE = ("layer", "head", "site", "neuron")
_OF_ANY_SIZE = ("loss", "p", "holm", "kl")
"""A column whose name ends so spans orders of magnitude, and each cell chooses its decimals."""


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]
    is_text: bool
    is_label: bool
    """Whether it names a row, and is no measurement."""

    @property
    def title(self) -> str:
        return one_line(self.name.replace("_", " "))

    def width(self, text: int = 10**9) -> int:
        """A title may be broken at its spaces, and text is wrapped at so many characters."""
        widest = max(map(len, self.cells))
        return max(
            min(widest, text) if self.is_text else widest, *map(len, self.title.split() or " ")
        )


def laid_out(
    rows: Sequence[Row],
    main: str | None = None,
    *,
    columns: Sequence[str] = (),
    spare: Sequence[str] = (),
    rest: str | None = None,
) -> str:
    """What is constant goes in a heading, unless it is `main`, and an interval beside its figure.

    The `spare` columns are left out if the table is too wide with them. Given the words `rest`, a
    long table is cut to its main rows, and ends with those words.
    """
    if not rows:
        return "Nothing to show."
    named, footer = [_with_head_names(row) for row in rows], []
    names = [name for name in columns or rows[0] if any(name in row for row in named)]
    table = columns_of(named, names, main)
    constant = [c for c in table if rows[1:] and c.name != main and len(set(c.cells)) == 1]
    if all(one.is_label for one in table if one not in constant):
        constant = [one for one in constant if one.is_label and len(constant) < len(table)]
    table = [one for one in table if one not in constant]
    if rest is not None and len(rows) > _MOST_ROWS:
        kept, which = main_rows(rows, main)
        table = [replace(one, cells=[one.cells[index] for index in kept]) for one in table]
        footer = [filled(f"These are {which}. {rest}")]
    if _width(table) > WIDTH and (dropped := [one for one in table if one.name in spare]):
        table = [one for one in table if one not in dropped]
        footer += [filled(f"Only --csv and --json have: {', '.join(c.title for c in dropped)}.")]
    heading = _packed([f"{one.title}: {one.cells[0].rstrip()}" for one in constant])
    return "\n".join([*heading, *[""] * bool(heading), *_fitted(table), *footer])


def filled(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _with_head_names(row: Row) -> Row:
    if row.get("at") is not None:
        return {name: value for name, value in row.items() if name not in _SAID_BY_A_PLACE}
    if isinstance(row.get("layer"), int) and isinstance(row.get("head"), int):
        return {**row, "layer": None, "head": f"{row['layer']}.{row['head']}"}
    return row


def columns_of(rows: Sequence[Row], names: list[str], main: str | None = None) -> list[Column]:
    """Their cells as text, with each interval beside its figure. Reports use these too."""
    bounds = {name: (f"{name}_low", f"{name}_high") for name in names}
    if "low" in names[1:]:
        bounds[names[names.index("low") - 1]] = ("low", "high")
    bounds = {name: ends for name, ends in bounds.items() if set(ends) <= set(names)}
    merged, table = {end for ends in bounds.values() for end in ends}, []
    for name in (name for name in names if name not in merged and not is_matrix(rows[0].get(name))):
        values = [row.get(name) for row in rows]
        if all(value is None for value in values) and name not in (main, *_KEPT_IF_BLANK):
            continue
        write, kinds = _writer(name, values), {type(value) for value in values}
        cells = [one_line(write(value)) for value in values]
        if name in bounds:
            # A count of seeds has the interval of its rate.
            write = "{:.0%}".format if f"{name}_rate" in rows[0] else write
            ends = ([row.get(end) for end in bounds[name]] for row in rows)
            spans = [_interval(low, high, write) for low, high in ends]
            widest = max(map(len, spans))
            cells = [cell + span.ljust(widest) for cell, span in zip(cells, spans, strict=True)]
        is_label = name != main and name not in bounds and ("." in name or float not in kinds)
        table.append(Column(name, cells, str in kinds and name not in bounds, is_label))
    return table


def _interval(low: Any, high: Any, write: Callable[[Any], str]) -> str:
    """An interval as it follows its figure. One end may be open, where seeds were censored."""
    if low is None and high is None:
        return ""
    return f" [{'-inf' if low is None else write(low)}, {'inf' if high is None else write(high)}]"


def _writer(name: str, values: list[Any]) -> Callable[[Any], str]:
    """With as many decimals in every cell, so that they line up. A setting stays as typed."""
    if "." in name:
        return lambda value: f"{value:g}" if isinstance(value, float) else readable(value)
    largest = max((abs(value) for value in values if isinstance(value, float)), default=0)
    is_plain = all(isinstance(value, float | None) for value in values)
    if (
        not is_plain
        or name.rpartition("_")[2] in _OF_ANY_SIZE
        or 0 < largest < 0.01
        or largest > 999
    ):
        return readable
    decimals = 0 if name.endswith("step") else 3 if largest < 10 else 2 if largest < 100 else 1
    return lambda value: UNDEFINED if value is None else f"{value:z.{decimals}f}"


def _width(table: list[Column], text: int = _NARROWEST_TEXT) -> int:
    return sum(one.width(text) + 2 for one in table) - 2


def _fitted(table: list[Column]) -> list[str]:
    """Across if it fits; else upright if that does; else in parts, each with the rows' labels."""
    if _width(table) <= WIDTH:
        return _across(table)
    if len(table[0].cells) <= _FEW_ROWS and max(map(len, upright := _upright(table))) <= WIDTH:
        return upright
    labels = list(itertools.takewhile(lambda one: one.is_label, table))
    while _width(labels) > 0.6 * WIDTH:
        labels.pop()
    parts: list[list[Column]] = [[]]
    for column in table[len(labels) :]:
        parts += [[]] if parts[-1] and _width([*labels, *parts[-1], column]) > WIDTH else []
        parts[-1].append(column)
    return [line for part in parts for line in ("", *_across([*labels, *part]))][1:]


def _across(table: list[Column]) -> list[str]:
    fitting = (text for text in range(WIDTH, 0, -1) if _width(table, text) <= WIDTH)
    text = max(next(fitting, 0), _NARROWEST_TEXT)
    widths = [one.width(text) for one in table]
    unbroken = [max(width, len(one.title)) for one, width in zip(table, widths, strict=True)]
    widths = unbroken if sum(unbroken) + 2 * (len(table) - 1) <= WIDTH else widths

    def lines(cells: Sequence[str], order: int = 1) -> list[str]:
        """A row that takes several lines hangs from its first, and titles stand on their last."""
        wrapped = (
            [cell] if len(cell) <= width else textwrap.wrap(cell, width)[::order]
            for cell, width in zip(cells, widths, strict=True)
        )
        return [
            "  ".join(
                part.ljust(width) if one.is_text else part.rjust(width)
                for part, width, one in zip(line, widths, table, strict=True)
            ).rstrip()
            for line in itertools.zip_longest(*wrapped, fillvalue="")
        ][::order]

    body = (line for row in zip(*(one.cells for one in table), strict=True) for line in lines(row))
    return [*lines([one.title for one in table], -1), "  ".join("-" * w for w in widths), *body]


def _upright(table: list[Column]) -> list[str]:
    """A line for each column, which suits a few wide rows."""
    lines = [[one.title, *(cell.strip() for cell in one.cells)] for one in table]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def _packed(facts: list[str]) -> list[str]:
    """As many to a line as fit."""
    lines: list[str] = []
    for fact in facts:
        if lines and len(lines[-1]) + len(fact) + 3 <= WIDTH:
            lines[-1] += f"   {fact}"
        else:
            lines += textwrap.wrap(fact, WIDTH)
    return lines
