"""Reading back the CSV that `summarise --per-seed` saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from interp.errors import UsageError
from interp.results import Record
from interp.text.tables import Row, number, read_rows, ungrouped


def read_seed_table(path: Path) -> tuple[tuple[str, ...], list[Record]]:
    """The grid's keys, and the rows."""
    needed = {"seed", "status", "ever", "final"}
    columns, lines = read_rows(
        path, lambda keys: needed <= set(keys), "seed, status, ever and final"
    )
    keys = tuple(columns[: columns.index("seed")])
    if "status" in keys:
        raise UsageError(f"{path} must have the grid's keys first, then seed, then the rest.")
    rows = [{column: _typed(line, column, keys) for column in columns} for line in lines]
    seen = set()
    for line, row in zip(lines, rows, strict=True):
        if (identity := tuple(row[key] for key in (*keys, "seed"))) in seen:
            raise line.error(f"seed {row['seed']} appears twice in its cell")
        seen.add(identity)
    return keys, rows


def _typed(line: Row, column: str, keys: tuple[str, ...]) -> Any:
    text = line.get(column)
    if column == "status":
        if text.lower() not in ("complete", "failed", "pending"):
            raise line.error(f"status is {text!r}; it must be complete, failed or pending")
        return text.lower()
    if text.lower() in ("true", "false") or column in ("ever", "final"):
        truths = {"true": True, "1": True, "false": False, "0": False, "": None}
        if text.lower() not in truths:
            raise line.error(f"{column} is {text!r}; it must be true or false")
        return truths[text.lower()]
    if column == "seed":
        return line.integer(column)
    if column == "budget" or column.endswith("_step"):
        text = ungrouped(text)
    if (value := number(text)) is not None:
        return int(value) if text.isdecimal() else value
    if column not in (*keys, "error") and text.lower() not in ("", "nan", "n/a"):
        raise line.error(f"{column} is {text!r}, not a number")
    if column in keys and not text:
        raise line.error(f"{column} is empty")
    return text if text and column in (*keys, "error") else None
