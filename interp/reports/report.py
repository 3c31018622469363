"""`interp report`: writes one HTML file about runs and studies, which works offline."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from interp.analysis.data import ExampleSource, PairSource
from interp.analysis.options import Answers, FirstToken, Prompts
from interp.analysis.own_data import OwnData
from interp.analysis.resources import resources
from interp.analysis.survey import Progress
from interp.errors import UsageError, hide_traceback
from interp.outputs import check_outputs, files_among, write_output
from interp.reports import (
    algorithms,
    boolean,
    circuits,
    conflict,
    donor,
    explorer,
    fingerprints,
    groups,
    heads,
    inputs,
    linear_probes,
    roles,
    subclasses,
    training,
)
from interp.reports.data import ReportData
from interp.reports.page import Chapter, draw_figures, render
from interp.reports.terms import HEAD_NAMES
from interp.runs import events
from interp.runs.in_memory import InMemory
from interp.runs.inputs import task_inputs
from interp.runs.layout import BRANCHES, Folder, run_folder
from interp.runs.locate import Source, open_source
from interp.runs.paths import without_paths
from interp.runs.run import CheckpointDeleted
from interp.runs.series import Backend, Series, Steps
from interp.runs.study import Study
from interp.studies.outcomes import outcomes
from interp.studies.seeds import study_inputs
from interp.studies.table_columns import run_columns

_CHECKPOINTS = 40
"""The number of checkpoints that a report analyses, shared among its runs. Each gets at least 12.
"""
_MANY_CHECKPOINTS = 16
"""With this many checkpoints to analyse, a worker is sure to repay its start."""
_FACTS = ("status", "seed", "engine", "lineage", "versions")
_COMPARED = (
    "saturation_step",
    "onset_step",
    "generalisation_step",
    "best_accuracy",
    "best_explained",
    "drawdown",
    "leader",
    "lead_step",
)

Sections = dict[str, Callable[[ReportData], None]]
"""Functions that each write one section of a chapter, or raise NotApplicable. The key names the
section in the list of what was not measured."""
_OPENING: Sections = {
    "The task": inputs.task,
    "Training": training.training,
    "Algorithms": algorithms.algorithms,
    "Beliefs": algorithms.beliefs,
    "Head roles": roles.roles,
    "Heads": heads.heads,
}
_OF_FAMILY: dict[str | None, Sections] = {
    "group": {"Irreps": groups.irreps},
    "boolean": {
        "The Fourier spectrum": boolean.fourier_spectrum,
        "Sharpness": boolean.sharpness_and_bounds,
    },
    "subclasses": {"Subclasses": subclasses.subclasses},
}
"""The sections that a task's `Dataset.family` adds, between the opening and the closing ones."""
_CLOSING: Sections = {
    "The donor": donor.inheritance,
    "Fingerprints": fingerprints.fingerprints,
    "Gradient conflict": conflict.conflict,
    "Circuits": circuits.circuits,
    "How the circuits changed": circuits.evolution,
    "Linear probes": linear_probes.linear_probes,
    "Changed weights": circuits.changed_weights,
    "The explorer": explorer.explorer,
}


@dataclass(frozen=True)
class Report:
    """A report that has been written."""

    path: Path
    summary: list[str]
    """The sentences that the report opens with."""


@hide_traceback
def report(
    *sources: Source,
    out: str | Path = "report.html",
    data: ExampleSource | None = None,
    pairs: PairSource | None = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
    across: str | None = None,
    down: str | None = None,
    shade: str | None = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
) -> Report:
    """Write a report, with a chapter for each source.

    Args:
        sources: Runs, studies and Hugging Face folders, or their names; any series; TransformerLens
            models; or `{step: model}`. Write `NAME@STEPS` to use only some checkpoints. A lone
            model is shown as step 0.
        out: The HTML file to write.
        data: Your own examples: a CSV file, a DataFrame or a `Batch`.
        pairs: Your own pairs: a CSV file, a DataFrame or `Pairs`.
        backend: What runs the models: `auto`, `fast` or `lens`.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total, for each section.
        workers: The most worker processes to use, as for `survey`.
        cluster: The address of a Dask scheduler, to measure there.
        cache: False neither reads nor writes the cache, which holds measurements and figures.
        across: The key on the horizontal axis of a study's heat map, as for `summarise`.
        down: The key on the heat map's vertical axis.
        shade: The column that the heat map shows.
        prompts: Whether prompts such as '1 2 3' are `text` or token `ids`. With `auto`, an
            ambiguous one is an error.
        answers: Whether answers are text `as-written`, `spaced` from the prompt, or `ids`.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
    """
    if not sources:
        raise UsageError("Name a run or a study to report on, with --ckpt.")
    reading = {"prompts": prompts, "answers": answers, "first_token": first_token}
    reading = OwnData.parse(reading, "").model_dump(include=set(reading))
    opened = [open_source(source, None, root) for source in sources]
    runs = [source for source, _ in opened if not isinstance(source, Study)]
    if (across or down or shade) and len(runs) == len(opened):
        raise UsageError("--across, --down and --shade are for a study's map; name a study.")
    files = [*files_among([data, pairs]), *(f for one, _ in opened for f in task_inputs(one))]
    files += [f for one, _ in opened if isinstance(one, Study) for f in study_inputs(one)]
    check_outputs([out], files, [run_folder(root)])

    def series_chapter(series: Series, step: Steps) -> Chapter:
        asked = series.select(step or "all")
        most = max(12, _CHECKPOINTS // len(runs))
        if has_no_step := asked == [None]:
            series = _as_step_0(series)
            asked = [0]
        chapter, is_text = _opening(series)
        report = ReportData(series, asked, most, chapter, data, pairs, backend, progress)
        report.reading = reading
        report.is_text = is_text
        with resources() as shared:
            shared.workers.expects_much_work = len(report.steps) >= _MANY_CHECKPOINTS
        family = series.dataset.family if series.dataset else None
        _write(report, _OPENING | _OF_FAMILY.get(family, {}))
        report.measure_ahead(
            *(one.probe(report) for one in (fingerprints, conflict, linear_probes))
        )
        _write(report, _CLOSING)
        count = f"{len(report.steps)} of {len(series.steps)} checkpoints are analysed."
        lone = "The model has no training step, and is shown as step 0."
        chapter.about += f" {lone if has_no_step else count}"
        chapter.footnote = HEAD_NAMES if series.shape.heads else ""
        chapter.omitted = without_paths(chapter.omitted)
        if series.dataset is None and series.shape.heads:
            # A report with no task is mostly about heads, so its summary says why any are missing.
            lacking = (why for why in chapter.omitted if why.startswith(("Heads", "Patching")))
            chapter.summary += [f"Not measured. {why}" for why in lacking]
        return chapter

    def chapter_on(source: Series | Study, step: Steps) -> Chapter:
        if isinstance(source, Study):
            # A study's chapter needs scipy.stats, which takes a second to import.
            from interp.reports.branches import branches_chapter
            from interp.reports.study import study_chapter

            if (source.path / BRANCHES).exists():
                return branches_chapter(source, progress)
            return study_chapter(source, progress, across=across, down=down, shade=shade)
        try:
            return series_chapter(source, step)
        except CheckpointDeleted as error:
            # Training just ended and deleted some checkpoints. Those that are left will stay.
            return series_chapter(error.reopened, step)

    with resources(workers, cluster, cache):
        chapters = [_side_by_side(runs)] if sum(bool(run.history) for run in runs) > 1 else []
        chapters += [chapter_on(source, step) for source, step in opened]
        version = metadata.version("interp")
        command = _command(opened, data=data, pairs=pairs)
        for chapter in chapters:
            chapter.origin |= {"made_by": command, "version": version}
        draw_figures(chapters)
    has = {f"has_{kind}": any(c.has(kind) for c in chapters) for kind in ("explorer", "seeds")}
    write_output(out, render("report.html", chapters=chapters, version=version, **has), files)
    if len(chapters) == 1:
        return Report(Path(out), chapters[0].summary)
    return Report(Path(out), [f"{c.name}: {words}" for c in chapters for words in c.summary])


def _write(report: ReportData, sections: Sections) -> None:
    """Write each of the sections, or record why it was left out."""
    for what, write in sections.items():
        with report.chapter.attempt(what):
            write(report)


def _command(opened: list[tuple[Series | Study, Steps]], **inputs: object) -> str:
    """Write the command for a report on these sources, with any `inputs` that are files."""
    words = ["interp", "report"]
    for source, step in opened:
        words += ["--ckpt", f"{source.title}@{step}" if step else source.title]
    for option, given in inputs.items():
        words += [f"--{option}", str(given)] if isinstance(given, str | Path) else []
    return shlex.join(without_paths(words))


def _as_step_0(lone: Series) -> Series:
    """Wrap a model that has no step as a series whose one checkpoint is step 0."""
    numbered = InMemory({0: lone.given() if isinstance(lone, InMemory) else lone.model()})
    numbered.name = lone.name
    numbered.dataset = lone.dataset
    numbered.history = lone.history
    numbered.learns_a_rule = lone.learns_a_rule
    return numbered


def _opening(series: Series) -> tuple[Chapter, bool]:
    """Return a chapter that describes the series' model, and whether that model reads text."""
    shape = series.shape
    model = series.load().model
    layer = f"{shape.heads} head{'s' * (shape.heads > 1)} in each layer"
    kind = f"transformer with {layer} and" if shape.heads else "MLP with"
    # Another library's model may hold a weight twice, or in two forms.
    size = (
        f"{model.spec.parameters:,} parameters" if model.spec else f"a width of {shape.d_model:,}"
    )
    about = f"A {shape.layers}-layer {kind} {size}"
    if task := series.config.get("task", {}).get("name"):
        about += f", trained on the task {task.rpartition(':')[2]}"
    facts = {key: series.record.get(key) for key in _FACTS if series.record}
    settings = without_paths({**series.config, **facts} or series.about())
    return Chapter(series.title, f"{about}.", settings=settings), model.tokenizer is not None


def _side_by_side(runs: list[Series]) -> Chapter:
    """Write a chapter that compares several runs' held-out accuracy and turning points."""
    chapter = Chapter("Side by side", f"{len(runs)} runs, each with its own chapter below.")
    scored = [run for run in runs if any(events.is_scored(row, run.goal) for row in run.history)]
    kinds = {events.score_name(run.history, run.goal) for run in scored}
    section = chapter.section("Held-out loss" if kinds == {"explained"} else "Held-out accuracy")
    rows = [
        row
        for run in scored
        for row in training.curve_rows(run, {"run": run.title})
        if row["split"] == run.goal and row["metric"] != "loss"
    ]
    if rows:
        views = [replace(view, series=("run",)) for view in training.CURVES]
        section.chart("Each run's score on its held-out examples, over training.", rows, views)
    figures = [{"run": run.title} | outcomes(run) for run in scored]
    meanings = {name: column.meaning for name, column in run_columns(figures).items()}
    caption = "When each run reached each milestone of training. `n/a` means that it never did."
    section.table(caption, figures, ("run", *_COMPARED), meanings)
    return chapter
