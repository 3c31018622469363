"""Writes a table's values as text, column by column, for the terminal and for reports."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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

    @property
    def title(self) -> str:
        return title_of(self.name)


def title_of(name: str) -> str:
    """Return a column's name as a table prints it."""
    return one_line(name.replace("_", " "))


def written_columns(
    rows: Sequence[Mapping[str, Any]],
    names: list[str],
    main: str | None = None,
    kept_if_blank: Collection[str] = (),
) -> list[WrittenColumn]:
    """Write the columns `names` as text, with each interval beside its figure.

    The interval of `x` is in the columns `x_low` and `x_high`, or in `low` and `high` if those
    follow `x`. A column of matrices is left out. So is a column that is undefined in every row,
    unless it is `main` or in `kept_if_blank`.
    """
    bounds = {name: (f"{name}_low", f"{name}_high") for name in names}
    if "low" in names[1:]:
        bounds[names[names.index("low") - 1]] = ("low", "high")
    bounds = {name: ends for name, ends in bounds.items() if set(ends) <= set(names)}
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
        if name in bounds:
            cells = _with_intervals(cells, rows, name, bounds[name], write)
        kinds = {type(value) for value in values}
        is_label = name != main and name not in bounds and ("." in name or float not in kinds)
        table.append(WrittenColumn(name, cells, str in kinds and name not in bounds, is_label))
    return table


def _with_intervals(
    cells: list[str],
    rows: Sequence[Mapping[str, Any]],
    name: str,
    ends: tuple[str, str],
    write: Callable[[Any], str],
) -> list[str]:
    """Append each row's interval to its cell, padded so that the figures stay aligned.

    A count `x` that has `x_rate` and `x_of` beside it is written as in `2/8 [3%, 65%]`.
    """
    if {f"{name}_rate", f"{name}_of"} <= set(rows[0]):
        write = "{:.0%}".format
        cells = [
            cell if row[name] is None else f"{cell}/{row[f'{name}_of']}"
            for cell, row in zip(cells, rows, strict=True)
        ]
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
