"""Turns what a sequence task's `algorithms`, `distribution` and `features` return into tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp import limits
from interp.errors import UsageError
from interp.tasks.data import NO_ANSWER, Batch
from interp.tasks.sequence.calls import CheckedCalls, LabelledInput
from interp.tasks.sequence.mutation import Tokens

MOST_ALGORITHMS = 64
_ROUNDING = 1e-3
"""How far from 1 the sum of a list of probabilities may be."""


def is_list(given: Any) -> bool:
    return isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0


def by_position(given: Mapping[Any, Any], x: Tokens) -> dict[Any, Any]:
    """Return a dictionary whose negative positions are counted from the start of `x` instead."""
    return {at + len(x) if isinstance(at, Integral) and at < 0 else at: given[at] for at in given}


def checked_probabilities(given: Any, source: str) -> np.ndarray:
    """Return an array whose last axis holds probabilities, or raise `UsageError` if it doesn't."""
    try:
        values = np.asarray(given, dtype=np.float32)
    except (TypeError, ValueError):
        raise UsageError(
            f"{source} gave {given!r:.80}. Each answer needs a list of numbers, with one "
            "probability for every class."
        ) from None
    if not values.ndim or not values.size:
        raise UsageError(f"{source} gave {given!r:.80}, which is no list of probabilities.")
    sums = np.einsum("...c->...", values)
    if not (values.min() >= 0 and np.abs(sums - 1).max() <= _ROUNDING):
        wrong = values[~((values >= 0).all(-1) & (np.abs(sums - 1) <= _ROUNDING))][0]
        raise UsageError(
            f"{source} gave the probabilities {wrong.round(4).tolist()!r:.80}. They must not be "
            "negative, and must sum to 1."
        )
    return np.asarray(values / sums[..., None])


def algorithms_on(
    calls: CheckedCalls, examples: Sequence[LabelledInput], names: list[str]
) -> dict[str, list[list[Any]]]:
    """Return each algorithm's answers, as a list for each example with an entry for each answer.

    `names` are the algorithms that every input must have. If it is empty, it is filled in.
    """
    source = f"{calls.name}.algorithms"
    found: dict[str, list[list[Any]]] = {}
    for one in examples:
        given = calls.call("algorithms", one.x)
        if not (isinstance(given, Mapping) and given and all(map(_can_name_algorithm, given))):
            raise UsageError(
                f"{source} gave {given!r:.80}; it must give a dictionary from each algorithm's "
                "name to its answer. A name is text without a comma, and isn't `none`."
            )
        limits.check("The number of algorithms", len(given), MOST_ALGORITHMS)
        names += [] if names else given
        if set(given) != set(names):
            raise UsageError(
                f"{source} names {', '.join(given)} for {one.x}, and {', '.join(names)} for "
                "another input. It must name the same algorithms for all."
            )
        for name in names:
            answers = _one_for_each_answer(given[name], one, f"The algorithm {name}")
            found.setdefault(name, []).append(answers)
    return found


def _can_name_algorithm(name: Any) -> bool:
    return isinstance(name, str) and name.strip() not in ("", "none") and "," not in name


def _one_for_each_answer(given: Any, example: LabelledInput, source: str) -> list[Any]:
    """Split an answer that has the form of the example's label. None stands for no answer."""
    label = example.label
    if given is None:
        return []
    if isinstance(label, int) and not isinstance(given, Mapping):
        return [given]
    if isinstance(label, tuple) and is_list(given):
        return list(given)[: len(label)]
    if isinstance(label, dict) and isinstance(given, Mapping):
        answers = by_position(given, example.x)
        return [answers.get(position) for position in label]
    form = {int: "a class", tuple: "a list", dict: "a dictionary by position"}[type(label)]
    raise UsageError(
        f"{source} gave {given!r:.80} for {example.x}. Like the label, its answer must be {form}, "
        "with a list of probabilities allowed in a class's place."
    )


def classes_needed(answers: list[list[Any]], source: str) -> int:
    """Return how many classes an algorithm's answers need, and refuse any that is malformed."""
    needed = 0
    for answer in (one for row in answers for one in row if one is not None):
        if is_list(answer):
            needed = max(needed, len(answer))
        elif isinstance(answer, Integral | np.bool_) and int(answer) >= 0:
            needed = max(needed, int(answer) + 1)
        else:
            raise UsageError(
                f"{source} gave {answer!r:.80}. An answer is a class, which is a whole number from "
                "0, or a list with a probability for every class."
            )
    return needed


def answer_tensor(
    answers: list[list[Any]], scored: int, outputs: int, as_probabilities: bool, source: str
) -> Tensor:
    """Stack one algorithm's answers in the form of `Batch.algorithms`."""
    given = [
        (example, slot, answer)
        for example, row in enumerate(answers)
        for slot, answer in enumerate(row)
        if answer is not None
    ]
    where = [one[0] for one in given], [one[1] for one in given]
    if not as_probabilities:
        classes = np.full((len(answers), scored), NO_ANSWER)
        classes[where] = [int(one[2]) for one in given]
        return torch.from_numpy(classes)
    limits.check(
        "The number of probabilities", len(answers) * scored * outputs, limits.DATA_NUMBERS
    )
    rows = [one if is_list(one) else np.arange(outputs) == one for _, _, one in given]
    if short := [row for row in rows if len(row) != outputs]:
        raise UsageError(
            f"{source} gave {len(short[0])} probabilities, and the task has {outputs} classes. "
            "Give one for every class."
        )
    table = np.full((len(answers), scored, outputs), NO_ANSWER, np.float32)
    if rows:
        table[where] = checked_probabilities(rows, source)
    return torch.from_numpy(table)


def feature_columns(
    calls: CheckedCalls, examples: Sequence[LabelledInput], batch: Batch
) -> dict[str, Tensor]:
    """Return the task's features of `examples`, in the form of `Batch.features`."""
    rows = [calls.call("features", one.x) for one in examples]
    columns = {}
    for name, first in rows[0].items():
        try:
            values = [row[name] for row in rows]
            if isinstance(first, Mapping):
                values = _at_scored_positions(values, examples, batch)
            elif is_list(first):
                values = [[vector] for vector in values]
            columns[name] = torch.as_tensor(np.array(values))
        except (KeyError, TypeError, ValueError):
            raise UsageError(
                f"{calls.name}.features must give {name} in one form for all inputs: a number, a "
                "vector, or a dictionary that has either at every position with an answer. One "
                f"input has {first!r:.80}."
            ) from None
    return columns


def _at_scored_positions(
    values: list[Any], examples: Sequence[LabelledInput], batch: Batch
) -> list[list[Any]]:
    """List each example's values at its scored positions. Masked slots repeat the first one."""
    positions = batch.positions.where(batch.counted, batch.positions[:, :1]).tolist()
    known = (by_position(given, one.x) for given, one in zip(values, examples, strict=True))
    return [[own[at] for at in scored] for own, scored in zip(known, positions, strict=True)]
