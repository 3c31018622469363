"""A study's section in which a click on a cell or a seed shows that seed.

This gathers the JSON that page/seeds.js draws, and the maps and tables that stand around it.
"""

from __future__ import annotations

import shlex

from interp.charts.colours import PALETTE
from interp.reports import terms
from interp.reports.page import Chapter, Section, csv_address, meanings_of
from interp.reports.story import story
from interp.reports.study_findings import cell_name, outcome
from interp.reports.timeline import timeline
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.labels import study_run_title
from interp.runs.run import Run
from interp.runs.study import Study
from interp.studies.axes import given_labels
from interp.studies.seeds import SeedTable
from interp.studies.table_columns import run_columns
from interp.text.docstrings import summary_of
from interp.text.numbers import readable

_POINTS = 25_000
"""The most points in all the seeds' curves of one split together."""
_FEWEST_POINTS = 12
_MOST_CELLS = 200
_COLUMNS = (
    *("seed", "error", "ever", "final", "saturation_step", "onset_step", "best_accuracy"),
    *("last_accuracy", "test_excess_loss", "drawdown", "leader", "lead_step"),
)
_OF_A_SEED = {
    "last_accuracy": "The held-out accuracy at the last step.",
    "drawdown": terms.DRAWDOWN,
}
_OF_A_MAP = {
    "ever": "Each cell shows how many of its seeds reach 100% held-out accuracy at any step.",
    "final": "Each cell shows how many of its seeds end at 100% held-out accuracy.",
    "leader": "Each cell shows the algorithm that most of its seeds end with, and how many do.",
    "test_excess_loss": "Each cell shows how far its seeds' mean held-out loss ends above that of "
    "the best possible predictor, in nats.",
}


def seeds(
    chapter: Chapter, study: Study, table: SeedTable, summary: Result, **mapped: str | None
) -> None:
    """Add the map of the cells, and each cell's curves and table. `mapped` lays out the map."""
    rows = summary.rows[:_MOST_CELLS]
    most = min(500, max(_FEWEST_POINTS, _POINTS // len(study.finished)))
    drawn: dict[str, list[Record]] = {cell_name(study.keys, row): [] for row in rows}
    goals = {}
    points = []
    for run in study:
        if (name := cell_name(study.keys, run.labels)) in drawn:
            drawn[name].append(seed := _seed(study, run, most))
            goals[name, run.labels["seed"]] = run.goal
            curve = seed["curves"]["lines"].get(run.goal, ())
            metric = seed["curves"]["metric"]
            points += [run.labels | {"step": step, metric: value} for step, value in curve]
    cells = []
    meanings = _meanings(table)
    shown: list[str] = []
    for row, name in zip(rows, drawn, strict=True):
        own = [
            one | {"last_accuracy": one.get(f"{goals.get((name, one['seed']))}_accuracy")}
            for one in table.rows
            if cell_name(study.keys, one) == name
        ]
        inside = Section("")
        unreachable = ("ever", "final") if table.has_uncertain_answers else ()
        columns = [column for column in _COLUMNS if column not in unreachable]
        caption = "How each seed did. `n/a` means that the seed never reached that milestone."
        shown += inside.table(caption, own, columns)
        if table.measured:
            inside.table("Each seed's measures.", own, ("seed", *table.measured, "unmeasured"))
        cells.append({"name": name or study.name, "summary": outcome(table, row), "tables": inside})
    section = chapter.section("Every seed")
    if len(summary.rows) > _MOST_CELLS:
        section.text(f"This section has the first {_MOST_CELLS} of {len(summary.rows)} cells.")
    data = [
        {"name": cell["name"], "seeds": own}
        for cell, own in zip(cells, drawn.values(), strict=True)
    ]
    block = {"kind": "seeds", "cells": cells, "csv": csv_address(points)}
    block["data"] = plain({"cells": data, "palette": PALETTE})
    section.blocks.append(block | _maps(study.keys, rows, summary, **mapped))
    section.terms({c.replace("_", " "): meanings[c] for c in meanings if c in shown})


def _meanings(table: SeedTable) -> dict[str, str]:
    """Define the columns of the seeds' tables, in their order."""
    known = {name: summary_of(column.meaning) for name, column in run_columns(table.rows).items()}
    known = terms.of_a_study(known, table.keys) | _OF_A_SEED
    return {name: known[name] for name in _COLUMNS if name in known}


def _seed(study: Study, run: Run, most: int) -> Record:
    """Gather what the page shows of one seed: its curves, its story, and how to see more."""
    title = study_run_title(study.name, given_labels(run.labels))
    is_scored = any(events.is_scored(row, run.goal) for row in run.history)
    return {
        "seed": run.labels["seed"],
        "curves": timeline(run, most=most),
        "story": story(run) if is_scored else [],
        "command": f"interp report --ckpt {shlex.quote(title)}",
    }


def _maps(
    keys: list[str],
    rows: list[Record],
    summary: Result,
    across: str | None = None,
    down: str | None = None,
    shade: str | None = None,
) -> Record:
    """Lay the cells out in grids of two keys, with a grid for each value of any further keys."""
    if len(rows) < 2:
        return {"maps": []}
    rest = [key for key in keys if key not in (across, down)]
    # A lone key goes down the side, where long names have room.
    across = across or (rest.pop() if len(keys) > 1 else None)
    down = down or rest.pop()
    usual = ("leader", "test_excess_loss", "ever")
    shade = shade or next(name for name in usual if any(name in row for row in rows))
    figures = _figures(rows, shade)
    maps: dict[str, Record] = {}
    for index, row in enumerate(rows):
        grid = maps.setdefault(cell_name(rest, row), {"columns": {}, "lines": {}})
        column = _side(across, row) if across else ""
        grid["columns"][column] = None
        grid["lines"].setdefault(_side(down, row), {})[column] = figures[index] | {"cell": index}
    meaning = meanings_of(summary).get(shade, "")
    about = _OF_A_MAP.get(shade, f"Each cell shows `{shade}`, summarised over its seeds. {meaning}")
    return {"maps": maps, "about": about}


def _side(key: str, row: Record) -> str:
    return f"{key} not set" if row[key] is None else f"{key}={row[key]}"


def _figures(rows: list[Record], shade: str) -> list[Record]:
    """Return each cell's figure as text, with how strongly to tint it, from 0 to 1."""
    if shade == "leader":
        return [
            {"text": f"{row['leader']} {row['leader_seeds']}/{row['seeds']}", "tint": 0}
            if row["leader"]
            else {"text": readable(None), "tint": 0}
            for row in rows
        ]
    if f"{shade}_rate" in rows[0]:
        return [
            {"text": f"{row[shade] or 0}/{row[f'{shade}_of']}", "tint": row[f"{shade}_rate"] or 0}
            for row in rows
        ]
    known = [row[shade] for row in rows if row[shade] is not None] or [0]
    low = min(known)
    span = max(known) - low or 1
    return [
        {
            "text": readable(row[shade]),
            "tint": 0 if row[shade] is None else (row[shade] - low) / span,
        }
        for row in rows
    ]
