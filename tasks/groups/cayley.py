"""Reading a group from a user's Cayley table."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from interp import limits
from interp.errors import UsageError
from interp.tasks.groups.group import Group
from interp.text.delimited import CsvLine
from interp.text.grids import read_grids
from interp.text.numerals import whole_number


def read_group(path: Path) -> Group:
    """Read a group from a file whose row a and column b hold the product a b.

    The entries count from 0 or from 1, or are the names in a header row. The table may have a
    title, a header and a column of row labels. Names may hold delimiters, so the file is split in
    whichever way gives a group.
    """
    refusals = []
    for grid in read_grids(path):
        try:
            return _group(grid, path)
        except UsageError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _group(grid: list[CsvLine], path: Path) -> Group:
    lines = [CsvLine(line.number, _trimmed(line.cells)) for line in grid]
    width = len(lines[-1].cells) if lines else 0
    limits.check("The group's order", width - 1, limits.GROUP_ORDER)
    lines = list(itertools.dropwhile(lambda line: len(line.cells) < max(2, width - 1), lines))
    if not lines:
        raise UsageError(f"{path} holds no table of two or more elements.")
    labelled = _has_row_labels(lines)
    order = width - labelled
    header = lines.pop(0).cells[-order:] if len(lines) == order + 1 else None
    for line in lines:
        if len(line.cells) != width:
            raise UsageError(
                f"{path}, row {line.number}: it has {len(line.cells)} cells, not {width}."
            )
    if len(lines) != order:
        raise UsageError(
            f"{path} has {len(lines)} rows of {order} products; a group's table is square."
        )
    entries = {cell for line in lines for cell in line.cells[labelled:]}
    labels = [line.cells[0] for line in lines] if labelled else header
    index = _numbering(entries, order, [own for own in (labels, header) if own])
    for line in lines:
        if strange := [cell for cell in line.cells[labelled:] if cell not in index]:
            raise UsageError(
                f"{path}, row {line.number}: {strange[0]!r} is none of the {order} elements, "
                "so this is not a group."
            )
    table = np.array([[index[cell] for cell in line.cells[labelled:]] for line in lines])
    # Labels say which element each row and column belongs to, in whatever order they appear.
    rows, columns = (
        np.argsort([index[name] for name in own]) if own and set(own) == entries else slice(None)
        for own in (labels, header or labels)
    )
    return Group(table[rows][:, columns], path.name)


def _numbering(entries: set[str], order: int, headings: list[list[str]]) -> dict[str, int]:
    """Map each entry to its element, by counting from 0 or from 1, or by its place in a heading."""
    counted = [[str(first + i) for i in range(order)] for first in (0, 1)]
    names = next((own for own in (*counted, *headings) if set(own) == entries), counted[0])
    return {name: element for element, name in enumerate(names)}


def _has_row_labels(lines: list[CsvLine]) -> bool:
    """Return whether the first column holds row labels.

    A group's row holds each element once, so a first cell that appears again in its row is a label.
    One row may lack the repeat, as the last does if labels count from 1 and elements from 0.
    """
    repeats = [line.cells[0] in line.cells[1:] for line in lines[1:]]
    return len(lines) + 1 == len(lines[-1].cells) or sum(repeats) >= max(1, len(repeats) - 1)


def _trimmed(cells: list[str]) -> list[str]:
    plain = [cell.strip() if (n := whole_number(cell)) is None else str(n) for cell in cells]
    while plain and not plain[-1]:
        plain.pop()
    return plain
