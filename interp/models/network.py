"""A model of our own, in plain PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.models.edits import Edit
from interp.models.forward.editor import Editor, LastingEdit
from interp.models.forward.loop import Trace, forward
from interp.models.forward.parts import Parts
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.weights.parametrisation import Parametrisation


@dataclass(frozen=True, repr=False)
class Network(Parts):
    """A spec with its weights. Its passes are differentiable, in the weights and in any edits."""

    clamps: tuple[LastingEdit, ...] = ()
    """Edits that training made part of the model. Every pass has them."""
    parametrisation: Parametrisation = field(default_factory=Parametrisation)
    """Which of the weights are the model's own parameters."""

    def __repr__(self) -> str:
        spec = self.spec
        return f"<Network: a {spec.layers}-layer {spec.kind} of {spec.parameters:,} parameters>"

    @cached_property
    def shape(self) -> ModelShape:
        return ModelShape.of(self.spec)

    @property
    def device(self) -> torch.device:
        return self.weights["unembed.W_U"].device

    def to(self, device: torch.device) -> Network:
        """Weights made under `inference_mode` are copied, so that autograd takes them."""
        moved = {name: w.to(device, copy=w.is_inference()) for name, w in self.weights.items()}
        return replace(self, weights=moved)

    def flat_parameters(self) -> Float[Tensor, " parameter"]:
        """A copy of the model's own parameters, each once."""
        return self.parametrisation.flatten(self.spec, self.weights)

    def with_parameters(self, flat: Float[Tensor, " parameter"]) -> Network:
        """The same model at other parameters. Its passes are differentiable in `flat`."""
        return replace(self, weights=self.parametrisation.weights(self.spec, flat))

    def trace(
        self,
        inputs: Tensor,
        positions: Int[Tensor, "batch scored"],
        edits: Iterable[Edit] = (),
        keep: Iterable[Site] = (),
        unedited: Trace | None = None,
    ) -> Trace:
        """One pass, of inputs on this device. It restarts within an `unedited` one, if given."""
        return self.forward(Editor(self.shape, inputs, positions, [edits], keep), unedited)

    def forward(self, editor: Editor, unedited: Trace | None = None) -> Trace:
        editor.hold(self.clamps)
        return forward(self, editor, None if self.clamps else unedited)

    def __call__(
        self, inputs: Tensor, positions: Int[Tensor, "batch scored"], edits: Iterable[Edit] = ()
    ) -> Float[Tensor, "batch scored output"]:
        return self.trace(inputs, positions, edits).logits

    @torch.no_grad()
    def predict(self, inputs: Tensor, positions: Tensor) -> Float[Tensor, "batch scored output"]:
        """The logits, on the CPU, for any number of examples."""
        size = self.shape.chunk(inputs.shape[1], positions.shape[1])
        chunks = zip(inputs.split(size), positions.split(size), strict=True)
        return torch.cat([self(x.to(self.device), at.to(self.device)).cpu() for x, at in chunks])
