"""A report's sections on single heads."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from interp.analysis.data import describe_differences, visible_pairs
from interp.analysis.own_data import OwnData, OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.verdicts import Verdicts, carriers, unreached
from interp.probes.weights.gradients import GradientConflict
from interp.reports.behaviour import behaviour
from interp.reports.data import ReportData, listing
from interp.reports.page import Section
from interp.results import Record
from interp.tasks.data import Batch, Pairs

_EXAMPLES = 1024
_MOST_HEADS = 32
"""A model with more heads than this has only its leading heads shown in tables and patterns."""
_LEADING = 12
"""The number of heads that are shown for such a model."""
_EVIDENCE = ("accuracy_drop", "rule_denoise", "rule_noise", "shortcut_denoise", "shortcut_noise")


def heads(report: ReportData) -> None:
    """Add the ablation and patching of each head, and the verdicts that follow from them."""
    held_out, kinds = _inputs(report)
    metric: Any = "accuracy"
    if report.is_text:
        # A language model's top token is seldom the answer, however much it prefers that.
        has_sets = any(batch.answer_set is not None for batch in held_out.values())
        metric = "prob-diff" if has_sets else "logit-diff"
    if is_uncertain := any(batch.distribution is not None for batch in held_out.values()):
        metric = "loss"
    probes: dict[str, Probe] = {"ablate": Ablation(metric=metric, data=held_out)}
    probes |= {f"patch {kind}": Patching(**report.on_pairs(kind)) for kind in kinds}
    is_uncertain |= bool(report.series.dataset and report.series.dataset.has_uncertain_answers)
    if has_rule_pairs := bool(set(kinds) - {"shortcut"}) and not is_uncertain:
        probes["heads"] = Verdicts(**_for_verdicts(report, held_out))
    report.results |= dict(zip(probes, report.measure(*probes.values()), strict=True))
    patched = [row for kind in kinds for row in report.results[f"patch {kind}"].rows]
    report.leading = _leading(patched, report.results["ablate"].rows)
    if patched and report.series.dataset is None:
        behaviour(report, patched)
    section = report.chapter.section("Heads")
    _ablation(report, section)
    if patched:
        _patching(report, section, patched)
    if has_rule_pairs:
        _verdicts(report, section)


def _inputs(report: ReportData) -> tuple[dict[str, Batch], list[str]]:
    """Return the examples to ablate on, by split, and the names of the kinds of pairs to patch."""
    subject = Subject(report.series, report.steps[-1])
    subject.heads()
    splits = subject.splits(OwnData(**report.on_examples))
    kinds = []
    with report.chapter.attempt("Patching and verdicts"):
        kinds = list(_task_pairs(report) or subject.pairs(OwnPairs(**report.on_pairs())))
    section = report.chapter.section("Your data")
    for note in subject.notes:
        section.text(note)
    thinned = {k: b[:: len(b) // _EXAMPLES + 1] for k, b in splits.items() if k != "train"}
    return thinned or splits, kinds


def _task_pairs(report: ReportData) -> dict[str, Pairs]:
    """Return the task's pairs that the model can tell apart, or none if the user gave pairs."""
    own = report.series.dataset
    if own is None or report.pairs is not None:
        return {}
    return visible_pairs(own.pairs, report.series.shape, lambda note: None)


def _for_verdicts(report: ReportData, held_out: dict[str, Batch]) -> dict[str, Any]:
    """Return the data options for `Verdicts`, which must use the same pairs as the patching."""
    options = report.on_pairs()
    return options if "data" in options else options | {"data": held_out}


def _leading(patched: list[Record], ablated: list[Record]) -> list[str] | None:
    """Name the heads with the largest effect at any step, or return None if all can be shown."""
    sizes: dict[str, float] = defaultdict(float)
    for row in patched or ablated:
        name = head_name(row["layer"], row["head"])
        sizes[name] = max(sizes[name], abs(row["raw" if patched else "change"] or 0))
    ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
    return ranked[:_LEADING] if len(ranked) > _MOST_HEADS else None


def cost_of(row: Record) -> tuple[str, float | None]:
    """Return the name and size of what a row of `ablate` shows the ablation to cost."""
    names = {"logit-diff": "logit difference", "prob-diff": "probability difference"}
    if row["metric"] == "loss":
        return "loss rise", row["change"]
    name = f"{names.get(row['metric'], row['metric'])} drop"
    return name, None if row["change"] is None else -row["change"]


def _ablation(report: ReportData, section: Section) -> None:
    if defined := [row for row in report.results["ablate"].rows if row["change"] is not None]:
        lost, _ = cost_of(defined[0])
        section.chart(
            f"Ablation: the {lost} when a head's output comes from another input. Below zero, the "
            "head was doing harm.",
            [row | {"lost": cost_of(row)[1]} for row in defined],
            [View("lost", lost, panels=("split",), style="map")],
            report.moments,
        )


def _patching(report: ReportData, section: Section, rows: list[Record]) -> None:
    view = View("effect", "effect", panels=("pairs", "direction"), interval=("low", "high"))
    section.chart(
        "Patching: the share of the gap that a head restores (denoise) or removes (noise). Hatched "
        "cells are undefined: there the gap is small, uncertain or negative.",
        rows,
        # Among many heads each has a small share, which the full range would hide.
        [replace(view, style="map", limits=None if report.leading else (-1, 1))],
        report.moments,
    )
    for kind, pairs in _task_pairs(report).items():
        section.text(describe_differences(kind, pairs, report.series.dataset))
    if report.leading and len(report.steps) > 1:
        last = [row for row in rows if row["step"] == report.steps[-1]]
        section.chart(f"The same for every head, at step {report.steps[-1]:,}.", last, [view])


def _verdicts(report: ReportData, section: Section) -> None:
    """Add the table of verdicts, and the summary's sentences on which heads carry what."""
    result = report.results["heads"]
    points = report.turning_points
    said = report.chapter.summary
    rows = [
        {"moment": moment}
        | row
        | {"head": (name := head_name(row["layer"], row["head"]))}
        | {"role": report.roles.get(name) if moment == "end" else None}
        for moment, step in points.items()
        for row in result.where(step=step)
    ]
    if leading := report.leading:
        rows = [row for row in rows if row["head"] in leading or row["verdict"] != "none"]
        section.text(f"The table has the {len(leading)} leading heads, and any with a verdict.")
    pairs = "rule pairs; a shortcut head has that effect on shortcut pairs"
    if report.series.dataset is None:
        pairs = "the pairs"
    section.table(
        "Verdicts at the turning points. In a model that is right on most examples, a robust "
        f"head costs 0.1 of accuracy and has an effect of 0.2 both ways on {pairs}. These "
        "definitions are ours.",
        rows,
        ("moment", "step", "head", "role", "verdict", "redundant", "rule_pairs", *_EVIDENCE),
    )
    steps = {"shortcut": points.get("shortcut", points["end"]), "rule": points["end"]}
    has_rule = report.has_rule_at(points["end"])
    for kind, step in steps.items():
        names = carriers(result.where(step=step), kind)
        roles = report.roles if step == points["end"] else {}
        named = [f"{name} ({roles[name]})" if name in roles else name for name in names]
        begun = report.moments.get(kind, math.inf) <= step
        if (begun or names) and has_rule if kind == "rule" else begun:
            said.append(f"At step {step:,} the {kind} is carried by {listing(named, 'head')}.")
    if names := unreached(result.where(step=points["end"])):
        said.append(
            f"No pairs reach {listing(names, 'head')}, though ablation shows a loss there, so the "
            "verdicts and circuits miss that part. Pairs that differ elsewhere may find it."
        )
    first = result.rows[0]["first_robust_step"]
    if first is not None and len(report.steps) > 1:
        on = _on_pairs(result.where(step=first))
        if any(step < first and step not in report.steps for step in report.series.steps):
            said.append(
                f"Of the {len(report.steps)} checkpoints analysed, step {first:,} is the first to "
                f"have a robust head{on}; some earlier ones were not analysed."
            )
        else:
            said.append(f"The first checkpoint with a robust head is step {first:,}{on}.")


def _on_pairs(rows: list[Record]) -> str:
    """Write a clause that names the kinds of pairs on which a head is robust.

    The kind matters, since some pairs test only part of a rule.
    """
    kinds = {row["rule_pairs"] for row in rows if row.get("rule_pairs") and carriers([row], "rule")}
    if not kinds:
        return ""
    *first, last = sorted(kinds)
    return f", on the {', '.join(first)} and {last} pairs" if first else f", on the {last} pairs"


def fingerprints(report: ReportData) -> None:
    """Add how each head's circuits rank the tokens, and how far that moved since saturation."""
    if report.is_text:
        raise NotApplicable("They rank tokens by their ids, which mean nothing in a text.")
    if report.series.shape.vocabulary < 6:
        raise NotApplicable("With so few tokens, no ranking can beat chance.")
    (result,) = report.measure(Fingerprints(**report.on_examples))
    report.results["fingerprints"] = result
    section = report.chapter.section("Fingerprints")
    classes = (None, 0, 1, 2)
    rows = [row for row in result.rows if row["class"] in classes]
    ranked = [row for row in rows if not row["feature"].startswith("position-")]
    section.chart(
        "Spearman's ρ between each head's circuits and the token features. Within the grey band, "
        "chance does as well. Ties cap |ρ| against a feature of two values at about 0.87.",
        ranked,
        result.views,
        report.moments,
    )
    moved = [
        row
        for row in ranked
        if row["feature"] == ranked[0]["feature"] and row["class"] in (None, 0)
    ]
    if any(row["displacement"] is not None for row in moved):
        view = View("displacement", "displacement", panels=("circuit",))
        section.chart(
            "1 - ρ between each circuit and itself at saturation.", moved, [view], report.moments
        )


def conflict(report: ReportData) -> None:
    """Add the conflict between the gradients of the two groups of training examples."""
    (result,) = report.measure(GradientConflict(examples=256))
    report.chapter.section("Gradient conflict").chart(
        "The mean gradients of the two groups of training examples, up to 256 of each. Where the "
        "total gradient is near zero, the cosine tends to -1 and the share-weighted ratio to 1 by "
        "arithmetic alone.",
        result.rows,
        [replace(view, where={"component": "all"}, series=()) for view in result.views],
        report.moments,
    )
