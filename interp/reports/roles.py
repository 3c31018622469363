"""A report's section on the heads' roles, and when they formed."""

from __future__ import annotations

from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.attention.roles import NAMES, SOME_STEPS, Roles, is_clear, role_view
from interp.reports import terms
from interp.reports.data import ReportData, listing
from interp.reports.training import CURVES, curve_rows
from interp.results import Record

_NAMED = 6
"""The most heads of one role that the summary lists."""


def roles(report: ReportData) -> None:
    """Chart each role that some head has at some step, and name the heads that end with one."""
    # A few prompts repeat too few tokens to show induction.
    (result,) = report.measure(Roles(examples=256, **{} if report.is_text else report.on_examples))
    rows = [row for row in result.rows if row["role"] in NAMES and row["score"] is not None]
    # A head with two clear roles is given the one with the higher score.
    clear = sorted(filter(is_clear, rows), key=lambda row: row["score"])
    for row in clear:
        name = head_name(row["layer"], row["head"])
        report.roles.setdefault(row["step"], {})[name] = NAMES[row["role"]]
    if not clear:
        raise NotApplicable(
            f"No head has a known attention pattern ({', '.join(NAMES.values())}) at any "
            "checkpoint analysed."
        )
    last = [row for row in reversed(clear) if row["step"] == report.steps[-1]]
    for role in ("previous", "duplicate", "prefix"):
        if own := [row for row in last if row["role"] == role]:
            report.chapter.summary.append(_sentence(report, role, own))
    shown = [role for role in NAMES if any(row["role"] == role for row in clear)]
    is_series = len(report.steps) > 1
    section = report.chapter.section("Head roles")
    span = range(report.steps[0], report.steps[-1] + 1)
    losses = [r for r in curve_rows(report.series) if r["metric"] == "loss" and r["step"] in span]
    for note in result.notes:
        if "copying" not in note and note != SOME_STEPS:
            section.text(note)
    section.chart(
        "A head's score for a role is the share of its attention that follows the role's pattern. "
        "The `uniform` mark is the score of a head that attends to all positions equally. A head "
        "has the role once its score is a third of the way from that mark to 1.",
        [*(losses if is_series else []), *rows],
        [CURVES[1], *map(role_view, shown)],
        report.moments,
        columns=1 if is_series else 3,
    )
    section.terms({NAMES[role]: f"The head {terms.ROLES[NAMES[role]]}." for role in shown})


def _sentence(report: ReportData, role: str, rows: list[Record]) -> str:
    """Say which heads have a role, and at which step the first of them had it."""
    names = [head_name(row["layer"], row["head"]) for row in rows[:_NAMED]]
    scores = [f"{row['score']:.0%}" for row in rows[:_NAMED]]
    who = listing(names, "head").capitalize()
    does = terms.ROLES[NAMES[role]]
    if len(rows) == 1:
        said = f"{who} is a {NAMES[role]} head: it {does}, with {scores[0]} of its attention."
    else:
        some = f"the {_NAMED} strongest of {len(rows)} " if len(rows) > _NAMED else ""
        said = (
            f"{who} are {some}{NAMES[role]} heads: each {does}, with {', '.join(scores[:-1])} and "
            f"{scores[-1]} of its attention."
        )
    if len(report.steps) == 1:
        return said
    first = min(row["formed_step"] for row in rows)
    return f"{said} Among the checkpoints analysed, this first shows at step {first:,}."
