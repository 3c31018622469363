"""Turns an experiment on branches into a `Result`, with its sentences and its plot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from interp.analysis.rows import declared_columns
from interp.charts.views import View as ChartView
from interp.errors import UsageError
from interp.results import Record, Result, plain
from interp.studies.branches import findings, tables
from interp.studies.branches.record import Asked
from interp.studies.branches.request import View
from interp.studies.branches.siblings import SiblingRow, sibling_rows
from interp.text.column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLACE_COLUMNS = ("step", "event", "vary", "changed")
_SEED = Column("The seed of the parent, which is the run that the branches start from.")
_INTERVAL = ("low", "high")


def result_of(asked: Asked, view: View, method: Record, **more: Any) -> Result:
    """Return one view of an experiment. `more` is passed on to `Result.of`."""
    record = asked.record
    change = asked.experiment.change
    branches = tables.branch_rows(asked)
    of_study = "seed" in branches[0]
    keys = record.keys if of_study else []
    if view == "outcome" and of_study and tables.has_names(branches):
        raise UsageError(
            "A head's number means nothing across seeds, so parents can't be pooled. Give --view "
            "parents or --view decided; the branches are kept."
        )
    row_type: type
    said: list[str] = []
    charts: list[ChartView] = []
    if view == "branches":
        row_type = tables.BranchRow
        rows = branches
    elif view == "siblings":
        row_type = SiblingRow
        rows = plain(sibling_rows(asked, keys))
        said = findings.about_siblings(rows, keys)
        charts = [
            ChartView("agreement", "siblings that agree", limits=(0, 1)),
            ChartView("barrier", "loss barrier"),
            ChartView("overlap", "overlap", panels=("pairs",), reference="ceiling", null="floor"),
        ]
    elif view == "decided":
        row_type = tables.DecidedRow
        rows = plain(tables.decided_rows(branches, keys))
        said = findings.about_decided(rows, keys)
        charts = [ChartView("decided", "decided share", panels=("outcome",), interval=_INTERVAL)]
    else:
        row_type = tables.OutcomeRow
        keys = [*keys, "seed"] if view == "parents" and of_study else keys
        rows = plain(tables.outcome_rows(branches, keys))
        if change:
            said = findings.about_change(rows, keys, change)
        elif not of_study:
            said = findings.about_chances(rows, keys)
        reference = "control" if change else None
        label = rows[0]["statistic"] if len({row["statistic"] for row in rows}) == 1 else "value"
        label = {"share": "share of branches"}.get(label, label)
        charts = [
            ChartView("value", label, panels=("outcome",), interval=_INTERVAL, reference=reference)
        ]
    unused = [key for key in ("event", "changed", "already") if not any(r.get(key) for r in rows)]
    unused = [key for key in unused if (key, view) != ("already", "decided")]
    rows = [{key: value for key, value in row.items() if key not in unused} for row in rows]
    columns = {k: v for k, v in declared_columns(tables.BranchRow).items() if k in _PLACE_COLUMNS}
    series = (*keys, "vary", "changed")
    figure = partial(_figure, asked, rows, [replace(one, series=series) for one in charts])
    return Result.of(
        method | {"view": view},
        rows,
        notes=[*said, *findings.about_gaps(branches), *more.pop("notes", ())],
        keys=tuple(record.keys),
        columns=columns | {"seed": _SEED} | declared_columns(row_type),
        figure=figure if charts and rows else None,
        **more,
    )


def _figure(asked: Asked, rows: list[Record], charts: Sequence[ChartView]) -> Figure:
    from interp.charts.branches import under_curves

    parents = dict.fromkeys(family.parent for family in asked.experiment.families)
    curves = [asked.record.parents[key].curve for key in parents]
    return under_curves(curves, asked.record.curve_label, rows, charts)
