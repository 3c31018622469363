"""A model's weights, as a `HookedTransformer` state dict or as one flat buffer."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from interp.errors import UsageError
from interp.models.spec import ModelSpec

Weights = dict[str, Tensor]


def is_matrix(name: str) -> bool:
    return ".W_" in name


def is_bias(name: str) -> bool:
    return ".b_" in name or name.endswith(".b")


def precision(tensor: Tensor) -> torch.dtype:
    """Return bfloat16 or float16 if that type holds all the values exactly, or else float32."""
    halves = (torch.bfloat16, torch.float16)
    return next(
        (k for k in halves if torch.equal(tensor.to(k).float(), tensor.float())), torch.float32
    )


def initial_weights(spec: ModelSpec, rng: np.random.Generator) -> Weights:
    """Draw a model's initial weights.

    We don't leave this to TransformerLens, so that a seed gives the same weights under every
    version.
    """
    shapes = spec.shapes()
    drawn = {}
    for name, shape in shapes.items():
        if name.endswith(".w"):
            drawn[name] = np.ones(shape)
        elif spec.init == "pytorch" and not name.endswith(".b"):
            matrix = shapes[name.replace(".b_", ".W_")]
            fan_in = math.prod(matrix[:-1]) if name.endswith("_O") else matrix[-2]
            drawn[name] = spec.init_scale * rng.uniform(-1, 1, shape) / math.sqrt(fan_in)
        elif is_matrix(name):
            shrink = math.sqrt(spec.d_model) if spec.init == "width" else 1
            drawn[name] = rng.normal(0, spec.init_scale / shrink, shape)
        else:
            drawn[name] = np.zeros(shape)
    return {name: torch.from_numpy(values).float() for name, values in drawn.items()}


def checked(spec: ModelSpec, tensors: Mapping[str, Tensor], source: object) -> Weights:
    """Return the tensors that `spec` needs, in its order and in float32.

    A missing or misshapen tensor is a `UsageError` that names `source`.
    """
    shapes = spec.shapes()
    for name, shape in shapes.items():
        if name not in tensors:
            raise UsageError(f"{source} has no tensor {name}, which this model needs.")
        if tuple(tensors[name].shape) != shape:
            found = tuple(tensors[name].shape)
            raise UsageError(f"{name} in {source} has shape {found}; this model needs {shape}.")
    return {name: tensors[name].detach().float() for name in shapes}


def flatten(spec: ModelSpec, weights: Mapping[str, Tensor]) -> Tensor:
    """Concatenate all weights into one vector, in the order of `spec.shapes()`."""
    return torch.cat([weights[name].reshape(-1) for name in spec.shapes()])


def views(spec: ModelSpec, flat: Tensor) -> Weights:
    """Split a flat buffer into a state dict of views, which share its memory and its gradient."""
    shapes = spec.shapes()
    pieces = flat.split([math.prod(shape) for shape in shapes.values()])
    return {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
