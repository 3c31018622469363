"""Adam on one flat buffer, with frozen elements, sharpness-aware steps and projection."""

from __future__ import annotations

import torch
from torch import Tensor

from interp.tasks.data import Batch
from interp.training.coroutine import GradientRequest, TrainingCoroutine, differentiated
from interp.training.engines import Engine
from interp.training.interventions import Regime, members
from interp.training.settings import Training


class Optimiser:
    """PyTorch's fused Adam, called directly: its class would import the compiler, for seconds."""

    def __init__(self, engine: Engine, train: Training, state: dict[str, Tensor] | None) -> None:
        self.engine, self.train = engine, train
        device = engine.weights.device
        fresh = {name: torch.zeros_like(engine.weights) for name in ("mean", "square")}
        self.state = {
            k: t.to(device) for k, t in (state or fresh | {"count": torch.zeros(())}).items()
        }
        # NumPy adds to the same memory in a tenth of the time, which shows in a step this short.
        count = self.state["count"]
        self._count = count.numpy() if count.is_cpu else count

    def adopt(self, regime: Regime) -> None:
        weights = self.engine.weights
        weights[regime.zeroed.to(weights.device)] = 0
        self.regime = regime
        self._frozen = regime.frozen.to(weights.device) if regime.frozen.any() else None
        self._pinned = weights.clone()
        if not regime.amsgrad:
            self.state.pop("peak", None)
        elif "peak" not in self.state:
            self.state["peak"] = self.state["square"].clone()

    def weigh(self, examples: Batch) -> None:
        """Work out what the regime asks of the examples that the engine trains on."""
        self._importance, self._apart = self.regime.importance(examples), None
        if self.regime.projected is not None:
            group = members(examples, self.regime.projected)
            self._apart = self._importance * ~group, self._importance * group

    def step(self, chosen: Tensor, lr: float) -> TrainingCoroutine[float]:
        """Learn from the `chosen` training examples, and return their loss."""
        engine, train, state = self.engine, self.train, self.state
        if train.sam:
            loss = yield from differentiated(GradientRequest(engine, chosen, self._importance))
            yield from self._differentiate_uphill(chosen)
        else:
            loss = yield from self._differentiate(chosen)
        peaks = [state["peak"]] if self.regime.amsgrad else []
        self._count += 1
        update = torch._fused_adamw_ if train.optimiser == "adamw" else torch._fused_adam_
        update(
            [engine.weights], [engine.gradient], [state["mean"]], [state["square"]], peaks,
            [state["count"]], lr=lr, beta1=train.betas[0], beta2=train.betas[1], eps=1e-8,
            weight_decay=train.weight_decay, amsgrad=self.regime.amsgrad, maximize=False,
        )  # fmt: skip
        if self._frozen is not None:
            # Putting the old values back holds them to the bit, against weight decay too.
            torch.where(self._frozen, self._pinned, engine.weights, out=engine.weights)
        return loss

    def _differentiate(self, chosen: Tensor) -> TrainingCoroutine[float]:
        """Leave the gradient to follow in the engine."""
        engine = self.engine
        if self._apart is None:
            return (yield from differentiated(GradientRequest(engine, chosen, self._importance)))
        loss = yield from differentiated(GradientRequest(engine, chosen, self._apart[0]))
        others = self._free_gradient().clone()
        loss += yield from differentiated(GradientRequest(engine, chosen, self._apart[1]))
        engine.gradient.copy_(others + without_conflict(self._free_gradient(), others))
        return loss

    def _differentiate_uphill(self, chosen: Tensor) -> TrainingCoroutine[None]:
        """The gradient at the worst point nearby (Foret et al., arXiv:2010.01412)."""
        weights, uphill = self.engine.weights, self._free_gradient()
        here = weights.clone()
        weights += self.train.sam * uphill / (uphill.norm() + 1e-12)
        yield from self._differentiate(chosen)
        weights.copy_(here)

    def _free_gradient(self) -> Tensor:
        gradient = self.engine.gradient
        return gradient if self._frozen is None else gradient.masked_fill(self._frozen, 0)


def without_conflict(gradient: Tensor, other: Tensor) -> Tensor:
    """Less its part against `other` (Yu et al., arXiv:2001.06782), and then as long as before.

    If it is wholly against it, only rounding is left to lengthen, and so nothing is.
    """
    own, theirs = gradient.cpu().double(), other.cpu().double()
    if not (overlap := own @ theirs) < 0:
        return gradient
    rest = own - overlap / (theirs @ theirs) * theirs
    kept = rest.norm() / own.norm()
    return (rest / kept if kept > 1e-5 else 0 * rest).to(gradient)
