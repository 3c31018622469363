"""From a state dict to a `ModelSpec`, keeping apart what is known and what is assumed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from interp.config import Settings
from interp.errors import UsageError
from interp.importing.files import Saved
from interp.models import layouts
from interp.models.lens.config import settings_of
from interp.models.spec import ModelSpec
from interp.models.weights import Weights, checked

ASSUMED = "assumed"
UNSEEN = ("activation", "norm", "attention", "attn_scale", "pad_token", "readout", "eps")
"""The settings that shapes don't tell."""

_SUPPORTED = {
    "positional_embedding_type": "standard", "parallel_attn_mlp": False, "use_local_attn": False,
    "scale_attn_by_inverse_layer_idx": False, "final_rms": False, "gated_mlp": False,
    "post_embedding_ln": False, "use_qk_norm": False,
}  # fmt: skip
_ELSEWHERE = "Load it in TransformerLens and give the model to a probe in Python."


def in_our_layout(tensors: Weights, heads: int | None) -> Weights:
    if layouts.is_native(tensors):
        width = len(tensors["blocks.0.attn.q.weight"])
        if not heads or heads < 1 or width % heads:
            raise UsageError(
                "A TransformerLens 4 state dict doesn't show how many heads it has. "
                f"Say so with --set model.heads=N, a divisor of {width}."
            )
        return layouts.from_native(tensors, heads)
    return layouts.from_early(tensors) if layouts.is_early(tensors) else tensors


def infer_spec(saved: Saved, tensors: Weights, given: Settings) -> tuple[ModelSpec, dict[str, str]]:
    """The spec, and where each setting that shapes don't tell came from."""
    for key, plain in _SUPPORTED.items():
        if saved.config.get(key, plain) != plain:
            raise UsageError(
                f"The model's config has {key}={saved.config[key]}, which a run can't hold. "
                f"{_ELSEWHERE}"
            )
    stated = saved.spec or settings_of(saved.config)
    if "embed.W_E" not in tensors and stated.get("kind") == "mlp":
        return ModelSpec.parse(stated | given, "model"), {}
    sizes = _sizes(tensors)
    basis = dict.fromkeys(UNSEEN, ASSUMED)
    norm, basis["norm"] = _norm(tensors)
    basis |= {key: "the file's config" for key in stated if key in UNSEEN}
    basis |= {key: "--set" for key in given if key in UNSEEN}
    if "ln_final.w" not in tensors and stated.get("norm") in ("LN", "RMS"):
        # A config that was saved before its weights were folded.
        stated = stated | {"norm": stated["norm"] + "Pre"}
    spec = ModelSpec.parse({"norm": norm} | stated | sizes | given, "model")
    if not spec.d_mlp:
        del basis["activation"]
    if spec.norm is None:
        del basis["eps"]
    return spec, basis


def _sizes(tensors: Weights) -> Settings:
    dimensions = {"embed.W_E": 2, "pos_embed.W_pos": 2, "blocks.0.attn.W_Q": 3, "unembed.W_U": 2}
    for name, count in dimensions.items():
        if name not in tensors or tensors[name].ndim != count:
            raise UsageError(
                f"The checkpoint has no {count}-dimensional {name}, which a run needs. {_ELSEWHERE}"
            )
    heads, d_model, d_head = tensors["blocks.0.attn.W_Q"].shape
    layers = 1 + max(
        int(found[1]) for name in tensors if (found := re.match(r"blocks\.(\d+)\.", name))
    )
    hidden = tensors.get("blocks.0.mlp.W_in")
    return {
        "vocabulary": len(tensors["embed.W_E"]), "context": len(tensors["pos_embed.W_pos"]),
        "outputs": tensors["unembed.W_U"].shape[1], "layers": layers, "heads": heads,
        "d_model": d_model, "d_head": d_head, "d_mlp": 0 if hidden is None else hidden.shape[-1],
    }  # fmt: skip


def _norm(tensors: Weights) -> tuple[str | None, str]:
    if "ln_final.w" in tensors:
        return "LN" if "ln_final.b" in tensors else "RMS", "its weights"
    # Folding centres the matrices that read the stream, as training never would.
    reader = tensors["blocks.0.attn.W_Q"].float()
    if reader.mean(1).abs().max() < 1e-5 * reader.abs().max():
        return "LNPre", "its centred weights, as folding leaves them"
    return None, ASSUMED


def weights_for(spec: ModelSpec, tensors: Weights, source: Any) -> Weights:
    """The model's weights.

    Any other weight inside the model would change its output, and is refused.
    """
    shapes = spec.shapes()
    inside = r"(blocks|embed|pos_embed|ln_final|unembed)\."
    for name in tensors:
        if name not in shapes and re.match(inside, name) and not name.endswith(("mask", "IGNORE")):
            raise UsageError(
                f"{source} has the tensor {name}, for which this architecture has no place. "
                f"{_ELSEWHERE}"
            )
    weights = checked(spec, _zero_biases(shapes, tensors) | tensors, source)
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UsageError(f"{broken[0]} in {source} holds values that are not numbers.")
    return weights


def _zero_biases(shapes: Mapping[str, tuple[int, ...]], tensors: Weights) -> Weights:
    """Only the early layout, and ours without a read-out bias, may leave biases out."""
    optional = (
        ("b_Q", "b_K", "b_V", "b_O", "b_U")
        if not any(".attn.b_" in n for n in tensors)
        else ("b_U",)
    )
    return {name: torch.zeros(shape) for name, shape in shapes.items() if name.endswith(optional)}
