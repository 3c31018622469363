"""Sorts training examples into groups: the task's own, or by their label or a feature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import NotApplicable, unknown
from interp.tasks.data import Batch, Dataset

_MOST_CLASSES = 256
_MOST_NUMBERS = 12
"""A feature that is a float is cut into ranges if it has more values than this."""
_RANGES = 8
_OTHER = "other"


@dataclass(frozen=True)
class Grouping:
    """A way to put each example into one of some named groups."""

    key: str
    """What the examples are grouped by: `group`, `label`, or the name of a feature."""
    names: list[str]
    of: Callable[[Batch], Int[Tensor, " example"]]
    """Gives the index in `names` of each example's group."""


def features_of(data: Dataset) -> list[str]:
    """Return the names of the features that give each training example one number."""
    return [name for name, values in data.splits["train"].features.items() if values.ndim == 1]


def grouping_by(key: str, data: Dataset) -> Grouping:
    """Return the grouping by `group`, `label` or a feature. A task without groups has one, `all`.

    The groups are those of the split `train`. Fresh data may have further values of a label or a
    feature, and those count as `other`.
    """
    train = data.splits["train"]
    if key == "group":
        if train.groups is None or not data.groups:
            return Grouping(key, ["all"], lambda batch: torch.zeros(len(batch), dtype=torch.long))
        return Grouping(key, list(data.groups), lambda batch: _required(batch.groups, key).long())
    if key == "label":
        by_number = _by_values(key, train, lambda batch: batch.answers)
        names = [data.name_of("class", int(n)) or n if n.isdigit() else n for n in by_number.names]
        # Two classes that share a name keep their numbers, so that their rows can be told apart.
        return replace(by_number, names=names) if len(set(names)) == len(names) else by_number
    if key not in features_of(data):
        known = ["example", "group", "label", "component", "step", "part", *features_of(data)]
        raise unknown("--by", key, dict.fromkeys(known))
    return _by_values(key, train, lambda batch: _required(batch.features.get(key), key))


def _required(values: Tensor | None, key: str) -> Tensor:
    if values is None:
        raise NotApplicable(
            f"The examples that the task draws during training have no {key!r}. Give --by label, "
            "or --by group if the task has groups."
        )
    return values


def _by_values(key: str, train: Batch, read: Callable[[Batch], Tensor]) -> Grouping:
    """Make a group of each value, or where there are many, of each of some equally full ranges."""
    values = read(train)
    distinct = values[~values.isnan()].double().unique()
    if len(distinct) <= (_MOST_NUMBERS if values.is_floating_point() else _MOST_CLASSES):

        def index_of_value(batch: Batch) -> Tensor:
            matches = read(batch).double()[:, None] == distinct
            # The last column stands for `other`, and is the first true one only if none matches.
            return torch.cat([matches, matches.new_ones(len(batch), 1)], 1).byte().argmax(1)

        names = [f"{value:.12g}" for value in distinct.tolist()]
        return Grouping(key, [*names, _OTHER], index_of_value)

    ordered = values[~values.isnan()].double().sort().values
    edges = ordered[torch.arange(1, _RANGES) * len(ordered) // _RANGES].unique()

    def index_of_range(batch: Batch) -> Tensor:
        own = read(batch).double().contiguous()
        return torch.bucketize(own, edges, right=True).where(~own.isnan(), len(edges) + 1)

    bounds = [f"{edge:g}" for edge in edges.tolist()]
    inner = [f"{low} to under {high}" for low, high in pairwise(bounds)]
    names = [f"under {bounds[0]}", *inner, f"{bounds[-1]} or more", _OTHER]
    return Grouping(key, names, index_of_range)
