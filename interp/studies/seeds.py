"""A study's figures, one row per seed: from its folder, or from CSV saved of it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import load_study
from interp.runs.study import Study
from interp.studies import statistics
from interp.studies.seed_table import read_seed_table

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
        return Seeds(Path(source).stem, *read_seed_table(Path(source)))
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
