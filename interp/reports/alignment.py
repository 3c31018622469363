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
from interp.reports import terms
from interp.reports.page import Chapter, Section
from interp.runs.run import Run

_MOST_CELLS = 4
_MOST_SEEDS = 30
_MOST_SEARCHED = 8
_OF_HEADS = {
    "likeness": "How alike two seeds' heads are, once each head is matched with the head of the "
    "other seed that behaves most like it. 1 is identical.",
    "null": "The likeness that untrained models reach by chance, at its 95th percentile.",
    "kind of solution": "A group of seeds whose likeness to one another is above the null.",
}
_OF_CIRCUITS = {
    "circuit": "A small set of edges that is enough for the model's behaviour on the task's pairs. "
    "`0.1→1.0.k` is the edge from head 1 of layer 0 into the keys of head 0 of layer 1.",
    "pairs": terms.PAIRS,
    "gap": terms.GAP,
    "faithfulness": terms.FAITHFULNESS,
    "consensus": "The circuit made of the edges that over half of the seeds have.",
    "overlap": f"{terms.OVERLAP} Random circuits show how low it can be by chance, and two "
    "searches in one run show how high it can be.",
}


def alignment(
    chapter: Chapter, cells: Mapping[str, Sequence[Run]], progress: Progress | None
) -> None:
    """Compare the seeds at their last steps, in the first few cells that have at least two."""
    section = Section("Is it the same solution in every seed?")
    section.text(
        "This section compares the seeds of a cell with one another, at their last steps. It "
        f"covers up to {_MOST_CELLS} cells with up to {_MOST_SEEDS} seeds each, and the circuits "
        f"of up to {_MOST_SEARCHED} seeds that learned the rule. All of a cell's seeds are given "
        "the same held-out inputs, drawn at random."
    )
    defined: terms.Terms = {}
    with resources() as shared:
        loop = CheckpointLoop(shared, "auto", progress)
        for cell, runs in [item for item in cells.items() if item[1][1:]][:_MOST_CELLS]:
            learned = [run for run in runs if run.events["onset"] is not None]
            with chapter.attempt(f"Alignment of {cell}"):
                _solutions(section, cell, _cohort(runs[:_MOST_SEEDS], loop))
                defined |= _OF_HEADS if runs[0].shape.heads else {}
                if learned[1:] and runs[0].shape.heads:
                    _circuits(section, cell, _cohort(learned[:_MOST_SEARCHED], loop))
                    defined |= _OF_CIRCUITS
    if findings := section.blocks[1:]:
        # Only now is it known which terms the findings use, and they belong above those.
        del section.blocks[1:]
        section.terms(defined)
        section.blocks += findings
        chapter.sections.append(section)


def _cohort(runs: Sequence[Run], loop: CheckpointLoop) -> Cohort:
    return Cohort(
        name_checkpoints([(run, run.select()) for run in runs]), SearchOptions(examples=128), loop
    )


def _solutions(section: Section, cell: str, cohort: Cohort) -> None:
    """Show how alike one cell's runs are: by their heads, or by their layers if they are MLPs."""
    if cohort.first.shape.heads:
        view = "kinds"
        rows = heads.kinds(cohort)
        caption = "the likeness of every two seeds"
        section.text(f"{cell}: {list(cohort.notes)[-1]}")
    else:
        view = "layers"
        rows = representations.layers(cohort)
        caption = "how alike the seeds' layers are, by linear CKA, on which 1 is identical"
    section.figure(f"{cell}: {caption}.", figure_of(cohort, view, rows), rows)
    if "table" in getattr(cohort.first.dataset, "extras", ()):
        known = len(cohort.notes)
        rows = representations.irreps(cohort)
        section.text(f"{cell}: {' '.join(list(cohort.notes)[known:])}")
        caption = (
            f"{cell}: the share of seeds whose logits rely on each irrep (irreducible "
            "representation) of the group. The dotted marks are chance."
        )
        section.figure(caption, figure_of(cohort, "irreps", rows), rows)


def _circuits(section: Section, cell: str, cohort: Cohort) -> None:
    """Show the edges that one cell's runs share, and how each run's circuit does in the others."""
    circuits = CircuitComparison(cohort)
    known = len(cohort.notes)
    edges = circuits.consensus()
    tried = circuits.transfer()
    section.text(f"{cell}: {' '.join(list(cohort.notes)[known:])}")
    caption = (
        f"{cell}: the share of seeds whose circuit has each edge. The dotted marks are the same "
        "share for random circuits."
    )
    section.figure(caption, figure_of(cohort, "consensus", edges), edges)
    caption = f"{cell}: the faithfulness of each seed's circuit (row) in each other seed (column)."
    section.figure(caption, figure_of(cohort, "transfer", tried), tried)
