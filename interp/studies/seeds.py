"""A study's figures, one row per seed: from its folder, or from CSV saved of it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.errors import UsageError
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import load_study
from interp.runs.study import Study
from interp.studies import statistics
from interp.text.tables import Row, number, read_rows, ungrouped

_NOT_FIGURES = ("seed", "status", "error", "budget", "measured")


@dataclass(frozen=True)
class Seeds:
    """A study's rows, one per seed: the cell's keys, `seed`, `status`, then its figures."""

    name: str
    keys: tuple[str, ...]
    rows: list[Record]

    def cells(self) -> dict[tuple[Any, ...], list[Record]]:
        cells: dict[tuple[Any, ...], list[Record]] = {}
        for row in self.rows:
            own = cells.setdefault(tuple(row[key] for key in self.keys), [])
            own += [row] if row["status"] != "pending" else []
        return cells

    def figures(self) -> dict[str, str]:
        """Each column that holds any figure, and its kind: `rate`, `time` or `number`."""
        kinds = {"ever": "rate", "final": "rate"}
        for row in self.rows:
            for column, value in row.items():
                if column not in (*self.keys, *_NOT_FIGURES) and isinstance(value, int | float):
                    kind = "time" if column.endswith("_step") else "number"
                    kinds.setdefault(column, "rate" if isinstance(value, bool) else kind)
        return kinds


def seeds_of(source: Any, root: Folder = None) -> Seeds:
    """The rows of a study, or of a CSV file that was saved from one."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".csv":
        return _read(Path(source))
    study = source if isinstance(source, Study) else load_study(source, root)
    rows = []
    for member in study.members:
        found = {} if member.error else member.outcomes or {}
        status = "failed" if member.error else "complete" if found else "pending"
        figures = {key: value for key, value in found.items() if key != "measured"}
        error = {"error": member.error} if member.error else {}
        rows.append(member.labels | {"status": status} | figures | error)
    return Seeds(study.name, tuple(study.keys), rows)


def per_seed(source: Any, *, root: Folder = None) -> Result:
    """One row per seed. Saved as CSV, it is all that `summarise` and `compare` need."""
    seeds = seeds_of(source, root)
    return Result.of({"study": seeds.name}, seeds.rows, keys=seeds.keys)


def times(rows: list[Record], column: str) -> statistics.Times:
    """Each seed's step of an event, with the budget that censors it."""
    return [(row.get(column), row.get("budget") or 0) for row in rows]


def _read(path: Path) -> Seeds:
    needed = {"seed", "status", "ever", "final"}
    columns, lines = read_rows(
        path, lambda keys: needed <= set(keys), "seed, status, ever and final"
    )
    keys = tuple(columns[: columns.index("seed")])
    if "status" in keys:
        raise UsageError(f"{path} must have the grid's keys first, then seed, then the rest.")
    rows = [{column: _typed(line, column, keys) for column in columns} for line in lines]
    seen = set()
    for line, row in zip(lines, rows, strict=True):
        if (identity := tuple(row[key] for key in (*keys, "seed"))) in seen:
            raise line.error(f"seed {row['seed']} appears twice in its cell")
        seen.add(identity)
    return Seeds(path.stem, keys, rows)


def _typed(line: Row, column: str, keys: tuple[str, ...]) -> Any:
    text = line.get(column)
    if column == "status":
        if text.lower() not in ("complete", "failed", "pending"):
            raise line.error(f"status is {text!r}; it must be complete, failed or pending")
        return text.lower()
    if text.lower() in ("true", "false") or column in ("ever", "final"):
        truths = {"true": True, "1": True, "false": False, "0": False, "": None}
        if text.lower() not in truths:
            raise line.error(f"{column} is {text!r}; it must be true or false")
        return truths[text.lower()]
    if column == "seed":
        return line.integer(column)
    if column == "budget" or column.endswith("_step"):
        text = ungrouped(text)
    if (value := number(text)) is not None:
        return int(value) if text.isdecimal() else value
    if column not in (*keys, "error") and text.lower() not in ("", "nan", "n/a"):
        raise line.error(f"{column} is {text!r}, not a number")
    if column in keys and not text:
        raise line.error(f"{column} is empty")
    return text if text and column in (*keys, "error") else None
