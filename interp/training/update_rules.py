"""The built-in optimisers. Each turns an engine's flat gradient into a step on its flat weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from interp.models.spec import ModelSpec
from interp.training.orthogonal_steps import Orthogonaliser, hidden_matrices
from interp.training.settings import Training

OptimiserState = dict[str, Tensor]
"""All that an optimiser remembers between steps, as tensors that can be stored without pickling."""
_ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class StepSettings:
    """What the schedule and the interventions prescribe for one step."""

    step: int
    lr: float
    weight_decay: float
    frozen: Tensor | None
    """A mask of the weights that will be put back after the step, or None if there are none."""


class UpdateRule(Protocol):
    """Updates one flat buffer of weights in place."""

    @property
    def state(self) -> OptimiserState:
        """The state from which a new rule would continue to the same bits."""

    def step(self, gradient: Tensor, now: StepSettings) -> None: ...


@dataclass(frozen=True)
class LinearStep:
    """One step of a rule, written as a linear function of the gradients so far.

    ```
    moment = momentum * moment + intake * (gradient + l2 * weights)
    weights = (1 - shrink) * weights - rate * moment
    ```
    """

    momentum: float
    intake: float
    l2: float
    shrink: float
    rate: Tensor | float
    """The step size, which for Adam has the step's denominator in it and differs by weight."""
    follows_signs: bool = False
    """Whether this is Adam's first step, in which each weight moves by the learning rate in the
    direction of its gradient, however small that gradient is."""


@runtime_checkable
class LinearRule(Protocol):
    """A rule whose steps are sums over the examples, so that `influence` can split them."""

    @property
    def moment(self) -> Tensor:
        """The running sum of gradients that `LinearStep` describes."""

    def last_step(self, now: StepSettings) -> LinearStep:
        """Describe the step that the rule has just taken with the settings `now`."""


class Adam:
    """Adam, with AdamW's decoupled weight decay unless `train.optimiser` is `adam`.

    PyTorch's fused kernel is called directly, since `torch.optim` takes seconds to import the
    compiler. In `state`, `mean` and `square` are the two moments, `count` is the step, and `peak`
    is AMSGrad's largest second moment, if AMSGrad is on.
    """

    def __init__(
        self, spec: ModelSpec, weights: Tensor, train: Training, state: OptimiserState
    ) -> None:
        self._weights = weights
        self._train = train
        moments = {name: torch.zeros_like(weights) for name in ("mean", "square")}
        self.state = moments | {"count": torch.zeros((), device=weights.device)} | state
        # A NumPy view increments the count ten times faster, which matters for such short steps.
        count = self.state["count"]
        self._count = count.numpy() if count.is_cpu else count

    def use_amsgrad(self, is_on: bool) -> None:
        if not is_on:
            self.state.pop("peak", None)
        elif "peak" not in self.state:
            self.state["peak"] = self.state["square"].clone()

    def step(self, gradient: Tensor, now: StepSettings) -> None:
        state = self.state
        beta1, beta2 = self._train.betas
        peaks = [state["peak"]] if "peak" in state else []
        self._count += 1
        update = torch._fused_adam_ if self._train.optimiser == "adam" else torch._fused_adamw_
        update(
            [self._weights], [gradient], [state["mean"]], [state["square"]], peaks,
            [state["count"]], lr=now.lr, beta1=beta1, beta2=beta2, eps=_ADAM_EPSILON,
            weight_decay=now.weight_decay, amsgrad=bool(peaks), maximize=False,
        )  # fmt: skip

    @property
    def moment(self) -> Tensor:
        return self.state["mean"]

    def last_step(self, now: StepSettings) -> LinearStep:
        beta1, beta2 = self._train.betas
        count = float(self._count)
        square = self.state.get("peak", self.state["square"])
        denominator = (square / (1 - beta2**count)).sqrt() + _ADAM_EPSILON
        is_l2 = self._train.optimiser == "adam"
        return LinearStep(
            momentum=beta1,
            intake=1 - beta1,
            l2=now.weight_decay if is_l2 else 0,
            shrink=0 if is_l2 else now.lr * now.weight_decay,
            rate=now.lr / (1 - beta1**count) / denominator,
            follows_signs=count == 1,
        )


class Sgd:
    """`torch.optim.SGD` with momentum. Its weight decay is an L2 term in the gradient."""

    def __init__(
        self, spec: ModelSpec, weights: Tensor, train: Training, state: OptimiserState
    ) -> None:
        self._weights = weights
        self._momentum = momentum_of(train)
        self.state = {"velocity": torch.zeros_like(weights)} | state

    def step(self, gradient: Tensor, now: StepSettings) -> None:
        sgd(
            [self._weights], [gradient], [self.state["velocity"]], foreach=False, fused=False,
            lr=now.lr, momentum=self._momentum, weight_decay=now.weight_decay, dampening=0,
            nesterov=False, maximize=False,
        )  # fmt: skip

    @property
    def moment(self) -> Tensor:
        return self.state["velocity"]

    def last_step(self, now: StepSettings) -> LinearStep:
        return LinearStep(self._momentum, intake=1, l2=now.weight_decay, shrink=0, rate=now.lr)


class Muon:
    """The steps of `torch.optim.Muon` for the blocks' matrices, and AdamW's for all other weights.

    A layer's heads together are one matrix for each of Q, K, V and O. Muon's steps are scaled to
    the size of AdamW's (`match_rms_adamw`), so that one learning rate and one decay serve both.
    """

    def __init__(
        self, spec: ModelSpec, weights: Tensor, train: Training, state: OptimiserState
    ) -> None:
        self._momentum = momentum_of(train)
        self._matrices = hidden_matrices(spec, weights)
        self._is_for_adam = torch.ones_like(weights)
        for matrix in hidden_matrices(spec, self._is_for_adam):
            matrix.zero_()
        self._adam = Adam(spec, weights, train, state)
        self.state = self._adam.state
        self.state.setdefault("velocity", torch.zeros_like(weights))
        self._direction = torch.empty_like(weights)
        self._orthogonalise = Orthogonaliser(spec, self._direction)

    def step(self, gradient: Tensor, now: StepSettings) -> None:
        # Where its gradient is always zero, AdamW applies the weight decay and nothing else.
        self._adam.step(gradient * self._is_for_adam, now)
        # Orthogonalising mixes a matrix's entries, so a frozen head's gradient must stay out of it.
        free = gradient if now.frozen is None else gradient.masked_fill(now.frozen, 0)
        velocity = self.state["velocity"].lerp_(free, 1 - self._momentum)
        torch.lerp(free, velocity, self._momentum, out=self._direction)  # Nesterov's momentum
        self._orthogonalise()
        steps = zip(self._orthogonalise.results, self._orthogonalise.scales, strict=True)
        for matrix, (direction, scale) in zip(self._matrices, steps, strict=True):
            matrix.add_(direction, alpha=-now.lr * scale)


@dataclass(frozen=True)
class BuiltInOptimiser:
    rule: Callable[[ModelSpec, Tensor, Training, OptimiserState], UpdateRule]
    """Makes the rule for a model's flat weights. Its state is empty at the start of training.

    A fork can keep its parent's state if both have the same rule.
    """
    momentum: float | None = None
    """The default of `train.momentum`, or None if the optimiser doesn't take that setting."""


OPTIMISERS = {
    "adamw": BuiltInOptimiser(Adam),
    "adam": BuiltInOptimiser(Adam),
    "sgd": BuiltInOptimiser(Sgd, momentum=0.9),
    "muon": BuiltInOptimiser(Muon, momentum=0.95),
}


def momentum_of(train: Training) -> float:
    """Return `train.momentum`, or the default of the built-in optimiser if that is not set."""
    default = OPTIMISERS[train.optimiser].momentum or 0.0
    return default if train.momentum is None else train.momentum
