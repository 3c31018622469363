"""From a state dict to a `ModelSpec`, keeping apart what is known and what is assumed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from interp import limits
from interp.config import Settings
from interp.errors import UsageError
from interp.importing.files import Saved
from interp.importing.rotary import rotary_settings
from interp.importing.tensors import ELSEWHERE, has_one_norm_per_block
from interp.models import layouts
from interp.models.lens import to_lens
from interp.models.lens.config import settings_of, why_unsupported
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import Weights

ASSUMED = "assumed"
"""Begins the basis of any setting that is a guess."""
TABLES = "its rotary tables"
_CONFIG = "the file's config"

_UNSEEN = (
    "activation", "norm", "attention", "attn_scale", "pad_token", "readout", "eps", "parallel",
    "positions", "rotary_dim", "rotary_base", "rotary_pairs",
)  # fmt: skip
"""The settings that shapes don't tell. Learned positions look like shortformer's and ALiBi."""

Evidence = list[tuple[str, Settings]]
"""Settings, each group with its basis. A later group overrules an earlier one."""


def infer_spec(saved: Saved, tensors: Weights, given: Settings) -> tuple[ModelSpec, dict[str, str]]:
    """The spec, and where each setting that shapes don't tell came from."""
    if saved.spec:
        evidence: Evidence = [(_CONFIG, saved.spec)]
    else:
        is_native = layouts.is_native(layouts.from_hooked(saved.series[max(saved.series)]))
        stated = _stated(saved.config, tensors, is_native)
        evidence = [*_guesses(tensors, is_native), (_CONFIG, stated), ("shapes", _sizes(tensors))]
        # The config has the exact base, and `weights_for` checks it against the tables.
        shown = rotary_settings(tensors)
        evidence.append((TABLES, {k: v for k, v in shown.items() if stated.get(k) in (None, v)}))
    settings: Settings = {}
    basis = dict.fromkeys(_UNSEEN, _CONFIG if saved.spec else ASSUMED)
    for source, group in [*evidence, ("--set", given)]:
        settings |= group
        basis |= {key: source for key in group if key in _UNSEEN}
    if "context" not in settings:
        settings["context"] = _rotary_context(saved.config, tensors)
    spec = ModelSpec.parse(settings, "model")
    return spec, {key: source for key, source in basis.items() if _matters(key, spec)}


def _matters(key: str, spec: ModelSpec) -> bool:
    needs = {
        "activation": spec.d_mlp, "parallel": spec.d_mlp, "eps": spec.norm,
        "rotary_dim": spec.rotary_width, "rotary_base": spec.rotary_width > 2,
        "rotary_pairs": spec.rotary_width > 2,
    }  # fmt: skip
    return spec.kind == "transformer" and bool(needs.get(key, True))


def _stated(config: Mapping[str, Any], tensors: Weights, is_native: bool) -> Settings:
    """What the config says, less what the model that was built from it ignored."""
    if config and (field := why_unsupported(config, _plain_config())):
        raise UsageError(f"The model's config has {field}, which a run can't hold. {ELSEWHERE}")
    stated = settings_of(config)
    if config.get("positional_embedding_type") == "standard":
        stated["positions"] = "learned"
    if "ln_final.w" not in tensors and stated.get("norm") in ("LN", "RMS"):
        # A config that was saved before its weights were folded.
        stated["norm"] += "Pre"
    if is_native and config.get("architecture") in (None, "TransformerLensNative"):
        # Such a model has adjacent pairs, serial blocks and scaled scores, whatever is asked.
        stated.pop("rotary_pairs", None)
        if stated.get("parallel"):
            del stated["parallel"]
        if config.get("use_attn_scale") is False:
            del stated["attn_scale"]
    return stated


def _plain_config() -> dict[str, Any]:
    """Every field of the installed TransformerLens' config, as a model with no extras has it."""
    spec = ModelSpec(vocabulary=2, context=2, outputs=2, layers=1, d_model=4, d_mlp=4)
    weights = {name: torch.zeros(shape) for name, shape in spec.shapes().items()}
    return dict(vars(to_lens(Network(spec, weights)).cfg))


def _guesses(tensors: Weights, is_native: bool) -> Evidence:
    guesses: Evidence = [_norm(tensors)]
    if "pos_embed.W_pos" not in tensors:
        guesses.append((f"{ASSUMED}, as it has no W_pos", {"positions": "rotary"}))
        guesses.append((ASSUMED, {"rotary_pairs": "adjacent" if is_native else "halves"}))
    if "blocks.0.mlp.W_gate" in tensors:
        guesses.append((ASSUMED, {"activation": "silu"}))
    if has_one_norm_per_block(tensors):
        guesses.append((f"{ASSUMED}, as each block has one norm", {"parallel": True}))
    return guesses


def _norm(tensors: Weights) -> tuple[str, Settings]:
    if "ln_final.w" in tensors:
        return "its weights", {"norm": "LN" if "ln_final.b" in tensors else "RMS"}
    # Folding centres the matrices that read the stream, as training never would.
    reader = _needed(tensors, "blocks.0.attn.W_Q", 3).float()
    if reader.mean(1).abs().max() < 1e-5 * reader.abs().max():
        return "its centred weights, as folding leaves them", {"norm": "LNPre"}
    return ASSUMED, {"norm": None}


def _sizes(tensors: Weights) -> Settings:
    vocabulary = len(_needed(tensors, "embed.W_E", 2))
    heads, d_model, d_head = _needed(tensors, "blocks.0.attn.W_Q", 3).shape
    keys = len(_needed(tensors, "blocks.0.attn.W_K", 3))
    blocks = (re.match(r"blocks\.(\d+)\.", name) for name in tensors)
    hidden = tensors.get("blocks.0.mlp.W_in")
    sizes: Settings = {
        "vocabulary": vocabulary, "outputs": _needed(tensors, "unembed.W_U", 2).shape[1],
        "layers": 1 + max(int(block[1]) for block in blocks if block), "heads": heads,
        "d_model": d_model, "d_head": d_head, "d_mlp": 0 if hidden is None else hidden.shape[-1],
        "kv_heads": None if keys == heads else keys,
    }  # fmt: skip
    if "blocks.0.mlp.W_gate" in tensors:
        sizes["gated"] = True
    if "pos_embed.W_pos" in tensors:
        sizes["context"] = len(_needed(tensors, "pos_embed.W_pos", 2))
    return sizes


def _rotary_context(config: Mapping[str, Any], tensors: Weights) -> int:
    """No weight depends on it, so a longer one than we take is cut without changing any logit."""
    lengths = [len(tensor) for name, tensor in tensors.items() if name.endswith(".rotary_sin")]
    if not (length := config.get("n_ctx") or min(lengths, default=0)):
        raise UsageError(
            "The checkpoint has no pos_embed.W_pos, so its positions are taken to be rotary, and "
            "nothing shows how many it takes. Say so with --set model.context=N."
        )
    return min(int(length), limits.CONTEXT)


def _needed(tensors: Weights, name: str, dimensions: int) -> torch.Tensor:
    if name not in tensors or tensors[name].ndim != dimensions:
        raise UsageError(
            f"The checkpoint has no {dimensions}-dimensional {name}, which a run needs. {ELSEWHERE}"
        )
    return tensors[name]
