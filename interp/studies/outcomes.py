"""Summarises a run as one row of figures, which a study saves and compares across seeds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from interp.analysis.resources import without_workers_or_cache
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.inputs import task_inputs
from interp.runs.layout import OUTCOMES, Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.study import Member
from interp.storage import write_json
from interp.studies.measures import mean_accuracy, take_measure
from interp.studies.table_columns import RUN_COLUMNS

REVISION = 4
"""The version of the definitions behind a saved row. When a definition changes, raise this number,
and record any measure that it affects in `_REVISED`."""
_REVISED = {
    "early": (2, "early_accuracy"),
    "heads": (4, "first_robust_step|robust_share"),
    "sharpness": (2, "trace|trace_error|squared_norm"),
    "bound": (2, "generalisation_gap|paper_bound|certificate|kl|bounded_.*_loss"),
    "construction": (2, "(built|rough)_.*"),
}
"""For each measure, the revision in which it last changed, and a pattern for its columns."""


def outcomes(run: Series, budget: int | None = None) -> Record:
    """Return one row that summarises a run's metrics, with its events and its last evaluation.

    `ever` says whether held-out accuracy was 100% at any step, and `final` whether it was at the
    last. These, `best_accuracy` and the events all use `events.rule_accuracy`.

    A column that ends in `_step` is the time of an event. If it is None, the time is censored at
    the column `budget`, which is the run's last step. `confirmation_step` is censored at
    `confirmation_budget` instead.

    `integral` covers the first `planned` steps. That is the argument `budget` if it is given, and
    otherwise `train.steps`.
    """
    history = run.history
    accuracy = f"{run.goal}_accuracy"
    if not history:
        raise NotApplicable(f"{run.name} has no metrics.")
    last = {key: value for key, value in history[-1].items() if key not in ("step", "lr")}
    planned = budget or run.config.get("train", {}).get("steps", history[-1]["step"])
    row: Record = {"ever": run.events["generalisation"] is not None}
    row["final"] = events.occurs("generalisation", history, run.goal) is not None
    row |= {"budget": history[-1]["step"], "planned": planned}
    row |= {f"{event}_step": step for event, step in run.events.items()}
    row["confirmation_budget"] = events.confirmation_censoring_step(history, run.goal)
    row["best_accuracy"] = max(
        (events.rule_accuracy(line, run.goal) for line in history if accuracy in line), default=None
    )
    row["integral"] = mean_accuracy(run, planned)
    row["drawdown"] = events.drawdown(history, run.goal)
    row |= {key: value for key, value in last.items() if key not in row}
    if run.scored_only_last_answers:
        kept = {key: value for key, value in row.items() if key.endswith(("loss", "norm"))}
        row = dict.fromkeys(("ever", "final")) | {"budget": row["budget"], "planned": planned}
        row |= kept | {"last_answer_only": True}
    return dict(plain(row))


def notes_on_runs(rows: Sequence[Record]) -> list[str]:
    """Return notes about the runs in `rows` that ended early, or that scored only last answers."""
    notes = []
    if count := sum((row.get("planned") or 0) > (row.get("budget") or 0) for row in rows):
        notes.append(
            f"{count} runs ended before their planned steps, and their figures are as of that end. "
            "Where train.stop_at ended a run at the rule, `integral` takes its last accuracy to "
            "hold from there on; for the others it is undefined."
        )
    if count := sum(bool(row.get("last_answer_only")) for row in rows):
        notes.append(
            f"{count} runs (`last_answer_only`) logged the accuracy of each example's last answer, "
            "where accuracy needs all to be right, so their events and accuracies are undefined. "
            "Run the study again, or train them anew."
        )
    return notes


def save_outcomes(run: Run, measure: Sequence[str]) -> None:
    """Apply the analyses in `measure` to a study's run, and save its row as `outcomes.json`.

    If an analysis fails, its columns are left out and the column `unmeasured` says why. The study
    tries it again next time, unless it raised `NotApplicable`.
    """
    row = outcomes(run)
    measured = []
    reasons = []
    for name in measure:
        try:
            with without_workers_or_cache():
                row |= plain(take_measure(name, run))
            measured.append(name)
        except Exception as error:
            message = str(error) if isinstance(error, UsageError) else repr(error)
            reasons.append(f"the measure {name} is missing: {without_paths(message)}")
            measured += [name] if isinstance(error, NotApplicable) else []
    row |= {"unmeasured": " Also, ".join(reasons)} if reasons else {}
    write_json(run.path / OUTCOMES, row | {"measured": measured, "revision": REVISION})


def is_measured(path: Path, measure: Iterable[str]) -> bool:
    """Whether the run at `path` has a saved row with up-to-date figures for all of `measure`."""
    try:
        saved = json.loads((path / OUTCOMES).read_text(encoding="utf-8"))
        return set(measure) <= set(saved["measured"]) - set(_outdated(saved))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def saved_outcomes(member: Member) -> Record:
    """Return the saved row of a study's run, which is empty if the run is not finished.

    If the row was saved under earlier definitions, the figures that follow from the metrics are
    computed again. The columns of outdated measures are left out, and `unmeasured` says so.
    """
    saved = member.outcomes or {}
    row = {key: value for key, value in saved.items() if key not in ("measured", "revision")}
    if saved and saved.get("revision", 1) < REVISION:
        renewed = outcomes(Run(member.path))
        row = renewed if renewed.get("last_answer_only") else row | renewed
    if outdated := _outdated(saved):
        stale = "|".join(_REVISED[name][1] for name in outdated)
        row = {key: value for key, value in row.items() if not re.fullmatch(stale, key)}
        reason = (
            f"the figures of {', '.join(outdated)} follow an earlier release's definitions, and "
            "are left out. Run the study again to renew them; it will train nothing."
        )
        row["unmeasured"] = " Also, ".join(filter(None, (row.get("unmeasured"), reason)))
    return row


def _outdated(saved: Record) -> list[str]:
    """Return the measures in a saved row whose definitions have changed since it was saved."""
    revision = saved.get("revision", 1)
    return [
        name
        for name in saved.get("measured", ())
        if name in _REVISED and _REVISED[name][0] > revision
    ]


@hide_traceback
def milestones(source: Source, *, budget: int | None = None, root: Folder = None) -> Result:
    """Return a table of training's milestones, with one row for each run.

    A row has the step of each event, such as onset and confirmation, and the last logged metrics.
    It also has `integral`, the mean held-out accuracy over training, and `drawdown`, the largest
    fall of that accuracy after confirmation.

    Args:
        source: A run or a study, or the name of one.
        budget: How many steps `integral` covers. The default is `train.steps`.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
    """
    if budget is not None and budget < 1:
        raise UsageError(f"The budget can't be {budget}; it is a number of steps, from 1.")
    opened = open_source(source, None, root)[0]
    rows = [labels | outcomes(series, budget) for labels, series in each_series(opened)]
    method = {"probe": "milestones", "source": opened.title, "budget": budget}
    return Result.of(
        method, rows, notes=notes_on_runs(rows), inputs=task_inputs(opened), columns=RUN_COLUMNS
    )
