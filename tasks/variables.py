"""A task's variables: steps of its rule, and what the answer would be if one were swapped."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.data import PADDING, Batch
from interp.tasks.sequence import labels
from interp.tasks.sequence.labels import Label, Row
from interp.tasks.sequence.mutation import Tokens


@dataclass(frozen=True)
class Variable:
    """One variable, on the examples of one batch."""

    values: Tensor
    """One for each example. Integers are classes."""
    answers: Callable[[Tensor, Tensor], Tensor]
    """Given the indices of some examples and of their sources: each example's answers if it had its
    source's value, as (pair, scored). NaN stands for an answer that is then undefined."""


def stored_variables(batch: Batch) -> dict[str, Variable]:
    """`shortcut` and `label`: the hypotheses that an example's last answer is that very value."""

    def answers(values: Tensor, base: Tensor, source: Tensor) -> Tensor:
        blank = torch.full(batch.targets[base].shape, torch.nan, dtype=torch.float64)
        return blank.scatter(1, batch.last_slot[base, None], values[source, None].double())

    found = {"shortcut": batch.features.get("shortcut"), "label": batch.answers}
    return {
        name: Variable(values, partial(answers, values))
        for name, values in found.items()
        if values is not None and values.shape == (len(batch),)
    }


def sequence_variables(
    batch: Batch,
    end: Tokens,
    label: Callable[[Tokens], Label],
    variables: Callable[[Tokens], Any],
    answer_with: Callable[[Tokens, str, Any], Label | None],
) -> dict[str, Variable]:
    """From a sequence task's functions of one input. `end` is what it adds to each."""
    rows = _rows(batch)
    inputs = [_input_of(row, end, label) for row in rows]
    found, slots = [*map(variables, inputs)], batch.positions.tolist()
    if not all(isinstance(one, dict) and one.keys() == found[0].keys() for one in found):
        raise UsageError("A task's `variables` must give a dictionary with the same keys for all.")

    def answers(
        name: str, base: Int[Tensor, " pair"], source: Int[Tensor, " pair"]
    ) -> Float[Tensor, "pair scored"]:
        table = []
        for one, other in zip(base.tolist(), source.tolist(), strict=True):
            given = answer_with(inputs[one], name, found[other][name])
            valid = (
                {} if given is None else _valid(labels.laid_out(inputs[one], given, end), rows[one])
            )
            table.append([valid.get(position, math.nan) for position in slots[one]])
        return torch.tensor(table, dtype=torch.float64).view(len(base), len(slots[0]))

    try:
        columns = {name: torch.tensor([one[name] for one in found]) for name in found[0]}
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"A task's variables must be numbers, unlike {found[0]!r:.80}.") from None
    return {name: Variable(values, partial(answers, name)) for name, values in columns.items()}


def _valid(swapped: Row, shown: Row) -> dict[int, int]:
    """The model is shown the true answers of a list, so those after a changed one mean nothing."""
    return {
        position: answer
        for position, answer in swapped.answers.items()
        if swapped.tokens[: position + 1] == shown.tokens[: position + 1]
    }


def _rows(batch: Batch) -> list[Row]:
    columns = (batch.inputs, batch.positions, batch.targets, batch.counted)
    return [
        Row(
            tuple(token for token in tokens if token != PADDING),
            {at: answer for at, answer, counts in zip(*scored, strict=True) if counts},
        )
        for tokens, *scored in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _input_of(row: Row, end: Tokens, label: Callable[[Tokens], Label]) -> Tokens:
    """The input that the task turns into this row. If its label is a list, that follows it."""
    failure = None
    for fed_back in dict.fromkeys((0, len(row.answers) - 1)):
        x = row.tokens[: len(row.tokens) - fed_back - len(end)]
        try:
            if labels.laid_out(x, label(x), end) == row:
                return x
        except Exception as error:
            failure = error
    raise UsageError(
        f"The task doesn't answer {row.tokens} with {list(row.answers.values())}, as the data "
        "does, so its variables don't apply. Has its code changed since the training?"
    ) from failure
