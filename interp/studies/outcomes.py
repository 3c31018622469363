"""A run in one row: the figures that a study compares."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from interp.errors import NotApplicable, one_of
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.layout import OUTCOMES, Folder
from interp.runs.locate import find
from interp.runs.run import Run
from interp.runs.study import Study
from interp.storage import write_json
from interp.studies.measures import MEASURES


def outcomes(run: Run, measure: Iterable[str] = (), budget: int | None = None) -> Record:
    """`ever` and `final` say whether held-out accuracy was 100% at any step, and at the last.

    A column that ends in `_step` is the time of an event. Blank, it is censored at `budget`.
    """
    history, accuracy = run.history, f"{run.goal}_accuracy"
    if not history:
        raise NotApplicable(f"{run.name} has no metrics.")
    last = {key: value for key, value in history[-1].items() if key not in ("step", "lr")}
    row: Record = {"ever": run.events["generalisation"] is not None}
    row |= {"final": last.get(accuracy, 0) >= 1, "budget": history[-1]["step"]}
    row |= {f"{event}_step": step for event, step in run.events.items()}
    row["best_accuracy"] = max(line.get(accuracy, 0) for line in history)
    row["integral"] = events.integral(history, run.goal, budget)
    row["drawdown"] = events.drawdown(history, run.goal)
    row |= last
    for name in measure:
        row |= MEASURES[one_of("measure", name, MEASURES)](run)
    return dict(plain(row))


def save_outcomes(run: Run, measure: Sequence[str]) -> None:
    """Measure a study's run, and keep its row in its folder."""
    write_json(run.path / OUTCOMES, outcomes(run, measure) | {"measured": list(measure)})


def is_measured(path: Path, measure: Iterable[str]) -> bool:
    """Whether the run at `path` has a saved row with all of these measures."""
    try:
        saved = json.loads((path / OUTCOMES).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return False
    return set(measure) <= set(saved["measured"])


def milestones(source: Any, *, budget: int | None = None, root: Folder = None) -> Result:
    """Onset, confirmation, integral, drawdown and the last metrics, of a run or a study's runs.

    The integral is taken over `budget` steps; by default over the whole run.
    """
    found = source if isinstance(source, Run | Study) else find(source, root)[0]
    runs = (
        [({}, found)]
        if isinstance(found, Run)
        else [(m.labels, Run(m.path)) for m in found.finished]
    )
    rows = [labels | outcomes(run, (), budget) for labels, run in runs]
    return Result.of({"probe": "milestones", "source": found.name, "budget": budget}, rows)
