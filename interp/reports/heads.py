"""A report's sections on single heads."""

from __future__ import annotations

import math
from dataclasses import replace

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.base import Probe
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.verdicts import Verdicts, carriers
from interp.probes.subject import Subject
from interp.probes.weights.gradients import GradientConflict
from interp.reports.attention import Patterns
from interp.reports.data import ReportData, listing
from interp.reports.page import Section

_EXAMPLES = 1024
_ATTENTION_NUMBERS = 200_000
"""The budget for attention patterns, past which only the turning points get a frame."""
_EVIDENCE = ("accuracy_drop", "rule_denoise", "rule_noise", "shortcut_denoise", "shortcut_noise")


def heads(report: ReportData) -> None:
    subject = Subject(report.series, report.steps[-1])
    subject.heads()
    splits = subject.splits(report.data)
    held_out = {
        k: b[:: len(b) // _EXAMPLES + 1] for k, b in splits.items() if k != "train"
    } or splits
    probes: dict[str, Probe] = {"ablate": Ablation(metric="accuracy", data=held_out)}
    with report.attempt("Patching and verdicts"):
        kinds = list(subject.pairs(report.pairs or "rule"))
        if not report.pairs and subject.dataset:
            kinds = list(subject.dataset.pairs)
        probes |= {kind: Patching(pairs=report.pairs or kind) for kind in kinds}
        probes["heads"] = Verdicts(data=held_out, pairs=report.pairs or "rule")
    report.results |= dict(zip(probes, report.measure(*probes.values()), strict=True))

    section = report.chapter.section("Heads")
    _ablation(report, section)
    if "heads" in probes:
        _patching(report, section, kinds)
        _verdicts(report, section)


def _ablation(report: ReportData, section: Section) -> None:
    defined = [row for row in report.results["ablate"].rows if row["change"] is not None]
    if defined:
        section.chart(
            "Ablation: accuracy lost when a head's output comes from another input. Below zero, "
            "the head was doing harm.",
            [row | {"lost": -row["change"]} for row in defined],
            [View("lost", "accuracy lost", panels=("split",), style="map")],
            report.moments,
        )


def _patching(report: ReportData, section: Section, kinds: list[str]) -> None:
    view = View("effect", "effect", panels=("pairs", "direction"), interval=("low", "high"))
    section.chart(
        "Patching: the share of the gap that a head restores (denoise) or removes (noise). Hatched "
        "cells are undefined: there the gap is small, uncertain or negative.",
        [row for kind in kinds for row in report.results[kind].rows],
        [replace(view, style="map", limits=(-1, 1))],
        report.moments,
    )


def _verdicts(report: ReportData, section: Section) -> None:
    result, points, said = report.results["heads"], report.turning_points, report.chapter.summary
    rows = [
        {"moment": moment} | row | {"head": head_name(row["layer"], row["head"])}
        for moment, step in points.items()
        for row in result.where(step=step)
    ]
    section.table(
        "Verdicts at the turning points. A robust head costs 0.1 of accuracy and has an effect of "
        "0.2 both ways on rule pairs; a shortcut head has that effect on shortcut pairs. These "
        "definitions are ours.",
        rows,
        ("moment", "step", "head", "verdict", "redundant", *_EVIDENCE),
    )
    steps = {"shortcut": points.get("shortcut", points["end"]), "rule": points["end"]}
    onset = report.series.events["onset"]
    has_rule = onset is not None and onset <= points["end"]
    for kind, step in steps.items():
        names = carriers(result.where(step=step), kind)
        begun = report.moments.get(kind, math.inf) <= step
        if begun or (kind == "rule" and has_rule and names):
            said.append(f"At step {step:,} the {kind} is carried by {listing(names, 'head')}.")
    first = result.rows[0]["first_robust_step"]
    if first is not None and len(report.steps) > 1:
        if any(step < first and step not in report.steps for step in report.series.steps):
            said.append(
                f"Of the {len(report.steps)} checkpoints analysed, step {first:,} is the first to "
                "have a robust head; some earlier ones were not analysed."
            )
        else:
            said.append(f"The first checkpoint with a robust head is step {first:,}.")


def fingerprints(report: ReportData) -> None:
    if report.series.shape.vocabulary < 6:
        raise NotApplicable("With so few tokens, no ranking can beat chance.")
    (result,) = report.measure(Fingerprints(data=report.data))
    section, classes = report.chapter.section("Fingerprints"), (None, 0, 1, 2)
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
    (result,) = report.measure(GradientConflict(examples=256))
    report.chapter.section("Gradient conflict").chart(
        "The mean gradients of the two groups of training examples, up to 256 of each. Where the "
        "total gradient is near zero, the cosine tends to -1 and the share-weighted ratio to 1 by "
        "arithmetic alone.",
        result.rows,
        [replace(view, where={"component": "all"}, series=()) for view in result.views],
        report.moments,
    )


def attention(report: ReportData) -> None:
    shape, subject = report.series.shape, Subject(report.series, report.steps[-1])
    has_data = report.data is not None or report.series.dataset is not None
    length = subject.held_out(report.data).length if has_data else min(shape.context, 16)
    size = shape.layers * shape.heads * length**2
    if size > 2 * _ATTENTION_NUMBERS:
        raise NotApplicable(
            "The patterns are too large for a page; use interp.attention, one layer at a time."
        )
    tokens = None if has_data else [i % shape.vocabulary for i in range(length)]
    fits = size * len(report.steps) < _ATTENTION_NUMBERS
    steps = report.steps if fits else report.turning_points.values()
    (result,) = report.measure(Patterns(data=report.data, tokens=tokens), steps=steps)
    section, shown = report.chapter.section("Attention"), [row["step"] for row in result.rows]
    what = "one held-out input" if has_data else "the first few tokens, since the run has no data"
    section.text(f"Where each head looks on {what}. Rows ask, and columns are read.")
    section.attention(
        result.rows,
        {"start": 0} | {k: shown.index(step) for k, step in report.turning_points.items()},
    )
