"""A report's section on what ablating and patching each head shows."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from interp.analysis.data import visible_pairs
from interp.analysis.own_data import OwnData, OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.models.sites import head_name
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching
from interp.probes.causal.verdicts import Verdicts, carriers, unreached
from interp.reports import terms
from interp.reports.behaviour import behaviour
from interp.reports.data import ReportData, listing
from interp.reports.inputs import about_pairs
from interp.reports.page import Section
from interp.results import Record
from interp.tasks.data import Batch

_EXAMPLES = 1024
_MOST_HEADS = 32
"""A model with more heads than this has only its leading heads shown in tables and patterns."""
_LEADING = 12
"""The number of heads that are shown for such a model."""
_EFFECTS = ("rule_denoise", "rule_noise", "shortcut_denoise", "shortcut_noise")
_VERDICT_COLUMNS = (
    "head",
    "role",
    "verdict",
    "redundant",
    "accuracy_drop",
    "rule_pairs",
    *_EFFECTS,
)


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
        _patching(report, section, patched, kinds)
    if has_rule_pairs:
        _verdict_tables(report, section, kinds)
        _carriers(report)


def _inputs(report: ReportData) -> tuple[dict[str, Batch], list[str]]:
    """Return the examples to ablate on, by split, and the names of the kinds of pairs to patch."""
    subject = Subject(report.series, report.steps[-1])
    subject.heads()
    splits = subject.splits(OwnData(**report.on_examples))
    kinds = []
    with report.chapter.attempt("Patching and verdicts"):
        kinds = _task_kinds(report) or list(subject.pairs(OwnPairs(**report.on_pairs())))
    section = report.chapter.section("Your data")
    for note in subject.notes:
        section.text(note)
    thinned = {k: b[:: len(b) // _EXAMPLES + 1] for k, b in splits.items() if k != "train"}
    return thinned or splits, kinds


def _task_kinds(report: ReportData) -> list[str]:
    """Name the task's pairs that the model can tell apart, or none if the user gave pairs."""
    own = report.series.dataset
    if own is None or report.pairs is not None:
        return []
    return list(visible_pairs(own.pairs, report.series.shape, lambda note: None))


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


def verdict_of(row: Record) -> str:
    """Write a head's verdict, with the reason for a `none` that its patching effects don't show."""
    why = row["why_none"]
    return f"none ({why})" if why in ("small drop", "not learned") else str(row["verdict"])


def _ablation(report: ReportData, section: Section) -> None:
    if defined := [row for row in report.results["ablate"].rows if row["change"] is not None]:
        lost, _ = cost_of(defined[0])
        reach = max(abs(row["change"]) for row in defined) or 1
        limits = (-reach, reach) if len(report.steps) > 1 else None
        section.chart(
            f"Ablation: the {lost} when one head's output is replaced by its output on another "
            "input. Each panel is one split of the data. Above zero the model needs the head, and "
            "below zero the model does better without it.",
            [row | {"lost": cost_of(row)[1]} for row in defined],
            [View("lost", lost, panels=("split",), style="map", limits=limits)],
            report.moments,
        )


def _patching(report: ReportData, section: Section, rows: list[Record], kinds: list[str]) -> None:
    view = View("effect", "effect", panels=("pairs", "direction"), interval=("low", "high"))
    caption = (
        "Patching: each head's effect, as a share of the gap. Each panel is one kind of pairs, "
        "patched in one direction."
    )
    if any(row["effect"] is None for row in rows):
        caption += f" Hatching or `n/a` means that there is no gap to patch: {terms.NO_GAP}."
    section.chart(
        caption,
        rows,
        # Among many heads each has a small share, which the full range would hide.
        [replace(view, style="map", limits=None if report.leading else (-1, 1))],
        report.moments,
    )
    section.terms(about_pairs(report, kinds) | terms.DIRECTIONS)
    if report.leading and len(report.steps) > 1:
        last = [row for row in rows if row["step"] == report.steps[-1]]
        caption = f"The patching effect of every head in the model, at step {report.steps[-1]:,}."
        section.chart(caption, last, [view])


def _verdict_tables(report: ReportData, section: Section, kinds: list[str]) -> None:
    """Add a table of verdicts for each turning point, with the columns that apply there."""
    if leading := report.leading:
        section.text(
            f"Each table has the {len(leading)} heads with the largest effects, and any other head "
            "that has a verdict."
        )
    shown: list[str] = []
    roles: list[str] = []
    for step in sorted(set(report.turning_points.values())):
        rows = [
            row
            | {"head": (name := head_name(row["layer"], row["head"]))}
            | {"role": report.roles.get(step, {}).get(name)}
            for row in report.results["heads"].where(step=step)
        ]
        rows = [r for r in rows if not leading or r["head"] in leading or r["verdict"] != "none"]
        roles += [row["role"] for row in rows if row["role"]]
        if any(row["role"] for row in rows):
            rows = [row | {"role": row["role"] or "none"} for row in rows]
        rows = [row | {"verdict": verdict_of(row)} for row in rows]
        has_redundant = any(row["redundant"] for row in rows)
        columns = [name for name in _VERDICT_COLUMNS if name != "redundant" or has_redundant]
        caption = f"Each head's verdict at step {step:,} ({report.landmarks[step]})."
        shown += section.table(caption, rows, columns)
    meanings = {
        "role": terms.of_roles(roles),
        "verdict": terms.of_verdicts(kinds),
        "redundant": "Whether denoising the head has a large effect although noising it has not. "
        "Another head may be its backup.",
        "accuracy_drop": "The held-out accuracy that is lost when the head is ablated.",
        "rule_pairs": "The kind of pairs on which the head matters most. The next two columns are "
        "measured on that kind.",
    }
    defined = {name.replace("_", " "): text for name, text in meanings.items() if name in shown}
    for kind in ("rule", "shortcut"):
        if f"{kind}_noise" in shown:
            defined[f"{kind} denoise, {kind} noise"] = (
                f"The head's two patching effects on the pairs that test the {kind}. A table has "
                "these columns only if those pairs have a gap at its step."
            )
    section.terms(defined)


def _carriers(report: ReportData) -> None:
    """Say in the summary which heads carry the shortcut and the rule, and since when."""
    result = report.results["heads"]
    points = report.turning_points
    said = report.chapter.summary
    steps = {"shortcut": points.get("shortcut", points["end"]), "rule": points["end"]}
    has_rule = report.has_rule_at(points["end"])
    for kind, step in steps.items():
        names = carriers(result.where(step=step), kind)
        begun = report.moments.get(kind, math.inf) <= step
        if (begun or names) and has_rule if kind == "rule" else begun:
            said.append(
                f"At step {step:,}, patching shows that the {kind} is carried by "
                f"{listing(names, 'head')}."
            )
    if names := unreached(result.where(step=points["end"])):
        said.append(
            f"No pairs reach {listing(names, 'head')}: ablation there costs accuracy, but patching "
            "has no effect. The verdicts and circuits therefore miss that part of the model. Pairs "
            "whose inputs differ at other positions may find it."
        )
    first = result.rows[0]["first_robust_step"]
    if first is not None and len(report.steps) > 1:
        on = _on_pairs(result.where(step=first))
        what = "rule" if report.series.dataset else "behaviour that the pairs test"
        is_thinned = any(s < first and s not in report.steps for s in report.series.steps)
        which = "The first checkpoint"
        if is_thinned:
            which = f"Of the {len(report.steps)} checkpoints analysed, the first"
        said.append(f"{which} at which a head carries the {what} is step {first:,}{on}.")


def _on_pairs(rows: list[Record]) -> str:
    """Write a clause that names the kinds of pairs on which a head is robust.

    The kind matters, since some pairs test only part of a rule.
    """
    kinds = {row["rule_pairs"] for row in rows if row.get("rule_pairs") and carriers([row], "rule")}
    if not kinds:
        return ""
    *first, last = sorted(kinds)
    return f", on the {', '.join(first)} and {last} pairs" if first else f", on the {last} pairs"
