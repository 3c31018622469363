"""The section that a report adds for a task with some subclasses that are rare in training."""

from __future__ import annotations

from functools import partial

from interp.charts.points import point_clouds
from interp.charts.views import View
from interp.probes.representations.principal import Representation
from interp.reports.data import ReportData

_MOST_POINTS = 150


def subclasses(report: ReportData) -> None:
    """Add each subclass's accuracy over training, and the last layer's principal components."""
    facts = report.task_data.facts
    history = report.series.history
    section = report.chapter.section("Subclasses")
    section.text(
        "The training shares of the subclasses differ from the test set's by a total variation of "
        f"{facts['total_variation']:.3f}, and a KL of {facts['kl']:.3f}."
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
        "The last hidden layer on test examples, in its principal components: once training is "
        "fitted, and at the end."
    )
    section.figure(caption, partial(point_clouds, points.rows, "class", ("step",)), points.rows)
