"""A report's section on how a model with no task behaves on the user's pairs."""

from __future__ import annotations

from interp.charts.views import View
from interp.models.sites import head_name
from interp.reports.data import ReportData
from interp.reports.inputs import about_pairs
from interp.results import Record

_NAMED = 3


def behaviour(report: ReportData, patched: list[Record]) -> None:
    """Describe the pairs' gap over training. `patched` holds the rows of `patch` at every step."""
    gaps = {row["step"]: row["gap"] for row in patched}
    clear = {row["step"] for row in patched if row["effect"] is not None}
    said = report.chapter.summary
    first = report.steps[0]
    last = report.steps[-1]
    # A lone model has no step of its own.
    when = f" at step {last:,}" if len(report.series.steps) > 1 else ""
    gap = "The gap, which is how far the logit difference moves between the two inputs of a pair,"
    if last not in clear:
        said.append(
            f"The model does not clearly tell the two inputs of a pair apart{when}: its logit "
            f"difference moves by {gaps[last]:.3g} between them."
        )
    elif first == last:
        said.append(f"{gap} is {gaps[last]:.3g}{when}.")
    else:
        half = next(step for step in gaps if step in clear and gaps[step] >= gaps[last] / 2)
        said.append(
            f"{gap} is {gaps[first]:.3g} at step {first:,} and {gaps[last]:.3g} at step {last:,}. "
            f"Among the checkpoints analysed, it first reaches half of its last size at step "
            f"{half:,}."
        )
    if last in clear:
        said.append(_strongest([row for row in patched if row["step"] == last], when))
    if first != last:
        section = report.chapter.section("Behaviour")
        section.chart(
            "The gap over training. A large gap means that the model tells the two inputs of a "
            "pair apart.",
            [{"step": step, "gap": gap} for step, gap in gaps.items()],
            [View("gap", "gap")],
            report.moments,
        )
        section.terms(about_pairs(report, ()))


def _strongest(rows: list[Record], when: str) -> str:
    """Write a sentence that names the heads that restore the most when patched."""
    restored = {
        head_name(row["layer"], row["head"]): row["effect"]
        for row in rows
        if row["direction"] == "denoise"
    }
    best = sorted(restored, key=restored.__getitem__, reverse=True)[:_NAMED]
    named = ", ".join(f"{name} ({restored[name]:.0%})" for name in best)
    return f"Patched one at a time, the heads that restore the most of the gap{when} are {named}."
