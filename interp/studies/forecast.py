"""`interp.forecast`, which asks whether any figure measured at a step predicts a seed's outcome."""

from __future__ import annotations

import math
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from interp.analysis.calls import records_call
from interp.analysis.rows import as_record, declared_columns, optional
from interp.analysis.survey import Progress
from interp.charts.views import View
from interp.digests import tensor_digest
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.outputs import check_outputs
from interp.parallel import Workers
from interp.results import Record, Result, plain
from interp.runs import layout
from interp.runs.inputs import task_inputs
from interp.runs.locate import Name, find_run_or_study
from interp.runs.run import Run
from interp.runs.series import Steps
from interp.runs.study import Study
from interp.statistics.over_seeds import holm
from interp.statistics.prediction import (
    FEWEST_OF_EACH,
    Forecast,
    forecast_from_cells,
    forecast_from_figures,
)
from interp.studies.branches.outcome import Outcome, OutcomeLike, is_time
from interp.studies.branches.parents import (
    Moment,
    Parent,
    held_out_curve,
    held_out_label,
    planned_end,
    read_moments,
    runs_of,
)
from interp.studies.forecast_figures import SeedFigures, SeedJob, read_probes
from interp.studies.outcomes import outcomes, saved_outcomes
from interp.studies.seeds import study_inputs
from interp.text.column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class ForecastRow:
    """How well one source of information, at one step, predicts the seeds' outcomes."""

    step: int
    """The training step at which the runs are measured to make the forecast. For an event, it is
    the median over the seeds."""
    source: str
    """What the forecast is made from: the `figures` that analyses give at this step, the `loss
    curve` so far, or only the study's `settings`. `figures in cells` compares a run only with runs
    that have the same settings."""
    seeds: int
    """The number of runs whose outcome was not yet known at this step."""
    reached: Annotated[int, Column(out_of="seeds")]
    """How many of those runs went on to reach the outcome."""
    feature: str | None = None
    """The single figure that cross-validation most often chose as the best predictor."""
    direction: str | None = None
    """Whether `higher` or `lower` values of that figure predict the outcome."""
    auroc: Annotated[float, Column(main=True, kept_if_blank=True)] = math.nan
    """The cross-validated area under the ROC curve: the probability that the forecast ranks a run
    that reaches the outcome above one that doesn't. Guessing gives 0.5."""
    low: float = math.nan
    """The lower end of the 95% interval of `auroc`."""
    high: float = math.nan
    """The upper end of the 95% interval of `auroc`."""
    p: float = math.nan
    """The p-value for the hypothesis that the forecast is no better than guessing. It comes from
    shuffling the outcomes, and choosing the best figure again each time."""
    p_holm: float = math.nan
    """The p-value after Holm's correction for the number of steps."""
    candidates: Annotated[int | None, Column(spare=True)] = None
    """The number of figures that the forecast chose among."""
    event: str | None = optional()
    """The training event, such as saturation, at which each run is measured."""


@hide_traceback
@records_call
def forecast(
    source: Name | Study,
    *,
    step: Steps = None,
    outcome: OutcomeLike = "onset",
    probe: OutcomeLike | Sequence[OutcomeLike] | None = None,
    cell: str | None = None,
    workers: int | None = None,
    root: layout.Folder = None,
    progress: Progress | None = None,
    outputs: Iterable[Path | None] = (),
) -> Result:
    """Ask whether anything that can be measured at a step predicts the outcome of a study's seeds.

    The best single figure is chosen inside cross-validation over seeds. It stands beside forecasts
    from the loss curve alone, and from the settings alone.

    Args:
        source: A study, or its name, perhaps with `@STEPS`.
        step: The steps at which to measure, which need not have been saved: numbers, events, or
            `A:B:STRIDE`. The default is 0, 1/32, 1/16, 1/8 and 1/4 of training.
        outcome: What to predict: any outcome of `branch` but a time or a head, or a column that the
            study has measured. A number is split at the seeds' median, into higher and lower.
        probe: One or several analyses, functions or `Probe`s, in the forms of a study's `measure`.
            The default is those of `ablate`, `patch`, `fingerprint`, `roles` and `conflict` that
            apply.
        cell: Take only the study's runs with these labels, as in `task.ratio=0.9`.
        workers: The most local processes to use, by default one for each core.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of seeds that are measured, and the total.
        outputs: Files that you mean to write afterwards. If one is an input, it is refused at once.
    """
    study, in_name = (
        (source, None) if isinstance(source, Study) else find_run_or_study(source, root)
    )
    if not isinstance(study, Study):
        raise UsageError(f"A forecast compares many seeds, and {study.title} is one. Name a study.")
    runs, notes = runs_of(study, cell, None)
    saved = {
        member.path: saved_outcomes(member, study.record.get("measures"))[0]
        for member in study.finished
    }
    read = Outcome.read(outcome, runs[0], [name for row in saved.values() for name in row])
    read.check_applies(runs[0])
    end = min(map(planned_end, runs)) if read.step is None else read.step
    moments = read_moments(in_name if step is None else step, runs[0], end, of_study=True)
    measures = read_probes(probe)
    inputs = [*task_inputs(study), *study_inputs(study)]
    inputs += [file for one in (*measures, *read.measures) for file in one.files.paths.values()]
    check_outputs(outputs, inputs)

    with tempfile.TemporaryDirectory(prefix="interp-") as scratch:
        values = {run.path: _outcome_of(run, read, saved[run.path], Path(scratch)) for run in runs}
        reached = _as_yes_or_no(
            {path: one for path, one in values.items() if one is not None}, notes
        )
        if missing := len(runs) - len(reached):
            notes.append(
                f"{missing} of the {len(runs)} runs are left out, as they lack {read.name}."
            )
        open_runs = {
            moment: dict(_still_open([run for run in runs if run.path in reached], moment, read))
            for moment in moments
        }
        enough = [m for m in moments if _has_enough([reached[path] for path in open_runs[m]])]
        if not enough:
            raise NotApplicable(
                "".join(f"{note} " for note in notes)
                + f"A forecast needs {FEWEST_OF_EACH} seeds that go on to reach {read.name}, and "
                f"{FEWEST_OF_EACH} that don't. Of the {len(reached)} runs, {sum(reached.values())} "
                "reach it. Train more seeds, or choose earlier steps or another --outcome."
            )
        jobs = [
            SeedJob(run.path, steps, measures, Path(scratch), are_usual=probe is None)
            for run in runs
            if (
                steps := sorted(
                    {open_runs[m][run.path] for m in enough if run.path in open_runs[m]}
                )
            )
        ]
        measured: dict[Path, SeedFigures] = {}
        with Workers(workers) as team:
            ended = team.map((job.as_job() for job in jobs), len(jobs))
            for job, figures in zip(jobs, ended, strict=True):
                measured[job.path] = figures
                if progress:
                    progress(len(measured), len(jobs))

    rows = []
    for moment in moments:
        seeds = [
            _Seed(run, open_runs[moment][run.path], reached[run.path])
            for run in runs
            if run.path in open_runs[moment]
        ]
        rows += _rows_at(moment, seeds, study.keys, measured if moment in enough else None)
    for kind in ("figures", "loss curve", "settings"):
        own = [row for row in rows if row["source"].startswith(kind)]
        for row, p in zip(own, holm([row["p"] for row in own]), strict=True):
            row["p_holm"] = p
    rows = plain(sorted(rows, key=lambda row: row["step"]))
    gaps = dict.fromkeys(gap for figures in measured.values() for gap in figures.gaps)
    method = {"study": study.name, "outcome": read.name, "probes": [one.name for one in measures]}
    return Result.of(
        method | {"runs_digest": tensor_digest({}, [run.digest() for run in runs])},
        rows,
        notes=[*_findings(rows, read.name), *notes, *list(gaps)[:3]],
        columns=declared_columns(ForecastRow),
        figure=partial(
            _figure, [held_out_curve(run) for run in runs], held_out_label(runs[0]), rows
        ),
        inputs=inputs,
    )


@dataclass(frozen=True)
class _Seed:
    """A run whose outcome is still open at the step where it is measured."""

    run: Run
    step: int
    has_outcome: bool


def _outcome_of(run: Run, outcome: Outcome, saved: Record, scratch: Path) -> Any:
    """Return a run's outcome, or None if it has none."""
    is_event = outcome.event and not outcome.needs_event
    known = outcome.known_at(run)
    step = outcome.step if outcome.step is not None else known if outcome.needs_event else None
    if is_event and outcome.column and not is_time(outcome.column):
        end = planned_end(run) if step is None else step
        if known is None or known > end:
            Parent(run, {}).check_reached(end)
        return known is not None and known <= end
    if step is not None:
        parent = Parent(run, {})
        parent.check_reached(step)
        figures = outcome.figures_of(
            Run(parent.checkpoints([step], scratch, parent.plan(), False)[step])
        )
    elif outcome.measure:
        figures = outcome.figures_of(run)
    else:
        figures = outcome.figures_in(saved | outcomes(run), ())
    if len(figures) > 1:
        raise UsageError(f"A forecast is of one figure, and the outcome has {', '.join(figures)}.")
    for name, value in figures.items():
        if is_time(name) or isinstance(value, str):
            raise UsageError(
                f"A forecast can't be of a time or a head, as {name} is. Name an event or a number."
            )
    return next(iter(figures.values()), None)


def _as_yes_or_no(values: dict[Path, Any], notes: list[str]) -> dict[Path, bool]:
    """Return the outcomes as they are, or for numbers whether each is above their median."""
    if all(isinstance(value, bool) for value in values.values()):
        return values
    median = statistics.median(values.values())
    splits = {
        "above": {path: value > median for path, value in values.items()},
        "at least": {path: value >= median for path, value in values.items()},
    }
    # Where many seeds have the median itself, as at an accuracy of 1, only one of these works.
    words = min(splits, key=lambda words: abs(2 * sum(splits[words].values()) - len(values)))
    notes.append(f"A seed reaches the outcome if its figure is {words} the median, {median:.3g}.")
    return splits[words]


def _still_open(
    runs: Sequence[Run], moment: Moment, outcome: Outcome
) -> Iterator[tuple[Path, int]]:
    """Yield the runs whose outcome was not yet known at a moment, each with the moment's step."""
    for run in runs:
        parent = Parent(run, {})
        known = outcome.known_at(run)
        end = min(one for one in (known, outcome.step, planned_end(run)) if one is not None)
        if (step := parent.step_of(moment)) is not None and step < end:
            parent.check_reached(step)
            yield run.path, step


def _has_enough(reached: Sequence[bool]) -> bool:
    return min(sum(reached), len(reached) - sum(reached)) >= FEWEST_OF_EACH


def _rows_at(
    moment: Moment,
    seeds: list[_Seed],
    keys: Sequence[str],
    measured: dict[Path, SeedFigures] | None,
) -> list[Record]:
    """Return the forecasts from one moment. With nothing `measured`, they are undefined."""
    if not seeds and isinstance(moment, str):
        return []
    reached = [seed.has_outcome for seed in seeds]
    step = moment if isinstance(moment, int) else statistics.median_low(one.step for one in seeds)
    blank = ForecastRow(step, "figures", len(seeds), sum(reached))
    blank = replace(blank, event=moment if isinstance(moment, str) else None)
    if measured is None:
        return [as_record(blank)]
    numbers = [int(seed.run.record["seed"]) for seed in seeds]
    cells = [tuple(seed.run.labels[key] for key in keys) for seed in seeds]

    def filled(row: ForecastRow, found: Forecast) -> ForecastRow:
        value, low, high = found.auroc
        return replace(row, auroc=value, low=low, high=high, p=found.p)

    def from_figures(source: str, figures: list[Record], within_cells: bool = False) -> ForecastRow:
        names, table = _usable(figures)
        row = replace(blank, source=source, candidates=len(names))
        if not names:
            return row
        found = forecast_from_figures(table, reached, numbers, cells if within_cells else None)
        if found.figure is None or math.isnan(found.p):
            return row
        direction = "higher" if found.is_rising else "lower"
        return replace(filled(row, found), feature=names[found.figure], direction=direction)

    figures = [measured[one.run.path].by_step[one.step] for one in seeds]
    curves = [measured[one.run.path].of_curve[one.step] for one in seeds]
    rows = [from_figures("figures", figures), from_figures("loss curve", curves)]
    of_settings = replace(blank, source="settings", feature="settings")
    if len(set(cells)) > 1:
        rows.append(filled(of_settings, forecast_from_cells(reached, numbers, cells)))
        rows.append(from_figures("figures in cells", figures, within_cells=True))
    else:
        rows.append(replace(of_settings, auroc=0.5, low=0.5, high=0.5, p=1.0))
    return [as_record(row) for row in rows]


def _usable(figures: list[Record]) -> tuple[list[str], np.ndarray]:
    """Return the names and the table of the figures that most seeds have, and that vary."""
    names = list(dict.fromkeys(name for row in figures for name in row))
    table = np.array([[row.get(name) for name in names] for row in figures], dtype=float)
    kept = [
        index
        for index, column in enumerate(table.T)
        if 2 * np.isfinite(column).sum() > len(column) and np.nanmin(column) < np.nanmax(column)
    ]
    return [names[index] for index in kept], table[:, kept]


def _findings(rows: list[Record], outcome: str) -> Iterator[str]:
    """Say which figures forecast the outcome, and whether the loss curve does as well."""

    def when(row: Record) -> str:
        return row.get("event") or f"step {row['step']:,}"

    def beside(row: Record) -> Iterator[str]:
        for other in (one for one in rows if when(one) == when(row) and one["auroc"] is not None):
            if other["source"] == "loss curve":
                yield f"The loss curve alone gives {other['auroc']:.2f}."
            elif other["source"] == "settings" and other["low"] < other["high"]:
                yield f"The settings alone give {other['auroc']:.2f}."

    tested = [row for row in rows if row["source"].startswith("figures") and row["p"] is not None]
    found = [row for row in tested if row["p_holm"] < _SIGNIFICANT]
    for row in found:
        said = f"At {when(row)}, a {row['direction']} {row['feature']} predicts {outcome}"
        if row["source"] == "figures":
            yield " ".join([f"{said}, with an AUROC of {row['auroc']:.2f}.", *beside(row)])
        else:
            yield f"{said} among seeds with the same settings, with an AUROC of {row['auroc']:.2f}."
    if tested and not found:
        yield f"None of these figures is shown to predict {outcome}."
    elif any(row["source"] == "figures in cells" for row in rows) and all(
        row["source"] == "figures" for row in found
    ):
        yield "No figure is shown to predict the outcome better than the settings alone do."
    for row in (row for row in rows if row["source"] == "figures" and row["p"] is None):
        why = "too few seeds remain" if row["candidates"] is None else "no figure varies over seeds"
        yield f"At {when(row)} there is no forecast from figures, since {why}."


def _figure(curves: list[list[tuple[int, float]]], label: str, rows: list[Record]) -> Figure:
    from interp.charts import style
    from interp.charts.branches import under_curves

    view = View("auroc", "AUROC", ("source",), interval=("low", "high"), limits=(0, 1))
    figure = under_curves(curves, label, rows, [view])
    figure.axes[-1].axhline(0.5, color=style.GREY, linewidth=0.8, linestyle=":", zorder=0)
    return figure
