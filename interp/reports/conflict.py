"""A report's section on whether two groups of training examples pull the weights apart."""

from __future__ import annotations

from dataclasses import replace

from interp.probes.weights.gradients import GradientConflict
from interp.reports.data import ReportData

_EXAMPLES = 256


def probe(report: ReportData) -> GradientConflict | None:
    """Return this section's probe, or None if the task doesn't have two groups of examples."""
    data = report.series.dataset
    return GradientConflict(examples=_EXAMPLES) if data and len(data.groups) == 2 else None


def conflict(report: ReportData) -> None:
    """Compare the gradients of the task's two groups of training examples, if it has groups."""
    if (comparing := probe(report)) is None:
        return
    first, second = report.task_data.groups
    result = report.measured(comparing)
    section = report.chapter.section("Gradient conflict")
    section.chart(
        f"The mean gradient of the {first} training examples, compared with that of the {second} "
        f"ones, on up to {_EXAMPLES} of each. Read it with care once training has converged: when "
        "the total gradient is near zero, the two must cancel, so the cosine tends to -1 and the "
        "share-weighted ratio to 1.",
        result.rows,
        [replace(view, where={"component": "all"}, series=()) for view in result.views],
        report.moments,
    )
    section.terms(
        {
            "cosine": "At 1 the two groups pull the weights the same way, and at -1 opposite ways.",
            "norm ratio": f"The norm of the {second} gradient, divided by that of the {first} one.",
            "share-weighted ratio": "The norm ratio, with each gradient multiplied by its group's "
            "share of the training examples.",
        }
    )
