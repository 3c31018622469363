"""Reading a CSV training log into a curve for each run and metric."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from interp.errors import UsageError
from interp.tables.metric_names import parse_metric_name, split_named
from interp.text import numerals
from interp.text.delimited import TableRow, column_key, read_rows, with_notation

_STEPS = (
    "step", "steps", "global_step", "trainer/global_step", "train/global_step", "_step",
    "iteration", "iter", "epoch", "epochs",
)  # fmt: skip
_RUNS = ("run", "run_id", "run_name", "experiment", "arm", "seed", "fold", "trial")
_TAGS = ("split", "tag", "metric", "variable")
_BLANK = ("", "nan", "null", "none", "na", "n/a", "#n/a", "-", "undefined")

RunLabels = tuple[tuple[str, str | int], ...]
"""The columns and values that identify a run within its file, such as `(("seed", 3),)`."""


@dataclass
class LoggedCurve:
    """One metric of one run.

    Its cells are parsed only when used, so unused columns may hold anything.
    """

    column: str
    rows: list[tuple[float, TableRow]] = field(default_factory=list)
    """Each row that has a value, with its step."""
    fault: UsageError | None = None
    """The error to raise if this curve is used, when it is known to be unusable."""

    def points(self) -> dict[float, float]:
        """Return the value at each step. Two different values at one step are a `UsageError`."""
        if self.fault:
            raise self.fault
        seen: dict[float, tuple[float, TableRow]] = {}
        for step, row in self.rows:
            text = row.get(self.column)
            value = row.real(self.column, text.removesuffix("%")) / (100 if "%" in text else 1)
            earlier, first = seen.setdefault(step, (value, row))
            if earlier != value:
                raise UsageError(
                    f"{row.source}, rows {first.number} and {row.number}: {self.column} is both "
                    f"{first.get(self.column)} and {text} at step {step:.12g}. If the log was "
                    "resumed, delete the rows that were replaced. If it holds several runs, add a "
                    "column run or seed."
                )
        self._check_one_pass()
        return {step: value for step, (value, _) in seen.items()}

    def _check_one_pass(self) -> None:
        """Refuse a log that jumps back and covers the same range at new steps, as after a resume.

        Sorted by step, such a log would zigzag. Shuffled rows jump back all the time, so they are
        allowed.
        """
        moves = [later - earlier for (earlier, _), (later, _) in pairwise(self.rows)]
        is_newest_first = sum(move < 0 for move in moves) > sum(move > 0 for move in moves)
        rows = self.rows[::-1] if is_newest_first else self.rows
        steps = [step for step, _ in rows]
        turns = [index for index in range(1, len(steps)) if steps[index] < steps[index - 1]]
        if len(turns) > len(set(steps)) / 8:
            return
        for start, turn, end in zip([0, *turns], turns, [*turns[1:], None], strict=False):
            fresh = set(steps[turn:end]) - set(steps[start:turn])
            if sum(steps[start] < step < steps[turn - 1] for step in fresh) > 1:
                raise rows[turn][1].error(
                    f"{self.column} goes back from step {steps[turn - 1]:.12g} to "
                    f"{steps[turn]:.12g}. If the log was resumed, delete the rows that were "
                    "replaced. If it holds several runs, add a column run or seed. If it is only "
                    "out of order, sort it by step"
                )


CurvesByRun = dict[RunLabels, dict[str, LoggedCurve]]
"""Each run's curves, by the name of the metric."""


def read_log(path: Path, asked: Collection[str] = ()) -> CurvesByRun:
    """Return the curves of every run in a CSV log, including runs that have no values.

    A run is identified by columns such as `seed`, or by headings such as W&B's `run - metric`.
    `asked` names columns that are curves even if their names don't show it.
    """
    columns, rows = read_rows(
        path,
        lambda keys: len(keys) > 1 and any(key in _STEPS for key in keys),
        "a step or epoch column",
        lambda headings: map(_column, headings),
    )
    clock = next(key for key in _STEPS if key in columns)
    phases = [key for key in ("phase", "mode") if all(split_named(row.get(key)) for row in rows)]
    tags = [key for key in (*phases, *_TAGS) if key in columns]
    keys = [key for key in _RUNS if key in columns and any(row.get(key) for row in rows)]
    measured = [column for column in columns if column not in (*_STEPS, *_RUNS, *tags)]
    curves = [
        c for c in measured if c == "value" or parse_metric_name(c).kind or column_key(c) in asked
    ]
    rows = with_notation(rows, [clock, *curves])
    timed, untimed = _rows_with_steps(rows, clock)
    keys += [c for c in measured if c not in curves and " - " not in c and _is_setting(timed, c)]

    runs: CurvesByRun = defaultdict(dict)
    for step, row in timed:
        labels = tuple((key, _label(row, key)) for key in keys)
        prefix = [row.get(tag) for tag in tags if row.get(tag)]
        for column in (column for column in measured if column not in keys):
            run, _, metric = column.rpartition(" - ")
            named = runs[(*labels, ("run", run)) if run else labels]
            if row.peek(column).lower() not in _BLANK:
                # In a long-format table, the tags name the column `value` and no other.
                words = [metric] if "value" in columns else [*prefix, metric]
                name = "_".join(prefix if column == "value" and prefix else words)
                named.setdefault(name, LoggedCurve(column)).rows.append((step, row))
    for column in curves:
        if row_without := next((r for r in untimed if r.peek(column).lower() not in _BLANK), None):
            for series in (s for named in runs.values() for s in named.values()):
                if series.column == column:
                    series.fault = row_without.error(f"it has {column} but no {clock}")
    # In a W&B export, a column such as the wall time belongs to no run.
    if any(" - " in column for column in curves):
        runs = {
            labels: named
            for labels, named in runs.items()
            if len(labels) > len(keys) or any(s.column in curves for s in named.values())
        }
    in_order = sorted(runs, key=lambda labels: [(str(type(v)), v) for _, v in labels[: len(keys)]])
    return _with_splits_joined({labels: runs[labels] for labels in in_order})


def _column(heading: str) -> str:
    """Normalise a heading, keeping the spelling of a run's name and of a camel-case metric."""
    run, dash, metric = heading.strip().rpartition(" - ")
    is_camel = re.search(r"[a-z][A-Z]", metric) and column_key(metric) not in _RUNS
    return run + dash + (metric if is_camel else column_key(metric))


def _rows_with_steps(
    rows: list[TableRow], clock: str
) -> tuple[list[tuple[float, TableRow]], list[TableRow]]:
    """Return the (step, row) pairs of the rows that have a step, and the rows that have none."""
    notation = rows[0].notation
    # Epochs may have fractions, so in their column 1.500 can be one and a half.
    if not clock.startswith("epoch"):
        notation = numerals.notation_of_counts((row.get(clock) for row in rows), notation)
    timed = []
    untimed = []
    for row in rows:
        if row.get(clock).lower() not in _BLANK:
            timed.append((row.real(clock, numerals.unspaced(row.get(clock)), notation), row))
        else:
            untimed.append(row)
    return timed, untimed


def _is_setting(timed: list[tuple[float, TableRow]], column: str) -> bool:
    """Return whether a column, such as `weight_decay`, tells runs apart.

    It does if each of its values has its own log, and all of those start at the same step. A wall
    time has no such logs, and a learning rate that changes on resuming starts later.
    """
    steps: dict[str, set[float]] = defaultdict(set)
    for step, row in timed:
        steps[row.peek(column)].add(step)
    starts = {min(logged) for logged in steps.values()}
    are_logs = "" not in steps and all(len(logged) > 1 for logged in steps.values())
    return len(steps) > 1 and len(starts) == 1 and are_logs


def _label(row: TableRow, key: str) -> str | int:
    if not (text := row.get(key)):
        raise row.error(f"{key} is empty, though other rows have it")
    count = numerals.whole_number(text, row.notation) if key in ("seed", "fold", "trial") else None
    return text if count is None else count


def _with_splits_joined(runs: CurvesByRun) -> CurvesByRun:
    """Merge runs such as `exp/train` and `exp/validation`, which TensorBoard logs separately.

    A run is merged only if the last part of its name is a split, and none of its metrics names one.
    """
    joined: CurvesByRun = defaultdict(dict)
    for labels, named in runs.items():
        run = str(dict(labels).get("run", "")).replace("\\", "/")
        parent, _, last = run.rpartition("/")
        if split_named(last) and not any(parse_metric_name(name).split for name in named):
            labels = tuple((key, parent if key == "run" else value) for key, value in labels)
            named = {f"{last}_{name}": series for name, series in named.items()}
        joined[labels] |= named
    return joined
