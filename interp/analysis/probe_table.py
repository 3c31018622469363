"""Joins the rows that one probe gave at each checkpoint into a `Result`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from interp.analysis.probe import Probe
from interp.analysis.rows import columns_of, row_type_of
from interp.results import Record, Result, plain
from interp.runs.events import split_column
from interp.runs.inputs import task_inputs
from interp.runs.series import Series
from interp.runs.study import Study
from interp.text.column import Column, Columns

_MOST_STEPS_NAMED = 5


@dataclass
class ProbeTable:
    """The rows and notes that one probe has given so far, for a series or for a study's runs."""

    probe: Probe
    source: Series | Study
    notes: list[str]
    rows: list[Record] = field(default_factory=list)

    def add(self, series: Series, rows: list[Record]) -> None:
        """Add the rows of all the measured steps of one series."""
        labels = {} if series is self.source else series.labels
        self.rows += [labels | _named(row, series) for row in self.probe.over_series(rows)]

    def result(self, about: Record) -> Result:
        """Return the finished table. `about` says which checkpoints were measured, and how."""
        probe = self.probe
        return Result.of(
            {"probe": probe.name, **probe.options(), **self.source.about(), **about},
            self.rows,
            notes=list(dict.fromkeys([*probe.findings(plain(self.rows)), *self.notes])),
            columns=_columns(probe, self.rows),
            views=probe.views(self.rows),
            figure=probe.figure(plain(self.rows)),
            keys=tuple(self.source.keys) if isinstance(self.source, Study) else (),
            inputs=list(task_inputs(self.source)),
        )


def _columns(probe: Probe, rows: list[Record]) -> Columns:
    columns = columns_of(row_type_of(type(probe)), rows)
    if any("position_name" in row for row in rows):
        columns["position_name"] = Column("The task's own name for that token position.")
    if "split" in columns and probe.is_built_in():
        columns["split"] = split_column(row["split"] for row in rows)
    return columns


def _named(row: Record, series: Series) -> Record:
    """Add the column `position_name` after `position`, if the task has a name for it."""
    position = row.get("position")
    data = series.dataset if isinstance(position, int) else None
    if data is None or (name := data.name_of("position", row["position"])) is None:
        return row
    keys = list(row)
    return (
        {key: row[key] for key in keys[: keys.index("position") + 1]}
        | {"position_name": name}
        | row
    )


def notes_on_copies(series: Series, weights_digests: Mapping[Any, str]) -> Iterator[str]:
    """Yield a note for each set of steps whose checkpoints have the same digest."""
    steps_by_weights = defaultdict(list)
    for step, digest in weights_digests.items():
        steps_by_weights[digest].append(step)
    for steps in steps_by_weights.values():
        if len(steps) > 1:
            listed = [f"{step:,}" for step in steps]
            if len(steps) > _MOST_STEPS_NAMED + 1:
                listed[_MOST_STEPS_NAMED:-1] = ["..."]
            yield (
                f"Steps {', '.join(listed[:-1])} and {listed[-1]} of {series.title} hold the same "
                "weights, so their rows show no change in training."
            )
