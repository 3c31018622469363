"""The section of a study's report on whether its seeds found the same solution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from interp.analysis.resources import resources
from interp.analysis.survey import CheckpointLoop, Progress
from interp.probes.circuits.tracking import SearchOptions
from interp.probes.seeds import heads, representations
from interp.probes.seeds.align import figure_of
from interp.probes.seeds.circuits import CircuitComparison
from interp.probes.seeds.cohort import Cohort, name_checkpoints
from interp.reports.page import Chapter, Section
from interp.runs.run import Run

_MOST_CELLS = 4
_MOST_SEEDS = 30
_MOST_SEARCHED = 8


def alignment(
    chapter: Chapter, cells: Mapping[str, Sequence[Run]], progress: Progress | None
) -> None:
    """Compare the seeds at their last steps, in the first few cells that have at least two."""
    section = Section("Is it the same solution in every seed?")
    section.text(
        f"Up to {_MOST_CELLS} cells, with up to {_MOST_SEEDS} seeds each at their last steps. "
        f"Circuits are of up to {_MOST_SEARCHED} seeds that found the rule. A cell's seeds are "
        "compared on common held-out inputs. These are "
        "drawn at random, so a shortcut gets some of them right."
    )
    with resources() as shared:
        loop = CheckpointLoop(shared, "auto", progress)
        for cell, runs in [item for item in cells.items() if item[1][1:]][:_MOST_CELLS]:
            learned = [run for run in runs if run.events["onset"] is not None]
            with chapter.attempt(f"Alignment of {cell}"):
                _solutions(section, cell, _cohort(runs[:_MOST_SEEDS], loop))
                if learned[1:] and runs[0].shape.heads:
                    _circuits(section, cell, _cohort(learned[:_MOST_SEARCHED], loop))
    chapter.sections += [section] if section.blocks[1:] else []


def _cohort(runs: Sequence[Run], loop: CheckpointLoop) -> Cohort:
    return Cohort(
        name_checkpoints([(run, run.select()) for run in runs]), SearchOptions(examples=128), loop
    )


def _solutions(section: Section, cell: str, cohort: Cohort) -> None:
    """Show how alike one cell's runs are: by their heads, or by their layers if they are MLPs."""
    if cohort.first.shape.heads:
        view = "kinds"
        rows = heads.kinds(cohort)
        caption = "how alike the seeds' heads are, once they are matched by what they do"
        section.text(f"{cell}: {list(cohort.notes)[-1]}")
    else:
        view = "layers"
        rows = representations.layers(cohort)
        caption = "linear CKA between layers"
    section.figure(f"{cell}: {caption}.", figure_of(cohort, view, rows), rows)
    if "table" in getattr(cohort.first.dataset, "extras", ()):
        known = len(cohort.notes)
        rows = representations.irreps(cohort)
        section.text(f"{cell}: {' '.join(list(cohort.notes)[known:])}")
        caption = f"{cell}: how often each irrep is key. Dotted: chance."
        section.figure(caption, figure_of(cohort, "irreps", rows), rows)


def _circuits(section: Section, cell: str, cohort: Cohort) -> None:
    """Show the edges that one cell's runs share, and how each run's circuit does in the others."""
    circuits = CircuitComparison(cohort)
    known = len(cohort.notes)
    edges = circuits.consensus()
    tried = circuits.transfer()
    section.text(f"{cell}: {' '.join(list(cohort.notes)[known:])}")
    caption = f"{cell}: the share of seeds that have each edge. Dotted: in random circuits."
    section.figure(caption, figure_of(cohort, "consensus", edges), edges)
    caption = f"{cell}: the share of one seed's gap that another's circuit keeps."
    section.figure(caption, figure_of(cohort, "transfer", tried), tried)
