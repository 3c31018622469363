"""The section that a report adds for a group task."""

from __future__ import annotations

from functools import partial
from typing import Any

from interp.charts.views import View
from interp.probes.spectra import irrep_views
from interp.probes.spectra.spectrum import Spectrum
from interp.reports.data import ReportData, listing
from interp.reports.page import Section
from interp.reports.training import CURVES, curve_rows
from interp.results import Record, Result
from interp.runs import events
from interp.training.schedule import thinned

_TRIPLES = 10**8
"""The most work to spend on one series. Each checkpoint costs the cube of the group's order."""
_MOST_PLANES = 4
_TERMS = {
    "irrep": "An irreducible representation of the group. In modular addition, each irrep is one "
    "Fourier frequency.",
    "key irrep": "An irrep that accounts for a clear part of the model's logits.",
    "restricted loss": "The loss when only the key irreps' part of the logits is kept.",
    "excluded loss": "The training loss when the key irreps' part of the logits is removed.",
}
_TIMELINE = (
    CURVES[0],
    View("loss", "loss", ("measure",), log=True),
    View("share", "share of the embedding", ("irrep",), where={"site": "embed"}),
    View("lost", "accuracy drop, when ablated"),
)


def irreps(report: ReportData) -> None:
    """Add the irreps' shares and progress measures over training, and the key irreps' planes."""
    data = report.task_data
    most = max(2, _TRIPLES // len(data.extras["table"]) ** 3)
    steps = thinned(report.steps, most, report.turning_points.values())
    shares, progress = report.measure(Spectrum(), Spectrum(view="progress"), steps=steps)
    section = report.chapter.section("Irreps")
    keyed = [row for row in shares.rows if row["key"]]
    if keys := [str(name) for name in dict.fromkeys(row["irrep"] for row in keyed)]:
        report.chapter.summary.append(
            f"The model computes its logits from {listing(keys, 'key irrep')}. An irrep is an "
            "irreducible representation of the group, such as one frequency in modular addition."
        )
    section.terms(_TERMS)
    for note in progress.notes:
        section.text(note)

    phases = _phases(report)
    section.chart(
        "On one time axis: accuracy, the restricted and excluded losses, each irrep's share of the "
        "embedding, and the accuracy that is lost when each head is ablated.",
        _timeline(report, shares, progress),
        _TIMELINE,
        phases,
        columns=1 if len(steps) > 1 else 2,
    )
    caption = (
        "Each irrep's share of the variance, with a panel for each place in the model. The "
        "`chance` mark is the share that random weights would give it."
    )
    section.chart(caption, shares.rows, shares.views, phases)
    if keyed and report.series.shape.heads:
        _key_planes(report, section, keyed)
    if data.facts.get("in_class_guess") is not None:
        _conjugacy(report, section)


def _timeline(report: ReportData, shares: Result, progress: Result) -> list[Record]:
    """Gather the rows that the views `_TIMELINE` draw."""
    rows = [*curve_rows(report.series), *shares.where(site="embed")]
    for row in progress.rows:
        for split in events.splits([row]):
            if (loss := row[f"{split}_loss"]) is not None:
                rows.append({"step": row["step"], "measure": split.replace("_", " "), "loss": loss})
    if "ablate" in report.results:
        for row in report.results["ablate"].where(split=report.series.goal):
            head = {key: row[key] for key in ("step", "layer", "head")}
            rows.append(head | {"lost": -(row["change"] or 0)})
    return rows


def _key_planes(report: ReportData, section: Section, keyed: list[Record]) -> None:
    """Plot the elements' embeddings in each strong key irrep's plane, before and after grokking."""
    from interp.charts.points import point_clouds  # Other tasks' reports start without it.

    before = min(report.turning_points.values())
    grokked = keyed[-1]["step"]
    last = [row for row in keyed if (row["step"], row["site"]) == (grokked, "embed")]
    keys = [row["irrep"] for row in sorted(last, key=lambda row: -row["share"])[:_MOST_PLANES]]
    (planes,) = report.measure(irrep_views.KeyPlanes(), steps=[before, grokked])
    shown = [row for row in planes.rows if row["irrep"] in keys]
    drawing = partial(point_clouds, shown, "element", ("step", "irrep"), len(keys))
    caption = (
        "Each point is one group element's embedding, in the main plane of a key irrep. The panels "
        "show the strongest key irreps, early in training and late."
    )
    section.figure(caption, drawing, planes.rows)


def _phases(report: ReportData) -> dict[str, Any]:
    """Return the step at which each of Nanda et al.'s phases of grokking begins.

    Cleanup is taken to begin when held-out accuracy reaches 50%. A run that didn't both memorise
    and generalise gets its usual events instead.
    """
    run = report.series
    moments = report.moments
    if not {"memorised", "onset"} <= set(moments):
        return moments
    rising = (row["step"] for row in run.history if row.get(f"{run.goal}_accuracy", 0) >= 0.5)
    phases = {"circuit forms": moments["memorised"], "cleanup": next(rising, None)}
    phases |= {"grokked": run.events["confirmation"], "relapse": moments.get("relapse")}
    return {name: step for name, step in phases.items() if step}


def _conjugacy(report: ReportData, section: Section) -> None:
    """Chart how often the model's answer lies in b's conjugacy class, the task's shortcut."""
    run = report.series
    guess = report.task_data.facts["in_class_guess"]
    rows = [
        {"step": row["step"], "answer": name, "share": row.get(f"{run.goal}_{key}"), "guess": guess}
        for row in run.history
        for key, name in (("accuracy", "right"), ("in_class", "in b's class"))
    ]
    section.chart(
        "This task has a shortcut: the answer a b a⁻¹ always lies in b's conjugacy class. The "
        "chart shows how often the model's answer is right, and how often it is at least in that "
        "class. The `guess` mark is the accuracy of guessing within the class.",
        rows,
        [View("share", "share of held-out pairs", ("answer",), reference="guess", limits=(0, 1))],
        report.moments,
    )
