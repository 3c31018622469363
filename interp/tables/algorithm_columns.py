"""Reading the columns of a user's table that hold the answers of rival algorithms."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from interp import limits
from interp.errors import UsageError, unknown
from interp.tables.columns import ParsedTable
from interp.tasks.data import NO_ANSWER
from interp.text import lists
from interp.text.delimited import TableRow, column_key

if TYPE_CHECKING:
    from interp.tables.examples import InputFormat

_ROUNDING = 0.02
"""How far from 1 the sum of probabilities may be, since people type 0.33 for a third."""
Answers = list[int] | Tensor
"""One example's answers: a class for each, or probabilities as (answer, output)."""


def algorithm_answers(
    sheet: ParsedTable, name: str, counts: list[int], form: InputFormat
) -> list[Answers]:
    """Read the column `name` for each row of `sheet`, which must not be tokenized yet.

    `counts` gives each row's number of answers. A cell holds a class for each answer, or the
    probabilities of all classes for each in turn. A blank cell means that there is no answer.
    """
    column = column_key(name)
    renamed = {heading: ours for ours, heading in sheet.headings.items()}
    column = renamed.get(column, column)
    if column not in sheet.rows[0].cells:
        raise unknown("column", name, [key for key in sheet.rows[0].cells if key])
    if form.outputs == 1:
        raise UsageError("A regression has no distribution over answers to fit a mixture to.")
    found: list[Answers] = [[] for _ in counts]
    given = [index for index, row in enumerate(sheet.rows) if row.get(column)]
    for index in given:
        found[index] = _probabilities(sheet.rows[index], column, counts[index], form.outputs)
    named = [index for index in given if not len(found[index])]
    rows = _as_classes(replace(sheet, rows=[sheet.rows[i] for i in named]), column, form)
    for index, row in zip(named, rows, strict=True):
        items = lists.values(row, column, commas_separate=counts[index] > 1)
        if len(items) != counts[index]:
            raise row.error(
                f"{column} is {row.get(column)[:40]!r}. For each answer in this row, it needs one "
                f"class, or {form.outputs} probabilities"
            )
        found[index] = [
            int(form.answer(replace(row, cells={column: one}), column)) for one in items
        ]
    return found


def _probabilities(row: TableRow, column: str, count: int, outputs: int) -> Answers:
    """Return a cell's probabilities, or an empty list if it doesn't hold that many numbers."""
    if len(lists.parts(row.get(column))) < count * outputs:
        return []
    if (values := lists.reals(row, column, count * outputs)) is None:
        return []
    table = torch.tensor(values).view(count, outputs)
    if not ((table >= 0).all() and ((table.sum(1) - 1).abs() <= _ROUNDING).all()):
        raise row.error(
            f"{column} is {row.get(column)[:40]!r}; probabilities must not be negative, and must "
            "sum to 1"
        )
    return table / table.sum(1, keepdim=True)


def _as_classes(sheet: ParsedTable, column: str, form: InputFormat) -> list[TableRow]:
    """Return the rows, with any text in `column` tokenized as the column `answer` would be."""
    if form.tokenizer is None or not sheet.rows:
        return sheet.rows

    def as_answer(row: TableRow) -> TableRow:
        written = row.written | {"answer": row.written[column]} if row.written else {}
        quoted = [one for one in row.quoted if one != "answer"] + ["answer"] * (
            column in row.quoted
        )
        cells = row.cells | {"answer": row.cells[column]}
        return replace(row, cells=cells, written=written, quoted=tuple(quoted))

    headings = {name: sheet.headings[name] for name in sheet.inputs} | {"answer": column}
    try:
        tokenized = form.tokenized(ParsedTable(list(map(as_answer, sheet.rows)), headings))
    except UsageError as error:
        raise UsageError(f"In the column {column}, which is read as an answer: {error}") from None
    return [replace(row, cells={column: row.get("answer")}) for row in tokenized.rows]


def stacked(answers: list[Answers], is_soft: bool, scored: int, outputs: int) -> Tensor:
    """Stack examples' answers in the form of `Batch.algorithms`, as probabilities if `is_soft`."""
    shape = (len(answers), scored, *[outputs] * is_soft)
    limits.check("The number of probabilities", torch.Size(shape).numel(), limits.DATA_NUMBERS)
    table = torch.full(shape, NO_ANSWER, dtype=torch.float32 if is_soft else torch.int64)
    for row, own in zip(table, answers, strict=True):
        if isinstance(own, list):
            classes = torch.tensor(own, dtype=torch.int64)
            own = F.one_hot(classes, outputs) if is_soft else classes
        row[: len(own)] = own
    return table
