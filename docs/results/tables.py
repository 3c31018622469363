"""Rewrite the tables in these pages from the per-seed figures beside them.

A table stands under a comment such as `<!-- summarise imbalance ever final -->`, which names a CSV
file and its columns. With `--check`, nothing is written, and a stale page is an error.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

import interp

HERE = Path(__file__).parent
TABLE = re.compile(r"(<!-- (summarise|compare) (\S+) (.*?) -->\n)(?:\|.*\n)*")


def _figure(row: dict[str, Any], column: str) -> str:
    value, low, high = (row.get(column + end) for end in ("", "_low", "_high"))
    count = row.get(f"{column}_seeds", row["seeds"])
    seen = f" ({count} of {row['seeds']})" if count < row["seeds"] else ""
    if f"{column}_rate" in row:
        return f"{value}/{row['seeds']} [{low:.0%}, {high:.0%}]"
    if column.endswith("_step"):
        return ("never" if not count else "censored" if value is None else f"{value:,.0f}") + seen
    if value is None:
        return "n/a"
    return f"{value:.2f}" + ("" if low is None else f" ± {(high - low) / 2:.2f}") + seen


def _summary(file: Path, columns: list[str]) -> list[dict[str, Any]]:
    result = interp.summarise(file)
    shown = [*result.method["keys"], *(["failed"] if any(r["failed"] for r in result.rows) else [])]
    return [
        {k: row[k] for k in shown} | {c: _figure(row, c) for c in columns} for row in result.rows
    ]


def _comparison(file: Path, columns: list[str]) -> list[dict[str, Any]]:
    key, *measures = columns
    table = []
    for row in interp.compare(file, key=key, measures=measures).rows:
        labels = {k: row[k] for k in list(row)[: list(row).index("pairs")]}
        p = "n/a" if row["p_holm"] is None else f"{row['p_holm']:.2g}"
        table.append(labels | {"difference": f"{row['difference']:+.2f}", "p (Holm)": p})
    return table


def _rewritten(found: re.Match[str]) -> str:
    make = _summary if found[2] == "summarise" else _comparison
    rows = make(HERE / f"{found[3]}.csv", found[4].split())
    header = [column.rpartition(".")[2].replace("_", " ") for column in rows[0]]
    lines = [header, ["---"] * len(header), *(map(str, row.values()) for row in rows)]
    return found[1] + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


if __name__ == "__main__":
    for page in [HERE.parent.parent / "README.md", *sorted(HERE.glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        if (fresh := TABLE.sub(_rewritten, text)) != text:
            if "--check" in sys.argv:
                sys.exit(f"{page} is stale; run {__file__}.")
            page.write_text(fresh, encoding="utf-8")
