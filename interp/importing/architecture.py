"""Inferring a `ModelSpec` from a state dict, and recording the basis of each setting.

A setting's basis is a short text that says where its value came from, such as "shapes", "the file's
config" or "assumed".
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_args

import torch

from interp import limits
from interp.config import Settings
from interp.errors import UsageError
from interp.importing import gpt
from interp.importing.configs import ConfigFields, check_unused, merge_configs
from interp.importing.files import CheckpointFile
from interp.importing.rotary import rotary_settings
from interp.importing.tensors import USE_LENS_ADVICE, fitted, has_one_norm_per_block
from interp.models.lens import to_lens
from interp.models.lens.config import settings_of, why_unsupported
from interp.models.network import Network
from interp.models.spec import Activation, ModelSpec
from interp.models.weights import layouts
from interp.models.weights.state_dict import Weights, precision

ASSUMED = "assumed"
"""The basis of any guessed setting begins with this word."""
UNDECIDED = "undecided"
"""The basis of a setting that has no default to assume. The data or the user must give it."""
ROTARY_TABLES = "its rotary tables"
_CONFIG = "the file's config"

_NOT_IN_SHAPES = (
    "activation", "norm", "attention", "attn_scale", "pad_token", "readout", "eps", "parallel",
    "positions", "rotary_dim", "rotary_base", "rotary_pairs",
)  # fmt: skip
"""The settings that tensor shapes don't reveal.

`positions` is among them, since learned positions look like shortformer's and ALiBi's.
"""

Evidence = list[tuple[str, Settings]]
"""Groups of settings, each with its basis. A later group overrides an earlier one."""


def infer_spec(
    saved: CheckpointFile, tensors: Weights, given: Settings, source: object
) -> tuple[ModelSpec, dict[str, str]]:
    """Return the spec of a checkpoint, and the basis of each setting that shapes don't reveal.

    `tensors` are the weights in our layout, and `given` the user's `model.*` settings.
    """
    config: ConfigFields = {}
    sizes = {} if saved.spec else _sizes(tensors, saved)
    if saved.spec:
        evidence: Evidence = [(_CONFIG, saved.spec)]
    else:
        config = merge_configs(saved.configs, sizes, given)
        stated = _stated_settings(config, saved, tensors, given)
        check_unused(saved.configs, sizes)
        guesses = [] if "kind" in sizes else _guesses(tensors, saved)
        evidence = [*guesses, (_CONFIG, stated), ("shapes", sizes)]
        # A config that agrees has the exact base, and `weights_for` checks it against the tables.
        shown = rotary_settings(tensors)
        evidence.append(
            (ROTARY_TABLES, {k: v for k, v in shown.items() if stated.get(k) in (None, v)})
        )
    settings: Settings = {}
    basis = dict.fromkeys(_NOT_IN_SHAPES, _CONFIG if saved.spec else ASSUMED)
    for reason, group in [*evidence, ("--set", given)]:
        settings |= group
        basis |= {key: reason for key in group if key in _NOT_IN_SHAPES}
    if "context" not in settings:
        settings["context"] = _rotary_context(config, tensors)
    spec = ModelSpec.parse(settings, "model")
    try:
        fitted(spec, tensors, source)
    except UsageError as error:
        raise UsageError(
            f"{error} {_advice_to_fit(settings, saved.spec or sizes, tensors)}"
        ) from None
    return spec, {key: reason for key, reason in basis.items() if _matters(key, spec)}


def check_same_config(
    saved: CheckpointFile, tensors: Weights, spec: ModelSpec, given: Settings, source: object
) -> None:
    """Raise `UsageError` if an earlier checkpoint's config contradicts `spec`."""
    stated = saved.spec
    if saved.configs and not stated:
        config = merge_configs(saved.configs, _sizes(tensors, saved), given)
        stated = _stated_settings(config, saved, tensors, given)
    changes = {k: v for k, v in stated.items() if k in _NOT_IN_SHAPES and k not in given}
    other = spec.model_copy(update=changes)
    for key, value in changes.items():
        if _matters(key, spec) and resolved(other, key) != resolved(spec, key):
            raise UsageError(
                f"The config in {source} gives model.{key}={value}, and the last checkpoint is "
                f"read with {resolved(spec, key)}. Say which holds with --set model.{key}=VALUE."
            )


def resolved(spec: ModelSpec, key: str) -> Any:
    """Return a setting's value, working out a default that depends on other settings."""
    return getattr(
        spec, {"attn_scale": "score_divisor", "rotary_dim": "rotary_width"}.get(key, key)
    )


def _advice_to_fit(settings: Settings, sizes: Settings, tensors: Weights) -> str:
    """Return advice that names the fewest settings under which the tensors would fit."""
    shown = {"gated": False} | sizes
    if "blocks.0.attn.W_Q" in tensors:
        shown["positions"] = "learned" if "pos_embed.W_pos" in tensors else "rotary"
        shown |= _norm(tensors)[1] | ({"parallel": True} if has_one_norm_per_block(tensors) else {})

    def fits(changes: Settings) -> bool:
        with suppress(UsageError):
            return bool(fitted(ModelSpec.parse(settings | changes, "model"), tensors, ""))
        return False

    if not fits(shown):
        return USE_LENS_ADVICE
    for key in list(shown):
        if fits(fewer := {k: v for k, v in shown.items() if k != key}):
            shown = fewer
    return f"The weights fit with {as_flags(shown)}"


def as_flags(settings: Settings) -> str:
    """Format model settings as command-line flags, such as `--set model.norm=LN`."""
    return " ".join(f"--set model.{k}={'none' if v is None else v}" for k, v in settings.items())


def _matters(key: str, spec: ModelSpec) -> bool:
    """Return whether the setting `key` has any effect on a model of this spec."""
    needs = {
        "activation": spec.d_mlp, "parallel": spec.d_mlp, "eps": spec.norm,
        "rotary_dim": spec.rotary_width, "rotary_base": spec.rotary_width > 2,
        "rotary_pairs": spec.rotary_width > 2,
    }  # fmt: skip
    return bool(needs.get(key, True)) if spec.kind == "transformer" else key == "activation"


def _is_native(saved: CheckpointFile) -> bool:
    return layouts.is_native(layouts.from_hooked(saved.last))


def _stated_settings(
    config: ConfigFields, saved: CheckpointFile, tensors: Weights, given: Settings
) -> Settings:
    """Return the settings that the config states, except those that the saved model ignored."""
    if config and (field := why_unsupported(config, _plain_config())):
        raise UsageError(
            f"The model's config has {field}, which a run can't hold. {USE_LENS_ADVICE}"
        )
    try:
        stated = settings_of(config)
    except TypeError as error:
        raise UsageError(f"The model's config has a value of the wrong type: {error}.") from error
    if stated.get("activation", "relu") not in get_args(Activation) and "activation" not in given:
        raise UsageError(
            f"The model's config has act_fn={stated['activation']}, which a run can't hold. If it "
            f"is one of {', '.join(get_args(Activation))}, say so with --set model.activation=NAME."
        )
    if "positional_embedding_type" not in config and "pos_embed.W_pos" not in tensors:
        stated |= {key: config[key] for key in ("rotary_dim", "rotary_base") if config.get(key)}
        if "rotary_adjacent_pairs" in config:
            stated["rotary_pairs"] = "adjacent" if config["rotary_adjacent_pairs"] else "halves"
    if config.get("positional_embedding_type") == "standard":
        stated["positions"] = "learned"
    if "ln_final.w" not in tensors and stated.get("norm") in ("LN", "RMS"):
        # The config was saved before the norms' weights were folded.
        stated["norm"] += "Pre"
    if _is_native(saved) and config.get("architecture") in (None, "TransformerLensNative"):
        # A native model ignores these fields: it always has adjacent rotary pairs, serial blocks
        # and scaled scores.
        stated.pop("rotary_pairs", None)
        if stated.get("parallel"):
            del stated["parallel"]
        if config.get("use_attn_scale") is False:
            del stated["attn_scale"]
    return stated


@cache
def _plain_config() -> dict[str, Any]:
    """Return every field of the installed TransformerLens' config, for a plain transformer."""
    spec = ModelSpec(vocabulary=2, context=2, outputs=2, layers=1, d_model=4, d_mlp=4)
    weights = {name: torch.zeros(shape) for name, shape in spec.shapes().items()}
    return dict(vars(to_lens(Network(spec, weights)).cfg))


def _guesses(tensors: Weights, saved: CheckpointFile) -> Evidence:
    """Guess the settings that shapes don't reveal, from the tensors' names and values."""
    if gpt.is_gpt(saved.last):
        program, activation = gpt.usual_activation(saved.last)
        return [(f"{ASSUMED}, as in {program}", {"activation": activation, "norm": "LN"})]
    is_native = _is_native(saved)
    is_gated = "blocks.0.mlp.W_gate" in tensors
    # The data is first tried with the likeliest activation.
    guesses: Evidence = [
        _norm(tensors),
        (UNDECIDED, {"activation": "silu" if is_gated else "relu"}),
    ]
    if guesses[0][0] == UNDECIDED and layouts.is_early_grokking_layout(
        layouts.rename_attn_blocks(saved.last)
    ):
        guesses.append(("its layout, whose norms have weights", {"norm": None}))
    if "pos_embed.W_pos" not in tensors:
        guesses.append((f"{ASSUMED}, as it has no W_pos", {"positions": "rotary"}))
        guesses.append((ASSUMED, {"rotary_pairs": "adjacent" if is_native else "halves"}))
    if has_one_norm_per_block(tensors):
        guesses.append((f"{ASSUMED}, as each block has one norm", {"parallel": True}))
    return guesses


def _norm(tensors: Weights) -> tuple[str, Settings]:
    """Return a guess at `model.norm` from the weights, with its basis."""
    if "ln_final.w" in tensors:
        return "its weights", {"norm": "LN" if "ln_final.b" in tensors else "RMS"}
    # Folding LayerNorm centres the matrices that read the stream, which training never does.
    reader = _needed(tensors, "blocks.0.attn.W_Q", 3).float()
    kind = torch.finfo(precision(reader))
    rounding = kind.eps * (reader.abs().mean(1) + kind.tiny) + 1e-5 * reader.abs().max()
    if reader.any() and (reader.mean(1).abs() <= rounding).all():
        return "its centred weights, as folding leaves them", {"norm": "LNPre"}
    return UNDECIDED, {"norm": None}


def _sizes(tensors: Weights, saved: CheckpointFile) -> Settings:
    """Return the settings that follow from the tensors' shapes."""
    if layouts.is_two_embedding_mlp(saved.last):
        width, outputs = tensors["unembed.W_U"].shape
        inputs = {"kind": "mlp", "context": 2, "vocabulary": len(saved.last["W_x"])}
        return inputs | {"layers": 1, "d_mlp": width, "outputs": outputs}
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
    """Return the context length of a model with rotary positions.

    No weight depends on it, so a length above our limit is cut without changing any logit.
    """
    lengths = [len(tensor) for name, tensor in tensors.items() if name.endswith(".rotary_sin")]
    if not (length := config.get("n_ctx") or min(lengths, default=0)):
        raise UsageError(
            "The checkpoint has no pos_embed.W_pos, so its positions are taken to be rotary, and "
            "nothing shows how many it takes. If they are rotary, and not ALiBi, give "
            "--set model.context=N."
        )
    return min(int(length), limits.CONTEXT)


def _needed(tensors: Weights, name: str, dimensions: int) -> torch.Tensor:
    if name not in tensors or tensors[name].ndim != dimensions:
        raise UsageError(
            f"The checkpoint has no {dimensions}-dimensional {name}, which a run needs. "
            + USE_LENS_ADVICE
        )
    return tensors[name]
