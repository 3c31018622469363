"""Writes a table's values as text, column by column, for the terminal and for reports."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from interp.text.column import Columns
from interp.text.numbers import UNDEFINED, is_matrix, readable
from interp.text.terminal import one_line

_OF_ANY_SIZE = ("loss", "p", "holm", "kl")
"""A column whose name ends in one of these words spans orders of magnitude, so each of its cells
gets its own number of decimals."""


@dataclass(frozen=True)
class WrittenColumn:
    """One column, with each of its values written as text."""

    name: str
    cells: list[str]
    is_text: bool
    """Whether it holds words, which are aligned to the left and may be wrapped."""
    is_label: bool
    """Whether it says which row this is, as a step or a head does, rather than a measurement."""
    lower_end: str | None = None
    """If any cell has an interval, the name of the column that holds the intervals' lower ends."""

    @property
    def title(self) -> str:
        return title_of(self.name)


def title_of(name: str) -> str:
    """Return a column's name as a table prints it. A setting such as model.d_model is unchanged."""
    return one_line(name if "." in name else name.replace("_", " "))


def intervals_among(names: list[str]) -> dict[str, tuple[str, str]]:
    """Return the two columns that hold an interval's ends, for each of `names` that has one.

    The interval of `x` is in the columns `x_low` and `x_high`, or in `low` and `high` if those
    follow `x` or its `error`.
    """
    bounds = {name: (f"{name}_low", f"{name}_high") for name in names}
    figures = [name for name in names if name != "error"]
    if "low" in figures[1:]:
        bounds[figures[figures.index("low") - 1]] = ("low", "high")
    return {name: ends for name, ends in bounds.items() if set(ends) <= set(names)}


def written_columns(
    rows: Sequence[Mapping[str, Any]],
    names: list[str],
    main: str | None = None,
    kept_if_blank: Collection[str] = (),
    columns: Columns | None = None,
) -> list[WrittenColumn]:
    """Write the columns `names` as text, with each interval beside its figure.

    A column of matrices is left out. So is a column that is undefined in every row, unless it is
    `main` or in `kept_if_blank`. A count is written with its denominator if `columns` names one, or
    if `x_rate` and `x_of` stand beside it, as in `2/8 [3%, 65%]`.
    """
    bounds = intervals_among(names)
    merged = {end for ends in bounds.values() for end in ends}
    table = []
    for name in (name for name in names if name not in merged):
        values = [row.get(name) for row in rows]
        if any(map(is_matrix, values)):
            continue
        if all(value is None for value in values) and name not in (main, *kept_if_blank):
            continue
        write = _writer(name, values)
        cells = [one_line(write(value)) for value in values]
        is_rate = {f"{name}_rate", f"{name}_of"} <= set(rows[0])
        declared = columns[name].out_of if columns and name in columns else None
        if total := f"{name}_of" if is_rate else declared:
            cells = _with_denominators(cells, rows, name, total)
        lower_end = None
        if name in bounds:
            if any(row.get(end) is not None for row in rows for end in bounds[name]):
                lower_end = bounds[name][0]
            cells = _with_intervals(cells, rows, bounds[name], _percent if is_rate else write)
        kinds = {type(value) for value in values}
        is_label = name != main and name not in bounds and ("." in name or float not in kinds)
        is_text = str in kinds and name not in bounds
        table.append(WrittenColumn(name, cells, is_text, is_label, lower_end))
    return table


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _with_denominators(
    cells: list[str], rows: Sequence[Mapping[str, Any]], name: str, total: str
) -> list[str]:
    """Write each count of the column `name` as in `2/8`, out of the column `total`."""
    return [
        cell if None in (row.get(name), row.get(total)) else f"{cell}/{row[total]}"
        for cell, row in zip(cells, rows, strict=True)
    ]


def _with_intervals(
    cells: list[str],
    rows: Sequence[Mapping[str, Any]],
    ends: tuple[str, str],
    write: Callable[[Any], str],
) -> list[str]:
    """Append each row's interval to its cell, padded so that the figures stay aligned."""
    intervals = [_interval(row.get(ends[0]), row.get(ends[1]), write) for row in rows]
    widest = max(map(len, intervals))
    return [cell + interval.ljust(widest) for cell, interval in zip(cells, intervals, strict=True)]


def _interval(low: Any, high: Any, write: Callable[[Any], str]) -> str:
    """Write an interval in brackets. One end is infinite if some seeds' times were censored."""
    if low is None and high is None:
        return ""
    return f" [{'-inf' if low is None else write(low)}, {'inf' if high is None else write(high)}]"


def _writer(name: str, values: list[Any]) -> Callable[[Any], str]:
    """Choose how to write a column's values, with equally many decimals where that is possible.

    A name with a dot in it is a setting, such as `train.lr`, whose values are not rounded.
    """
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
