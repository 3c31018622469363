"""What the interventions that have begun ask of training."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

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


@dataclass
class Regime:
    """How training proceeds until the next intervention."""

    lr: float
    amsgrad: bool
    frozen: Tensor
    zeroed: Tensor
    closed_loop: bool = False
    factors: list[tuple[int, float]] = field(default_factory=list)
    """Groups of examples, each with a factor on its loss."""
    projected: int | None = None
    """The group whose gradient may not oppose the others'."""

    def importance(self, examples: Batch) -> Tensor:
        """Each example's weight in the loss."""
        weights = (
            torch.ones(len(examples)) if examples.weights is None else examples.weights.float()
        )
        for group, factor in self.factors:
            weights = weights * torch.where(members(examples, group), factor, 1.0)
        return weights


def members(examples: Batch, group: int) -> Tensor:
    assert examples.groups is not None
    return examples.groups == group


def regime(
    train: Training, spec: ModelSpec, data: Dataset, begun: Iterable[Intervention]
) -> Regime:
    nothing = components.mask(spec, [])
    now = Regime(train.lr, train.amsgrad, frozen=nothing, zeroed=nothing.clone())
    for change in begun:
        now.frozen |= components.mask(spec, change.freeze)
        if change.pin is not None:
            ends = ["E", "U"] if spec.kind == "transformer" else ["U"]
            now.frozen |= components.mask(spec, [*ends, *(f"L{i}" for i in range(change.pin))])
        if change.remove_layer is not None:
            # Written into the weights, so that each checkpoint is the whole model.
            outputs = [Site(kind, change.remove_layer) for kind in ("attn", "mlp")]
            now.zeroed |= components.output_weights_mask(spec, outputs[: 1 + bool(spec.d_mlp)])
            now.frozen |= components.mask(spec, [f"L{change.remove_layer}"])
        now.factors += [(_index(data, group), factor) for group, factor in change.reweight.items()]
        if change.project is not None:
            now.projected = _index(data, change.project)
        now.lr = change.lr or now.lr
        now.amsgrad |= change.amsgrad
        now.closed_loop |= change.closed_loop
    return now


def _index(data: Dataset, group: str) -> int:
    index = data.groups.index(one_of("group", group, data.groups))
    if data.splits["train"].groups is None:
        raise UsageError(f"The task names the group {group}, but puts no training example in it.")
    return index


def check_intervention(change: Intervention, spec: ModelSpec, data: Dataset) -> None:
    """Refuse now what would fail, or could never begin, in the middle of training."""
    if change.remove_layer is not None and spec.kind == "mlp":
        raise UsageError("An MLP has no residual stream, so intervention.remove_layer can't apply.")
    for key, past in (("remove_layer", spec.layers), ("pin", spec.layers + 1)):
        if (value := getattr(change, key)) is not None and value >= past:
            raise UsageError(f"intervention.{key} is {value}, but model.layers is {spec.layers}.")
    if change.at == "saturation" and "adversarial" not in data.splits:
        raise UsageError("This task has no shortcut, so intervention.at can't be saturation.")
    for name in set(change.freeze) & set(FOUND_BY_ANALYSIS):
        kind = "shortcut" if name == "shortcut-heads" else "rule"
        if spec.kind == "mlp" or not data.kinds_of(kind):
            raise UsageError(f"Finding {name} needs a transformer, and a task with {kind} pairs.")
    for clamp in map(Clamp.parse, change.clamp):
        _check_clamp(clamp, spec, data)
    named = tuple(name for name in change.freeze if name not in FOUND_BY_ANALYSIS)
    regime(Training(), spec, data, [change.model_copy(update={"freeze": named})])


def _check_clamp(clamp: Clamp, spec: ModelSpec, data: Dataset) -> None:
    clamp.site.check(ModelShape.of(spec))
    if clamp.value in TOKEN_DEPENDENT_ROLES and data.has_vectors:
        raise UsageError(f"The clamp {clamp} compares tokens, and this task's inputs are vectors.")
    # Pairs are scored at only some of the answers, so they would meet another model.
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
