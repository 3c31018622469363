"""A report's section on the heads' roles, and when they formed."""

from __future__ import annotations

from interp.models.sites import head_name
from interp.probes.attention.roles import NAMES, SOME_STEPS, Roles, is_clear, role_view
from interp.reports.data import ReportData, listing
from interp.reports.training import CURVES, curve_rows
from interp.results import Record

_NAMED = 6
"""The most heads of one role that the summary lists."""


def roles(report: ReportData) -> None:
    """Add the heads' role scores over training, and name the heads that end with a clear role."""
    # A few prompts repeat too few tokens to show induction.
    (result,) = report.measure(Roles(examples=256, **{} if report.is_text else report.on_examples))
    report.results["roles"] = result
    rows = [row for row in result.rows if row["role"] in NAMES and row["score"] is not None]
    clear = [row for row in rows if row["step"] == report.steps[-1] and is_clear(row)]
    clear.sort(key=lambda row: row["score"])
    report.roles = {head_name(row["layer"], row["head"]): NAMES[row["role"]] for row in clear}
    for role in ("previous", "duplicate", "prefix"):
        if own := [row for row in reversed(clear) if row["role"] == role]:
            report.chapter.summary.append(_sentence(report, role, own))
    shown = [r for r in NAMES if r in ("previous", "prefix") or any(x["role"] == r for x in clear)]
    is_series = len(report.steps) > 1
    section = report.chapter.section("Head roles")
    span = range(report.steps[0], report.steps[-1] + 1)
    losses = [r for r in curve_rows(report.series) if r["metric"] == "loss" and r["step"] in span]
    for note in result.notes:
        if "copying" not in note and note != SOME_STEPS:
            section.text(note)
    section.chart(
        "The attention that each head gives to the keys of a role. The grey mark is what even "
        "attention would give; a head has the role at a third of the way from there to 1.",
        [*(losses if is_series else []), *rows],
        [CURVES[1], *map(role_view, shown)],
        report.moments,
        columns=1 if is_series else 3,
    )


def _sentence(report: ReportData, role: str, rows: list[Record]) -> str:
    """Say which heads have a role, and at which step the first of them had it."""
    names = [f"{head_name(row['layer'], row['head'])} ({row['score']:.2f})" for row in rows]
    more = f", among {len(names)}" if len(names) > _NAMED else ""
    said = f"The {NAMES[role]} role is held by {listing(names[:_NAMED], 'head')}{more}"
    if len(report.steps) == 1:
        return f"{said}."
    first = min(row["formed_step"] for row in rows)
    who = "that head" if len(rows) == 1 else "one of them"
    return f"{said}; of the checkpoints analysed, step {first:,} is the first where {who} has it."
