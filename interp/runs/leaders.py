"""Says which of a task's rival algorithms led when, from the leader at each of some steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from interp.runs.events import History
from interp.statistics.leader_names import LEADS, NO_LEADER


class LeaderSpan(NamedTuple):
    """A stretch of consecutive measurements that have the same leader, or all have none."""

    leader: str | None
    first: int
    last: int


def leader_spans(leaders: Mapping[int, str | None]) -> list[LeaderSpan]:
    """Divide the steps of `leaders`, which must be in order, into stretches with one leader."""
    stretches = ((name, list(steps)) for name, steps in groupby(leaders, leaders.__getitem__))
    return [LeaderSpan(name, steps[0], steps[-1]) for name, steps in stretches]


def logged_algorithms(history: History) -> list[str]:
    """Return the names of the algorithms whose mixture was logged in training."""
    columns = dict.fromkeys(column for row in history for column in row)
    return [column.removesuffix(LEADS) for column in columns if column.endswith(LEADS)]


def leader_in(row: Mapping[str, float]) -> str | None:
    """Return the leading algorithm in one row of a run's metrics, or None if none leads.

    Algorithms that agree on the data lead together, and are written `a or b`.
    """
    return " or ".join(name for name in logged_algorithms([row]) if row[name + LEADS]) or None


def logged_leaders(history: History) -> dict[int, str | None]:
    """Return the leader at each evaluation that logged the mixture."""
    return {int(row["step"]): leader_in(row) for row in history if logged_algorithms([row])}


def leader_figures(leaders: Mapping[int, str | None], names: Sequence[str]) -> dict[str, Any]:
    """Return a run's figures for a study, given its leader at each step and its algorithms' names.

    `leader` is the last leader, and `lead_step` the step from which that has led without a break.
    For each algorithm, `NAME_is_leader` says whether it is that leader, and `NAME_lead_step` when
    it first led.
    """
    if not (stretches := leader_spans(leaders)):
        return {}
    last = stretches[-1]
    figures: dict[str, Any] = {"leader": last.leader or NO_LEADER}
    figures["lead_step"] = last.first if last.leader else None
    for name in names:
        figures[name + LEADS] = name == last.leader
        firsts = (one.first for one in stretches if one.leader == name)
        figures[f"{name}_lead_step"] = next(firsts, None)
    return figures
