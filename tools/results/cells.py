"""One figure of a study, or one comparison, as the text of a table's cell."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

import interp

REPOSITORY = Path(__file__).parent.parent.parent
RESULTS = REPOSITORY / "docs" / "results"
"""The folder of the results pages, which also holds their CSV files and pictures."""
Row = dict[str, Any]
_BOUNDED = {"measured": "", "at least": "≥ ", "at most": "≤ ", "unknown": "both censored: "}


def figure(row: Row, column: str, style: str, with_interval: bool = True) -> str:
    """Write one figure from a row of `interp.summarise`, in the number format `style`."""
    value, low, high = (row.get(column + end) for end in ("", "_low", "_high"))
    count = row.get(f"{column}_seeds", row["seeds"])
    seen = f" ({count} of {row['seeds']})" if count < row["seeds"] else ""
    if column.endswith("_step"):
        return ("never" if not count else "censored" if value is None else f"{value:,.0f}") + seen
    if value is None:
        return "n/a"
    if f"{column}_rate" in row:
        ends = interval(low, high, ".0%") if with_interval else ""
        return f"{value}/{row[f'{column}_of']}{ends}"
    if not with_interval:
        return f"{value:{style}}{seen}"
    spread = "" if row[f"{column}_sd"] is None else f", sd {row[f'{column}_sd']:{style}}"
    if low is not None:
        return f"{value:{style}}{interval(low, high, style)}{spread}{seen}"
    median, *ends = (row[f"{column}_median{end}"] for end in ("", "_low", "_high"))
    middle = f"; median {median:{style}}{interval(*ends, style)}" if any(ends) else ""
    return f"{value:{style}}{spread}{middle}{seen}"


def interval(low: float | None, high: float | None, style: str) -> str:
    """An interval as it follows its figure. Censored seeds can leave one end open."""
    if low is None and high is None:
        return ""
    lower_end = "−∞" if low is None else f"{low:z{style}}"
    upper_end = "∞" if high is None else f"{high:z{style}}"
    return f" [{lower_end}, {upper_end}]"


def contrast(row: Row, style: str) -> str:
    """Write the difference or speed-up in a row of `interp.compare`, with its interval and p."""
    p = row["p_holm"]
    if row["test"] == "log-rank":
        size = f"{_BOUNDED[row['speedup_is']]}{row['speedup']:.1f}×"
        size += interval(row["speedup_low"], row["speedup_high"], ".1f")
    else:
        size = f"{row['difference']:+z{style}}{interval(row['low'], row['high'], style)}"
    return f"{size}, p {'n/a' if p is None else f'{p:.2g}'}"


def saved(study: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{study}.csv")


def figure_of(
    study: str, column: str, style: str = ".1%", with_interval: bool = True, **cell: Any
) -> str:
    """A figure of the one cell that has these labels, each named by the last part of its key."""
    return figure(
        _row_of(interp.summarise(RESULTS / f"{study}.csv"), cell), column, style, with_interval
    )


def contrast_of(study: str, measure: str, baseline: str, style: str = ".2f", **cell: Any) -> str:
    """One cell's comparison with a baseline such as `arm=scratch`."""
    key, _, against = baseline.partition("=")
    result = interp.compare(RESULTS / f"{study}.csv", key=key, against=against, measures=[measure])
    return contrast(_row_of(result, cell), style)


def _row_of(result: interp.Result, cell: Row) -> Row:
    keys = {key.rpartition(".")[2]: key for key in result.rows[0]}
    (row,) = result.where(**{keys[name]: value for name, value in cell.items()})
    return row
