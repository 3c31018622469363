"""Converting state dicts between our names and shapes and those of other implementations."""

from __future__ import annotations

import re
from collections.abc import Mapping

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights


def is_buffer(name: str) -> bool:
    """Return whether an entry of a `HookedTransformer` state dict is a buffer, and not a weight."""
    return name.endswith((".mask", ".IGNORE", ".rotary_sin", ".rotary_cos"))


def rotary_tables(
    length: int, width: int, base: float, is_adjacent: bool
) -> Float[Tensor, "2 position dimension"]:
    """Return the buffers `rotary_sin` and `rotary_cos`, stacked.

    Both dimensions of a pair have the same angle.
    """
    periods = base ** (torch.arange(width // 2) / (width // 2))
    periods = periods.repeat_interleave(2) if is_adjacent else periods.repeat(2)
    angles = torch.arange(length)[:, None] / periods
    return torch.stack([angles.sin(), angles.cos()])


def hooked_buffers(spec: ModelSpec) -> Weights:
    """Return the buffers that a `HookedTransformer` needs to load a state dict strictly."""
    buffers = {
        "mask": torch.ones(spec.context, spec.context, dtype=torch.bool).tril(),
        "IGNORE": torch.tensor(-torch.inf),
    }
    if spec.rotary_width:
        buffers["rotary_sin"], buffers["rotary_cos"] = rotary_tables(
            spec.context, spec.rotary_width, spec.rotary_base, spec.rotary_pairs == "adjacent"
        )
    # Each layer gets a copy, since safetensors refuses tensors that share memory.
    layers = range(spec.layers)
    return {f"blocks.{i}.attn.{name}": t.clone() for i in layers for name, t in buffers.items()}


def from_hooked(tensors: Mapping[str, Tensor]) -> Weights:
    """Convert the names in a `HookedTransformer` state dict to ours.

    This drops the `_orig_mod.` that `torch.compile` adds, and the underscore in `_W_K` and the
    like, which marks shared keys and values.
    """
    return {re.sub(r"_orig_mod\.|(?<=attn\.)_(?=[Wb]_[KV]$)", "", k): t for k, t in tensors.items()}


def to_hooked(spec: ModelSpec, weights: Weights) -> Weights:
    """Convert our names to a `HookedTransformer`'s, which has `_W_K` and the like if shared."""
    if spec.key_heads == spec.heads:
        return dict(weights)
    return {re.sub(r"(?<=attn\.)(?=[Wb]_[KV]$)", "_", k): t for k, t in weights.items()}


def is_native(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether this is the state dict of a native TransformerLens 4 model."""
    return "blocks.0.attn.q.weight" in tensors


def from_native(tensors: Mapping[str, Tensor], heads: int) -> Weights:
    """Convert a native TransformerLens 4 state dict to our layout.

    Its matrices are those of `nn.Linear`, with all heads along one axis.
    """
    converted = {}
    d_head = len(tensors["blocks.0.attn.q.weight"]) // heads
    for name, tensor in tensors.items():
        module, _, kind = name.rpartition(".")
        parent, _, leaf = module.rpartition(".")
        is_bias = kind == "bias"
        if kind not in ("weight", "bias"):
            converted[name] = tensor
        elif module in ("embed", "pos_embed"):
            converted["embed.W_E" if module == "embed" else "pos_embed.W_pos"] = tensor
        elif re.fullmatch(r"ln\d|ln_final", leaf):
            converted[f"{module}.{kind[0]}"] = tensor
        elif module == "unembed":
            converted["unembed.b_U" if is_bias else "unembed.W_U"] = tensor.t()
        elif parent.endswith(".attn") and leaf in ("q", "k", "v", "o"):
            split = "(h e) -> h e" if is_bias else "(h e) d -> h d e"
            if leaf == "o":
                split = "" if is_bias else "d (h e) -> h e d"
            reshaped = rearrange(tensor, split, e=d_head) if split else tensor
            converted[f"{parent}.{'b' if is_bias else 'W'}_{leaf.upper()}"] = reshaped
        else:
            converted[f"{parent}.{'b' if is_bias else 'W'}_{leaf}"] = tensor.t()
    return converted


def is_two_embedding_mlp(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether these are the weights of Chughtai, Chan and Nanda's MLP for groups.

    That network computes relu([W_x[a], W_y[b]] W) W_U.
    """
    matrices = [tensors[name] for name in ("W_x", "W_y", "W", "W_U") if name in tensors]
    if len(tensors) != 4 or [matrix.ndim for matrix in matrices] != [2] * 4:
        return False
    left, right, hidden, _ = matrices
    return left.shape == right.shape and len(hidden) == 2 * left.shape[1]


def from_two_embedding_mlp(tensors: Mapping[str, Tensor]) -> Weights:
    """Convert Chughtai, Chan and Nanda's MLP for groups to our layout.

    Our MLPs read one-hot tokens, so each embedding is multiplied into its half of W.
    """
    left, right = tensors["W"].float().chunk(2)
    W_in = torch.cat([tensors["W_x"].float() @ left, tensors["W_y"].float() @ right])
    biases = {"blocks.0.mlp.b_in": torch.zeros(W_in.shape[1])}
    return {"blocks.0.mlp.W_in": W_in, "unembed.W_U": tensors["W_U"]} | biases


def rename_attn_blocks(tensors: Mapping[str, Tensor]) -> Weights:
    """Rename `attn_blocks`, as the early attention-only models call them, to `blocks`."""
    if any(name.startswith("blocks.") for name in tensors):
        return dict(tensors)
    return {re.sub(r"^attn_blocks\.", "blocks.", name): t for name, t in tensors.items()}


def is_early_grokking_layout(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether these weights have the early grokking repositories' layout, with a 2-D W_O."""
    return "blocks.0.attn.W_O" in tensors and tensors["blocks.0.attn.W_O"].ndim == 2


def from_early_grokking_layout(tensors: Mapping[str, Tensor]) -> Weights:
    """Convert the layout of the early grokking repositories to ours.

    It uses our names, but most of its matrices are transposed.
    """
    heads, _, d_model = tensors["blocks.0.attn.W_Q"].shape
    converted = {}
    for name, tensor in tensors.items():
        leaf = name.rpartition(".")[2]
        if leaf == "W_O":
            tensor = rearrange(tensor, "d (h e) -> h e d", h=heads)
        elif leaf in ("W_E", "W_Q", "W_K", "W_V", "W_in", "W_out"):
            tensor = tensor.mT
        elif leaf == "W_U" and tensor.shape[0] != d_model:
            tensor = tensor.T
        converted[re.sub(r"\.([wb])_ln$", r".\1", name)] = tensor
    return converted
