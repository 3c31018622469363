"""A run in one row: the figures that a study compares."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from interp.analysis.resources import without_workers_or_cache
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.layout import OUTCOMES, Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.sources import task_inputs
from interp.runs.study import Member
from interp.storage import write_json
from interp.studies.measures import mean_accuracy, take_measure
from interp.studies.table_columns import RUN_COLUMNS

REVISION = 4
"""Of the definitions behind a saved row. Raise it when one changes, and say which just below."""
_REVISED = {
    "early": (2, "early_accuracy"),
    "heads": (4, "first_robust_step|robust_share"),
    "sharpness": (2, "trace|trace_error|squared_norm"),
    "bound": (2, "generalisation_gap|paper_bound|certificate|kl|bounded_.*_loss"),
    "construction": (2, "(built|rough)_.*"),
}
"""The revision in which each measure last changed, and a pattern that matches its columns."""


def outcomes(run: Series, budget: int | None = None) -> Record:
    """`ever` and `final` say whether held-out accuracy was 100% at any step, and at the last.

    Like `best_accuracy` and the events, they credit adversarial accuracy only where consistent
    accuracy is at least 80%, since a model that always contradicts the shortcut has no rule.

    A column that ends in `_step` is the time of an event. Blank, it is censored at `budget`, the
    run's last step; `confirmation_step` is so at `confirmation_budget`. `integral` covers `planned`
    steps, which are by default `train.steps`.
    """
    history, accuracy = run.history, f"{run.goal}_accuracy"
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
    """On the runs whose figures don't mean quite what the others' do."""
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
    """Measure a study's run, and keep its row in its folder.

    A measure that fails costs the row only its own figures. Unless it can never apply to this run,
    the study tries it again next time.
    """
    row, measured, reasons = outcomes(run), [], []
    for name in measure:
        try:
            with without_workers_or_cache():
                row |= plain(take_measure(name, run))
            measured.append(name)
        except Exception as error:
            said = str(error) if isinstance(error, UsageError) else repr(error)
            reasons.append(f"the measure {name} is missing: {without_paths(said)}")
            measured += [name] if isinstance(error, NotApplicable) else []
    row |= {"unmeasured": " Also, ".join(reasons)} if reasons else {}
    write_json(run.path / OUTCOMES, row | {"measured": measured, "revision": REVISION})


def is_measured(path: Path, measure: Iterable[str]) -> bool:
    """Whether the run at `path` has a saved row with all of these measures, as now defined."""
    try:
        saved = json.loads((path / OUTCOMES).read_text(encoding="utf-8"))
        return set(measure) <= set(saved["measured"]) - set(_outdated(saved))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def saved_outcomes(member: Member) -> Record:
    """A member's figures; none, if it is not finished.

    A row saved under earlier definitions has what its metrics give worked out again.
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
    revision = saved.get("revision", 1)
    return [
        name
        for name in saved.get("measured", ())
        if name in _REVISED and _REVISED[name][0] > revision
    ]


@hide_traceback
def milestones(source: Source, *, budget: int | None = None, root: Folder = None) -> Result:
    """Onset, confirmation, integral, drawdown and the last metrics.

    Args:
        source: A run or a study, or its name.
        budget: The steps that the integral covers; by default `train.steps`.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    if budget is not None and budget < 1:
        raise UsageError(f"The budget can't be {budget}; it is a number of steps, from 1.")
    opened = open_source(source, None, root)[0]
    rows = [labels | outcomes(series, budget) for labels, series in each_series(opened)]
    method = {"probe": "milestones", "source": opened.title, "budget": budget}
    return Result.of(
        method, rows, notes=notes_on_runs(rows), inputs=task_inputs(opened), columns=RUN_COLUMNS
    )
