"""One figure of a study, or one comparison, as the text of a table's cell."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

import interp

HERE = Path(__file__).parent
Row = dict[str, Any]
_BOUNDED = {"measured": "", "at least": "≥ ", "at most": "≤ ", "unknown": "both censored: "}


def figure(row: Row, column: str, style: str, with_interval: bool = True) -> str:
    """From a row of `interp.summarise`."""
    value, low, high = (row.get(column + end) for end in ("", "_low", "_high"))
    count = row.get(f"{column}_seeds", row["seeds"])
    seen = f" ({count} of {row['seeds']})" if count < row["seeds"] else ""
    if column.endswith("_step"):
        return ("never" if not count else "censored" if value is None else f"{value:,.0f}") + seen
    if value is None:
        return "n/a"
    if f"{column}_rate" in row:
        interval = f" [{low:.0%}, {high:.0%}]" if with_interval else ""
        return f"{value}/{row[f'{column}_of']}{interval}"
    reach = f" ± {(high - low) / 2:{style}}" if with_interval and low is not None else ""
    return f"{value:{style}}{reach}{seen}"


def contrast(row: Row, style: str) -> str:
    """From a row of `interp.compare`: the difference or speed-up, its interval, and Holm's p."""
    p = "n/a" if row["p_holm"] is None else f"{row['p_holm']:.2g}"
    if row["test"] == "log-rank":
        size = f"{_BOUNDED[row['speedup_is']]}{row['speedup']:.1f}×"
        ends, style = (row["speedup_low"], row["speedup_high"]), ".1f"
    else:
        size, ends = f"{row['difference']:+z{style}}", (row["low"], row["high"])
    interval = "" if None in ends else f" [{ends[0]:{style}}, {ends[1]:{style}}]"
    return f"{size}{interval}, p {p}"


def saved(study: str) -> pd.DataFrame:
    return pd.read_csv(HERE / f"{study}.csv")


def figure_of(study: str, column: str, style: str = ".1%", **cell: Any) -> str:
    """In the one cell that has these labels, each named by the last part of its key."""
    return figure(_row_of(interp.summarise(HERE / f"{study}.csv"), cell), column, style)


def contrast_of(study: str, measure: str, baseline: str, style: str = ".2f", **cell: Any) -> str:
    """The same against a baseline such as `arm=scratch`."""
    key, _, against = baseline.partition("=")
    result = interp.compare(HERE / f"{study}.csv", key=key, against=against, measures=[measure])
    return contrast(_row_of(result, cell), style)


def _row_of(result: interp.Result, cell: Row) -> Row:
    keys = {key.rpartition(".")[2]: key for key in result.rows[0]}
    (row,) = result.where(**{keys[name]: value for name, value in cell.items()})
    return row
