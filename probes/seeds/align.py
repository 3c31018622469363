"""`interp align`: compares several runs of the same shape with one another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from interp.analysis.provenance import described_options
from interp.analysis.resources import resources
from interp.analysis.rows import columns_of
from interp.analysis.survey import CheckpointLoop, Progress
from interp.errors import UsageError
from interp.models.devices import outside_inference_mode
from interp.probes.circuits.tracking import SearchOptions
from interp.probes.seeds import heads, representations
from interp.probes.seeds.circuits import CircuitComparison, SharedEdge, Transfer
from interp.probes.seeds.cohort import Cohort, TwoRuns, name_checkpoints
from interp.results import Record, Result, plain
from interp.runs.choice import chosen_checkpoints
from interp.runs.inputs import task_inputs
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Steps
from interp.runs.study import Study

AlignRow = (
    TwoRuns
    | heads.HeadPair
    | heads.KindOfRun
    | SharedEdge
    | Transfer
    | representations.LayerPair
    | representations.KeyIrrep
    | heads.CellPair
)
_VIEWS: dict[str, Callable[[Cohort], list[Record]]] = {
    "heads": heads.head_pairs,
    "kinds": heads.kinds,
    "consensus": lambda cohort: CircuitComparison(cohort).consensus(),
    "transfer": lambda cohort: CircuitComparison(cohort).transfer(),
    "layers": representations.layers,
    "irreps": representations.irreps,
    "cells": heads.cells,
}
_MOST_ROWS = 1_000_000
"""The largest table that `align` builds. It takes about half a gigabyte of memory."""


class AlignOptions(SearchOptions):
    """Match the heads of several runs, to see whether they found the same solution.

    A head's number means nothing across seeds, so heads are matched by their attention patterns and
    by the effects of ablating them, on the same inputs.
    """

    view: Literal["heads", "kinds", "consensus", "transfer", "layers", "irreps", "cells"] = "heads"
    """What to compare. `heads` scores every pair of heads. `kinds` clusters the runs by their
    solution. `consensus` counts the circuits that have each edge. `transfer` tests each run's
    circuit in the other runs. `layers` compares residual streams by CKA. `irreps` counts the runs
    that use each irrep of a group. `cells` tests whether a study's settings lead to different
    solutions."""
    cell: str | None = None
    """Compare only those runs of a study that have these settings, such as task.ratio=0.9."""


@outside_inference_mode()
def align_runs(
    sources: Sequence[Source | Sequence[Source]],
    options: AlignOptions,
    *,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Compare the runs in the chosen view. This implements `interp.align`.

    Args:
        sources: A study, runs or models. A study or a run may be given by its name, optionally with
            `@STEP`.
        step: The step, or an event such as `generalisation`, at which to compare the runs. The
            default is each run's last step. A study's runs that never reached the event are left
            out.
    """
    listed: list[Any] = [
        one for given in sources for one in (given if isinstance(given, list | tuple) else [given])
    ]
    opened = [open_source(one, step, root) for one in listed]
    if options.cell and not any(isinstance(source, Study) for source, _ in opened):
        raise UsageError("--cell chooses among a study's runs; name a study.")
    each = [chosen_checkpoints(source, at, options.cell) for source, at in opened]
    chosen = [one for own, _ in each for one in own]
    notes = [x for _, own in each for x in own]
    with resources(workers, cluster, cache) as shared:
        loop = CheckpointLoop(shared, backend, progress)
        cohort = Cohort(name_checkpoints(chosen), options, loop)
        _check_size(cohort, options.view)
        rows = _VIEWS[options.view](cohort)
    return Result.of(
        {
            "probe": "align",
            **described_options(vars(options)),
            "runs": cohort.names,
            **loop.about(),
        },
        rows,
        columns=columns_of(AlignRow, rows),
        figure=figure_of(cohort, options.view, rows),
        notes=[*notes, *cohort.notes],
        inputs=[file for source, _ in opened for file in task_inputs(source)],
    )


def _check_size(cohort: Cohort, view: str) -> None:
    """Refuse a table that would be too large, before any run is measured."""
    shape = cohort.first.shape
    runs = len(cohort.members)
    rows_of_two_runs = {
        "heads": (shape.layers * shape.heads) ** 2,
        "layers": (shape.layers + 1) ** 2,
        "transfer": 2,
    }
    if (rows := math.comb(runs, 2) * rows_of_two_runs.get(view, 0)) > _MOST_ROWS:
        raise UsageError(
            f"The view {view} of {runs:,} runs would have {rows:,} rows, and the limit is "
            f"{_MOST_ROWS:,}. Name fewer runs, choose some with --cell, or use --view kinds, which "
            "has one row for each run."
        )


def figure_of(cohort: Cohort, view: str, rows: list[Record]) -> Callable[[], Any]:
    """Return a function that draws the rows of one view."""
    return partial(_drawn, view, heads.likenesses(cohort, rows) if view == "kinds" else rows)


def _drawn(view: str, rows: list[Record]) -> Any:
    from interp.charts.alignment import alignment_figure

    return alignment_figure(view, plain(rows))
