"""A report's section on what a warm-started run keeps of its donor."""

from __future__ import annotations

from interp.charts.views import View
from interp.probes.weights.inheritance import KEPT, Inheritance, kept_heads
from interp.reports.data import ReportData
from interp.reports.training import CURVES, curve_rows
from interp.results import Record
from interp.runs.run import Run

_VIEWS = (
    CURVES[0],
    View("key_share", "share in the donor's irreps", ("site",), reference="chance", limits=(0, 1)),
    View("qk_cosine", "QK cosine with the donor's head", limits=(-1, 1)),
    View("ov_cosine", "OV cosine with the donor's head", limits=(-1, 1)),
)


def inheritance(report: ReportData) -> None:
    """Add what the run keeps of its donor at each turning point, if it has a donor."""
    run = report.series
    if "donor" not in run.lineage or not isinstance(run, Run):
        return
    probe = Inheritance.of(run)
    (result,) = report.measure(probe)
    section = report.chapter.section("What it keeps of its donor")
    section.text(
        f"This run started from weights that were copied from {probe.donor.name}, its donor."
    )
    for step in sorted({report.steps[0], *report.turning_points.values()}):
        section.text(f"At step {step:,}, {_in_words(result.where(step=step))}.")
    rows = [*curve_rows(run), *result.rows]
    caption = (
        "The run's accuracy, and how much it still resembles its donor. A cosine of 1 means that a "
        "head's QK or OV matrix is still the donor's, up to its scale."
    )
    section.chart(caption, rows, _VIEWS, report.moments)


def _in_words(rows: list[Record]) -> str:
    """Describe one step's rows of the probe `Inheritance` in a clause."""
    parts = [
        f"{row['key_share']:.0%} of {row['site']} lies in the donor's key irreps "
        f"(against {row['chance']:.0%} by chance)"
        for row in rows
        if row.get("key_share")
    ]
    kept, heads = kept_heads(rows)
    if heads:
        parts.append(f"{kept} of {heads} heads have the donor's OV circuit (cosine over {KEPT})")
    return "; ".join(parts) or "nothing can be compared with the donor"
