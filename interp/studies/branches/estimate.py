"""Estimates the time and disk space that an experiment on branches will take."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from interp.results import Record, Result
from interp.runs import layout
from interp.studies.branches.planning import BranchPlanner
from interp.studies.branches.record import Experiment
from interp.studies.estimate import bytes_of_run, seconds_per_step
from interp.text.column import Column

_COLUMNS = {
    "step": Column("The step from which branches are to be trained."),
    "runs": Column("The number of branches left to train."),
    "seconds": Column(
        "The estimated processor time for those branches, if none stops early.", main=True
    ),
    "megabytes": Column("The estimated disk space for those branches."),
}


def estimate_branches(
    planner: BranchPlanner, stored: Experiment | None, study: Path, workers: int, method: Record
) -> Result:
    """Return what is left to do from each step, given what is `stored` of the same experiment."""
    done = {
        family.place: sum(
            (study / one.folder / layout.OUTCOMES).exists() for one in family.branches
        )
        for family in (stored.families if stored else ())
    }
    costs: dict[str, tuple[float, float]] = {}
    totals: dict[int | str, Record] = defaultdict(lambda: defaultdict(int))
    for family in planner.families:
        parent = planner.parents[family.parent]
        cell = repr([value for key, value in parent.run.labels.items() if key != "seed"])
        if cell not in costs:
            plan = planner.trial_plan(parent)
            costs[cell] = seconds_per_step(plan), bytes_of_run(plan)
        left = max(0, family.count - done.get(family.place, 0)) * planner.needs_training(family)
        total = totals[family.event or family.step]
        total["runs"] += left
        total["seconds"] += left * (family.end - family.step) * costs[cell][0]
        total["megabytes"] += left * costs[cell][1] / 1e6
    rows = [{"step": step, **total} for step, total in totals.items()]
    runs, seconds, megabytes = (sum(row[key] for row in rows) for key in list(_COLUMNS)[1:])
    at_once = max(1, min(workers, runs))
    limit = "at most" if planner.stop_at else "about"
    note = (
        f"{runs} branches to train: {limit} {seconds / 60 / at_once:,.1f} minutes on {at_once} "
        f"workers, and {megabytes:,.0f} MB of disk."
    )
    if planner.stop_at:
        note += f" A branch stops when it reaches {planner.stop_at}, so expect less."
    if planner.outcome.measure or planner.request.view == "siblings":
        note += " The time for measuring them is not included."
    return Result.of(method | {"dry_run": True}, rows, notes=[note], columns=_COLUMNS)
