"""The section that a report adds for a task with some subclasses that are rare in training."""

from __future__ import annotations

from functools import partial

from interp.charts.views import View
from interp.probes.representations.principal import Representation
from interp.reports.data import ReportData

_MOST_POINTS = 150


def subclasses(report: ReportData) -> None:
    """Add each subclass's accuracy over training, and the last layer's principal components."""
    from interp.charts.points import point_clouds  # Other tasks' reports start without it.

    facts = report.task_data.facts
    history = report.series.history
    section = report.chapter.section("Subclasses")
    section.text(
        "Each class is made of subclasses. A thinned subclass is rarer in training than in the "
        "test set, and a full one is not. The two distributions over subclasses differ by a total "
        f"variation of {facts['total_variation']:.3f}, and a KL divergence of {facts['kl']:.3f}."
    )
    rows = [
        {"step": row["step"], "subclass": index, "kind": "thinned" if thinned else "full"}
        | {"accuracy": row.get(f"test_subclass_{index}")}
        for row in history[:: len(history) // _MOST_POINTS + 1]
        for index, thinned in enumerate(facts["thinned"])
    ]
    view = View("accuracy", "test accuracy", ("subclass",), ("kind",), limits=(0, 1))
    section.chart("Test accuracy of each subclass.", rows, [view], report.moments)

    before = min(report.turning_points.values())
    after = report.steps[-1]
    (points,) = report.measure(Representation(), steps=[before, after])
    caption = (
        "Each point is a test example in the last hidden layer, projected onto the first two "
        "principal components and coloured by its class."
    )
    section.figure(caption, partial(point_clouds, points.rows, "class", ("step",)), points.rows)
