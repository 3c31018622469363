"""Rewrite the tables of the pages in docs/results from the per-seed CSV files beside them.

A table stands under a comment that names a CSV file and its columns, each perhaps with a format:

    <!-- summarise imbalance ever drawdown:.1% -->    each cell's figures, with their intervals
    <!-- means boolean trace:,.0f -->                 the same without
    <!-- compare transfer arm=EU integral -->         against one value of a key, or its first
    <!-- rows findings.recall -->                     what that function of a script here gives

With `--check`, nothing is written, and a stale page is an error.
"""

from __future__ import annotations

import pkgutil
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from cells import REPOSITORY, RESULTS, Row, contrast, figure

import interp

TABLE = re.compile(r"(<!-- (summarise|means|compare|rows) (.*?) -->\n)(?:\|.*\n)*")


def _summary(file: Path, styles: dict[str, str], with_interval: bool) -> list[Row]:
    result = interp.summarise(file)
    shown = [*result.method["keys"], *(["failed"] if any(r["failed"] for r in result.rows) else [])]
    return [
        {key: row[key] for key in shown}
        | {column: figure(row, column, style, with_interval) for column, style in styles.items()}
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
        line[row["measure"]] = contrast(row, styles[row["measure"]])
    return list(lines.values())


def _rewritten(found: re.Match[str]) -> str:
    kind, (name, *words) = found[2], shlex.split(found[3])
    file, baseline = RESULTS / f"{name}.csv", words.pop(0) if kind == "compare" else ""
    styles = {word.partition(":")[0]: word.partition(":")[2] or ".2f" for word in words}
    if kind == "rows":
        rows = pkgutil.resolve_name(name)()
    elif kind == "compare":
        rows = _comparison(file, baseline, styles)
    else:
        rows = _summary(file, styles, with_interval=kind == "summarise")
    header = [re.sub(r"^[a-z]+\.", "", column).replace("_", " ") for column in rows[0]]
    lines = [header, ["---"] * len(header), *(map(str, row.values()) for row in rows)]
    return found[1] + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


if __name__ == "__main__":
    for page in [REPOSITORY / "README.md", *sorted(RESULTS.glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        if (fresh := TABLE.sub(_rewritten, text)) != text:
            if "--check" in sys.argv:
                sys.exit(f"{page} is stale; run {__file__}.")
            page.write_text(fresh, encoding="utf-8")
