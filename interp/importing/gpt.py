"""Reading the checkpoints of nanoGPT and minGPT, whose blocks are GPT-2's.

Their tensors are those of `nn.Linear`, as in a native TransformerLens 4 model, so they only need
renaming. TransformerLens 3 has converters for both, but version 4 has none.
"""

from __future__ import annotations

import re

import torch

from interp.errors import UsageError
from interp.models.weights.state_dict import Weights

MARKER_TENSORS = ("transformer.wte.weight", "transformer.ln_f.weight", "tok_emb.weight")
"""Tensor names that mark such a checkpoint. minGPT used the last one before July 2022."""

PRESETS = {
    "gpt-nano": (3, 3), "gpt-micro": (4, 4), "gpt-mini": (6, 6), "gopher-44m": (8, 16),
    "openai-gpt": (12, 12), "gpt2": (12, 12), "gpt2-medium": (24, 16), "gpt2-large": (36, 20),
    "gpt2-xl": (48, 25),
}  # fmt: skip
"""The layers and heads of minGPT's `model_type`s. Its config.json may give only that name."""

_RENAMED = {
    r"^(transformer\.wte|tok_emb)\.": "embed.",
    r"^(transformer\.wpe\.weight|pos_emb)$": "pos_embed.weight",
    r"^(transformer\.)?ln_f\.": "ln_final.",
    r"^(lm_)?head\.": "unembed.",
    r"^transformer\.h\.": "blocks.",
    r"\.ln_(\d)\.": r".ln\1.",
    r"\.attn\.(q)uery\.|\.attn\.(k)ey\.|\.attn\.(v)alue\.": r".attn.\1\2\3.",
    r"\.attn\.(c_)?proj\.": ".attn.o.",
    r"\.mlp\.(c_fc|0)\.": ".mlp.in.",
    r"\.mlp\.(c_proj|2)\.": ".mlp.out.",
}
_MASKS = (".attn.bias", ".attn.masked_bias", ".attn.mask")


def is_gpt(tensors: Weights) -> bool:
    """Return whether the tensors are named like those of nanoGPT, minGPT or GPT-2."""
    return any(name in tensors for name in MARKER_TENSORS)


def as_native(tensors: Weights) -> Weights:
    """Return the tensors under the names of a native TransformerLens 4 model."""
    native: Weights = {}
    is_transposed = _is_transposed(tensors)
    for name, tensor in tensors.items():
        if name.endswith(_MASKS):
            _check_mask(name, tensor)
            continue
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        if is_transposed and name.startswith("blocks.") and tensor.ndim == 2:
            tensor = tensor.T
        if ".c_attn." in name and tensor.ndim and len(tensor) % 3 == 0:
            parts = zip("qkv", tensor.chunk(3), strict=True)
            native |= {name.replace(".c_attn.", f".{part}."): piece for part, piece in parts}
        else:
            native[name] = tensor[0] if name == "pos_embed.weight" and tensor.ndim == 3 else tensor
    # Safetensors keeps only one of two tied tensors.
    for name, twin in (("embed.weight", "unembed.weight"), ("unembed.weight", "embed.weight")):
        if name not in native and twin in native:
            native[name] = native[twin]
    _check_blocks(native)
    return native


def usual_activation(tensors: Weights) -> tuple[str, str]:
    """Return the name of the program that probably saved these tensors, and its activation."""
    if "tok_emb.weight" in tensors:
        return "minGPT", "gelu"
    if _is_transposed(tensors):
        return "GPT-2", "gelu_new"
    embedding, unembedding = (tensors.get(f"{n}.weight") for n in ("transformer.wte", "lm_head"))
    is_tied = embedding is None or unembedding is None or torch.equal(embedding, unembedding)
    return ("nanoGPT", "gelu") if is_tied else ("minGPT", "gelu_new")


def _is_transposed(tensors: Weights) -> bool:
    """Return whether block matrices are stored as (input, output), as in Hugging Face's GPT-2."""
    fused = tensors.get("transformer.h.0.attn.c_attn.weight")
    return fused is not None and fused.ndim == 2 and fused.shape[1] == 3 * fused.shape[0]


def _check_mask(name: str, mask: torch.Tensor) -> None:
    """Refuse a stored attention mask that isn't causal.

    Unlike a `HookedTransformer`, these models really use the mask that they store.
    """
    if mask.ndim >= 2 and not torch.equal(mask != 0, torch.ones_like(mask).tril() != 0):
        raise UsageError(f"The checkpoint's {name} is not a causal mask, which a run can't hold.")


def _check_blocks(native: Weights) -> None:
    for needed in ("pos_embed.weight", "blocks.0.attn.q.weight", "blocks.0.mlp.in.weight"):
        if needed not in native:
            raise UsageError(
                "The checkpoint is named like nanoGPT's or minGPT's, but lacks their position "
                "embedding, attention or MLP. Only models with GPT-2's blocks are read so."
            )
    if others := [name for name in native if name.startswith("transformer.")]:
        raise UsageError(f"The checkpoint has {others[0]}, for which GPT-2 has no place.")
