"""Summarises a run as one row of figures, which a study saves and compares across seeds."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from interp.analysis.calls import records_call
from interp.analysis.resources import without_workers_or_cache
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.format1 import OUTCOMES_REVISION, outdated_measures
from interp.runs.inputs import task_inputs
from interp.runs.layout import OUTCOMES, Folder
from interp.runs.leaders import leader_figures, logged_algorithms, logged_leaders
from interp.runs.locate import Source, each_series, open_source
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.study import Member, Study
from interp.storage import write_json
from interp.studies.measures import Measure
from interp.studies.presets import mean_accuracy
from interp.studies.reduction import Figures
from interp.studies.table_columns import RESERVED_COLUMNS, SUMMARY_ENDINGS, run_columns

_BETWEEN_GAPS = " Also, "


def outcomes(run: Series, budget: int | None = None) -> Record:
    """Return one row that summarises a run's metrics, with its events and its last evaluation.

    `ever` says whether held-out accuracy was 100% at any step, and `final` whether it was at the
    last. These, `best_accuracy` and the events all use `events.rule_accuracy`. If answers
    are uncertain they use the share of the loss explained, and `best_explained` is the highest.

    A column that ends in `_step` is the time of an event. If it is None, the time is censored at
    the column `budget`, which is the run's last step. `confirmation_step` is censored at
    `confirmation_budget` instead.

    `integral` covers the first `planned` steps. That is the argument `budget` if it is given, and
    otherwise `train.steps`.
    """
    history = run.history
    if not history:
        raise NotApplicable(f"{run.name} has no metrics.")
    last = {key: value for key, value in history[-1].items() if key not in ("step", "lr")}
    planned = budget or run.config.get("train", {}).get("steps", history[-1]["step"])
    row: Record = {"ever": run.events["generalisation"] is not None}
    row["final"] = events.occurs("generalisation", history, run.goal) is not None
    row |= {"budget": history[-1]["step"], "planned": planned}
    row |= {f"{event}_step": step for event, step in run.events.items()}
    row["confirmation_budget"] = events.confirmation_censoring_step(history, run.goal)
    scored = (line for line in history if events.is_scored(line, run.goal))
    best = max((events.rule_accuracy(line, run.goal) for line in scored), default=None)
    row[f"best_{events.score_name(history, run.goal)}"] = best
    row["integral"] = mean_accuracy(run, planned)
    row["drawdown"] = events.drawdown(history, run.goal)
    row |= leader_figures(logged_leaders(history), logged_algorithms(history))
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
        notes += [
            f"{count} of {len(rows)} runs ended before their planned steps. Their figures are "
            "those of the step at which they ended.",
            "If train.stop_at ended a run once it had learned the task, `integral` assumes that "
            "its last accuracy would have lasted. For any other short run it is undefined.",
        ]
    if count := sum(bool(row.get("last_answer_only")) for row in rows):
        notes.append(
            f"{count} of {len(rows)} runs logged only the accuracy of each example's last answer. "
            "Accuracy needs all answers to be right, so their events and accuracies are undefined. "
            "Run the study again, or train those runs anew."
        )
    return notes


def save_outcomes(run: Run, measures: Sequence[Measure]) -> None:
    """Take the measures of a study's run, and save its row as `outcomes.json`.

    Figures that are saved under a measure's key are kept, and those of any other measure are
    removed. If a measure fails, its columns are left out and the column `unmeasured` says why. The
    study tries it again next time, unless it raised `NotApplicable`.
    """
    row = outcomes(run)
    saved = _read_saved(run.path)
    is_same_run = saved.get("budget") == row["budget"]
    measured = []
    records = {}
    for measure in measures:
        try:
            figures = _saved_figures(saved, measure.key) if is_same_run else None
            with without_workers_or_cache():
                figures = figures or measure.take(run)
            _refuse_collisions(figures.values, row)
            measured.append(measure.key)
        except Exception as error:
            message = str(error) if isinstance(error, UsageError) else repr(error)
            # Without the run's name, seeds that have one reason are counted together.
            message = without_paths(message).replace(run.title, "the run")
            figures = Figures(gaps=[f"the measure {measure.name} is missing: {message}"])
            measured += [measure.key] if isinstance(error, NotApplicable) else []
        row |= figures.values
        columns = {column: figures.meanings.get(column, "") for column in figures.values}
        records[measure.key] = {"columns": columns, "gaps": figures.gaps}
    row = _with_gaps(row, [gap for record in records.values() for gap in record["gaps"]])
    about = {"measured": measured, "measures": records, "revision": OUTCOMES_REVISION}
    write_json(run.path / OUTCOMES, row | about)


def _refuse_collisions(figures: Record, row: Record) -> None:
    """Refuse a figure whose name another column has, either in the row or in its summary."""
    taken = {*row, *RESERVED_COLUMNS}
    # The column `X_budget` says when the time `X_step` is censored.
    taken |= {column.removesuffix("step") + "budget" for column in row if column.endswith("_step")}
    advice = "Give the measure another `name`, or choose other `columns`."
    if clash := taken & set(figures):
        raise UsageError(f"The study already has a column {min(clash)}. {advice}")
    for column, ending in itertools.product([*row, *figures], SUMMARY_ENDINGS):
        if column + ending in figures or (column in figures and column + ending in row):
            raise UsageError(
                f"{column}{ending} can't be a figure beside {column}, whose summary has a column "
                f"of that name. {advice}"
            )


def _read_saved(path: Path) -> Record:
    """Return the content of a run's `outcomes.json`, or nothing if that is missing or damaged."""
    try:
        return dict(json.loads((path / OUTCOMES).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def _saved_figures(saved: Record, key: str) -> Figures | None:
    """Return a measure's figures from a saved row, or None if it must be taken again."""
    with suppress(KeyError, TypeError):
        if key in saved["measured"] and key not in outdated_measures(saved):
            record = saved["measures"][key]
            values = {column: saved[column] for column in record["columns"]}
            return Figures(values, record["columns"], record["gaps"])
    return None


def has_figures(path: Path, measure: Measure) -> bool:
    """Whether the run at `path` has saved, up-to-date figures for this measure."""
    return _saved_figures(_read_saved(path), measure.key) is not None


def is_measured(path: Path, measures: Iterable[Measure]) -> bool:
    """Whether the run at `path` has a saved, up-to-date row with just these measures."""
    saved = _read_saved(path)
    keys = {measure.key for measure in measures}
    with suppress(KeyError, TypeError):
        # A row of an earlier release lists only the measures that succeeded.
        attempted = set(saved.get("measures", keys))
        return keys == attempted == set(saved["measured"]) and not outdated_measures(saved)
    return False


def saved_outcomes(
    member: Member, wanted: Sequence[str] | None
) -> tuple[Record, dict[str, dict[str, str]]]:
    """Return the saved row of a study's run, and each measure's columns with their definitions.

    The row is empty if the run is not finished. If it was saved under earlier definitions, the
    figures that follow from the metrics are computed again. The columns of outdated measures are
    left out, and `unmeasured` says so.

    `wanted` has the keys of the study's measures, if it recorded them. A study that was interrupted
    while its measures changed has rows with other measures, whose columns are left out too.
    """
    saved = member.outcomes or {}
    records = dict(saved.get("measures", {}))
    hidden = {"measured", "measures", "revision", "unmeasured"}
    gaps = gaps_in(saved)
    if saved and wanted is not None:
        for key in set(records) - set(wanted):
            record = records.pop(key)
            hidden |= set(record["columns"])
            gaps = [gap for gap in gaps if gap not in record["gaps"]]
        attempted = records if "measures" in saved else saved.get("measured", ())
        gaps += [
            f"the measure {key.partition('#')[0]} has not been taken. Run the study again."
            for key in wanted
            if key not in attempted
        ]
    row = {key: value for key, value in saved.items() if key not in hidden}
    if saved and saved.get("revision", 1) < OUTCOMES_REVISION:
        renewed = outcomes(Run(member.path))
        row = renewed if renewed.get("last_answer_only") else row | renewed
    if outdated := outdated_measures(saved):
        stale = "|".join(outdated.values())
        row = {key: value for key, value in row.items() if not re.fullmatch(stale, key)}
        gaps.append(
            f"the figures of {', '.join(outdated)} follow an earlier release's definitions, and "
            "are left out. Run the study again to renew them; it will train nothing."
        )
    columns = {
        key: {column: meaning for column, meaning in record["columns"].items() if column in row}
        for key, record in records.items()
    }
    return _with_gaps(row, gaps), columns


def gaps_in(row: Record) -> list[str]:
    """Return the reasons for which a run's row lacks figures, from its column `unmeasured`."""
    return row["unmeasured"].split(_BETWEEN_GAPS) if row.get("unmeasured") else []


def with_gap(row: Record, gap: str) -> Record:
    """Return a run's row with one more reason in its column `unmeasured`."""
    return _with_gaps(row, [*gaps_in(row), gap])


def _with_gaps(row: Record, gaps: Sequence[str]) -> Record:
    return row | {"unmeasured": _BETWEEN_GAPS.join(gaps)} if gaps else row


@hide_traceback
@records_call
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
        method,
        rows,
        notes=notes_on_runs(rows),
        inputs=task_inputs(opened),
        keys=tuple(opened.keys) if isinstance(opened, Study) else (),
        columns=run_columns(rows),
    )
