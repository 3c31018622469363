"""Dividing a stream of a sequence task's inputs into its training and held-out splits.

A task without a shortcut has the splits `train` and `test`. A task with one has `train`,
`consistent`, `adversarial` and `iid`, where `iid` is drawn without regard to the shortcut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from interp.tasks.sequence.calls import GROUPS, CheckedCalls, LabelledInput
from interp.tasks.sequence.drawing import distinct, take
from interp.tasks.sequence.mutation import Tokens

Splits = dict[str, list[LabelledInput]]


def split_distinct(
    calls: CheckedCalls,
    inputs: Iterator[Tokens],
    examples: int,
    held_out: int,
    rng: np.random.Generator,
) -> Splits:
    """Return splits in which no input appears twice.

    `train` has `examples` inputs, and each other split has `held_out`.
    """
    stream = map(calls.labelled, distinct(inputs, calls.allows))
    free = _take_any(stream, "held-out", held_out)
    if free[0].shortcut is None:
        return {"train": _take_any(stream, "train", examples), "test": free}
    agreeing = round(calls.task.ratio * examples)
    drawn = _take_groups(stream, agreeing + held_out, examples - agreeing + held_out)
    train = [one for rows in drawn.values() for one in rows[held_out:]]
    held = {name: rows[:held_out] for name, rows in drawn.items()}
    return {"train": [train[i] for i in rng.permutation(examples)], **held, "iid": free}


def split_with_repeats(
    calls: CheckedCalls,
    inputs: Iterator[Tokens],
    examples: int,
    held_out: int,
    may_hold_out: Callable[[Tokens], bool],
    rng: np.random.Generator,
) -> Splits:
    """Return the splits of a task whose `sample` often draws the same input again.

    `train` is drawn first and keeps its repeats, so that it follows the distribution of `sample`.
    The other splits then take distinct inputs that `train` lacks, and that pass `may_hold_out`.
    """
    allowed = map(calls.labelled, filter(calls.allows, inputs))
    has_shortcut = next(allowed).shortcut is not None
    if has_shortcut:
        agreeing = round(calls.task.ratio * examples)
        groups = _take_groups(allowed, agreeing, examples - agreeing)
        train = [one for rows in groups.values() for one in rows]
    else:
        train = _take_any(allowed, "train", examples)
    train = [train[i] for i in rng.permutation(examples)]

    trained = {one.x for one in train}
    others = distinct(inputs, lambda x: x not in trained and calls.allows(x) and may_hold_out(x))
    unseen = map(calls.labelled, others)
    free = _take_any(unseen, "held-out", held_out)
    if not has_shortcut:
        return {"train": train, "test": free}
    return {"train": train, **_take_groups(unseen, held_out, held_out), "iid": free}


def _take_any(stream: Iterator[LabelledInput], name: str, count: int) -> list[LabelledInput]:
    """Take the next `count` examples. `name` describes them in the error if there are too few."""
    return take(stream, lambda one: name, {name: count})[name]


def _take_groups(stream: Iterator[LabelledInput], consistent: int, adversarial: int) -> Splits:
    wanted = {"consistent": consistent, "adversarial": adversarial}
    return take(stream, lambda one: GROUPS[one.group], wanted)
