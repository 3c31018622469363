"""Translating between a TransformerLens config and our `model.*` settings.

Every field of the config is accounted for, so that no feature is silently dropped.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from interp.errors import NotApplicable
from interp.models.spec import ModelSpec

_RENAMED = {
    "act_fn": "activation", "normalization_type": "norm", "attention_dir": "attention",
    "eps": "eps", "n_heads": "heads", "gated_mlp": "gated", "parallel_attn_mlp": "parallel",
    "n_key_value_heads": "kv_heads",
}  # fmt: skip
"""Config fields that match one of our settings, each with our name for it."""

_UNSUPPORTED = {
    "use_local_attn": False, "scale_attn_by_inverse_layer_idx": False, "post_embedding_ln": False,
    "use_qk_norm": False, "clip_qkv": None, "attn_scores_soft_cap": -1,
    "use_normalization_before_and_after": False, "num_experts": None, "use_logn_attn": False,
    "use_dynamic_ntk_rope": False, "use_NTK_by_parts_rope": False, "use_yarn_rope": False,
    "rotary_scaling_factor": 1, "rotary_base_local": None, "rope_scaling": None,
    "use_attention_sinks": False, "rmsnorm_uses_offset": False, "load_in_4bit": False,
    "relative_attention_num_buckets": None, "sliding_window": None, "output_logits_soft_cap": -1,
}  # fmt: skip
"""Features that our forward pass lacks, each with the value that turns it off."""

_READ_ELSEWHERE = {
    "n_layers", "d_model", "d_head", "d_mlp", "d_vocab", "d_vocab_out", "n_ctx", "attn_only",
    "use_attn_scale", "attn_scale", "positional_embedding_type", "rotary_dim", "rotary_base",
    "rotary_adjacent_pairs", "final_rms", "uses_rms_norm", "dtype",
}  # fmt: skip

_HARMLESS = {
    "device", "n_devices", "seed", "n_params", "model_name", "architecture",
    "init_mode", "init_weights", "initializer_range", "from_checkpoint", "checkpoint_index",
    "checkpoint_label_type", "checkpoint_value", "trust_remote_code", "tie_word_embeddings",
    "tokenizer_name", "tokenizer_prepends_bos", "tokenizer_appends_eos", "default_prepend_bos",
    "default_padding_side", "layer_norm_folding", "attn_implementation", "split_attention_weights",
    "use_attn_result", "use_split_qkv_input", "use_hook_mlp_in", "use_attn_in", "use_hook_tokens",
    "ungroup_grouped_query_attention", "window_size", "attn_types", "train_seq_length",
    "original_architecture",
}  # fmt: skip
"""Fields that don't affect the logits, or do so only once a feature in `_UNSUPPORTED` is on."""

COMPUTING_FIELDS = {*_RENAMED, *_UNSUPPORTED, *_READ_ELSEWHERE}
KNOWN_FIELDS = COMPUTING_FIELDS | _HARMLESS


def lens_config(spec: ModelSpec) -> dict[str, Any]:
    """Return the arguments of the `HookedTransformerConfig` that describes `spec`."""
    if spec.kind != "transformer":
        raise NotApplicable(
            "TransformerLens has no plain MLP; use the fast backend, or run.network()."
        )
    config: dict[str, Any] = {
        "n_layers": spec.layers, "n_heads": spec.heads, "d_model": spec.d_model,
        "d_head": spec.head_width, "d_mlp": spec.d_mlp or None, "attn_only": not spec.d_mlp,
        "n_ctx": spec.context, "d_vocab": spec.vocabulary, "d_vocab_out": spec.outputs,
        "act_fn": spec.activation, "normalization_type": spec.norm, "eps": spec.eps,
        "attention_dir": spec.attention,
    }  # fmt: skip
    unusual = {
        "attn_scale": spec.attn_scale,
        "n_key_value_heads": spec.key_heads < spec.heads and spec.key_heads,
        "gated_mlp": bool(spec.d_mlp) and spec.gated,
        "parallel_attn_mlp": bool(spec.d_mlp) and spec.parallel,
    }
    if spec.rotary_width:
        config |= {"positional_embedding_type": "rotary", "rotary_dim": spec.rotary_width}
        config["rotary_base"] = spec.rotary_base
        config["rotary_adjacent_pairs"] = spec.rotary_pairs == "adjacent"
    return config | {field: value for field, value in unusual.items() if value}


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `model.*` settings that a config states and the weights' shapes may not show."""
    settings = {ours: config[theirs] for theirs, ours in _RENAMED.items() if theirs in config}
    if config.get("attn_only") or settings.get("activation", "") is None:
        settings["activation"] = "relu"
    aliases = {"gelu_fast": "gelu_new", "gelu_pytorch_tanh": "gelu_new", "swish": "silu"}
    if settings.get("activation") in aliases:
        settings["activation"] = aliases[settings["activation"]]
    if config.get("use_attn_scale") is False:
        settings["attn_scale"] = 1.0
    elif (config.get("attn_scale") or -1) > 0:
        settings["attn_scale"] = float(config["attn_scale"])
    if config.get("positional_embedding_type") == "rotary":
        settings |= {"positions": "rotary", "rotary_dim": config.get("rotary_dim")}
        settings["rotary_base"] = config.get("rotary_base", 10_000)
        settings["rotary_pairs"] = "adjacent" if config.get("rotary_adjacent_pairs") else "halves"
    return settings


def why_unsupported(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> str | None:
    """Return the first config field that our forward pass can't honour, as `name=value`, or None.

    A field that this module doesn't know counts as unsupported, unless it has its value in
    `defaults`.
    """
    known = {*_RENAMED, *_READ_ELSEWHERE, *_HARMLESS}
    plain = {field: value for field, value in defaults.items() if field not in known} | _UNSUPPORTED
    if config.get("positional_embedding_type") != "rotary":
        plain["positional_embedding_type"] = "standard"
    if not str(config.get("normalization_type", "LN")).startswith("RMS"):
        plain["final_rms"] = False
    # TransformerLens moves or adds norms for these architectures, going by their name alone.
    if str(config.get("original_architecture")).startswith(("Olmo2", "Olmo3", "Olmoe")):
        plain["original_architecture"] = None
    for field, value in config.items():
        if field in plain and value is not None and value != plain[field]:
            return f"{field}={value}"
    return None
