"""The optional parts of a sequence task's data: its own splits, its algorithms, and its names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from interp.errors import UsageError, warn
from interp.statistics.mixture import FEWEST_EXAMPLES
from interp.tasks.data import Dataset
from interp.tasks.sequence import answers
from interp.tasks.sequence.calls import GROUPS, CheckedCalls
from interp.tasks.sequence.drawing import as_tokens
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.splits import Splits

_OUR_SPLITS = ("train", "test", "iid", "checkpoint", *GROUPS)
_DRAWS_FOR_EACH = 50
"""A split of the task's own may take this many draws for each of its examples."""


def own_splits(
    calls: CheckedCalls, trained: set[Tokens], count: int, rng: np.random.Generator
) -> Splits:
    """Draw the splits that the task's `held_out_inputs` names.

    Each gets `count` distinct inputs that are not `trained`, or as many as can be found.
    """
    if not calls.task._overrides("held_out_inputs"):
        return {}
    found: dict[str, dict[Tokens, None]] = {}
    for _ in range(_DRAWS_FOR_EACH * count):
        given = calls.task.held_out_inputs(rng)
        if not (isinstance(given, Mapping) and all(map(_can_name_split, given))):
            raise UsageError(
                f"{calls.name}.held_out_inputs gave {given!r:.80}; it must give a dictionary from "
                "the names of splits to inputs. A name has only letters, digits and hyphens, and "
                f"isn't {', '.join(_OUR_SPLITS)}."
            )
        for name, x in given.items():
            own = found.setdefault(name, {})
            if x is not None and len(own) < count and (tokens := as_tokens(x)) not in trained:
                own[tokens] = None
        if all(len(own) == count for own in found.values()):
            break
    if empty := [name for name, own in found.items() if not own]:
        raise UsageError(
            f"{calls.name}.held_out_inputs drew no input for {empty[0]} that isn't trained on."
        )
    return {name: [calls.labelled(x) for x in own] for name, own in found.items()}


def _can_name_split(name: Any) -> bool:
    is_word = isinstance(name, str) and re.fullmatch(r"[^\W_]([^\W_]|-)*", name)
    return bool(is_word) and name not in _OUR_SPLITS


def with_algorithm_answers(data: Dataset, calls: CheckedCalls, rows: Splits) -> Dataset:
    """Add the algorithms' answers to the held-out splits, whose examples are `rows`."""
    if not calls.task._overrides("algorithms"):
        return data
    names: list[str] = []
    given = {
        split: answers.algorithms_on(calls, examples, names)
        for split, examples in rows.items()
        if split != "train"
    }
    warn_if_few(sum(len(data.splits[split]) for split in given), "a mixture of its algorithms")
    pooled = {name: [row for own in given.values() for row in own[name]] for name in names}
    sources = {name: f"The algorithm {name}" for name in names}
    # The model needs an output for every class that an algorithm gives, or it could not follow it.
    needed = (answers.classes_needed(pooled[name], sources[name]) for name in names)
    outputs = max(data.outputs, *needed)
    is_soft = {
        name: any(answers.is_list(one) for row in pooled[name] for one in row) for name in names
    }
    splits = dict(data.splits)
    for split, own in given.items():
        scored = splits[split].positions.shape[1]
        tensors = {
            name: answers.answer_tensor(own[name], scored, outputs, is_soft[name], sources[name])
            for name in names
        }
        splits[split] = replace(splits[split], algorithms=tensors)
    return replace(data, splits=splits, outputs=outputs)


def warn_if_few(held_out: int, figure: str) -> None:
    """Warn that `figure` can't be measured well, if there are too few held-out examples."""
    if held_out < FEWEST_EXAMPLES:
        warn(
            f"The task has only {held_out} held-out examples, which is too few for {figure}. Give "
            "it more possible inputs, or raise task.held_out."
        )


def with_names(data: Dataset, calls: CheckedCalls) -> Dataset:
    """Add the task's names for its tokens, positions and classes to the dataset's `facts`."""
    facts = dict(data.facts)
    for method in ("token_names", "position_names", "class_names"):
        if calls.task._overrides(method):
            names = getattr(calls.task, method)()
            if not (isinstance(names, str | range) or answers.is_list(names)):
                raise UsageError(f"{calls.name}.{method} gave {names!r:.80}; it must give a list.")
            facts[method] = [str(name) for name in names]
    return replace(data, facts=facts)
