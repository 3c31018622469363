"""A study's table: each cell's figures over its seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from interp.charts.views import View
from interp.errors import UsageError, briefly, one_of
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Name
from interp.runs.study import Study
from interp.statistics import over_seeds
from interp.studies.seeds import Seeds, cautions_on_means, seeds_of, successes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@briefly
def summarise(
    source: Study | Name,
    *,
    across: str | None = None,
    down: str | None = None,
    shade: str | None = None,
    root: Folder = None,
) -> Result:
    """One row per cell, with 95% intervals in the columns `*_low` and `*_high`.

    Counts, out of `*_of`, get Wilson's interval for their rate; a failed seed counts against it.
    Numbers get their mean, with Student's interval from three seeds on. Times get their
    Kaplan-Meier median, with an exact interval from six. `*_seeds` counts the seeds that have one.

    Args:
        source: A study, its name, or the CSV file of its `per_seed`.
        across: With this, `down` or `shade`, the plot is a map, with this key along its width.
        down: The key along the map's height. By default the two are the study's last two keys.
        shade: The figure that the map shows; by default `ever`.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    seeds, table = seeds_of(source, root), []
    figures = seeds.figures()
    estimate: tuple[float | None, float, float]
    for labels, rows in seeds.cells().items():
        line: Record = dict(zip(seeds.keys, labels, strict=True))
        line |= {"seeds": len(rows), "failed": sum(row["status"] == "failed" for row in rows)}
        for column, kind in figures.items():
            values = [row[column] for row in rows if row.get(column) is not None]
            if kind == "rate":
                judged = successes(rows, column)
                count = sum(judged) if judged or not rows else None
                estimate = (count, *over_seeds.wilson(sum(judged), len(judged)))
                line[f"{column}_rate"] = sum(judged) / len(judged) if judged else None
                line[f"{column}_of"] = len(judged)
            else:
                timed = kind == "time"
                estimate = (
                    over_seeds.median_time(list(seeds.times(rows, column).values()))
                    if timed
                    else over_seeds.mean_interval(values)
                )
                line[f"{column}_seeds"] = len(values)
            line |= dict(zip((column, f"{column}_low", f"{column}_high"), estimate, strict=True))
        table.append(line)
    notes = [
        f"{_cell(seeds, row)} failed: {row['error']}" for row in seeds.rows if row.get("error")
    ]
    notes += [*seeds.notes, *cautions_on_means(seeds.cells().values())]
    views = tuple(
        View(f"{count}_rate", f"share of seeds: {count}", seeds.keys, limits=(0, 1),
             interval=(f"{count}_low", f"{count}_high"))
        for count in ("ever", "final")
    )  # fmt: skip
    method = {"study": seeds.name, "keys": seeds.keys, "level": 0.95}
    method["seeds"] = sorted({row["seed"] for row in seeds.rows})
    result = Result.of(method, table, views=views, notes=notes, inputs=seeds.inputs)
    if not (across or down or shade):
        return result
    sides, measure = _sides(seeds.keys, across, down), one_of("measure", shade or "ever", figures)

    def figure() -> Figure:
        from interp.charts.grid import grid_map

        return grid_map(result.rows, seeds.keys, *sides, measure)

    return replace(result, figure=figure)


def _sides(keys: Sequence[str], across: str | None, down: str | None) -> tuple[str, str]:
    if len(keys) < 2:
        raise UsageError(f"A map needs two keys, and this study varies {len(keys)}.")
    across, down = (key and one_of("key", key, keys) for key in (across, down))
    if across and across == down:
        raise UsageError(f"A map needs two keys, but both of its sides are {across}.")
    rest = [key for key in keys if key not in (across, down)]
    return across or rest.pop(), down or rest.pop()


def _cell(seeds: Seeds, row: Record) -> str:
    return ", ".join(f"{key}={row[key]}" for key in (*seeds.keys, "seed"))
