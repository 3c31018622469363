"""The three forms of a sequence task's label, and how each is laid out as a row of a batch."""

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
"""An input's answer: one class, a list of classes that follows it, or a class by position."""
_WHOLE = (int, Integral, np.bool_)


class TokenRow(NamedTuple):
    """An example as the model sees it: all of its tokens, and its answers."""

    tokens: Tokens
    answers: dict[int, int]
    """The right class at each scored position, in order of position."""


def checked_label(given: Any, x: Tokens, source: str) -> Label:
    """Convert what the method `source` returned for `x` to a `Label`, or raise `UsageError`."""
    if type(given) is int and given >= 0:
        return given
    if isinstance(given, dict | Mapping):
        end = len(x)
        whole = all(isinstance(k, _WHOLE) for k in given)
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


def teacher_forced_tokens(label: Label) -> Tokens:
    """Return the classes of a list label, which are also tokens under teacher forcing."""
    return label if isinstance(label, tuple) else ()


def laid_out(x: Tokens, label: Label, end: Tokens) -> TokenRow:
    """Lay out input `x`, the read-out tokens `end`, and `label` as one row.

    A list is teacher-forced: each of its classes is predicted after the model has read the right
    ones before it.
    """
    if isinstance(label, dict):
        return TokenRow(x + end, label)
    classes = label if isinstance(label, tuple) else (label,)
    return TokenRow(x + end + classes[:-1], dict(enumerate(classes, len(x + end) - 1)))


def batch_of(rows: Sequence[TokenRow], **rest: Any) -> Batch:
    """Pad and stack rows into a batch. `rest` holds further fields of the `Batch`."""
    positions = padded([list(row.answers) for row in rows])
    targets = padded([list(row.answers.values()) for row in rows])
    mask = None if (is_scored := positions != PADDING).all() else is_scored
    inputs = padded([row.tokens for row in rows])
    return Batch(inputs, targets.clamp(min=0), positions.clamp(min=0), mask=mask, **rest)


def contrasted(clean: TokenRow, corrupt: TokenRow) -> tuple[TokenRow, TokenRow] | None:
    """Reduce two rows to the answers in which they differ, or return None if they make no pair."""
    both = [p for p, answer in clean.answers.items() if corrupt.answers.get(p, answer) != answer]
    if not both or len(clean.tokens) != len(corrupt.tokens):
        return None
    first, second = (
        TokenRow(row.tokens, {p: row.answers[p] for p in both}) for row in (clean, corrupt)
    )
    return first, second


def pairs_of(rows: Sequence[tuple[TokenRow, TokenRow]]) -> Pairs:
    """Stack (clean, corrupt) rows into `Pairs`."""
    clean, corrupt = (batch_of(side) for side in zip(*rows, strict=True))
    answer, wrong, positions = (
        t.squeeze(1) for t in (clean.targets, corrupt.targets, clean.positions)
    )
    return Pairs(clean.inputs, corrupt.inputs, answer, wrong, positions, clean.mask)


def token_rows(inputs: Tensor) -> set[Tokens]:
    """Return the set of inputs, each as a tuple of tokens without padding."""
    return {tuple(token for token in row if token != PADDING) for row in inputs.tolist()}
