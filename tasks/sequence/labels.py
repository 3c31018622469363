"""The three forms of a sequence task's label, and the rows that a model is given for them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.data import PADDING, Batch, Pairs, padded
from interp.tasks.sequence.mutation import Tokens

Label = int | Tokens | dict[int, int]
"""A class; classes that are written out after the input; or a class at each of some positions."""
_WHOLE = (int, Integral, np.bool_)


class Row(NamedTuple):
    tokens: Tokens
    answers: dict[int, int]
    """The class at each scored position, in order."""


def checked_label(given: Any, x: Tokens, source: str) -> Label:
    if isinstance(given, dict | Mapping):
        end, whole = len(x), all(isinstance(k, _WHOLE) for k in given)
        if whole and _are_classes(given.values()) and -end <= min(given) <= max(given) < end:
            label = dict(sorted((int(k) % end, int(value)) for k, value in given.items()))
            if len(label) == len(given):
                return label
    elif isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1):
        if _are_classes(given):
            return tuple(map(int, given))
    elif _are_classes([given]):
        return int(given)
    raise UsageError(
        f"{source} gave {given!r} for {x}; it must give a class: a whole number from 0. Several "
        "are a list, or a dictionary from positions in the input to classes."
    )


def _are_classes(values: Collection[Any]) -> bool:
    return len(values) > 0 and all(isinstance(one, _WHOLE) and int(one) >= 0 for one in values)


def fed_back(label: Label) -> Tokens:
    """The classes that are tokens too, since they are written out."""
    return label if isinstance(label, tuple) else ()


def laid_out(x: Tokens, label: Label, end: Tokens) -> Row:
    """In a list, each answer is given once the model has read the right ones before it."""
    if isinstance(label, dict):
        return Row(x + end, label)
    classes = label if isinstance(label, tuple) else (label,)
    return Row(x + end + classes[:-1], dict(enumerate(classes, len(x + end) - 1)))


def batch_of(rows: Sequence[Row], **rest: Any) -> Batch:
    positions = padded([list(row.answers) for row in rows])
    targets = padded([list(row.answers.values()) for row in rows])
    mask = None if (is_scored := positions != PADDING).all() else is_scored
    inputs = padded([row.tokens for row in rows])
    return Batch(inputs, targets.clamp(min=0), positions.clamp(min=0), mask=mask, **rest)


def contrasted(clean: Row, corrupt: Row) -> tuple[Row, Row] | None:
    """The two rows with only the answers in which they differ, if they make a pair."""
    both = [p for p, answer in clean.answers.items() if corrupt.answers.get(p, answer) != answer]
    if not both or len(clean.tokens) != len(corrupt.tokens):
        return None
    first, second = (Row(row.tokens, {p: row.answers[p] for p in both}) for row in (clean, corrupt))
    return first, second


def pairs_of(rows: Sequence[tuple[Row, Row]]) -> Pairs:
    clean, corrupt = (batch_of(side) for side in zip(*rows, strict=True))
    answer, wrong, positions = (
        t.squeeze(1) for t in (clean.targets, corrupt.targets, clean.positions)
    )
    return Pairs(clean.inputs, corrupt.inputs, answer, wrong, positions, clean.mask)


def token_rows(inputs: Tensor) -> set[Tokens]:
    """As `Row.tokens` has them."""
    return {tuple(token for token in row if token != PADDING) for row in inputs.tolist()}
