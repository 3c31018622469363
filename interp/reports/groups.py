"""A report's sections on group tasks."""

from __future__ import annotations

from typing import Any

from interp.charts.points import point_clouds
from interp.charts.views import View
from interp.probes.spectra.irreps import KeyPlanes
from interp.probes.spectra.spectrum import Spectrum
from interp.reports.inquiry import Inquiry, listing
from interp.reports.training import CURVES, curve_rows
from interp.training.schedule import thinned

_TRIPLES = 10**8
"""The budget for a series: each checkpoint costs the cube of the group's order."""


def irreps(inquiry: Inquiry) -> None:
    data = inquiry.run.dataset
    if data is None or "table" not in data.extras:
        return
    most = max(2, _TRIPLES // len(data.extras["table"]) ** 3)
    steps = thinned(inquiry.steps, most, inquiry.turning_points.values())
    shares, progress = inquiry.measure(Spectrum(), Spectrum(view="progress"), steps=steps)
    section = inquiry.chapter.section("Irreps")
    keyed = [row for row in shares.rows if row["key"]]
    if keys := [str(name) for name in dict.fromkeys(row["irrep"] for row in keyed)]:
        inquiry.chapter.summary.append(f"The logits rest on {listing(keys, 'key irrep')}.")
    for note in progress.notes:
        section.text(note)

    measures = [
        {
            "step": row["step"],
            "measure": name.removesuffix("_loss").replace("_", " "),
            "loss": value,
        }
        for row in progress.rows
        for name, value in row.items()
        if name.endswith("_loss") and value is not None
    ]
    views = [CURVES[0], View("loss", "loss", ("measure",), log=True)]
    views.append(View("share", "share of the embedding", ("irrep",), where={"site": "embed"}))
    ablated = inquiry.found["ablate"].where(split=data.goal) if "ablate" in inquiry.found else []
    heads = [
        {k: row[k] for k in ("step", "layer", "head")} | {"lost": -(row["change"] or 0)}
        for row in ablated
    ]
    rows = [
        *curve_rows(inquiry.run),
        *measures,
        *(r for r in shares.rows if r["site"] == "embed"),
        *heads,
    ]
    phases = _phases(inquiry)
    section.chart(
        "On one time axis: accuracy, the progress measures, the irreps and the heads. Restricted "
        "loss keeps only the key "
        "irreps' part of the logits; excluded loss removes it, on training pairs.",
        rows,
        [*views, View("lost", "accuracy lost to ablation")],
        phases,
        columns=1 if len(steps) > 1 else 2,
    )
    section.chart(
        "Each irrep's share at every site. Dashed or dotted: chance.",
        shares.rows,
        shares.views,
        phases,
    )
    if keyed and inquiry.run.spec.kind == "transformer":
        (planes,) = inquiry.measure(
            KeyPlanes(), steps={min(inquiry.turning_points.values()), keyed[-1]["step"]}
        )
        shown = [row for row in planes.rows if str(row["irrep"]) in keys[:4]]
        figure = point_clouds(shown, "element", ("step", "irrep"), len(keys[:4]))
        section.figure(
            "The elements' embeddings, in the main plane of each key irrep.", figure, planes.rows
        )
    if "in_class_guess" in data.facts:
        _conjugacy(inquiry, data.facts["in_class_guess"])


def _phases(inquiry: Inquiry) -> dict[str, Any]:
    """Nanda et al.'s phases, each marked at its start.

    Cleanup begins as held-out accuracy passes a half.
    """
    run, moments = inquiry.run, inquiry.moments
    if not {"memorised", "onset"} <= set(moments):
        return moments
    rising = (row["step"] for row in run.history if row.get(f"{run.goal}_accuracy", 0) >= 0.5)
    phases = {"circuit forms": moments["memorised"], "cleanup": next(rising, None)}
    phases |= {"grokked": run.events["confirmation"], "relapse": moments.get("relapse")}
    return {name: step for name, step in phases.items() if step}


def _conjugacy(inquiry: Inquiry, guess: float) -> None:
    names = {"accuracy": "right", "in_class": "in b's class"}
    rows = [
        {
            "step": row["step"],
            "answer": name,
            "share": row.get(f"{inquiry.run.goal}_{key}"),
            "guess": guess,
        }
        for row in inquiry.run.history
        for key, name in names.items()
    ]
    inquiry.chapter.sections[-1].chart(
        "The shortcut: a b a⁻¹ always lies in b's conjugacy class. Dashed: the accuracy of "
        "guessing within it.",
        rows,
        [View("share", "share of held-out pairs", ("answer",), reference="guess", limits=(0, 1))],
        inquiry.moments,
    )
