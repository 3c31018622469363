"""A study's figures, one row per seed: from its folder, or from CSV saved of it."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import load_study
from interp.runs.study import Study
from interp.studies.outcomes import saved_outcomes, stopped_early
from interp.studies.seed_table import read_seed_table

_NOT_FIGURES = ("seed", "status", "error", "budget", "planned", "unmeasured")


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

    def times(self, rows: list[Record], column: str) -> dict[int, tuple[float | None, float]]:
        """Each seed's step of an event, or None, with the step at which watching ended.

        A failed seed never arrives, however long it is given.
        """
        longest = max((row.get("budget") or 0 for row in self.rows), default=0)
        return {
            row["seed"]: (row.get(column), longest if row.get("budget") is None else row["budget"])
            for row in rows
        }

    @property
    def notes(self) -> list[str]:
        """What any table of these seeds must say."""
        gaps = Counter(row["unmeasured"] for row in self.rows if row.get("unmeasured"))
        notes = [f"In {count} runs, {reason}" for reason, count in gaps.items()]
        if pending := sum(row["status"] == "pending" for row in self.rows):
            notes.append(f"{pending} runs are not finished, and are left out.")
        return notes + stopped_early(self.rows)


def seeds_of(source: Any, root: Folder = None) -> Seeds:
    """The rows of a study, or of a CSV file that was saved from one."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".csv":
        return Seeds(Path(source).stem, *read_seed_table(Path(source)))
    study = source if isinstance(source, Study) else load_study(source, root)
    rows = []
    for member in study.members:
        figures = {} if member.error else saved_outcomes(member)
        status = "failed" if member.error else "complete" if figures else "pending"
        error = {"error": member.error} if member.error else {}
        rows.append(member.labels | {"status": status} | figures | error)
    return Seeds(study.name, tuple(study.keys), rows)


def per_seed(source: Any, *, root: Folder = None) -> Result:
    """One row per seed. Saved as CSV, it is all that `summarise` and `compare` need."""
    seeds = seeds_of(source, root)
    return Result.of(
        {"study": seeds.name}, seeds.rows, keys=seeds.keys, notes=seeds.notes, inputs=[source]
    )


def successes(rows: list[Record], column: str) -> list[bool]:
    """Each seed's yes or no. A failed seed is a no, and one that was not measured is neither."""
    judged = (row for row in rows if row["status"] == "failed" or row.get(column) is not None)
    return [bool(row.get(column)) for row in judged]
