"""Writes the chapter of a report that is about a study."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from interp.analysis.survey import Progress
from interp.charts.views import View
from interp.probes.curves.grokking import VERDICTS
from interp.probes.functions import grok
from interp.reports.alignment import alignment
from interp.reports.page import Chapter, Section
from interp.reports.training import SHADING, window_spans
from interp.results import Record
from interp.runs import events
from interp.runs.labels import study_run_title
from interp.runs.run import Run
from interp.runs.study import Study
from interp.studies.axes import given_labels
from interp.studies.comparison import compare
from interp.studies.onset_aligned import circuits_by_onset
from interp.studies.seeds import SeedTable, seeds_of
from interp.studies.summary import summarise
from interp.text.numbers import readable

_POINTS = 25_000
"""The most points in all the seeds' curves together."""
_CELLS_PER_FIGURE = 12
_MOST_CELLS = 48
_MOST_LISTED = 200
_OF_A_SEED = (
    "error",
    "ever",
    "final",
    "saturation_step",
    "onset_step",
    "best_accuracy",
    "test_excess_loss",
    "drawdown",
    "leader",
    "lead_step",
)
_FIGURES = (
    *("onset_step", "onset_step_seeds", "best_accuracy", "test_excess_loss", "integral"),
    *("drawdown", "leader", "leader_seeds", "lead_step"),
)
_ABOUT_RATES = (
    "Seeds that reach 100% held-out accuracy at any step, and at the last, with exact 95% "
    "intervals."
)
_ABOUT_LOSSES = (
    "The held-out loss at the last step, minus that of the best possible predictor. A bar is the "
    "median over seeds, with its 95% interval if there are at least six."
)
_STATISTICS = {"rate": "share of seeds", "time": "median", "number": "mean"}


def study_chapter(study: Study, progress: Progress | None, **mapped: str | None) -> Chapter:
    """Write a study's chapter. `mapped` holds the options `across`, `down` and `shade`."""
    design = study.record["design"]
    summary = summarise(study)
    about = f"A study of {len(study.members)} runs. {design.get('description', '')}"
    chapter = Chapter(study.name, about, settings=design)
    seeds = seeds_of(study)
    chapter.summary += [
        f"{_cell(study, row) or 'In all'}: {_outcome(row, seeds)}." for row in summary.rows[:16]
    ]
    chapter.summary += summary.notes[:5]
    if not study.finished:
        return chapter

    by_loss = seeds.has_uncertain_answers
    section = chapter.section("Excess loss" if by_loss else "Rates")
    section.figure(_ABOUT_LOSSES if by_loss else _ABOUT_RATES, summary.plot, summary.rows)
    if len(study.keys) > 1 or any(mapped.values()):
        shade = mapped.get("shade") or ("leader" if "leader" in summary.rows[0] else "ever")
        drawn = summarise(study, across=mapped.get("across"), down=mapped.get("down"), shade=shade)
        section.figure(f"A map of {shade} over the study's settings.", drawn.plot, drawn.rows)
    counts = [count + end for count in ("ever", "final") for end in ("", "_low", "_high")]
    section.table(
        "Times are Kaplan-Meier medians, with the number of seeds that got there; the rest are "
        "means.",
        summary.rows,
        (*study.keys, "seeds", "failed", *([] if by_loss else counts), *_FIGURES),
    )
    compared = compare(study)
    section.table(
        "Each cell against the first value of one key, with Holm's correction within each measure.",
        compared.rows,
    )
    for note in compared.notes:
        section.text(note)
    _measures(chapter, study, seeds, summary.rows)
    _seeds(chapter, study, seeds, summary.rows)
    _curves(chapter, study)
    if by_loss:
        # The remaining sections choose seeds and heads by their accuracy.
        return chapter
    _verdicts_on_grokking(chapter, study)
    _evolution(chapter, study, progress)
    cells: dict[str, list[Run]] = {}
    for run in study:
        cells.setdefault(_cell(study, run.labels) or study.name, []).append(run)
    alignment(chapter, cells, progress)
    return chapter


def _outcome(cell: Record, seeds: SeedTable) -> str:
    """Say how a cell's seeds ended, given its row of the summary."""
    if not seeds.has_uncertain_answers:
        said = (
            f"{cell['ever']} of {cell['seeds']} seeds reach 100% held-out accuracy, and "
            f"{cell['final']} end there"
        )
    else:
        excess = readable(cell.get("test_excess_loss_median"))
        said = f"the median seed ends {excess} nats above the best possible predictor's loss"
    if cell.get("leader"):
        count = f"{cell['leader_seeds']} of {cell['seeds']} seeds"
        said += f"; the commonest leading algorithm is {cell['leader']}, with {count}"
    return said


def _cell(study: Study, labels: Record) -> str:
    """Name a cell by its values of the study's keys."""
    given = given_labels({key: labels[key] for key in study.keys})
    return ", ".join(
        str(value) if key == "arm" else f"{key} {value}" for key, value in given.items()
    )


def _by_cell(study: Study, rows: Iterable[Record]) -> dict[str, list[Record]]:
    cells: dict[str, list[Record]] = {}
    for row in rows:
        cells.setdefault(_cell(study, row), []).append(row)
    return cells


def _measures(chapter: Chapter, study: Study, seeds: SeedTable, summaries: list[Record]) -> None:
    """Add the figures that the study's `measure` asked for, by cell and against their baselines."""
    kinds = {name: kind for name, kind in seeds.figures().items() if name in seeds.measured}
    if not kinds:
        return
    section = chapter.section("Measures")
    for name, column in seeds.described().items():
        section.text(f"{name}: {column.meaning}")
    rows = [
        {"measure": name}
        | {key: cell[key] for key in study.keys}
        | {"seeds": cell[f"{name}_of" if kind == "rate" else f"{name}_seeds"]}
        | {"statistic": _STATISTICS[kind]}
        | {"figure": _with_interval(cell, name, kind), "sd": readable(cell.get(f"{name}_sd"))}
        for name, kind in kinds.items()
        for cell in summaries[:_MOST_LISTED]
    ]
    section.table(
        "Each figure in each cell, with its 95% interval where it has one. `seeds` counts those "
        "that have the figure, or for a time those that got there.",
        rows,
    )
    for note in seeds.notes:
        section.text(note)
    numbers = [name for name, kind in kinds.items() if kind == "number"]
    if numbers:
        views = [View(name, name.replace("_", " "), seeds.keys) for name in numbers]
        drawn = [{key: row.get(key) for key in (*seeds.keys, *numbers)} for row in seeds.rows]
        section.chart("A bar is a cell's mean, and a dot is a seed.", drawn, views, keys=study.keys)
    compared = compare(study, measures=list(kinds))
    section.table("Each cell against its baseline, as above.", compared.rows)


def _with_interval(summary: Record, name: str, kind: str) -> str:
    """Write a cell's figure with its interval. Figures of all sizes share the table's column."""
    value = readable(summary[f"{name}_rate" if kind == "rate" else name])
    low, high = summary[f"{name}_low"], summary[f"{name}_high"]
    if low is None:
        return value
    return f"{value} [{readable(low)}, {'inf' if high is None else readable(high)}]"


def _seeds(chapter: Chapter, study: Study, table: SeedTable, summaries: list[Record]) -> None:
    """Add a list of the cells, each of which unfolds into a table of its seeds."""
    section = chapter.section("Cells and their seeds")
    cells = []
    section.text("Open a cell for its seeds. `interp report --ckpt RUN` explores any one of them.")
    seeds = _by_cell(study, table.rows)
    for row in summaries[:_MOST_LISTED]:
        inside = Section("")
        name = _cell(study, row)
        rows = [
            {"run": study_run_title(study.name, _labels(study, one))} | one
            for one in seeds.get(name, ())
        ]
        unreachable = ("ever", "final") if table.has_uncertain_answers else ()
        columns = [name for name in ("run", *_OF_A_SEED) if name not in unreachable]
        inside.table("Each seed's turning points, and its main figures.", rows, columns)
        if table.measured:
            inside.table("Each seed's measures.", rows, ("seed", *table.measured, "unmeasured"))
        words = _outcome(row, table)
        cells.append({"name": name or study.name, "summary": words, "section": inside})
    section.cells(cells)


def _labels(study: Study, row: Record) -> Record:
    return given_labels({key: row[key] for key in (*study.keys, "seed")})


def _curves(chapter: Chapter, study: Study) -> None:
    """Add every seed's curve of held-out accuracy, or of the loss explained."""
    section = chapter.section("Every seed")
    rows = []
    spans = []
    for member, run in zip(study.finished, study.runs, strict=True):
        spans += window_spans(run, given_labels(member.labels))
        steps, accuracy = events.score_curve(run.history, run.goal)
        stride = len(steps) * len(study.finished) // _POINTS + 1
        points = zip(steps[::stride], accuracy[::stride].round(4), strict=True)
        rows += [member.labels | {"step": step, "accuracy": value} for step, value in points]
    view = View("accuracy", events.score_label(run.history, run.goal), (), limits=(0, 1))
    cells = list(_by_cell(study, rows).values())[:_MOST_CELLS]
    for start in range(0, len(cells), _CELLS_PER_FIGURE):
        shown = list(itertools.chain(*cells[start : start + _CELLS_PER_FIGURE]))
        caption = "One line per seed." + SHADING * bool(spans)
        section.chart(caption, shown, [view], keys=study.keys, spans=spans)


def _verdicts_on_grokking(chapter: Chapter, study: Study) -> None:
    """Add each cell's counts of grokking verdicts to the section of the seeds' curves."""
    counts = [
        {"cell": cell} | {name: sum(row["verdict"] == name for row in own) for name in VERDICTS}
        for cell, own in _by_cell(study, grok(study).rows).items()
    ]
    chapter.sections[-1].table("Grokking verdicts, in seeds.", counts)


def _evolution(chapter: Chapter, study: Study, progress: Progress | None) -> None:
    """Add how the heads changed in each seed, aligned on that seed's onset."""
    result = circuits_by_onset(study, progress=progress)
    chapter.omitted += [f"Circuit evolution: {note}" for note in result.notes]
    if not result.rows:
        chapter.omitted.append(
            "Circuit evolution: no transformer reached 90% held-out accuracy, so there is no "
            "transition to align on."
        )
        return
    section = chapter.section("Circuit evolution")
    cells = _by_cell(study, result.rows)
    section.text(
        f"Up to {result.method['seeds']} seeds of each cell that found the rule, each aligned on "
        "its own onset: its first step at 90% held-out accuracy. Heads are grouped by what they "
        "were found to carry, not by index."
    )
    for cell, rows in list(cells.items())[:_CELLS_PER_FIGURE]:
        views = [_aligned(measure) for measure in dict.fromkeys(row["measure"] for row in rows)]
        section.chart(f"{cell or study.name}: one line per seed.", rows, views, columns=2)
    firsts = [
        {"cell": cell, "seed": seed, "onset": row["step"] - row["since_onset"]}
        | {"first_robust_step": row["first_robust_step"]}
        for cell, rows in cells.items()
        for seed, row in {row["seed"]: row for row in rows}.items()
    ]
    section.table(
        "Of the checkpoints analysed, the first with a robust head, beside the onset.", firsts
    )


def _aligned(measure: str) -> View:
    """Return the chart of one measure against the steps since onset."""
    only = {"measure": measure}
    return View("value", measure, ("kind",), where=only, x="since_onset", log="ratio" in measure)
