"""The tables of `influence`, which show one attribution by example, group, component or step."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import torch
from torch import Tensor

from interp.analysis.rows import optional
from interp.models.spec import ModelSpec
from interp.models.weights import components
from interp.studies.influence.attribution import Attribution
from interp.studies.influence.grouping import Grouping, grouping_by
from interp.tasks.data import PADDING, Dataset
from interp.text.column import Column


@dataclass(frozen=True)
class Stretch:
    """The columns that say which steps of training a row is about."""

    from_step: int
    """The first step of the stretch of training that is scored."""
    step: int
    """The last step of the stretch of training that is scored."""


@dataclass(frozen=True)
class ExampleRow:
    """By default, a row is about one training example. The highest score comes first."""

    stretch: Stretch
    example: int
    """The example's index in the training split, from 0."""
    score: Annotated[float, Column(main=True, ranks=True)]
    """How much of the change in the target, which is the figure named below, is credited to this
    training example. A positive score means that the example improved the target."""
    group: str | None = optional()
    """The group in which the task puts this example, such as `adversarial` or `consistent`."""
    label: int | float | str | None = None
    """The answer, or the answers, that the example was trained to give."""
    tokens: str | None = optional()
    """The example's input tokens. The token that the task appends to ask for the answer is not
    shown."""
    batches: Annotated[int, Column(spare=True)] = 0
    """How many of these steps' batches contained the example."""


@dataclass(frozen=True)
class GroupRow:
    """With `--by group`, `label` or a feature, a row is about the examples of one group."""

    stretch: Stretch
    by: str
    """What the examples are grouped by."""
    group: str
    """The group's name, or the value that its examples have."""
    score: Annotated[float, Column(main=True)]
    """The sum of the scores of the group's examples. A positive score means that they helped."""
    share: float
    """The share of all the examples in these steps' batches that belong to this group."""
    top: float | None = optional()
    """The share of the highest-scoring examples (5% of all, or `--top`) that are in this group."""
    bottom: float | None = optional()
    """The share of the lowest-scoring examples (5% of all, or `--top`) that are in this group."""


@dataclass(frozen=True)
class StepRow:
    """With `--by step`, a row is about one group in one stretch of steps."""

    stretch: Stretch
    by: str
    """What the examples are grouped by."""
    group: str
    """The group's name, or the value that its examples have."""
    score: Annotated[float, Column(main=True)]
    """The sum of the scores of the group's examples in the batches of this stretch."""
    running: float
    """The sum of the group's scores up to the end of this stretch. A batch's score includes what
    its momentum does in later steps, so this sum moves a little earlier than the target does."""
    weight_decay: float
    """How much weight decay improved the target during this stretch."""
    target: float
    """The value of the target, which is the figure named below, at the end of this stretch."""


@dataclass(frozen=True)
class ComponentRow:
    """With `--by component`, a row is about the change that came through some of the weights."""

    stretch: Stretch
    component: str
    """A part of the model's weights. Heads have their own rows, so a row such as `attn0` has only
    the layer's other attention weights, such as those of its LayerNorm."""
    score: Annotated[float, Column(main=True)]
    """How much the training examples improved the target by changing these weights."""
    weight_decay: float
    """How much weight decay improved the target by changing these weights."""
    total: float
    """The whole change in the target that came from moving these weights. Besides `score` and
    `weight decay`, it includes the momentum that the optimiser began with, and Adam's very first
    step, which is not split among the examples."""


@dataclass(frozen=True)
class PartRow:
    """With `--by part`, a row is about one of the parts that add up to the target's change."""

    stretch: Stretch
    part: str
    """The cause of this part of the target's change. `earlier steps` is the momentum that the
    optimiser already had at the start, `first step` is Adam's very first step, and `left over` is
    the change that no cause accounts for."""
    score: Annotated[float, Column(main=True)]
    """How much this cause improved the target. The scores add up to the target's whole change."""
    share: float | None
    """`score` divided by the target's whole change."""


def ranked_examples(found: Attribution) -> Tensor:
    """Return the indices of the examples that were trained on, from the highest score down."""
    order = found.by_example.argsort(descending=True, stable=True)
    return order[found.uses[order] > 0]


def example_rows(found: Attribution, data: Dataset) -> list[ExampleRow]:
    train = data.splits["train"]
    groups = grouping_by("group", data)
    members = groups.of(train).tolist()
    has_groups = len(groups.names) > 1
    inputs = None if data.has_vectors else train.inputs.tolist()
    answers = [
        [answer for answer, counts in zip(*own, strict=True) if counts]
        for own in zip(train.targets.tolist(), train.counted.tolist(), strict=True)
    ]
    scores = found.by_example.tolist()
    uses = found.uses.long().tolist()
    stretch = Stretch(found.start, found.end)
    return [
        ExampleRow(
            stretch,
            example=index,
            score=scores[index],
            group=groups.names[members[index]] if has_groups else None,
            label=_label(answers[index], data),
            tokens=_tokens(inputs[index], data) if inputs else None,
            batches=uses[index],
        )
        for index in found.by_example.argsort(descending=True, stable=True).tolist()
    ]


def _tokens(row: list[int], data: Dataset) -> str:
    tokens = [token for token in row if token != PADDING]
    shown = tokens[:-1] if tokens[-1] == data.readout_token else tokens
    return " ".join(data.name_of("token", token) or str(token) for token in shown)


def _label(answers: list[int] | list[float], data: Dataset) -> int | float | str:
    """Return an example's answers, by the task's names for its classes if it has any."""
    named = [
        one if isinstance(one, float) else data.name_of("class", one) or one for one in answers
    ]
    if not data.splits["train"].has_several_answers:
        return named[0]
    return " ".join(f"{one:g}" if isinstance(one, float) else str(one) for one in named)


def used_groups(found: Attribution, grouping: Grouping) -> dict[int, str]:
    """Return the names of the groups that had any example in a batch, by their indices."""
    return {index: name for index, name in enumerate(grouping.names) if found.uses_by_group[index]}


def group_rows(found: Attribution, grouping: Grouping, data: Dataset, size: int) -> list[GroupRow]:
    """Sum the scores by group. `size` is the number of examples in the top, and in the bottom."""
    ranked = grouping.of(data.splits["train"])[ranked_examples(found)]

    def share_in(members: Tensor, group: int) -> float | None:
        return float((members == group).double().mean()) if len(members) else None

    return [
        GroupRow(
            Stretch(found.start, found.end),
            grouping.key,
            name,
            score=float(found.by_step[:, index].sum()),
            share=float(found.uses_by_group[index] / found.uses_by_group.sum()),
            top=share_in(ranked[:size], index),
            bottom=share_in(ranked.flip(0)[:size], index),
        )
        for index, name in used_groups(found, grouping).items()
    ]


def step_rows(found: Attribution, grouping: Grouping, stretches: int) -> list[StepRow]:
    steps = found.end - found.start
    count = min(stretches, steps)
    edges = [steps * part // count for part in range(count + 1)]
    running = found.by_step.cumsum(0)
    return [
        StepRow(
            Stretch(found.start + first, found.start + last),
            grouping.key,
            name,
            score=float(found.by_step[first:last, index].sum()),
            running=float(running[last - 1, index]),
            weight_decay=float(found.decay_by_step[first:last].sum()),
            target=float(found.values[last]),
        )
        for first, last in pairwise(edges)
        for index, name in used_groups(found, grouping).items()
    ]


def component_rows(found: Attribution, spec: ModelSpec) -> list[ComponentRow]:
    rows = []
    for name, mask in _disjoint_components(spec).items():
        examples = float(found.examples_by_weight[mask].sum())
        decay = float(found.decay_by_weight[mask].sum())
        rest = float((found.earlier_by_weight + found.first_step_by_weight)[mask].sum())
        total = examples + decay + rest
        rows.append(ComponentRow(Stretch(found.start, found.end), name, examples, decay, total))
    return rows


def _disjoint_components(spec: ModelSpec) -> dict[str, Tensor]:
    """Return masks that hold each weight once. Keys that heads share count with their layer."""
    masks = {name: components.mask(spec, [name]) for name in components.parts(spec)}
    heads = [name for name in masks if "." in name]
    owners = sum((masks[name].short() for name in heads), torch.zeros(spec.parameters).short())
    of_one_head = owners == 1
    return {
        name: mask & (of_one_head if name in heads else ~of_one_head)
        for name, mask in masks.items()
    }


def part_rows(found: Attribution) -> list[PartRow]:
    stretch = Stretch(found.start, found.end)
    return [
        PartRow(
            stretch, name.replace("_", " "), size, size / found.change if found.change else None
        )
        for name, size in found.parts.items()
    ]
