"""The tables of decided.md, from the saved outcome of every branch."""

from __future__ import annotations

import pandas as pd
from cells import RESULTS, Row, interval, saved

from interp.studies.branches.tables import decided_rows, outcome_rows


def _branches(*names: str) -> list[Row]:
    """Read files that `interp branch --view branches --csv` wrote."""
    table = pd.concat(pd.read_csv(RESULTS / f"{name}.csv", dtype={"value": str}) for name in names)
    rows = [{"event": None, "changed": False} | row for row in table.to_dict("records")]
    yes_or_no = {"true": True, "false": False}
    return [row | {"value": yes_or_no.get(str(row["value"]).lower(), row["value"])} for row in rows]


def _estimate(value: float, low: float, high: float, sign: str = "") -> str:
    return f"{value:{sign}z.2f}{interval(low, high, '.2f')}"


def _share(row: Row) -> str:
    return _estimate(row["decided"], row["low"], row["high"])


def shares_by_step() -> list[Row]:
    return decided_rows(_branches("escape-order"), [])


def when() -> list[Row]:
    return [
        {
            "step": f"{row['step']:,}",
            "decided share": _share(row),
            "parents already at onset": f"{row['already']}/{row['parents']}",
            "branches that escape": f"{row['mean']:.0%}",
        }
        for row in shares_by_step()
    ]


def by_what() -> list[Row]:
    at_start = [row for row in _branches("escape-redrawn", "escape-order") if row["step"] == 0]
    return [
        {
            "redrawn": row["vary"],
            "share that the other two decide": _share(row),
            "branches that escape": f"{row['mean']:.0%} of {row['branches']}",
        }
        for row in decided_rows(at_start, [])
    ]


def windows() -> list[Row]:
    return [
        {
            "silenced steps": f"{row['step']:,} to {row['step'] + 256:,}",
            "escape": f"{row['value']:.0%}",
            "control": f"{row['control']:.0%}",
            "difference": _estimate(
                *(row[f"difference{end}"] for end in ("", "_low", "_high")), "+"
            ),
            "p": f"{row['p']:.2g}",
            "Holm's p": f"{row['p_holm']:.2g}",
        }
        for row in outcome_rows(_branches("escape-window"), [])
    ]


def forecasts() -> list[Row]:
    table = saved("escape-forecast")
    rows = []
    for step, own in table.groupby("step"):
        figures, curve = (own[own.source == name].iloc[0] for name in ("figures", "loss curve"))
        rows.append(
            {
                "step": f"{step:,}",
                "seeds that go on to escape": f"{figures.reached}/{figures.seeds}",
                "figure chosen most often": f"{figures.direction} `{figures.feature}`",
                "its AUROC": _tested(figures),
                "the loss curve's": _tested(curve),
            }
        )
    return rows


def _tested(row: pd.Series) -> str:
    return f"{_estimate(row.auroc, row.low, row.high)}, p {row.p_holm:.2g}"


def previous_head() -> list[Row]:
    branches = _branches("previous-head")
    with_head = [row for row in branches if row["value"] != "none"]
    return [
        {
            "step": every["step"],
            "decided share": _share(every),
            "among branches that have such a head": _share(some),
            "parents with two such branches": some["parents"],
        }
        for every, some in zip(decided_rows(branches, []), decided_rows(with_head, []), strict=True)
    ]
