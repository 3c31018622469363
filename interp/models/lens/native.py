"""Building our models as native TransformerLens 4 models, which lack some version 3 features.

A custom attention scale, weightless norms, and rotary pairs by halves are folded into the weights.
A parallel block and a gated MLP's biases are added by permanent hooks.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights

_BIAS_HOOKS = {"b_in": "mlp.hook_post", "b_out": "hook_mlp_out"}


def create_native_model(library: Any, config: dict[str, Any], spec: ModelSpec) -> Any:
    """Create a native model from the `HookedTransformerConfig` arguments `config`.

    Its weights are not ours until `Lens.load` is called.
    """
    config = {field: value for field, value in config.items() if field != "attn_scale"}
    config["normalization_type"] = (spec.norm or "").removesuffix("Pre") or None
    model = library.TransformerBridge.boot_native(library.TransformerBridgeConfig(**config))
    model.interp_biases = {}
    for layer, block in enumerate(model.blocks if spec.d_mlp else ()):
        if spec.parallel:
            _read_in_parallel(block)
        for bias, hook in _BIAS_HOOKS.items() if spec.gated else ():
            name = f"blocks.{layer}.mlp.{bias}"
            model.interp_biases[name] = torch.zeros(spec.shapes()[name], device=config["device"])
            adding = partial(_add, model.interp_biases[name])
            model.add_hook(f"blocks.{layer}.{hook}", adding, is_permanent=True)
    return model


def _add(bias: Tensor, activation: Tensor, hook: Any) -> Tensor:
    return activation + bias


def _read_in_parallel(block: Any) -> None:
    """Add hooks that give the block's MLP the same input as its attention."""
    latest: list[tuple[Any, ...]] = []
    block.ln1.register_forward_pre_hook(lambda module, given: latest.append(given))
    block.ln2.register_forward_pre_hook(lambda module, given: latest.pop())


def as_native(spec: ModelSpec, weights: Weights) -> Weights:
    """Return the weights with which a native model computes the same function as ours."""
    moved = dict(weights)
    width = spec.rotary_width if spec.rotary_pairs == "halves" else 0
    order = [
        *torch.arange(width).view(2, width // 2).T.flatten().tolist(),
        *range(width, spec.head_width),
    ]
    for name, tensor in weights.items():
        if name.endswith(("_Q", "_K")):
            factor = math.sqrt(spec.head_width) / spec.score_divisor if name[-1] == "Q" else 1
            moved[name] = factor * tensor[..., order]
    if spec.norm not in ("LNPre", "RMSPre"):
        return moved
    full = spec.model_copy(update={"norm": spec.norm.removesuffix("Pre")}).shapes()
    return {k: torch.full(shape, float(k.endswith(".w"))) for k, shape in full.items()} | moved


def from_native_gradients(spec: ModelSpec, gradients: Weights) -> Weights:
    """Convert gradients in a native model's weights to gradients in ours.

    `as_native` is affine, so autograd can carry them back through it from any point.
    """
    ours = {name: torch.zeros_like(gradients[name], requires_grad=True) for name in spec.shapes()}
    moved = as_native(spec, ours)
    total = sum((moved[name] * gradients[name]).sum() for name in ours)
    return dict(
        zip(ours, torch.autograd.grad(torch.as_tensor(total), [*ours.values()]), strict=True)
    )
