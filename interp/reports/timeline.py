"""One run's training curves and interventions, in the form that page/charts.js draws."""

from __future__ import annotations

import math
from collections import defaultdict

from interp.charts.colours import window_tints
from interp.reports import terms
from interp.reports.training import curve_rows, window_spans
from interp.results import Record
from interp.runs.series import Series


def timeline(run: Series, first: float = 0, last: float = math.inf, most: int = 500) -> Record:
    """Gather each split's accuracy, or else its excess loss or its loss, between two steps.

    Each curve has at most about `most` points.
    """
    rows = curve_rows(run, most=most)
    logged = {row["metric"] for row in rows}
    metric = next((name for name in ("accuracy", "excess loss") if name in logged), "loss")
    lines = defaultdict(list)
    for row in rows:
        if row["metric"] == metric and first <= row["step"] <= last:
            lines[row["split"]].append([row["step"], round(row["value"], 4)])
    spans = window_spans(run)
    tints = window_tints(spans)
    return {
        "metric": metric,
        "lines": lines,
        "goal": run.goal,
        "meanings": terms.among(terms.SPLITS, lines),
        "range": [0, 0 if metric == "excess loss" else 1],
        "windows": [
            {"name": span.name, "start": span.start, "end": span.end, "fill": tints[span.name]}
            for span in spans
        ],
    }
