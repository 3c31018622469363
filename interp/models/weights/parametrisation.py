"""Which of a spec's tensors are a model's own parameters.

Our forward pass has a bias after every matrix, and a separate unembedding. A model from elsewhere
may lack some biases, and may use one tensor in two places. Norms, gradients, Hessians and weight
noise are over the parameters that the model has, each counted once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from interp.errors import DamagedFile, NotApplicable
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights, views


@dataclass(frozen=True)
class Parametrisation:
    """Records which biases a model lacks, and which of its tensors are tied.

    By default, every tensor of the spec is a separate parameter.
    """

    absent: tuple[str, ...] = ()
    """The biases that the model lacks. They are always zero."""
    tied: Mapping[str, str] = field(default_factory=dict)
    """A map from each tensor that reuses a parameter to the name of that parameter's first use."""
    why_unknown: str | None = None
    """If the model's parameters can't be identified among our tensors, the reason why."""

    @classmethod
    def from_record(cls, record: Any) -> Parametrisation:
        """Read back the `parameters` entry that `as_record` wrote."""
        try:
            return cls(tuple(record["absent"]), dict(record["tied"]), record["why_unknown"])
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFile(
                "The record of this model's parameters is damaged; import the model again."
            ) from error

    def as_record(self) -> dict[str, Any]:
        """Return the entry to add to a run's record. It is empty for the default."""
        return {} if self.is_default else {"parameters": asdict(self)}

    @property
    def is_default(self) -> bool:
        return not (self.absent or self.tied or self.why_unknown)

    def shapes(self, spec: ModelSpec) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the model's own parameters, in the order of the flat vector."""
        if self.why_unknown:
            raise NotApplicable(
                f"This is measured over the model's own parameters, and {self.why_unknown}."
            )
        others = {*self.absent, *self.tied}
        return {name: shape for name, shape in spec.shapes().items() if name not in others}

    def flatten(self, spec: ModelSpec, weights: Weights) -> Shaped[Tensor, " parameter"]:
        """Concatenate the model's own parameters into one vector."""
        return torch.cat([weights[name].reshape(-1) for name in self.shapes(spec)])

    def weights(self, spec: ModelSpec, flat: Float[Tensor, " parameter"]) -> Weights:
        """Return every tensor of the spec, as a differentiable function of the vector `flat`."""
        shapes = self.shapes(spec)
        pieces = flat.split([math.prod(shape) for shape in shapes.values()])
        own = {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
        weights = {}
        for name, shape in spec.shapes().items():
            if name in self.tied:
                weights[name] = _reoriented(own[self.tied[name]], name, self.tied[name])
            else:
                weights[name] = own[name] if name in own else flat.new_zeros(shape)
        return weights

    def summed(self, spec: ModelSpec, flat: Tensor) -> Tensor:
        """Reduce a value for each of the spec's weights to one for each parameter, summing ties.

        This turns a gradient in the weights into the gradient in the parameters. For a mask, it
        selects each parameter that has a selected use.
        """
        if self.is_default:
            return flat
        tensors = views(spec, flat)
        for name, first in self.tied.items():
            tensors[first] = tensors[first] + _reoriented(tensors[name], name, first)
        return self.flatten(spec, tensors)


def find_ties(tensors: Weights, are_tied: Callable[[Tensor, Tensor], bool]) -> dict[str, str]:
    """Return a map from each tied tensor to the earlier tensor that it is tied to.

    `are_tied(a, b)` decides whether two tensors of the same shape are one parameter.
    """
    tied: dict[str, str] = {}
    for name, tensor in tensors.items():
        for first, other in tensors.items():
            if first == name:
                break
            turned = _reoriented(tensor, name, first)
            if first not in tied and turned.shape == other.shape and are_tied(turned, other):
                tied[name] = first
                break
    return tied


def share_memory(first: Tensor, second: Tensor) -> bool:
    return first.data_ptr() == second.data_ptr() and first.stride() == second.stride()


def _reoriented(tensor: Tensor, name: str, other: str) -> Tensor:
    """Transpose `tensor` if the tie is between the embedding and the unembedding."""
    return tensor.T if {name, other} == {"embed.W_E", "unembed.W_U"} else tensor
