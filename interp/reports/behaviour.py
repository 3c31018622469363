"""A report's section on how a model with no task behaves on the user's pairs."""

from __future__ import annotations

from interp.charts.views import View
from interp.models.sites import head_name
from interp.reports.data import ReportData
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
    if last not in clear:
        said.append(
            f"The model does not clearly tell the pairs apart{when}: their gap is {gaps[last]:.3g}."
        )
    elif first == last:
        said.append(f"The gap between the two sides of the pairs is {gaps[last]:.3g}{when}.")
    else:
        half = next(step for step in gaps if step in clear and gaps[step] >= gaps[last] / 2)
        said.append(
            f"The gap between the two sides of the pairs is {gaps[first]:.3g} at step {first:,} "
            f"and {gaps[last]:.3g} at step {last:,}. Of the checkpoints analysed, step {half:,} is "
            "the first with a clear gap of half the last or more."
        )
    if last in clear:
        said.append(_strongest([row for row in patched if row["step"] == last], when))
    if first != last:
        report.chapter.section("Behaviour").chart(
            "The gap: how much more the model prefers the answer to the wrong one on the clean "
            "side of a pair than on the corrupt side.",
            [{"step": step, "gap": gap} for step, gap in gaps.items()],
            [View("gap", "gap")],
            report.moments,
        )


def _strongest(rows: list[Record], when: str) -> str:
    """Write a sentence that names the heads that restore the most when patched."""
    restored = {
        head_name(row["layer"], row["head"]): row["effect"]
        for row in rows
        if row["direction"] == "denoise"
    }
    best = sorted(restored, key=restored.__getitem__, reverse=True)[:_NAMED]
    named = ", ".join(f"{name} ({restored[name]:.0%})" for name in best)
    return f"The single heads that restore the largest shares of the gap{when} are {named}."
