"""A report's section on the training curves, and the summary's account of how training went."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from interp.charts.views import Span, View
from interp.probes.functions import grok
from interp.reports.data import ReportData
from interp.results import Record
from interp.runs import events
from interp.runs.series import Series
from interp.runs.windows import Window

_MOST_POINTS = 500
_EXCESS = " The excess loss is the loss minus that of the best possible predictor."
SHADING = " Shading marks the steps over which an intervention held."


def curve_rows(run: Series, labels: Record | None = None) -> list[Record]:
    """Return a run's curves as one row for each split, metric and step, with any `labels` added."""
    rows: list[Record] = []
    metrics = ("accuracy", "loss", "excess_loss")
    for split, metric in itertools.product(events.splits(run.history), metrics):
        steps, values = events.curve(run.history, f"{split}_{metric}")
        stride = len(steps) // _MOST_POINTS + 1
        name = {"split": split, "metric": metric.replace("_", " ")}
        rows += [
            {**(labels or {}), "step": int(step), **name, "value": float(value)}
            for step, value in zip(steps[::stride], values[::stride], strict=True)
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
    tell = _story_of_loss if is_uncertain else _story if run.learns_a_rule else _progress
    report.chapter.summary += tell(run)
    report.chapter.summary += map(_about_window, run.windows())
    if rows := curve_rows(run):
        shown = " and ".join(sorted({row["metric"] for row in rows})).capitalize()
        spans = window_spans(run)
        caption = f"{shown} on each split." + _EXCESS * is_uncertain + SHADING * bool(spans)
        section.chart(caption, rows, CURVES, report.moments, spans=spans)
    # With fresh data there is no training set to fit first, and so no grokking.
    if len(run.history) < 2 or _is_fresh(run):
        return
    with report.chapter.attempt("Grokking"):
        result = grok(run)
        row = result.rows[0]
        # Escaping a shortcut is not grokking, since the training set was not fitted beforehand.
        if row["alpha1"] is None:
            return
        kind = {"full": "Grokking", "partial": "Partial grokking"}.get(row["verdict"])
        section.text(
            f"{kind or 'Perhaps grokking, though the run ends too soon to tell'}: training had "
            f"converged by step {row['alpha0']:,}, and by step {row['alpha1']:,} the {run.goal} "
            f"curve had risen by {row['intensity']:.2f}, on a scale from 0 to 1."
        )
        section.figure("The two curves behind that verdict.", result.plot, result.rows)
        if (lost := row["early_stop_lost"]) > 0.01:
            section.text(
                f"Stopping after {result.method['patience']} evaluations with no progress would "
                f"have ended the run at step {row['early_stop']:,}, when that curve was "
                f"{lost:.2f} lower."
            )


def window_spans(run: Series, labels: Record | None = None) -> list[Span]:
    """Return a span for each intervention of a run, for the panels that have these `labels`."""
    last = max([*run.steps[-1:], *(int(row["step"]) for row in run.history[-1:])])
    return [
        Span(one.description, one.start, last if one.end is None else one.end, labels or {})
        for one in run.windows()
    ]


def _about_window(window: Window) -> str:
    """Say when an intervention held and what it did."""
    until = "on" if window.end is None else f"to step {window.end:,}"
    said = f"From step {window.start:,} {until}, an intervention held: {window.description}."
    if window.clamps:
        said += " Every analysis of a checkpoint from those steps keeps the clamp."
    return said


def _is_fresh(run: Series) -> bool:
    """Whether the run drew fresh examples for each step, and so has no training set to memorise."""
    return bool(run.dataset and run.dataset.facts.get("fresh"))


def _progress(run: Series) -> list[str]:
    """Say where loss and accuracy began and ended, for a model not expected to learn a rule."""
    said = []
    split = run.goal if run.goal in events.splits(run.history) else "train"
    for column, form in ((f"{split}_loss", ".3g"), (f"{split}_accuracy", ".1%")):
        steps, values = events.curve(run.history, column)
        if len(steps) > 1:
            said.append(
                f"From step {steps[0]:,} to step {steps[-1]:,}, the {column.replace('_', ' ')} "
                f"went from {values[0]:{form}} to {values[-1]:{form}}."
            )
    return said


def _story_of_loss(run: Series) -> list[str]:
    """Say how near a model of uncertain answers came to the best possible predictor, and when."""
    last = run.history[-1]
    said = [
        f"At step {last['step']:,}, the {run.goal} loss is {last[f'{run.goal}_loss']:.3f} nats, "
        f"which is {last[f'{run.goal}_excess_loss']:.3f} above that of the best possible predictor."
    ]
    if (explained := last.get(f"{run.goal}_explained")) is not None:
        onset = run.events["onset"]
        when = "" if onset is None else f" It first passed 90% at step {onset:,}."
        said.append(
            f"The model has come {max(0, explained):.0%} of the way there, from a predictor that "
            f"ignores the tokens.{when}"
        )
    if run.status in ("unfinished", "diverged"):
        said.append(run.record.get("error", "Its training is not finished."))
    return said


def _about_the_rule(run: Series, split: str) -> list[str]:
    """Say whether the model learned the rule and kept it.

    `split` is the held-out split's name followed by a space, or is empty.
    """
    goal = f"{run.goal}_accuracy"
    onset = run.events["onset"]
    scored = [row for row in run.history if goal in row]
    if onset is None:
        if passed := [row for row in scored if row[goal] >= events.ONSET]:
            return [f"The rule never arrived: {split}accuracy passed 90% {_why_not(passed[-1])}."]
        if len(run.history) > 1:
            return [f"The rule never arrived: {split}accuracy stayed under 90%."]
        return []
    after = {
        int(row["step"]): events.rule_accuracy(row, run.goal)
        for row in scored
        if row["step"] >= onset
    }
    under = [step for step, accuracy in after.items() if accuracy < events.ONSET]
    if max(after) in under:
        return [
            f"The model does not end with the rule: {split}accuracy passed 90% at step {onset:,}, "
            "but that did not last."
        ]
    said = []
    if onset:
        perfect = run.events["generalisation"]
        and_perfect = f", and reached 100% at step {perfect:,}" if perfect else ""
        said.append(
            f"The rule arrived at step {onset:,}, when {split}accuracy passed 90%{and_perfect}."
        )
    lowest = min(after, key=after.__getitem__)
    if after[lowest] < events.MOSTLY_RIGHT:
        regained = min(step for step in after if step > max(under))
        said.append(
            f"The rule was lost for a time: accuracy fell to {after[lowest]:.0%} at step "
            f"{lowest:,}, and has stayed at 90% or more only since step {regained:,}."
        )
    return said


def _about_own_splits(run: Series, names: list[str], last: Mapping[str, float]) -> list[str]:
    """Say how the model does on a task's own splits, which may show that it lacks the rule."""
    onset = run.events["onset"]
    passed = "stayed under 90%" if onset is None else f"passed 90% at step {onset:,}"
    scores = ", ".join(f"{last[f'{name}_accuracy']:.0%} on {name}" for name in names)
    return [
        f"The {run.goal} accuracy {passed}. On the task's own splits, the model ends with {scores}."
    ]


def _why_not(row: Mapping[str, float]) -> str:
    """Say why an accuracy of 90% in this row of the metrics is no sign of the rule."""
    if row.get("consistent_accuracy", 1) < events.MOSTLY_RIGHT:
        return (
            "only while consistent accuracy was under 80%. A model that merely contradicts the "
            "shortcut scores like that"
        )
    return (
        "only because most or all examples have one answer, and the model was not shown to get "
        "the other answers right"
    )


def _story(run: Series) -> list[str]:
    """Tell a run's events in order: shortcut or memorisation, any plateau, the rule, the end."""
    first = run.events
    goal = f"{run.goal}_accuracy"
    if not (last := next((row for row in reversed(run.history) if goal in row), None)):
        return []
    said = []
    split = "" if run.goal in ("all", "data") else f"{run.goal} "
    if "adversarial_accuracy" in last and len(run.history) > 1:
        saturated = first["saturation"]
        said.append(
            "The shortcut never saturated."
            if saturated is None
            else f"The shortcut saturated at step {saturated:,}: the model was right where the "
            "shortcut is, and wrong elsewhere."
        )
    elif first["memorisation"] and not _is_fresh(run):
        said.append(f"The training set was fitted by step {first['memorisation']:,}.")
    if _is_fresh(run) and (wait := events.plateau(run.history, run.goal)):
        said.append(
            f"From step {wait.start:,} to step {wait.end:,}, {split}"
            f"{wait.metric.replace('_', ' ')} stayed on a plateau near {wait.level:.0%}."
        )
    if own_splits := run.dataset.facts.get("own_splits") if run.dataset else None:
        said += _about_own_splits(run, own_splits, last)
    else:
        said += _about_the_rule(run, split)
    loss = last.get(f"checkpoint_{run.goal}_loss", last.get(f"{run.goal}_loss"))
    and_loss = "" if loss is None else f" and the loss {loss:.3g}"
    said.append(f"At step {last['step']:,}, {split}accuracy is {last[goal]:.1%}{and_loss}.")
    if run.status in ("unfinished", "diverged"):
        said.append(run.record.get("error", "Its training is not finished."))
    return said
