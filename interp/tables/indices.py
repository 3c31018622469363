"""Reading a list of training examples by their indices."""

from __future__ import annotations

from pathlib import Path

from interp.text.delimited import read_rows, with_notation

_COLUMN = "example"


def read_example_indices(path: Path) -> list[int]:
    """Return the whole numbers in the column `example` of a CSV file."""
    _, rows = read_rows(path, lambda keys: _COLUMN in keys, f"the column {_COLUMN}")
    indices = []
    for row in with_notation(rows, [_COLUMN]):
        if (index := row.integer(_COLUMN)) < 0:
            raise row.error(f"{_COLUMN} is {index}, but indices count from 0")
        indices.append(index)
    return indices
