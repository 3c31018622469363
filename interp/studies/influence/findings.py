"""Says in sentences what the tables of `influence` show, and how far they can be trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence

from interp.results import Record
from interp.studies.branches.outcome import is_time
from interp.studies.influence.attribution import Attribution
from interp.studies.influence.check import CheckRow, Sets
from interp.studies.influence.tables import GroupRow
from interp.studies.influence.targets import Target

_SIGNIFICANT = 0.05
_MOST_LEFT_OVER = 0.1
_MOST_OUTCOMES = 4
_PARTS = {
    "examples": "the examples",
    "other_weights": "the examples through other weights",
    "weight_decay": "weight decay",
    "earlier_steps": "the momentum from earlier steps",
    "first_step": "Adam's first step",
    "interventions": "the jumps where interventions began or ended",
}
ESTIMATE = (
    "These scores are an estimate. They split the change that this run made, and don't show what "
    "would have happened without an example."
)


def about_the_change(found: Attribution, target: Target) -> list[str]:
    """Say how the target changed, and how the parts add up to that."""
    first, last = found.values[[0, -1]].tolist()
    parts = found.parts
    left_over = parts.pop("left_over")
    parts = {name: size for name, size in parts.items() if size or name == "examples"}
    listed = ", ".join(f"{size:+z.3g} from {_PARTS[name]}" for name, size in parts.items())
    share = f", which is {abs(left_over / found.change):.1%} of the change" if found.change else ""
    said = [
        f"The target is {target.name}. It went from {first:.4g} at step {found.start:,} to "
        f"{last:.4g} at step {found.end:,}. Since {'higher' if found.sign > 0 else 'lower'} is "
        f"better, that counts as a change of {found.change:+z.3g}.",
        f"That change is made up of {listed}, and {left_over:+z.2g} left over{share}.",
    ]
    if not found.by_step.any():
        said.append("Every score in these steps is 0, so the order of the examples means nothing.")
    if "first_step" in parts:
        said.append(
            "Adam's first step follows only the signs of the gradient, so it is not split among "
            "the examples."
        )
    if abs(left_over) > _MOST_LEFT_OVER * abs(found.change):
        said.append(
            "So much is left over that the parts don't account for the change. Either the target "
            "hardly changed, or it bends sharply within single steps."
        )
    return said


def about_the_top(groups: Sequence[GroupRow], size: int) -> list[str]:
    """Name the group that is most over-represented among the highest scores."""
    if len(groups) < 2 or groups[0].top is None or not any(row.score for row in groups):
        return []
    most = max(groups, key=lambda row: (row.top or 0) - row.share)
    belong = "are in the group" if most.by == "group" else f"have {most.by} ="
    return [
        f"Of the {size:,} examples with the highest scores, {most.top:.0%} {belong} {most.group}, "
        f"against {most.share:.0%} of all the examples."
    ]


def about_the_check(rows: Sequence[CheckRow], sets: Sets) -> list[str]:
    """Say what dropping the top did, and whether other examples would have done the same."""
    shared = len(set(sets["top"][0]) & set(sets.get("matched", [[]])[0]))
    tops = [row for row in rows if row.dropped == "top"]
    said = [_about_top(top, can_match=shared < top.examples) for top in tops[:_MOST_OUTCOMES]]
    if len(tops) > _MOST_OUTCOMES:
        said.append(f"The other {len(tops) - _MOST_OUTCOMES} outcomes are only in the table.")
    if shared:
        said.append(
            f"The top's groups have too few other examples, so a matched set shares {shared:,} "
            "examples with the top. A smaller --top tells the two apart better."
        )
    count = max(row.branches for row in tops)
    if count and 2.0 ** (1 - count) >= _SIGNIFICANT:
        said.append(f"With only {count} branches, no effect could have been shown. Use 6 or more.")
    return said


def is_supported(rows: Sequence[CheckRow]) -> bool:
    """Whether the check shows that dropping the top does more than dropping a random set."""
    return any(
        top.p < _SIGNIFICANT
        and (top.predicted is None or top.predicted * _effect(top) > 0)
        and _exceeds(top.over_random, top.over_random_p, _effect(top))
        for top in rows
        if top.dropped == "top"
    )


def about_censoring(branches: Sequence[Record]) -> list[str]:
    """Count the branches that never reached an event whose time is the outcome."""
    timed = [row for row in branches if is_time(row["outcome"]) and row["status"] == "trained"]
    if not (never := [row for row in timed if row["value"] is None]):
        return []
    return [
        f"{len(never)} of {len(timed)} branches and controls never reached {never[0]['outcome']}, "
        f"and count as reaching it at step {never[0]['end']:,}. Try a larger --steps."
    ]


def _effect(top: CheckRow) -> float:
    return top.difference if top.mean_difference is None else top.mean_difference


def _exceeds(margin: float | None, p: float | None, effect: float) -> bool:
    return margin is not None and p is not None and p < _SIGNIFICANT and margin * effect > 0


def _about_top(top: CheckRow, can_match: bool) -> str:
    outcome = "the target" if top.outcome == "target" else top.outcome
    effect = _effect(top)
    if math.isnan(top.p):
        return f"No branch without the top could be compared in {outcome}."
    if top.p >= _SIGNIFICANT:
        return f"Dropping the top is not shown to alter {outcome} (p = {top.p:.2g})."
    said = f"Dropping the top {'raises' if effect > 0 else 'lowers'} {outcome} (p = {top.p:.2g})."
    if top.predicted is not None and top.predicted * effect < 0:
        return f"{said} The scores predicted the opposite."
    if top.over_random_p == 1 / (top.branches + 1) >= _SIGNIFICANT and top.over_random * effect > 0:
        return (
            f"{said} It does more than each of the {top.branches} random sets. Those all do the "
            "same, so only 20 branches or a finer outcome, such as a loss, could rule out chance."
        )
    if not _exceeds(top.over_random, top.over_random_p, effect):
        return f"{said} It is not shown to do more than dropping as many examples at random."
    said += f" It does more than dropping as many examples at random (p = {top.over_random_p:.2g})."
    if top.over_matched is None or not can_match:
        return said
    if _exceeds(top.over_matched, top.over_matched_p, effect):
        return (
            f"{said} It also does more than dropping other examples of the same groups "
            f"(p = {top.over_matched_p:.2g})."
        )
    return (
        f"{said} It is not shown to do more than dropping other examples of the same groups, so "
        "the scores may say no more than the groups do."
    )
