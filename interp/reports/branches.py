"""Writes the chapter of a report that is about the branches of a run or a study."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from interp.analysis.survey import Progress
from interp.errors import NotApplicable, UsageError
from interp.reports.page import Chapter, Section, meanings_of
from interp.results import Result
from interp.runs import layout
from interp.runs.paths import candidate_paths
from interp.runs.study import Study
from interp.statistics.decided_share import FEWEST_BRANCHES, FEWEST_PARENTS
from interp.studies.branches import tables
from interp.studies.branches.record import Asked, BranchRecord
from interp.studies.branches.request import VARIED, View
from interp.studies.branches.views import result_of
from interp.studies.forecast import forecast

_CAPTIONS = {
    "outcome": "the outcome of the branches from each step, with its 95% interval",
    "parents": "the outcome of each parent's branches",
    "decided": "the share of the outcome's variance that is decided by each step",
    "siblings": "how alike the branches from each step are at their end",
    "forecast": "how well each source of information at a step predicts an unseen seed's outcome",
}


def branches_chapter(study: Study, progress: Progress | None) -> Chapter:
    """Write a section for each experiment on the branches, and a forecast for their parents."""
    record = BranchRecord.read(study.path)
    chapter = Chapter(
        study.name,
        f"{len(study.members):,} branches of {record.source}. A branch is a copy of a run, its "
        "parent, that resumes training from one of the parent's steps with a seed of its own.",
    )
    for experiment in record.experiments:
        asked = Asked(record, experiment)
        section = chapter.section(_title(asked))
        varied = dict.fromkeys(VARIED[family.vary] for family in experiment.families)
        ends = dict.fromkeys(f"{family.end:,}" for family in experiment.families)
        section.text(
            f"The branches of one parent differ in {', or in '.join(varied)}. They train up to "
            f"step {' or '.join(ends)}."
        )
        for index, view in enumerate(_views_of(asked)):
            result = result_of(asked, view, {})
            chapter.summary += result.notes if index == 0 else []
            _show(section, result, view, with_table=view != "parents" or index == 0)
    if any(parent.labels for parent in record.parents.values()):
        with chapter.attempt("A forecast"):
            result = _forecast(record, study, progress)
            chapter.summary += result.notes[:1]
            _show(
                chapter.section(f"Can {result.method['outcome']} be predicted early?"),
                result,
                "forecast",
            )
    return chapter


def _title(asked: Asked) -> str:
    experiment = asked.experiment
    if experiment.compares_siblings:
        return "How alike are branches of one parent at their end?"
    if experiment.change:
        return f"When does {experiment.change} alter {experiment.outcome}?"
    return f"When is {experiment.outcome} decided?"


def _views_of(asked: Asked) -> Iterator[View]:
    """Yield the views that suit an experiment, the most telling first."""
    rows = tables.branch_rows(asked)
    if asked.experiment.compares_siblings:
        yield "siblings"
    elif "seed" not in rows[0]:
        yield "outcome"
    else:
        parents = {
            family.parent for family in asked.experiment.families if family.count >= FEWEST_BRANCHES
        }
        labels = (asked.record.parents[key].labels for key in parents)
        cells = Counter(tuple(own[key] for key in asked.record.keys) for own in labels)
        if max(cells.values(), default=0) >= FEWEST_PARENTS and not asked.experiment.change:
            yield "decided"
        elif not tables.has_names(rows):
            yield "outcome"
        yield "parents"


def _show(section: Section, result: Result, view: str, with_table: bool = True) -> None:
    if result.figure:
        caption = f"The top panel shows the parents' training. Below it is {_CAPTIONS[view]}."
        section.figure(caption, result.plot, result.rows)
    if with_table and result.rows:
        caption = f"The table gives {_CAPTIONS[view]}."
        section.table(caption, result.rows, meanings=meanings_of(result))
        for note in result.notes:
            section.text(note)


def _forecast(record: BranchRecord, study: Study, progress: Progress | None) -> Result:
    """Forecast the first experiment's outcome at its steps, from all the source's seeds."""
    source = next(filter(layout.holds_study, candidate_paths(record.source_path, study.path)), None)
    if source is None:
        raise NotApplicable(f"The study {record.source} can't be found.")
    by_event = [one for one in record.experiments if one.outcome.partition("@")[0] == one.stop_at]
    if not by_event:
        raise NotApplicable("No outcome here is an event. Use `interp forecast` for the others.")
    experiment = by_event[0]
    steps = ", ".join({str(family.event or family.step) for family in experiment.families})
    outcome = f"{experiment.stop_at}@{min(family.end for family in experiment.families)}"
    try:
        return forecast(
            Study(source), step=steps, outcome=outcome, cell=experiment.cell, progress=progress
        )
    except UsageError as error:
        raise NotApplicable(str(error)) from error
