"""A report's section on what a linear probe can read from each layer."""

from __future__ import annotations

from interp.probes.representations.linear import Decoding
from interp.reports.data import ReportData
from interp.statistics.intervals import TOO_FEW

_READABLE = 0.9
"""The linear probe's score from which a feature counts as readable."""


def _features(report: ReportData) -> dict[str, str]:
    """Name the features to read, each with what the section calls it."""
    data = report.series.dataset
    has_shortcut = (
        data is not None and report.data is None and "shortcut" in data.splits[data.goal].features
    )
    return ({"shortcut": "shortcut's answer"} if has_shortcut else {}) | {"label": "right answer"}


def probe(report: ReportData) -> Decoding | None:
    """Return the linear probes to fit for the report, or None if the task's answers are random."""
    if report.series.dataset and report.series.dataset.has_uncertain_answers:
        return None
    return Decoding(feature=",".join(_features(report)), examples=512, **report.on_examples)


def linear_probes(report: ReportData) -> None:
    """Add linear probes for the answer, and for any shortcut, at each layer and step."""
    if (decoding := probe(report)) is None:
        return
    names = _features(report)
    result = report.measured(decoding)
    section = report.chapter.section("Linear probes")
    for feature, name in names.items():
        readable = [
            row for row in result.where(feature=feature) if (row["score"] or 0) >= _READABLE
        ]
        if readable:
            first = readable[0]
            layer = first["site"].removeprefix("L")
            where = "the embedding" if layer == "embed" else f"layer {layer}"
            section.text(
                f"Among the checkpoints analysed, a linear probe first predicts the {name} with a "
                f"score of {_READABLE} or more at step {first['step']:,}, after {where}."
            )
        elif TOO_FEW in result.notes:
            section.text(f"There are too few examples to say whether a probe predicts the {name}.")
        else:
            section.text(
                f"At no checkpoint analysed does a linear probe predict the {name} with a score "
                f"of {_READABLE} or more."
            )
    panels = " ".join(f"The panel `{key}` is for the {name}." for key, name in names.items())
    section.chart(
        "The cross-validated score of a linear probe on the model's activations, at the position "
        f"where the answer is read. {panels} `L0` means after layer 0. The `untrained` mark is the "
        "score in a model with random weights.",
        result.rows,
        result.views,
        report.moments,
    )
