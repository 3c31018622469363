"""`interp report`: runs and studies, as one HTML file that works offline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from interp.charts.views import View
from interp.errors import UsageError
from interp.outputs import check_outputs, files_among, write_output
from interp.probes.base import Progress
from interp.reports import boolean, circuits, donor, groups, heads, subclasses, training
from interp.reports.data import ReportData
from interp.reports.page import Chapter, render
from interp.reports.study import study_chapter
from interp.runs.layout import Folder, run_folder
from interp.runs.locate import find
from interp.runs.paths import without_paths
from interp.runs.run import Run, Thinned
from interp.runs.sources import task_inputs
from interp.runs.study import Study
from interp.studies.outcomes import outcomes

_CHECKPOINTS = 40
_FACTS = ("status", "seed", "engine", "lineage", "versions")
_COMPARED = ("saturation_step", "onset_step", "generalisation_step", "best_accuracy", "drawdown")

# Each writes its section, returns if the run is of another family, or raises NotApplicable.
_SECTIONS: dict[str, Callable[[ReportData], None]] = {
    "Training": training.training,
    "Heads": heads.heads,
    "Irreps": groups.irreps,
    "The donor": donor.inheritance,
    "The Fourier spectrum": boolean.spectrum,
    "Sharpness": boolean.sharpness_and_bounds,
    "Subclasses": subclasses.subclasses,
    "Fingerprints": heads.fingerprints,
    "Attention": heads.attention,
    "Gradient conflict": heads.conflict,
    "Circuits": circuits.circuits,
    "Linear probes": circuits.readability,
    "Changed weights": circuits.changed_weights,
}


@dataclass(frozen=True)
class Report:
    path: Path
    summary: list[str]
    """The sentences that it opens with."""


def report(
    *sources: Any,
    out: str | Path = "report.html",
    data: Any = None,
    pairs: Any = None,
    backend: str = "auto",
    root: Folder = None,
    progress: Progress | None = None,
) -> Report:
    """Write a report on runs and studies, given as objects or by name.

    `NAME@STEPS` limits a series.
    """
    if not sources:
        raise UsageError("Name a run or a study to report on, with --ckpt.")
    opened = [
        (source, None) if isinstance(source, Run | Study) else find(source, root)
        for source in sources
    ]
    runs = [source for source, _ in opened if isinstance(source, Run)]
    inputs = [
        *files_among([data, pairs]),
        *(file for one, _ in opened for file in task_inputs(one)),
    ]
    check_outputs([out], inputs, [run_folder(root)])

    def run_chapter(run: Run, step: str | None) -> Chapter:
        chapter, most = _opening(run), max(12, _CHECKPOINTS // len(runs))
        report = ReportData(
            run, run.select(step or "all"), most, chapter, data, pairs, backend, progress
        )
        for what, write in _SECTIONS.items():
            with report.attempt(what):
                write(report)
        chapter.about += f" {len(report.steps)} of {len(run.steps)} checkpoints are analysed."
        chapter.omitted = without_paths(chapter.omitted)
        return chapter

    chapters = [_side_by_side(runs)] if len(runs) > 1 else []
    for source, step in opened:
        if isinstance(source, Study):
            chapters.append(study_chapter(source, progress))
            continue
        try:
            chapters.append(run_chapter(source, step))
        except Thinned:
            # Training thins a run as it ends, so what is there now will stay.
            chapters.append(run_chapter(Run(source.path), step))
    has_attention = any(chapter.has("attention") for chapter in chapters)
    about = {"has_attention": has_attention, "version": metadata.version("interp")}
    write_output(out, render("report.html", chapters=chapters, **about), inputs)
    if len(chapters) == 1:
        return Report(Path(out), chapters[0].summary)
    return Report(Path(out), [f"{c.name}: {words}" for c in chapters for words in c.summary])


def _opening(run: Run) -> Chapter:
    spec = run.spec
    shape = f"{spec.heads}-head transformer" if spec.kind == "transformer" else "MLP"
    task = run.task_name.rpartition(":")[2]
    about = f"A {spec.layers}-layer {shape} of {spec.parameters:,} parameters; task: {task}."
    facts = {key: run.record.get(key) for key in _FACTS}
    return Chapter(run.name, about, settings=without_paths(run.config | facts))


def _side_by_side(runs: list[Run]) -> Chapter:
    chapter = Chapter("Side by side", f"{len(runs)} runs, each with its own chapter below.")
    section = chapter.section("Held-out accuracy")
    scored = [run for run in runs if run.history and f"{run.goal}_accuracy" in run.history[-1]]
    rows = [
        row
        for run in scored
        for row in training.curve_rows(run, {"run": run.name})
        if (row["split"], row["metric"]) == (run.goal, "accuracy")
    ]
    if rows:
        view = View("value", "accuracy", ("run",), limits=(0, 1))
        section.chart("Each run on the split that tests its rule.", rows, [view])
    figures = [{"run": run.name} | outcomes(run) for run in scored]
    section.table("Turning points.", figures, ("run", *_COMPARED))
    return chapter
