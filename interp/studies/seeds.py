"""A study's figures with one row per seed, read from its folder or from a saved CSV file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interp.analysis.calls import records_call
from interp.digests import tensor_digest
from interp.errors import hide_traceback, one_of
from interp.results import Record, Result, plain
from interp.runs.inputs import task_inputs
from interp.runs.layout import Folder
from interp.runs.locate import Name, load_study
from interp.runs.paths import candidate_paths
from interp.runs.study import Study
from interp.studies.outcomes import gaps_in, notes_on_runs, saved_outcomes, with_gap
from interp.studies.reduction import listing
from interp.studies.seed_table import read_seed_table
from interp.studies.table_columns import are_scored_by_loss, run_columns
from interp.text.column import Column

_NOT_FIGURES = ("seed", "status", "error", "budget", "confirmation_budget", "planned", "unmeasured")
_SHARES = re.compile(
    r"""(?!.*_sum_)(.*_)?(accuracy|robust_share) | integral | drawdown | best_explained
    | total_variation | certificate | (key|donor_key)_share | donor_key_chance | donor_heads_kept
    | (previous|duplicate|prefix)_score | bounded_(test|constant)_loss
    | .*_in_class | test_subclass_\d+ | (qk|ov)_rho_.*""",
    re.VERBOSE,
)
"""Matches the names of the figures that lie between 0 and 1 by their definition."""


@dataclass(frozen=True)
class SeedTable:
    """A study's rows, one per seed. Each has the cell's keys, `seed`, `status`, and its figures."""

    name: str
    keys: tuple[str, ...]
    rows: list[Record]
    inputs: tuple[Path, ...] = ()
    """The user's files that the rows come from, which no output may overwrite."""
    measured: dict[str, str] = field(default_factory=dict)
    """The columns that the study's `measure` added, each with its definition. A preset's columns
    have none, and a CSV file doesn't say which columns these are."""

    def described(self) -> dict[str, Column]:
        """Return the measures' columns that have a definition."""
        return {name: Column(text) for name, text in self.measured.items() if text}

    @property
    def digest(self) -> str:
        """Identifies the seeds' figures, from which every table of the study is worked out."""
        return tensor_digest({}, plain(self.rows))

    @property
    def has_uncertain_answers(self) -> bool:
        """Whether the runs are scored by their excess loss, and have no accuracy."""
        return are_scored_by_loss(self.rows)

    def cells(self) -> dict[tuple[Any, ...], list[Record]]:
        """Group the rows by their values of `keys`. Runs that are still pending are left out."""
        cells: dict[tuple[Any, ...], list[Record]] = {}
        for row in self.rows:
            own = cells.setdefault(tuple(row[key] for key in self.keys), [])
            own += [row] if row["status"] != "pending" else []
        return cells

    def figures(self) -> dict[str, str]:
        """Return the kind of each column that holds figures: `rate`, `time` or `number`."""
        kinds = {"ever": "rate", "final": "rate"}
        for row in self.rows:
            for column, value in row.items():
                if column not in (*self.keys, *_NOT_FIGURES) and isinstance(value, int | float):
                    kind = "time" if column.endswith("_step") else "number"
                    kinds.setdefault(column, "rate" if isinstance(value, bool) else kind)
        return kinds

    def bounds(self, column: str) -> tuple[float, float] | None:
        """Return `bounds_of` one of the table's figures."""
        return bounds_of(column, [row[column] for row in self.rows if row.get(column) is not None])

    def times(self, rows: list[Record], column: str) -> dict[int, tuple[float | None, float]]:
        """Return, by seed, the step of an event and the last step at which it could have been seen.

        The event's step is None if it never came, which is so for every failed seed. Seeds that
        were not measured are left out. If no seed of a cell was measured, its failed seeds are left
        out too.
        """
        unmeasured = [row for row in rows if column in (row.get("unmeasured_times") or "").split()]
        rows = [row for row in rows if row not in unmeasured]
        if unmeasured and all(row["status"] == "failed" for row in rows):
            return {}
        longest = max((row.get("budget") or 0 for row in self.rows), default=0)

        def end(row: Record) -> float:
            ends = (row.get(column.removesuffix("step") + "budget"), row.get("budget"), longest)
            return float(next(step for step in ends if step is not None))

        return {row["seed"]: (row.get(column), end(row)) for row in rows}

    @property
    def notes(self) -> list[str]:
        """The caveats that belong under any table of these seeds."""
        total = len(self.rows)
        gaps = Counter(gap for row in self.rows for gap in gaps_in(row))
        notes = [f"In {count} of {total} runs, {reason}" for reason, count in gaps.items()]
        untimed = Counter(row.get("unmeasured_times") for row in self.rows)
        notes += [
            f"{count} of {total} runs were not measured for {' or '.join(columns.split())}. They "
            "are left out of that figure, and don't count as never reaching the event."
            for columns, count in untimed.items()
            if columns
        ]
        if pending := sum(row["status"] == "pending" for row in self.rows):
            notes.append(f"{pending} of {total} runs are not finished, and are left out.")
        return notes + notes_on_runs(self.rows)


def bounds_of(column: str, values: Sequence[float]) -> tuple[float, float] | None:
    """Return the lowest and highest value that a figure can have, such as 0 and 1 for a share.

    The bounds are inferred from the column's name. The result is None if the name implies none, or
    if one of the `values` breaks them, as an accuracy given in percent would.
    """
    if column != "gradient_cosine" and not _SHARES.fullmatch(column):
        return None
    low = -1.0 if column == "gradient_cosine" else 0.0
    # A sum of shares in single precision can pass 1 in its last digit.
    return (low, 1.0) if all(low <= value <= 1 + 1e-6 for value in values) else None


def seeds_of(source: Any, root: Folder = None) -> SeedTable:
    """Read the rows of a study, or of a CSV file that was saved from one."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".csv":
        return SeedTable(Path(source).stem, *read_seed_table(Path(source)), (Path(source),))
    study = source if isinstance(source, Study) else load_study(source, root)
    rows = []
    given: list[dict[str, dict[str, str]]] = []
    for member in study.members:
        wanted = study.record.get("measures")
        figures, columns = ({}, {}) if member.error else saved_outcomes(member, wanted)
        given.append(columns)
        status = "failed" if member.error else "complete" if figures else "pending"
        error = {"error": member.error} if member.error else {}
        rows.append(member.labels | {"status": status} | figures | error)
    measured: dict[str, str] = {}
    for key in dict.fromkeys(key for columns in given for key in columns):
        every = {name: text for columns in given for name, text in columns.get(key, {}).items()}
        measured |= every
        for index, own in enumerate(columns.get(key) for columns in given):
            if own and (lacking := [name for name in every if name not in own and every[name]]):
                gap = f"there is no {listing(lacking)}, since the analysis gave other rows."
                rows[index] = with_gap(rows[index], gap)
    # An event that was not measured and one that never happened are both blank in a table, so the
    # unmeasured ones are listed in a column of their own.
    times = dict.fromkeys(column for row in rows for column in row if column.endswith("_step"))
    for row in rows:
        if row["status"] == "complete" and (absent := [c for c in times if c not in row]):
            row["unmeasured_times"] = " ".join(absent)
    inputs = (*task_inputs(study), *study_inputs(study))
    return SeedTable(study.name, tuple(study.keys), rows, inputs, measured)


def study_inputs(study: Study) -> list[Path]:
    """Return the files that the study's measures and interventions read."""
    stored = study.record.get("inputs", ())
    return [path for file in stored for path in candidate_paths(file, study.path)]


@hide_traceback
@records_call
def per_seed(source: Study | Name, *, measures: Sequence[str] = (), root: Folder = None) -> Result:
    """Give a study's figures with one row per seed.

    Saved as a CSV file, this table is all that `summarise` and `compare` need.

    Args:
        source: A study, its name, or a CSV file that was saved from this function's result.
        measures: The only figures to keep, beside the keys, `seed` and `status`. The default is all
            of them, and only a table with all can be read back.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
    """
    seeds = seeds_of(source, root)
    rows = seeds.rows
    if measures:
        # A summary drops an event that no seed reached, but it can be asked for here.
        columns = {column for row in rows for column in row} - {*seeds.keys, "seed", "status"}
        chosen = [one_of("measure", name, sorted(columns)) for name in measures]
        kept = (*seeds.keys, "seed", "status", *chosen)
        rows = [{column: row.get(column) for column in kept} for row in rows]
    return Result.of(
        {"study": seeds.name},
        rows,
        keys=seeds.keys,
        notes=seeds.notes,
        inputs=seeds.inputs,
        columns=run_columns(seeds.rows) | seeds.described(),
    )


def successes(rows: list[Record], column: str) -> list[bool]:
    """Return each seed's yes or no in a column. A failed seed is a no; an unmeasured one is left
    out.
    """
    judged = (row for row in rows if row["status"] == "failed" or row.get(column) is not None)
    return [bool(row.get(column)) for row in judged]
