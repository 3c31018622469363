"""Rewrite the tables in these pages from the per-seed figures beside them.

A table stands under a comment that names a CSV file and its columns, each perhaps with a format:

    <!-- summarise imbalance ever drawdown:.1% -->    each cell's figures, with their intervals
    <!-- means boolean trace:,.0f -->                 the same without
    <!-- compare transfer arm=EU integral -->         against one value of a key, or its first

With `--check`, nothing is written, and a stale page is an error.
"""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path
from typing import Any

import interp

HERE = Path(__file__).parent
TABLE = re.compile(r"(<!-- (summarise|means|compare) (\S+) (.*?) -->\n)(?:\|.*\n)*")

Row = dict[str, Any]


def _figure(row: Row, column: str, style: str, with_interval: bool) -> str:
    value, low, high = (row.get(column + end) for end in ("", "_low", "_high"))
    count = row.get(f"{column}_seeds", row["seeds"])
    seen = f" ({count} of {row['seeds']})" if count < row["seeds"] else ""
    if f"{column}_rate" in row:
        return f"{value}/{row['seeds']}" + (f" [{low:.0%}, {high:.0%}]" if with_interval else "")
    if column.endswith("_step"):
        return ("never" if not count else "censored" if value is None else f"{value:,.0f}") + seen
    if value is None:
        return "n/a"
    reach = f" ± {(high - low) / 2:{style}}" if with_interval and low is not None else ""
    return f"{value:{style}}{reach}{seen}"


def _summary(file: Path, styles: dict[str, str], with_interval: bool) -> list[Row]:
    result = interp.summarise(file)
    shown = [*result.method["keys"], *(["failed"] if any(r["failed"] for r in result.rows) else [])]
    return [
        {key: row[key] for key in shown}
        | {column: _figure(row, column, style, with_interval) for column, style in styles.items()}
        for row in result.rows
    ]


def _comparison(file: Path, baseline: str, styles: dict[str, str]) -> list[Row]:
    """One line per cell. Each measure has its difference or speed-up, an interval, and Holm's p."""
    key, _, against = baseline.partition("=")
    result = interp.compare(file, key=key, against=against or None, measures=list(styles))
    lines: dict[tuple[Any, ...], Row] = {}
    for row in result.rows:
        labels = {name: row[name] for name in list(row)[: list(row).index("measure")]}
        line = lines.setdefault(tuple(labels.values()), labels)
        line[row["measure"]] = _contrast(row, styles[row["measure"]])
    return list(lines.values())


def _contrast(row: Row, style: str) -> str:
    p = "n/a" if row["p_holm"] is None else f"{row['p_holm']:.2g}"
    if row["test"] == "fisher":
        return f"{row['difference']:+{style}}, p {p}"
    if row["test"] == "log-rank":
        return "{speedup:.1f}× [{speedup_low:.1f}, {speedup_high:.1f}], p ".format(**row) + p
    if row["low"] is None:
        return "n/a"
    return f"{row['difference']:+{style}} ± {row['high'] - row['difference']:{style}}, p {p}"


def _rewritten(found: re.Match[str]) -> str:
    kind, file, words = found[2], HERE / f"{found[3]}.csv", shlex.split(found[4])
    baseline = words.pop(0) if kind == "compare" else ""
    styles = {word.partition(":")[0]: word.partition(":")[2] or ".2f" for word in words}
    rows = (
        _comparison(file, baseline, styles) if baseline else _summary(file, styles, kind != "means")
    )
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
