"""A sequence task's intermediate variables, from its `variables` and `answer_with` methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.data import PADDING, Batch
from interp.tasks.sequence import labels
from interp.tasks.sequence.labels import Label, TokenRow
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.variables import Variable


def sequence_variables(
    batch: Batch,
    end: Tokens,
    label: Callable[[Tokens], Label],
    variables: Callable[[Tokens], Any],
    answer_with: Callable[[Tokens, str, Any], Label | None],
) -> dict[str, Variable]:
    """Build a sequence task's variables on `batch`, from its functions of one input.

    `end` holds the read-out tokens that the task appends to each input.
    """
    rows = _rows(batch)
    inputs = [_input_of(row, end, label) for row in rows]
    found = [*map(variables, inputs)]
    slots = batch.positions.tolist()
    if not all(isinstance(one, dict) and one.keys() == found[0].keys() for one in found):
        raise UsageError("A task's `variables` must give a dictionary with the same keys for all.")

    def answers(
        name: str, base: Int[Tensor, " pair"], source: Int[Tensor, " pair"]
    ) -> Float[Tensor, "pair scored"]:
        table = []
        for one, other in zip(base.tolist(), source.tolist(), strict=True):
            given = answer_with(inputs[one], name, found[other][name])
            valid = (
                {}
                if given is None
                else _reachable_answers(labels.laid_out(inputs[one], given, end), rows[one])
            )
            table.append([valid.get(position, math.nan) for position in slots[one]])
        return torch.tensor(table, dtype=torch.float64).view(len(base), len(slots[0]))

    try:
        columns = {name: torch.tensor([one[name] for one in found]) for name in found[0]}
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"A task's variables must be numbers, unlike {found[0]!r:.80}.") from None
    return {name: Variable(values, partial(answers, name)) for name, values in columns.items()}


def _reachable_answers(swapped: TokenRow, shown: TokenRow) -> dict[int, int]:
    """Return the answers of `swapped` that the model can give when it reads `shown`.

    A list is teacher-forced with its true classes, so the answers after a changed one are
    undefined.
    """
    return {
        position: answer
        for position, answer in swapped.answers.items()
        if swapped.tokens[: position + 1] == shown.tokens[: position + 1]
    }


def _rows(batch: Batch) -> list[TokenRow]:
    columns = (batch.inputs, batch.positions, batch.targets, batch.counted)
    return [
        TokenRow(
            tuple(token for token in tokens if token != PADDING),
            {at: answer for at, answer, counts in zip(*scored, strict=True) if counts},
        )
        for tokens, *scored in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _input_of(row: TokenRow, end: Tokens, label: Callable[[Tokens], Label]) -> Tokens:
    """Recover the task's input from a row, without its read-out and teacher-forced tokens."""
    failure = None
    for forced in dict.fromkeys((0, len(row.answers) - 1)):
        x = row.tokens[: len(row.tokens) - forced - len(end)]
        try:
            if labels.laid_out(x, label(x), end) == row:
                return x
        except Exception as error:
            failure = error
    raise UsageError(
        f"The task doesn't answer {row.tokens} with {list(row.answers.values())}, as the data "
        "does, so its variables don't apply. Has its code changed since the training?"
    ) from failure
