"""A report's sections on a task's rival algorithms, and on any belief that its model holds."""

from __future__ import annotations

from interp.probes.algorithms.findings import about_ablations
from interp.probes.algorithms.mixture import Algorithms
from interp.probes.representations.linear import Decoding
from interp.reports.data import ReportData


def algorithms(report: ReportData) -> None:
    """Add the mixture over training, and how ablating each head moves it at the last step."""
    data = report.series.dataset
    if data is None or not any(batch.algorithms for batch in data.splits.values()):
        return
    (result,) = report.measure(Algorithms())
    report.results["algorithms"] = result
    report.chapter.summary += result.notes
    section = report.chapter.section("Algorithms")
    section.chart(
        "The task names rival algorithms that a model might follow. The model's held-out "
        "predictions are fitted as a mixture of them. The first chart shows each algorithm's "
        "weight in that mixture. The second shows the model's KL divergence from each algorithm "
        "alone, in nats. The `residual` is its divergence from the whole mixture, which is what "
        "the algorithms leave unexplained.",
        result.rows,
        result.views,
        report.moments,
    )
    if not report.series.shape.heads:
        return
    last = report.steps[-1]
    (ablated,) = report.measure(Algorithms(each_head=True), steps=[last])
    for sentence in about_ablations(ablated.rows):
        section.text(sentence)
    section.chart(
        f"How each algorithm's weight changes at step {last:,}, when one head's output is replaced "
        "by its mean. An algorithm whose weight falls needs that head.",
        ablated.rows,
        ablated.views,
    )


def beliefs(report: ReportData) -> None:
    """Add the beliefs that a linear probe decodes, if the task has the feature `belief`."""
    data = report.series.dataset
    if data is None or "belief" not in data.splits[data.goal].features:
        return
    (result,) = report.measure(Decoding(feature="belief"))
    rows = [{key: row[key] for key in row if key != "points"} for row in result.rows]
    section = report.chapter.section("Beliefs")
    if result.figure:
        section.figure(
            "A belief is the probability of each hidden state, given the tokens so far. These are "
            "the true beliefs, beside those that a linear probe decodes from the last layer, on "
            "sequences that the probe was not fitted on. A point's colour is its true belief.",
            result.figure,
            rows,
        )
    caption = (
        "How well a linear probe predicts the belief after each layer; `L0` means after layer 0. "
        "The `untrained` mark is the score in a model with random weights."
    )
    section.chart(caption, rows, result.views, report.moments)
