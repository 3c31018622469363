"""One optimiser step: its gradient, with any SAM, projection and clipping, and frozen weights."""

from __future__ import annotations

import torch
from torch import Tensor

from interp.tasks.data import Batch
from interp.training.coroutine import GradientRequest, TrainingCoroutine, request_gradient
from interp.training.engines import Engine
from interp.training.interventions import InterventionEffects, in_group
from interp.training.settings import Training
from interp.training.update_rules import Adam, OptimiserState, StepSettings, UpdateRule


class Optimiser:
    """Gets each step's gradient from an engine, and has a `rule` update the engine's weights."""

    def __init__(self, engine: Engine, train: Training, rule: UpdateRule) -> None:
        self.engine = engine
        self.train = train
        self.rule = rule
        self.last_settings: StepSettings | None = None
        """The settings of the latest step."""
        self.last_clipping: Tensor | float = 1.0
        """The factor by which clipping scaled the latest step's gradient."""

    @property
    def state(self) -> OptimiserState:
        return self.rule.state

    def set_effects(self, effects: InterventionEffects) -> None:
        """Put the interventions' `effects` into force. Frozen weights keep their present values."""
        weights = self.engine.weights
        self.effects = effects
        self._frozen = effects.frozen.to(weights.device) if effects.frozen.any() else None
        self._frozen_values = weights.clone()
        if isinstance(self.rule, Adam):
            self.rule.use_amsgrad(effects.amsgrad)

    def weight_examples(self, examples: Batch) -> None:
        """Compute the loss weights of the examples that the engine trains on."""
        self._importance = self.effects.importance(examples)
        self._split_importance = None
        if self.effects.projected is not None:
            group = in_group(examples, self.effects.projected)
            self._split_importance = self._importance * ~group, self._importance * group

    def step(self, chosen: Tensor, step: int, lr: float) -> TrainingCoroutine[float]:
        """Take one step on the `chosen` training examples, and return their loss."""
        engine = self.engine
        train = self.train
        if train.sam:
            loss = yield from request_gradient(GradientRequest(engine, chosen, self._importance))
            yield from self._differentiate_uphill(chosen)
        else:
            loss = yield from self._differentiate(chosen)
        if train.clip:
            # This is the formula of `torch.nn.utils.clip_grad_norm_`.
            norm = self._unfrozen_gradient().norm()
            self.last_clipping = (train.clip / (norm + 1e-6)).clamp(max=1)
            engine.gradient.mul_(self.last_clipping)
        self.last_settings = StepSettings(step, lr, self.effects.weight_decay, self._frozen)
        self.rule.step(engine.gradient, self.last_settings)
        if self._frozen is not None:
            # Restoring frozen weights keeps them exact, even under weight decay.
            torch.where(self._frozen, self._frozen_values, engine.weights, out=engine.weights)
        return loss

    def _differentiate(self, chosen: Tensor) -> TrainingCoroutine[float]:
        """Put the gradient, after any projection, in `engine.gradient`, and return the loss."""
        engine = self.engine
        if self._split_importance is None:
            return (yield from request_gradient(GradientRequest(engine, chosen, self._importance)))
        loss = yield from request_gradient(
            GradientRequest(engine, chosen, self._split_importance[0])
        )
        others = self._unfrozen_gradient().clone()
        loss += yield from request_gradient(
            GradientRequest(engine, chosen, self._split_importance[1])
        )
        engine.gradient.copy_(others + without_conflict(self._unfrozen_gradient(), others))
        return loss

    def _differentiate_uphill(self, chosen: Tensor) -> TrainingCoroutine[None]:
        """Replace the gradient by that of sharpness-aware minimisation (arXiv:2010.01412).

        That is the gradient at a point `train.sam` away in the uphill direction.
        """
        weights = self.engine.weights
        uphill = self._unfrozen_gradient()
        here = weights.clone()
        weights += self.train.sam * uphill / (uphill.norm() + 1e-12)
        yield from self._differentiate(chosen)
        weights.copy_(here)

    def _unfrozen_gradient(self) -> Tensor:
        """Return the engine's gradient with the frozen weights' entries set to zero."""
        gradient = self.engine.gradient
        return gradient if self._frozen is None else gradient.masked_fill(self._frozen, 0)


def without_conflict(gradient: Tensor, other: Tensor) -> Tensor:
    """Project out the part of `gradient` that opposes `other`, and restore its norm.

    This is PCGrad's projection (Yu et al., arXiv:2001.06782). If the two are exactly opposed, only
    rounding error is left, and the result is zero.
    """
    own = gradient.cpu().double()
    theirs = other.cpu().double()
    if not (overlap := own @ theirs) < 0:
        return gradient
    rest = own - overlap / (theirs @ theirs) * theirs
    kept = rest.norm() / own.norm()
    return (rest / kept if kept > 1e-5 else 0 * rest).to(gradient)
