"""Our own implementation of a transformer or MLP, in plain PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.models.edits import Edit
from interp.models.forward.editor import ClampLike, Editor
from interp.models.forward.loop import Trace, forward
from interp.models.forward.parts import Parts
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.weights.parametrisation import Parametrisation


@dataclass(frozen=True, repr=False)
class Network(Parts):
    """A model's spec and weights, with a forward pass differentiable in the weights and edits."""

    clamps: tuple[ClampLike, ...] = ()
    """Edits that were in force during training, and that every pass applies."""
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
        """Return the network on `device`.

        Weights made under `inference_mode` are copied, so that autograd accepts them.
        """
        moved = {name: w.to(device, copy=w.is_inference()) for name, w in self.weights.items()}
        return replace(self, weights=moved)

    def flat_parameters(self) -> Float[Tensor, " parameter"]:
        """Return a copy of the model's own parameters as one vector, with tied ones only once."""
        return self.parametrisation.flatten(self.spec, self.weights)

    def with_parameters(self, flat: Float[Tensor, " parameter"]) -> Network:
        """Return this model with its parameters taken from `flat`, and differentiable in `flat`."""
        return replace(self, weights=self.parametrisation.weights(self.spec, flat))

    def trace(
        self,
        inputs: Tensor,
        positions: Int[Tensor, "batch scored"],
        edits: Iterable[Edit] = (),
        keep: Iterable[Site] = (),
        unedited: Trace | None = None,
    ) -> Trace:
        """Run `inputs`, which must be on this device, and return the trace.

        If `unedited` is an earlier pass of the same inputs, its activations are reused where
        possible.
        """
        return self.forward(Editor(self.shape, inputs, positions, [edits], keep), unedited)

    def forward(self, editor: Editor, unedited: Trace | None = None) -> Trace:
        """Run the editor's inputs with its edits, after adding this network's clamps to them."""
        editor.add_clamps(self.clamps)
        return forward(self, editor, None if self.clamps else unedited)

    def __call__(
        self, inputs: Tensor, positions: Int[Tensor, "batch scored"], edits: Iterable[Edit] = ()
    ) -> Float[Tensor, "batch scored output"]:
        return self.trace(inputs, positions, edits).logits

    @torch.no_grad()
    def predict(self, inputs: Tensor, positions: Tensor) -> Float[Tensor, "batch scored output"]:
        """Return the logits on the CPU, without gradients, running the examples in chunks."""
        size = self.shape.chunk(inputs.shape[1], positions.shape[1])
        chunks = zip(inputs.split(size), positions.split(size), strict=True)
        return torch.cat([self(x.to(self.device), at.to(self.device)).cpu() for x, at in chunks])
