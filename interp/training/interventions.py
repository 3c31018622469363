"""Checking interventions, and combining the active ones into their effect on training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from interp.config import Settings, merged
from interp.errors import UsageError, one_of
from interp.models.clamps import Clamp
from interp.models.roles import TOKEN_DEPENDENT_ROLES
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.models.spec import ModelSpec
from interp.models.weights import components
from interp.positions import from_the_start
from interp.tasks.data import Batch, Dataset
from interp.training.settings import Intervention, Training

FOUND_BY_ANALYSIS = ("shortcut-heads", "robust-heads")
"""Names in `intervention.freeze` that stand for heads which a probe finds at that step."""


@dataclass
class InterventionEffects:
    """The combined effect of the active interventions, until one begins or ends."""

    lr: float
    weight_decay: float
    amsgrad: bool
    frozen: Tensor
    """A mask over the flat weights, true for those that no longer change."""
    removed_layers: set[int] = field(default_factory=set)
    closed_loop: bool = False
    factors: list[tuple[int, float]] = field(default_factory=list)
    """Pairs of the index of a group of examples, and a factor on that group's loss."""
    projected: int | None = None
    """The index of a group whose gradient is projected so that it doesn't oppose the others'."""
    task: Settings = field(default_factory=dict)
    """The settings of the task that differ for the training data."""
    dropped_groups: list[int] = field(default_factory=list)
    dropped_indices: list[int] = field(default_factory=list)

    def importance(self, examples: Batch) -> Tensor:
        """Return each example's weight in the loss."""
        weights = (
            torch.ones(len(examples)) if examples.weights is None else examples.weights.float()
        )
        for group, factor in self.factors:
            weights = weights * torch.where(in_group(examples, group), factor, 1.0)
        return weights


def in_group(examples: Batch, group: int) -> Tensor:
    """Return a mask of the examples that belong to the group with this index."""
    assert examples.groups is not None
    return examples.groups == group


def combined_effects(
    train: Training, spec: ModelSpec, data: Dataset, begun: Iterable[Intervention]
) -> InterventionEffects:
    """Return the combined effect of the interventions that have `begun`, taken in order."""
    now = InterventionEffects(
        train.lr, train.weight_decay, train.amsgrad, components.mask(spec, [])
    )
    for change in begun:
        now.frozen |= components.mask(spec, change.freeze)
        if change.pin is not None:
            ends = ["E", "U"] if spec.kind == "transformer" else ["U"]
            now.frozen |= components.mask(spec, [*ends, *(f"L{i}" for i in range(change.pin))])
        if change.remove_layer is not None:
            now.removed_layers.add(change.remove_layer)
            now.frozen |= components.mask(spec, [f"L{change.remove_layer}"])
        now.factors += [
            (_group_index(data, group), factor) for group, factor in change.reweight.items()
        ]
        if change.project is not None:
            now.projected = _group_index(data, change.project)
        if isinstance(change.drop, str):
            now.dropped_groups.append(_group_index(data, change.drop))
        elif change.drop:
            now.dropped_indices += change.drop
        if change.weight_decay is not None:
            now.weight_decay = change.weight_decay
        now.task = merged(now.task, change.task)
        now.lr = change.lr or now.lr
        now.amsgrad |= change.amsgrad
        now.closed_loop |= change.closed_loop
    return now


def output_weights(spec: ModelSpec, layer: int) -> Tensor:
    """Return a mask of the flat weights through which a block writes to the residual stream.

    A layer is removed by zeroing these, so that its checkpoints need no extra edit.
    """
    outputs = [Site(kind, layer) for kind in ("attn", "mlp")]
    return components.output_weights_mask(spec, outputs[: 1 + bool(spec.d_mlp)])


def entries_before(begun: Iterable[Mapping[str, Any]], step: int) -> list[dict[str, Any]]:
    """Return a run's record of `begun` interventions as it stood just before `step`."""
    return [
        {key: value for key, value in entry.items() if key != "end" or value < step}
        for entry in begun
        if entry["step"] < step
    ]


def _group_index(data: Dataset, group: str) -> int:
    index = data.groups.index(one_of("group", group, data.groups))
    if data.splits["train"].groups is None:
        raise UsageError(f"The task names the group {group}, but puts no training example in it.")
    return index


def check_intervention(change: Intervention, spec: ModelSpec, data: Dataset) -> None:
    """Raise `UsageError` now for an intervention that would fail later, or could never begin."""
    if change.remove_layer is not None and spec.kind == "mlp":
        raise UsageError("An MLP has no residual stream, so intervention.remove_layer can't apply.")
    for key, past in (("remove_layer", spec.layers), ("pin", spec.layers + 1)):
        if (value := getattr(change, key)) is not None and value >= past:
            raise UsageError(f"intervention.{key} is {value}, but model.layers is {spec.layers}.")
    for key in ("at", "until"):
        if getattr(change, key) == "saturation" and "adversarial" not in data.splits:
            raise UsageError(
                f"This task has no shortcut, so intervention.{key} can't be saturation."
            )
    for name in set(change.freeze) & set(FOUND_BY_ANALYSIS):
        kind = "shortcut" if name == "shortcut-heads" else "rule"
        if spec.kind == "mlp" or not data.kinds_of(kind):
            raise UsageError(f"Finding {name} needs a transformer, and a task with {kind} pairs.")
    for clamp in map(Clamp.parse, change.clamp):
        _check_clamp(clamp, spec, data)
    named = tuple(name for name in change.freeze if name not in FOUND_BY_ANALYSIS)
    combined_effects(Training(), spec, data, [change.model_copy(update={"freeze": named})])


def _check_clamp(clamp: Clamp, spec: ModelSpec, data: Dataset) -> None:
    clamp.site.check(ModelShape.of(spec))
    if clamp.value in TOKEN_DEPENDENT_ROLES and data.has_vectors:
        raise UsageError(f"The clamp {clamp} compares tokens, and this task's inputs are vectors.")
    # Pairs are scored at only some of the answers, so the clamp would act differently on them.
    if clamp.site.positions == SCORED and any(b.has_several_answers for b in data.splits.values()):
        raise UsageError(
            f"The clamp {clamp} needs one answer an example, and this task has several. Name a "
            "position, or leave it out to clamp them all."
        )
    for batch in data.splits.values() if isinstance(clamp.site.positions, tuple) else ():
        asked = torch.tensor(clamp.site.positions).expand(len(batch), -1)
        if (
            not ((at := from_the_start(asked, batch.inputs)) >= 0).all()
            or (at >= batch.length).any()
        ):
            raise UsageError(f"Some of the task's inputs have no position for the clamp {clamp}.")
