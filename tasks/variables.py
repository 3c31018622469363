"""A task's intermediate variables, with the answers that interchanging their values should give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from interp.tasks.data import Batch


@dataclass(frozen=True)
class Variable:
    """One intermediate variable of a task's rule, on the examples of one batch."""

    values: Tensor
    """The variable's value in each example. Integers are classes."""
    answers: Callable[[Tensor, Tensor], Tensor]
    """A function of the indices of base examples and of their source examples.

    It returns the answers that each base would have with its source's value, as (pair, scored). An
    answer that would be undefined is NaN.
    """


def stored_variables(batch: Batch) -> dict[str, Variable]:
    """Return the variables that need no task code: `label`, and `shortcut` if the batch has it.

    Interchanging either should make the last answer equal to the source's value.
    """

    def answers(values: Tensor, base: Tensor, source: Tensor) -> Tensor:
        blank = torch.full(batch.targets[base].shape, torch.nan, dtype=torch.float64)
        return blank.scatter(1, batch.last_slot[base, None], values[source, None].double())

    found = {"shortcut": batch.features.get("shortcut"), "label": batch.answers}
    return {
        name: Variable(values, partial(answers, values))
        for name, values in found.items()
        if values is not None and values.shape == (len(batch),)
    }
