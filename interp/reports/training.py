"""A report's section on the training curves, and the summary's account of how training went."""

from __future__ import annotations

import itertools

from interp.charts.views import Span, View
from interp.probes.functions import grok
from interp.reports import terms
from interp.reports.data import ReportData
from interp.reports.story import is_fresh, story
from interp.results import Record
from interp.runs import events
from interp.runs.series import Series

_MOST_POINTS = 500
_EXCESS = " The excess loss is the model's loss minus that of the best possible predictor."
SHADING = " Shading marks the steps during which an intervention was active."
_MARKS = {
    "shortcut": "The step at which the model had learned the shortcut: at least 99% accuracy on "
    "consistent examples, and at most 20% on adversarial ones.",
    "rule": "The step at which the model had learned the rule: 90% adversarial accuracy.",
    "memorised": "The first step with 99% accuracy on the training examples.",
    "onset": "The first step with 90% held-out accuracy.",
    "relapse": "The bottom of the largest fall in the held-out score, after that had settled.",
}
"""What the vertical lines in a chapter's charts mark."""
_ONSET_OF_LOSS = (
    "The first step at which the held-out loss had come 90% of the way from that of a predictor "
    "that ignores the tokens to that of the best possible one."
)


def curve_rows(run: Series, labels: Record | None = None, most: int = _MOST_POINTS) -> list[Record]:
    """Return a run's curves as one row for each split, metric and step, with any `labels` added.

    A long curve is thinned to about `most` points, and always keeps its last.
    """
    rows: list[Record] = []
    metrics = ("accuracy", "loss", "excess_loss")
    for split, metric in itertools.product(events.splits(run.history), metrics):
        steps, values = events.curve(run.history, f"{split}_{metric}")
        kept = sorted({*range(0, len(steps), len(steps) // most + 1), *range(len(steps))[-1:]})
        name = {"split": split, "metric": metric.replace("_", " ")}
        rows += [
            {**(labels or {}), "step": int(step), **name, "value": float(value)}
            for step, value in zip(steps[kept], values[kept], strict=True)
        ]
    return rows


CURVES = (
    View("value", "accuracy", ("split",), where={"metric": "accuracy"}, limits=(0, 1)),
    View("value", "loss", ("split",), where={"metric": "loss"}, log=True),
    View("value", "excess loss", ("split",), where={"metric": "excess loss"}, log=True),
)
"""The charts of `curve_rows`: accuracy, loss and excess loss. A run has at most two of them."""


def training(report: ReportData) -> None:
    """Add the training curves and any grokking, and tell the run's story in the summary."""
    if not report.series.history:
        return
    run = report.series
    section = report.chapter.section("Training")
    is_uncertain = events.score_name(run.history, run.goal) == "explained"
    report.chapter.summary += story(run)
    if rows := curve_rows(run):
        shown = " and ".join(sorted({row["metric"] for row in rows})).capitalize()
        spans = window_spans(run)
        caption = f"{shown} on each split of the data, over training."
        caption += _EXCESS * is_uncertain + SHADING * bool(spans)
        if report.moments:
            caption += " The dotted vertical lines mark the same steps in every chart below."
        section.chart(caption, rows, CURVES, report.moments, spans=spans)
        marks = _MARKS | ({"onset": _ONSET_OF_LOSS} if is_uncertain else {})
        splits = terms.among(terms.SPLITS, events.splits(run.history))
        section.terms(splits | terms.among(marks, report.moments))
    # With fresh data there is no training set to fit first, and so no grokking.
    if len(run.history) < 2 or is_fresh(run):
        return
    with report.chapter.attempt("Grokking"):
        result = grok(run)
        row = result.rows[0]
        # Escaping a shortcut is not grokking, since the training set was not fitted beforehand.
        if row["alpha1"] is None:
            return
        kind = {"full": "The model grokked", "partial": "The model partly grokked"}
        unsure = "The model may have grokked, though the run ends too soon to tell"
        section.text(
            f"{kind.get(row['verdict'], unsure)}. Grokking is a rise in held-out performance long "
            f"after training has converged. Here training had converged by step "
            f"{row['alpha0']:,}, and by step {row['alpha1']:,} the {run.goal} curve had risen by "
            f"{row['intensity']:.2f}, on a scale from 0 to 1."
        )
        section.figure(
            "The training and held-out curves from which grokking was judged. α₀ marks where "
            "training had converged, and α₁ where the held-out curve had risen.",
            result.plot,
            result.rows,
        )
        if (lost := row["early_stop_lost"]) > 0.01:
            section.text(
                f"Early stopping, with a patience of {result.method['patience']} evaluations, "
                f"would have ended the run at step {row['early_stop']:,}, with the held-out curve "
                f"{lost:.2f} below its best."
            )


def window_spans(run: Series) -> list[Span]:
    """Return a span of steps for each of a run's interventions."""
    last = max([*run.steps[-1:], *(int(row["step"]) for row in run.history[-1:])])
    return [
        Span(one.description, one.start, last if one.end is None else one.end)
        for one in run.windows()
    ]
