"""`interp summarise`: each cell of a study, summarised over its seeds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from interp.analysis.calls import records_call
from interp.charts.views import View
from interp.errors import UsageError, hide_traceback, one_of
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Name
from interp.runs.study import Study
from interp.statistics import event_times, over_seeds
from interp.statistics.intervals import Estimate
from interp.studies.axes import given_labels
from interp.studies.seeds import SeedTable, seeds_of, successes
from interp.studies.table_columns import run_columns, summary_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USUALLY_SHOWN = (
    "seeds", "failed", "ever", "ever_low", "ever_high", "final", "final_low", "final_high",
    "onset_step", "consistent_accuracy", "adversarial_accuracy", "test_accuracy", "test_loss",
    "test_excess_loss", "test_explained", "leader", "leader_seeds", "lead_step",
)  # fmt: skip
"""The columns of a summary that a printed table shows, beside those of the study's measures."""


@hide_traceback
@records_call
def summarise(
    source: Study | Name,
    *,
    across: str | None = None,
    down: str | None = None,
    shade: str | None = None,
    root: Folder = None,
) -> Result:
    """Summarise a study with one row per cell, and 95% intervals in `*_low` and `*_high`.

    A yes-or-no figure becomes a count out of `*_of` seeds, with the exact interval of its rate. A
    failed seed counts as a no. A time becomes its Kaplan-Meier median. Any other number becomes its
    mean, beside its standard deviation `*_sd` and its median `*_median`.

    A mean has an interval only if the figure is bounded, as an accuracy is. A median has one if
    there are at least six seeds. `*_seeds` counts the seeds that have the figure.

    Args:
        source: A study, its name, or a CSV file that was saved from `per_seed`.
        across: The key on the horizontal axis of a heat map. Giving this, `down` or `shade` makes
            the plot a heat map.
        down: The key on the heat map's vertical axis. By default the two axes are the study's last
            two keys.
        shade: The column that the heat map shows; by default `leader` if the task names
            algorithms, and otherwise `ever`.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
    """
    seeds = seeds_of(source, root)
    figures = seeds.figures()
    bounds = {column: seeds.bounds(column) for column in figures}
    table = []
    for labels, rows in seeds.cells().items():
        line: Record = dict(zip(seeds.keys, labels, strict=True))
        line |= {"seeds": len(rows), "failed": sum(row["status"] == "failed" for row in rows)}
        for column, kind in figures.items():
            if kind == "rate":
                line |= _count(rows, column)
            elif kind == "time":
                line |= _time(seeds, rows, column)
            else:
                line |= _number(rows, column, bounds[column])
        table.append(line | _commonest_leader(rows))
    notes = [
        f"{_cell(seeds, row)} failed: {row['error']}" for row in seeds.rows if row.get("error")
    ]
    notes += seeds.notes
    views = tuple(
        View(f"{count}_rate", f"share of seeds: {count}", seeds.keys, limits=(0, 1),
             interval=(f"{count}_low", f"{count}_high"))
        for count in ("ever", "final")
    )  # fmt: skip
    if seeds.has_uncertain_answers and "test_excess_loss" in figures:
        median = "test_excess_loss_median"
        interval = (f"{median}_low", f"{median}_high")
        views = (View(median, "median excess loss", seeds.keys, interval=interval),)
    method = {"study": seeds.name, "keys": seeds.keys, "level": 0.95}
    method["seeds"] = sorted({row["seed"] for row in seeds.rows})
    method["per_seed_digest"] = seeds.digest
    measured = [name for name in seeds.described() if name in figures]
    method |= {"measured": measured} if measured else {}
    result = Result.of(
        method,
        table,
        views=views,
        notes=notes,
        keys=seeds.keys,
        inputs=seeds.inputs,
        columns=summary_columns(figures, run_columns(seeds.rows) | seeds.described()),
        shown=(*seeds.keys, *_shown(table, measured, seeds.has_uncertain_answers)),
    )
    if not (across or down or shade):
        return result
    sides = _sides(seeds.keys, across, down)
    leader = ["leader"] if any("leader" in line for line in table) else []
    measure = one_of("measure", shade or next(iter(leader), "ever"), [*figures, *leader])

    def figure() -> Figure:
        from interp.charts.grid import grid_map

        return grid_map(result.rows, seeds.keys, *sides, measure)

    return replace(result, figure=figure)


def _shown(table: list[Record], measured: list[str], has_uncertain_answers: bool) -> list[str]:
    """Return the columns to print, with the figures of the study's own measures last."""
    columns = list(_USUALLY_SHOWN)
    if has_uncertain_answers:
        columns = [name for name in columns if not name.startswith(("ever", "final"))]
    for name in measured:
        columns += [name, f"{name}_low", f"{name}_high"]
        # Where some seeds lack the figure, the table says how many have it.
        if any(row.get(f"{name}_seeds", row["seeds"]) < row["seeds"] for row in table):
            columns.append(f"{name}_seeds")
    return columns


def _commonest_leader(rows: list[Record]) -> Record:
    """Name the algorithm that most of a cell's seeds end with. A tie names them all."""
    counts = Counter(row["leader"] for row in rows if row.get("leader"))
    if not counts:
        return {}
    most = max(counts.values())
    tied = sorted(name for name, count in counts.items() if count == most)
    return {"leader": f"tie: {', '.join(tied)}" if tied[1:] else tied[0], "leader_seeds": most}


def _count(rows: list[Record], column: str) -> Record:
    """Summarise a yes-or-no column as a count, a rate and the rate's interval."""
    judged = successes(rows, column)
    rate = over_seeds.rate(sum(judged), len(judged))
    count = sum(judged) if judged or not rows else None
    totals = {f"{column}_rate": rate.value, f"{column}_of": len(judged)}
    return totals | _with_interval(column, rate) | {column: count}


def _time(seeds: SeedTable, rows: list[Record], column: str) -> Record:
    """Summarise an event's step as its Kaplan-Meier median, with the number of seeds that got
    there.
    """
    arrived = sum(row.get(column) is not None for row in rows)
    median = event_times.median_time(list(seeds.times(rows, column).values()))
    return {f"{column}_seeds": arrived} | _with_interval(column, median)


def _number(rows: list[Record], column: str, bounds: tuple[float, float] | None) -> Record:
    """Summarise a number by its mean, standard deviation and median. `bounds` is its possible
    range.
    """
    values = [row[column] for row in rows if row.get(column) is not None]
    if bounds:
        mean = over_seeds.bounded_mean(values, *bounds)
    else:
        mean = Estimate(math.fsum(values) / len(values) if values else math.nan)
    return (
        {f"{column}_seeds": len(values)}
        | _with_interval(column, mean)
        | {f"{column}_sd": over_seeds.standard_deviation(values)}
        | _with_interval(f"{column}_median", over_seeds.median(values))
    )


def _with_interval(column: str, estimate: Estimate) -> Record:
    return {column: estimate.value, f"{column}_low": estimate.low, f"{column}_high": estimate.high}


def _sides(keys: Sequence[str], across: str | None, down: str | None) -> tuple[str, str]:
    """Return the keys on a heat map's horizontal and vertical axes, filling in the defaults."""
    if len(keys) < 2:
        raise UsageError(f"A map needs two keys, and this study varies {len(keys)}.")
    across, down = (key and one_of("key", key, keys) for key in (across, down))
    if across and across == down:
        raise UsageError(f"A map needs two keys, but both of its sides are {across}.")
    rest = [key for key in keys if key not in (across, down)]
    return across or rest.pop(), down or rest.pop()


def _cell(seeds: SeedTable, row: Record) -> str:
    labels = given_labels({key: row[key] for key in (*seeds.keys, "seed")})
    return ", ".join(f"{key}={value}" for key, value in labels.items())
