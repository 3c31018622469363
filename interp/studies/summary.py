"""From one row per seed to a study's tables: each cell's figures, and cells compared."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.charts.views import View
from interp.errors import UsageError, one_of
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


def summarise(source: Any, *, root: Folder = None) -> Result:
    """One row per cell, with 95% intervals in the columns `*_low` and `*_high`.

    Counts get Wilson's interval for their rate, in which a failed seed counts against. Numbers get
    their mean with Student's interval, and times their Kaplan-Meier median;
    `*_seeds` counts the seeds that have one.
    """
    seeds, table = seeds_of(source, root), []
    figures = seeds.figures()
    for labels, rows in seeds.cells().items():
        line: Record = dict(zip(seeds.keys, labels, strict=True))
        line |= {"seeds": len(rows), "failed": sum(row["status"] == "failed" for row in rows)}
        for column, kind in figures.items():
            values = [row[column] for row in rows if row.get(column) is not None]
            if kind == "rate":
                estimate = (sum(values), *statistics.wilson(sum(values), len(rows)))
                line[f"{column}_rate"] = sum(values) / len(rows) if rows else None
            else:
                timed = kind == "time"
                estimate = (
                    statistics.median_time(_times(rows, column))
                    if timed
                    else statistics.mean_interval(values)
                )
                line[f"{column}_seeds"] = len(values)
            line |= dict(zip((column, f"{column}_low", f"{column}_high"), estimate, strict=True))
        table.append(line)
    notes = [
        f"{_cell(seeds, row)} failed: {row['error']}" for row in seeds.rows if row.get("error")
    ]
    if pending := sum(row["status"] == "pending" for row in seeds.rows):
        notes.append(f"{pending} runs are not finished, and are left out.")
    views = tuple(
        View(f"{count}_rate", f"share of seeds: {count}", seeds.keys, limits=(0, 1),
             interval=(f"{count}_low", f"{count}_high"))
        for count in ("ever", "final")
    )  # fmt: skip
    method = {"study": seeds.name, "keys": seeds.keys, "level": 0.95}
    method["seeds"] = sorted({row["seed"] for row in seeds.rows})
    return Result.of(method, table, views=views, notes=notes)


def compare(
    source: Any,
    *,
    measures: Sequence[str] = (),
    key: str | None = None,
    against: str | None = None,
    root: Folder = None,
) -> Result:
    """Each cell against the one that differs only in having a key's first value, or `against`.

    Counts get Fisher's test and numbers a t-test paired by seed. Times get the log-rank test. Their
    `difference` and `speedup` (the geometric mean of the baseline's time over the cell's) are of
    times cut off at the budget, so they understate where runs are censored. `p_holm` corrects over
    all comparisons of one measure.
    """
    seeds, table = seeds_of(source, root), []
    figures = seeds.figures()
    usual = [name for name in ("ever", "final", "onset_step", "integral") if name in figures]
    keys = seeds.keys if key is None else [one_of("key", key, seeds.keys)]
    baselines = _baselines(seeds, keys, against)
    for measure in measures or usual:
        kind = figures[one_of("measure", measure, figures)]
        rows: list[Record] = [
            labels | {"measure": measure} | _contrast(measure, kind, own, base)
            for labels, own, base in _neighbours(seeds, baselines)
        ]
        adjusted = statistics.holm([row["p"] for row in rows])
        table += [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]
    return Result.of({"study": seeds.name, "keys": keys, "correction": "holm"}, table)


def _baselines(seeds: Seeds, keys: Sequence[str], against: str | None) -> Record:
    """The value of each key that its other values are set against."""
    if against is None:
        return {key: seeds.rows[0][key] for key in keys}
    if len(keys) != 1:
        raise UsageError(f"--against needs --key, which is one of: {', '.join(keys)}.")
    values = {str(row[keys[0]]): row[keys[0]] for row in seeds.rows}
    return {keys[0]: values[one_of(f"value of {keys[0]}", str(against), values)]}


def _neighbours(
    seeds: Seeds, baselines: Record
) -> Iterator[tuple[Record, list[Record], list[Record]]]:
    cells = seeds.cells()
    for key, baseline in baselines.items():
        index = seeds.keys.index(key)
        for labels, rows in cells.items():
            base = cells.get((*labels[:index], baseline, *labels[index + 1 :]))
            if labels[index] != baseline and base and rows:
                named = dict(zip(seeds.keys, labels, strict=True))
                yield named | {"against": f"{key}={baseline}"}, rows, base


def _contrast(measure: str, kind: str, own: list[Record], base: list[Record]) -> Record:
    def value(row: Record) -> Any:
        found = row.get(measure)
        if kind == "time" and found is None:
            return row.get("budget")
        return bool(found) if kind == "rate" else found

    mine, theirs = ({row["seed"]: value(row) for row in rows} for rows in (own, base))
    shared = [seed for seed in mine if mine[seed] is not None and theirs.get(seed) is not None]
    differences = [float(mine[seed] - theirs[seed]) for seed in shared]
    estimate = statistics.mean_interval(differences)
    if kind == "rate":
        test, p = "fisher", statistics.fisher(list(mine.values()), list(theirs.values()))
    elif kind == "time":
        test, p = "log-rank", statistics.log_rank(_times(own, measure), _times(base, measure))
    else:
        test, p = "paired t", statistics.paired_test(differences)
    found = dict(zip(("difference", "low", "high"), estimate, strict=True))
    if kind == "time":
        speedup = statistics.ratio_interval([(theirs[seed], mine[seed]) for seed in shared])
        found |= dict(zip(("speedup", "speedup_low", "speedup_high"), speedup, strict=True))
    return {"pairs": len(shared)} | found | {"test": test, "p": p}


def _times(rows: list[Record], column: str) -> statistics.Times:
    return [(row.get(column), row.get("budget") or 0) for row in rows]


def _cell(seeds: Seeds, row: Record) -> str:
    return ", ".join(f"{key}={row[key]}" for key in (*seeds.keys, "seed"))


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
