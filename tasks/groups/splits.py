"""Reading the training split of a group task from a user's file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from interp.config import why_commas_are_unclear
from interp.errors import UsageError
from interp.text import lists, numerals
from interp.text.delimited import CsvLine, TableRow, column_key
from interp.text.grids import read_grids


def read_split(path: Path, order: int) -> np.ndarray:
    """Return the sorted indices a * order + b of the pairs in a `.npy` or CSV file.

    The file holds either such indices or pairs `a,b`.
    """
    rows = _from_numpy(path) if path.suffix.lower() == ".npy" else _from_text(path)
    if rows.ndim != 2 or rows.shape[1] > 2 or rows.dtype.kind not in "iu" or not rows.size:
        raise UsageError(f"{path} must hold a pair a,b or an index a*{order}+b on each row.")
    past = order if rows.shape[1] == 2 else order**2
    if rows.min() < 0 or rows.max() >= past:
        worst = rows.min() if rows.min() < 0 else rows.max()
        raise UsageError(f"{path} holds {worst}; its numbers must be from 0 to {past - 1}.")
    rows = rows.astype(np.int64)
    return np.unique(rows @ [order, 1] if rows.shape[1] == 2 else rows)


def _from_numpy(path: Path) -> np.ndarray:
    try:
        rows = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"{path} is not a plain NumPy array.") from error
    return np.asarray(rows[:, None] if rows.ndim == 1 else rows)


def _from_text(path: Path) -> np.ndarray:
    lines = [_unwrapped(line) for line in next(read_grids(path))]
    columns = None
    while lines and all(numerals.number(cell, "point") is None for cell in lines[0].cells):
        keys = [column_key(cell) for cell in lines.pop(0).cells]
        if ("a" in keys) != ("b" in keys):
            raise UsageError(f"{path} needs both the columns a and b.")
        if {"a", "b"} <= set(keys):
            columns = [keys.index("a"), keys.index("b")]
        elif len(named := [i for i, key in enumerate(keys) if key]) < len(keys) and keys[-1]:
            columns = named
    table = []
    for line in lines:
        wanted = columns or [i for i, cell in enumerate(line.cells) if cell.strip()]
        table.append([(line.cells + [""] * (i + 1))[i].strip() for i in wanted])
    notation = numerals.notation_of_counts((cell for cells in table for cell in cells), "unknown")
    rows = []
    for line, cells in zip(lines, table, strict=True):
        row = TableRow(str(path), line.number, {}, notation=notation)
        if len(cells) > 1 and not columns and (reason := why_commas_are_unclear(",".join(cells))):
            raise row.error(reason)
        if doubtful := [cell for cell in cells if numerals.has_two_readings(cell, notation)]:
            raise row.error(f"{doubtful[0]!r} {numerals.both_readings(doubtful[0])}")
        rows.append([numerals.whole_number(cell, notation) for cell in cells])
        if None in rows[-1] or len(cells) != len(table[0]):
            raise row.error(f"it is not {len(table[0])} whole numbers")
    # One long row is a list of indices.
    return np.array(rows).T if len(rows) == 1 and len(rows[0]) > 2 else np.array(rows)


def _unwrapped(line: CsvLine) -> CsvLine:
    """Turn a row that holds a printed value, such as `(3, 4)` or `tensor(3)`, into plain cells."""
    printed = [cell for cell in line.cells if cell.strip()]
    if len(printed) == 1 and "(" in printed[0] and lists.is_list_of_ids(printed[0]):
        return CsvLine(line.number, lists.parts(printed[0]))
    return CsvLine(line.number, [lists.lone(cell) for cell in line.cells])
