"""Writes the chapter of a report that is about a study."""

from __future__ import annotations

from collections.abc import Iterable

from interp.analysis.survey import Progress
from interp.charts.views import View
from interp.models.spec import ModelSpec
from interp.probes.curves.grokking import VERDICTS
from interp.probes.functions import grok
from interp.reports import inputs, terms
from interp.reports.alignment import alignment
from interp.reports.data import ReportData
from interp.reports.page import Chapter, Section, meanings_of
from interp.reports.seeds import seeds as every_seed
from interp.reports.study_findings import cell_name, findings, measure_in_words
from interp.results import Record, Result
from interp.runs.run import Run
from interp.runs.study import Study
from interp.studies.comparison import compare
from interp.studies.onset_aligned import circuits_by_onset
from interp.studies.seeds import SeedTable, seeds_of
from interp.studies.summary import summarise
from interp.tasks.registry import TASKS, load_task_class
from interp.text.docstrings import declared_fields, summary_of
from interp.text.numbers import readable
from interp.training.settings import Start, Training

_SETTINGS: dict[str, type] = {"model": ModelSpec, "train": Training, "start": Start}
"""The class whose fields define each group of settings."""
_MOST_FOLLOWED = 12
_MOST_LISTED = 200
_ABOUT_RATES = (
    "The share of each cell's seeds that reach 100% held-out accuracy at any step (`ever`), and "
    "that have it at the last step (`final`). The black lines are exact 95% intervals."
)
_ABOUT_LOSSES = (
    "The excess loss is the held-out loss at the last step, minus that of the best possible "
    "predictor. A bar is the median over a cell's seeds, with its 95% interval if there are at "
    "least six."
)
_ABOUT_SHORTCUTS = (
    "Where the task has a shortcut, held-out accuracy is measured on the adversarial examples, on "
    "which the shortcut is wrong. A seed counts as reaching 90% or 100% only if it also gets at "
    "least 80% of the examples on which the shortcut is right."
)
_OF_A_CELL = {
    "onset_step_seeds": "How many of the cell's seeds have an onset. The median onset step is a "
    "Kaplan-Meier estimate, which allows for seeds that have none. It is `n/a` if most have none.",
    "best_accuracy": "The highest held-out accuracy at any step, averaged over seeds.",
    "last_accuracy": "The held-out accuracy at the last step, averaged over seeds.",
    "integral": "The held-out score averaged over training, and then over seeds. Learning sooner "
    "raises it.",
    "drawdown": f"{terms.DRAWDOWN} It is averaged over the seeds that got that far.",
}
_FIGURES = (
    *("onset_step", "onset_step_seeds", "best_accuracy", "last_accuracy", "test_excess_loss"),
    *("integral", "drawdown", "leader", "leader_seeds", "lead_step"),
)
_STATISTICS = {"rate": "share of seeds", "time": "median", "number": "mean"}
_OF_EVOLUTION = {
    "share of heads": "The share of the model's heads that carry the rule, or the shortcut, by the "
    "ablation and patching tests of `interp heads`.",
    "QK displacement": "How far the order in which heads attend to the tokens has moved since the "
    "model learned the shortcut: 0 is unchanged, and 1 is unrelated. Heads are averaged in groups, "
    "by what they carried at any step.",
    "OV displacement": "How far the order of the tokens' effects on the logits, through a head, "
    "has moved since the model learned the shortcut.",
    "gradient cosine": "The cosine between the mean gradients of the training examples on which "
    "the shortcut is right and of those on which it is wrong. At -1 they pull opposite ways.",
    "gradient ratio": "The norm of the gradient where the shortcut is wrong, divided by that where "
    "it is right. The share-weighted ratio multiplies each by its share of the examples.",
}


def study_chapter(study: Study, progress: Progress | None, **mapped: str | None) -> Chapter:
    """Write a study's chapter. `mapped` holds the options `across`, `down` and `shade`."""
    design = study.record["design"]
    summary = summarise(study)
    seeds = seeds_of(study)
    chapter = Chapter(study.name, _about(study, summary), settings=design)
    chapter.question = design.get("description", "")
    if not study.finished:
        chapter.summary += [*findings(seeds, summary.rows, []), *summary.notes[:5]]
        return chapter

    goals = _task(chapter, study)
    chapter.footnote = _ABOUT_SHORTCUTS if "adversarial" in goals else ""
    measures = [name for name in seeds.figures() if name in seeds.measured]
    compared = [compare(study), *([compare(study, measures=measures)] if measures else [])]
    chapter.summary += findings(seeds, summary.rows, [row for one in compared for row in one.rows])
    # Summarising again checks the map's options against the study's keys and columns.
    every_seed(chapter, study, seeds, summarise(study, **mapped), **mapped)
    _cells(chapter, seeds, summary, goals)
    _measures(chapter, seeds, summary.rows, measures)
    _comparisons(chapter.section("Do the cells differ?"), seeds, compared)
    if not seeds.has_uncertain_answers:
        # These sections choose seeds and heads by their accuracy.
        _grokking(chapter, study)
        _evolution(chapter, study, progress)
        cells: dict[str, list[Run]] = {}
        for run in study:
            cells.setdefault(cell_name(study.keys, run.labels) or study.name, []).append(run)
        alignment(chapter, cells, progress)
    caveats = chapter.section("Caveats")
    for note in dict.fromkeys(note for one in (summary, *compared) for note in one.notes):
        caveats.text(note)
    return chapter


def _about(study: Study, summary: Result) -> str:
    """Say how many runs the study has, and what its cells are."""
    about = f"A study of {len(study.members):,} training runs"
    if not study.keys:
        return f"{about}, which differ only in their seed."
    return (
        f"{about}, in {len(summary.rows)} cells. A cell is one choice of "
        f"{' and '.join(study.keys)}, and its runs differ only in their seed."
    )


def _task(chapter: Chapter, study: Study) -> set[str]:
    """Describe the study's tasks and the settings that it varies. Return the held-out splits."""
    cells = {cell_name(study.keys, member.labels): member for member in reversed(study.finished)}
    runs = [Run(member.path, member.labels) for member in reversed(cells.values())]
    by_task = {run.config["task"]["name"]: run for run in reversed(runs)}
    if len(by_task) == 1:
        inputs.task(ReportData(runs[0], runs[0].steps, 1, chapter))
    else:
        described = (f"`{name}`: {inputs.description(run)}" for name, run in by_task.items())
        chapter.task = " ".join(described)
    if "arm" in study.keys:
        chapter.varied["arm"] = "A named group of settings. The list at the end has each arm's."
    for key in study.keys:
        section, _, name = key.partition(".")
        classes = [_SETTINGS[section]] if section in _SETTINGS else []
        if section == "task":
            classes = [load_task_class(task)[0] for task in by_task if task in TASKS]
        for fields in map(declared_fields, classes):
            if name in fields and fields[name].doc:
                chapter.varied[key] = summary_of(fields[name].doc)
    return {run.goal for run in runs}


def _by_cell(study: Study, rows: Iterable[Record]) -> dict[str, list[Record]]:
    cells: dict[str, list[Record]] = {}
    for row in rows:
        cells.setdefault(cell_name(study.keys, row) or study.name, []).append(row)
    return cells


def _cells(chapter: Chapter, seeds: SeedTable, summary: Result, goals: set[str]) -> None:
    """Add the chart and the table of `summarise`, with one row for each cell."""
    by_loss = seeds.has_uncertain_answers
    section = chapter.section("Excess loss" if by_loss else "Success rates")
    section.figure(_ABOUT_LOSSES if by_loss else _ABOUT_RATES, summary.plot, summary.rows)
    last = f"{min(goals)}_accuracy" if len(goals) == 1 else ""
    rows = [
        row
        | {"last_accuracy": row.get(last)}
        | {
            count: f"{row[count]}/{row['seeds']}"
            for count in ("failed", "onset_step_seeds", "leader_seeds")
            if row.get(count) is not None
        }
        for row in summary.rows
    ]
    counts = [count + end for count in ("ever", "final") for end in ("", "_low", "_high")]
    failed = ["failed"] if any(row["failed"] for row in summary.rows) else []
    columns = (*seeds.keys, *failed, *(["seeds"] if by_loss else counts), *_FIGURES)
    caption = "Each cell, summarised over its seeds. Brackets hold 95% intervals."
    meanings = terms.of_a_study(meanings_of(summary), seeds.keys)
    section.table(caption, rows, columns, meanings | _OF_A_CELL)


def _comparisons(section: Section, seeds: SeedTable, results: list[Result]) -> None:
    """Add a table for each measure, in which each cell is tested against its baseline."""
    if not any(result.rows for result in results):
        return
    section.text(
        "Each row tests one cell against a baseline. The baseline is the cell with the same "
        "settings, except for the one under `against`. A `p holm` under 0.05 means that the "
        "difference is unlikely to be chance."
    )
    shown: list[str] = []
    for result in results:
        for measure in dict.fromkeys(row["measure"] for row in result.rows):
            rows = result.where(measure=measure)
            columns = [column for column in rows[0] if column != "measure"]
            caption = f"The cells compared by {measure_in_words(seeds, measure)}."
            shown += section.table(caption, rows, columns)
    meanings = terms.of_a_study(meanings_of(results[0]), seeds.keys)
    section.terms({name.replace("_", " "): meanings[name] for name in meanings if name in shown})


def _measures(chapter: Chapter, seeds: SeedTable, cells: list[Record], names: list[str]) -> None:
    """Add the figures that the study's `measure` asked for, by cell."""
    kinds = {name: kind for name, kind in seeds.figures().items() if name in names}
    if not kinds:
        return
    section = chapter.section("Measures")
    section.terms({name: column.meaning for name, column in seeds.described().items()})
    rows = [
        {"measure": name}
        | {key: cell[key] for key in seeds.keys}
        | {"seeds": f"{cell[f'{name}_of' if kind == 'rate' else f'{name}_seeds']}/{cell['seeds']}"}
        | {"statistic": _STATISTICS[kind]}
        | {"figure": _with_interval(cell, name, kind), "sd": readable(cell.get(f"{name}_sd"))}
        for name, kind in kinds.items()
        for cell in cells[:_MOST_LISTED]
    ]
    meanings = {
        "seeds": "How many of the cell's seeds have this figure. For the step of an event, that is "
        "how many reached the event.",
        "figure": "The statistic over those seeds, with its 95% interval where it has one.",
        "sd": "The standard deviation over those seeds.",
    }
    section.table("The measures that the study asked for, in each cell.", rows, meanings=meanings)
    if numbers := [name for name, kind in kinds.items() if kind == "number"]:
        views = [View(name, name.replace("_", " "), seeds.keys) for name in numbers]
        drawn = [{key: row.get(key) for key in (*seeds.keys, *numbers)} for row in seeds.rows]
        caption = "Each panel is one measure. A bar is a cell's mean, and a dot is one seed."
        section.chart(caption, drawn, views, keys=seeds.keys)


def _with_interval(summary: Record, name: str, kind: str) -> str:
    """Write a cell's figure with its interval. Figures of all sizes share the table's column."""
    value = readable(summary[f"{name}_rate" if kind == "rate" else name])
    low, high = summary[f"{name}_low"], summary[f"{name}_high"]
    if low is None:
        return value
    return f"{value} [{readable(low)}, {'inf' if high is None else readable(high)}]"


def _grokking(chapter: Chapter, study: Study) -> None:
    """Add each cell's counts of grokking verdicts, if any seed grokked."""
    rows = grok(study).rows
    if not any(row["verdict"] in ("full", "partial") for row in rows):
        return
    counts = [
        {"cell": cell}
        | {name: f"{sum(row['verdict'] == name for row in own)}/{len(own)}" for name in VERDICTS}
        for cell, own in _by_cell(study, rows).items()
    ]
    meanings = {
        "full": "The held-out curve rose late, and caught up with the training curve.",
        "partial": "The held-out curve rose late, but did not catch up.",
        "none": "The held-out curve had no late rise.",
        "too-short": "The run ended too soon to tell.",
    }
    caption = (
        "How many of each cell's seeds grokked. Grokking is a rise in held-out performance long "
        "after training has converged."
    )
    chapter.section("Grokking").table(caption, counts, meanings=meanings)


def _evolution(chapter: Chapter, study: Study, progress: Progress | None) -> None:
    """Add how the heads changed in each seed, aligned on that seed's onset."""
    result = circuits_by_onset(study, progress=progress)
    chapter.omitted += [f"Circuit evolution: {note}" for note in result.notes]
    if not result.rows:
        chapter.omitted.append(
            "Circuit evolution: no transformer reached 90% held-out accuracy, so there is no "
            "transition to align the seeds on."
        )
        return
    section = chapter.section("Circuit evolution")
    cells = _by_cell(study, result.rows)
    section.text(
        "Seeds learn the rule at different times, so these charts count steps from each seed's own "
        "onset, which is its first step at 90% held-out accuracy. They show up to "
        f"{result.method['seeds']} seeds of each cell, among those that have an onset."
    )
    section.terms(terms.among(_OF_EVOLUTION, (row["measure"] for row in result.rows)))
    for cell, rows in list(cells.items())[:_MOST_FOLLOWED]:
        views = [_aligned(measure) for measure in dict.fromkeys(row["measure"] for row in rows)]
        caption = f"{cell}. Each line is one seed, whose number stands at its end."
        section.chart(caption, rows, views, columns=2)
    firsts = [
        {"cell": cell, "seed": seed, "onset": row["step"] - row["since_onset"]}
        | {"first_robust_step": row["first_robust_step"]}
        | {"previous_checkpoint": _step_before_robust(rows, seed)}
        for cell, rows in cells.items()
        for seed, row in {row["seed"]: row for row in rows}.items()
    ]
    meanings = {
        "first_robust_step": "The first of the checkpoints analysed at which some head carries the "
        "rule.",
        "previous_checkpoint": "The checkpoint analysed just before that one. The head may have "
        "begun to carry the rule at any step between the two.",
    }
    caption = "Does a head carry the rule before accuracy shows it?"
    section.table(caption, firsts, meanings=meanings)


def _step_before_robust(rows: list[Record], seed: int) -> int | None:
    """Return the last step analysed in a seed before one of its heads carries the rule."""
    own = [row for row in rows if row["seed"] == seed]
    first = own[0]["first_robust_step"] or 0
    return max((row["step"] for row in own if row["step"] < first), default=None)


def _aligned(measure: str) -> View:
    """Return the chart of one measure against the steps since onset."""
    only = {"measure": measure}
    is_ratio = "ratio" in measure
    return View("value", measure, ("kind",), where=only, x="since_onset", log=is_ratio, seeds=True)
