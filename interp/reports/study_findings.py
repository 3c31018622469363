"""The sentences with which a study's report opens: its answer first, and then each cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from interp.results import Record
from interp.statistics.leader_names import NO_LEADER
from interp.studies.axes import given_labels
from interp.studies.seeds import SeedTable
from interp.text.numbers import readable

_SIGNIFICANT = 0.05
_MOST_DIFFERENCES = 6
_MOST_CELLS = 8
"""A study with more cells than this has them only in its tables, and not in its summary."""
_MOST_TIED = 2
_FEWEST_SEEDS = 4
"""With fewer seeds than this in each cell, no exact test can give a significant result."""
_MEASURES = {
    "ever": "the share of seeds that reach 100% held-out accuracy",
    "final": "the share of seeds that end at 100% held-out accuracy",
    "onset_step": "the step at which held-out accuracy reaches 90%",
    "integral": "the mean held-out accuracy over training",
}
_MEASURES_OF_LOSS = {
    "test_excess_loss": "the excess loss at the last step",
    "onset_step": "the step at which 90% of the held-out loss is explained",
    "integral": "the mean share of the held-out loss explained over training",
}


def cell_name(keys: Sequence[str], labels: Record) -> str:
    """Name a cell by its values of the study's keys. A study's only cell has an empty name."""
    given = given_labels({key: labels[key] for key in keys})
    return ", ".join(f"{key}={value}" for key, value in given.items())


def measure_in_words(seeds: SeedTable, measure: str) -> str:
    """Say what one of the figures that `compare` tests is."""
    known = _MEASURES_OF_LOSS if seeds.has_uncertain_answers else _MEASURES
    return known.get(measure, f"the measure `{measure}`")


def findings(seeds: SeedTable, cells: list[Record], comparisons: list[Record]) -> list[str]:
    """Write a study's summary from the rows of `summarise` and of `compare`."""
    cells = [cell for cell in cells if cell["seeds"]]
    if not cells:
        return ["None of the study's runs has finished yet."]
    if len(cells) == 1:
        said = [outcome(seeds, cells[0])]
    else:
        said = [*_answer(seeds, cells), *_differences(seeds, cells, comparisons)]
        if len(cells) <= _MOST_CELLS:
            said += [f"{cell_name(seeds.keys, cell)}: {outcome(seeds, cell)}" for cell in cells]
    if failed := sum(cell["failed"] for cell in cells):
        said.append(f"{failed} of {len(seeds.rows)} runs failed to train.")
    if pending := sum(row["status"] == "pending" for row in seeds.rows):
        said.append(f"{pending} of {len(seeds.rows)} runs are not finished, and are left out.")
    return said


def outcome(seeds: SeedTable, cell: Record) -> str:
    """Say how a cell's seeds ended, given its row of `summarise`."""
    count = cell["seeds"]
    if cell["failed"] == count:
        return f"{count} of {count} seeds failed to train." if count else "No seed has finished."
    if seeds.has_uncertain_answers:
        excess = readable(cell.get("test_excess_loss_median"))
        said = f"The median seed ends {excess} nats above the best possible predictor's loss."
    elif cell["ever"] is None:
        said = "No seed has a held-out accuracy."
    else:
        said = f"{cell['ever']} of {count} seeds reach 100% held-out accuracy"
        said += f", and {cell['final']} of {count} end there." if cell["ever"] else "."
    if (leader := cell.get("leader")) == NO_LEADER:
        said += f" {cell['leader_seeds']} of {count} seeds end with no leading algorithm."
    elif leader:
        said += (
            f" The algorithm that most often leads at the end is {leader}, in "
            f"{cell['leader_seeds']} of {count} seeds."
        )
    return said


def _answer(seeds: SeedTable, cells: list[Record]) -> Iterator[str]:
    """Name the best and the worst cells, by the first figure that tells the cells apart."""

    def extremes(column: str, written: Callable[[Record], str]) -> tuple[str, str] | None:
        """Describe the cells with the lowest and the highest figure, unless all are equal."""
        values = {cell[column] for cell in cells if cell.get(column) is not None}
        if len(values) < 2:
            return None
        lowest = [cell for cell in cells if cell.get(column) == min(values)]
        highest = [cell for cell in cells if cell.get(column) == max(values)]
        return _where(seeds, lowest, written), _where(seeds, highest, written)

    if seeds.has_uncertain_answers:
        median = "test_excess_loss_median"
        if ends := extremes(median, lambda cell: f"{readable(cell[median])} nats"):
            yield (
                f"The median seed's excess loss is lowest {ends[0]}, and highest {ends[1]}. The "
                "excess loss is the last held-out loss, minus that of the best possible predictor."
            )
        return
    if ends := extremes("ever_rate", lambda cell: f"{cell['ever']} of {cell['ever_of']} seeds"):
        yield f"Seeds reach 100% held-out accuracy most often {ends[1]}, and least often {ends[0]}."
        return
    if all(cell["ever"] is None for cell in cells):
        return
    reached = sum(cell["ever"] or 0 for cell in cells)
    total = sum(cell["seeds"] for cell in cells)
    yield f"{reached} of {total} runs reach 100% held-out accuracy, the same share in every cell."
    if ends := extremes("onset_step", lambda cell: f"step {cell['onset_step']:,.0f}"):
        yield f"The median seed reaches 90% soonest {ends[0]}."
    elif ends := extremes("best_accuracy", lambda cell: f"{cell['best_accuracy']:.1%}"):
        yield f"The seeds' mean best accuracy is highest {ends[1]}, and lowest {ends[0]}."


def _where(seeds: SeedTable, tied: list[Record], written: Callable[[Record], str]) -> str:
    """Write a phrase such as `with model.layers=2 (3 of 4 seeds)`, for cells that are tied.

    If the tied cells are all of those that have some setting, only that setting is named.
    """
    shared = {key: tied[0][key] for key in seeds.keys if len({cell[key] for cell in tied}) == 1}
    alike = [
        cell
        for cell in seeds.cells()
        if shared.items() <= dict(zip(seeds.keys, cell, strict=True)).items()
    ]
    if len(tied) > 1 and len(alike) == len(tied) and (name := cell_name(list(shared), shared)):
        return f"with {name} ({written(tied[0])} in each of those {len(tied)} cells)"
    each = [f"with {cell_name(seeds.keys, cell)} ({written(cell)})" for cell in tied]
    if len(tied) > _MOST_TIED:
        return f"in {len(tied)} cells, for instance {each[0]}"
    return " and ".join(each)


def _differences(seeds: SeedTable, cells: list[Record], comparisons: list[Record]) -> Iterator[str]:
    """Describe the significant differences between cells, or say that there are none."""
    tested = [row for row in comparisons if row["p_holm"] is not None]
    clear = [row for row in tested if row["p_holm"] < _SIGNIFICANT]
    if tested and not clear:
        said = (
            f"The differences between cells could be chance: none of the {len(tested)} comparisons "
            f"has a p-value under {_SIGNIFICANT} after Holm's correction."
        )
        if all(cell["seeds"] < _FEWEST_SEEDS for cell in cells):
            said += (
                f" With fewer than {_FEWEST_SEEDS} seeds in each cell, even a large difference "
                "can't pass that test, so run more seeds."
            )
        yield said
    # The usual measures tend to agree, so each two cells are described by only one of them.
    chosen: dict[tuple[str, str, str], Record] = {}
    for row in clear:
        own = row["measure"] if row["measure"] in seeds.measured else ""
        chosen.setdefault((cell_name(seeds.keys, row), row["against"], own), row)
    others = " and the other settings unchanged" if len(seeds.keys) > 1 else ""
    for (cell, against, _), row in list(chosen.items())[:_MOST_DIFFERENCES]:
        yield (
            f"With {cell}, {measure_in_words(seeds, row['measure'])} {_change(row)} with {against}"
            f"{others} (p = {row['p_holm']:.2g} after Holm's correction)."
        )
    if clear and (len(clear) < len(tested) or len(chosen) > _MOST_DIFFERENCES):
        rest = " The other differences could be chance." if len(clear) < len(tested) else ""
        yield f"In all, {len(clear)} of the {len(tested)} comparisons are significant.{rest}"


def _change(row: Record) -> str:
    """Write how a cell differs from its baseline, as in `is 50 percentage points higher than`."""
    if not (difference := row["difference"]):
        return "is not the same as"
    if row["test"] == "log-rank":
        # A median delay is only a bound if some seeds never got there, so its size is left out.
        return f"comes {'later' if difference > 0 else 'sooner'} than"
    size = readable(abs(difference))
    if row["test"] == "fisher":
        size = f"{100 * abs(difference):.0f} percentage points"
    return f"is {size} {'higher' if difference > 0 else 'lower'} than"
