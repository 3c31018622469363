"""Finding the configs in a checkpoint, under any keys, and merging them into one.

The result uses TransformerLens' field names. A field that we can't use is refused if its name
suggests that it changes what the model computes. Any other is left out: silently if it is about
training, and otherwise with a warning.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from interp.config import Settings
from interp.errors import UsageError, warn
from interp.importing import gpt
from interp.importing.contents import is_module
from interp.importing.pickles import PickledObject
from interp.models.lens.config import COMPUTING_FIELDS, KNOWN_FIELDS, settings_of
from interp.models.spec import ModelSpec

ConfigFields = dict[str, Any]

_AMBIGUOUS = object()
"""Replaces the value of a field that may belong to the optimiser and not to the model."""

_ALIASES = {
    "act_fn": "act_type activation activation_fn activation_function hidden_act nonlinearity",
    "normalization_type": "normalization norm_type",
    "eps": "ln_eps norm_eps layer_norm_eps layer_norm_epsilon rms_norm_eps",
    "use_attn_scale": "scale_attn_weights",
    "n_heads": "n_head num_heads num_attention_heads",
    "n_layers": "n_layer num_layers num_hidden_layers",
    "d_model": "n_embd",
    "rotary_base": "rope_theta rope_base",
    "attn_scores_soft_cap": "attn_logit_softcapping",
    "output_logits_soft_cap": "final_logit_softcapping",
}
_FIELD_OF = {alias: field for field, names in _ALIASES.items() for alias in names.split()}
_DIRECTIONS = {"causal": True, "is_causal": True, "bidirectional": False}
_TEXTS = ("act_fn", "normalization_type", "attention_dir", "positional_embedding_type")
_SWITCH = re.compile(
    r"use_.*|attn_only|gated_mlp|parallel_attn_mlp|rotary_adjacent_pairs|final_rms"
)
_TRUTH = TypeAdapter(bool)
_SIZES = {"n_layers": "layers", "n_heads": "heads", "d_model": "d_model", "d_head": "d_head"}
_SIZES |= {"d_mlp": "d_mlp", "d_vocab": "vocabulary", "d_vocab_out": "outputs"}
_IDENTIFYING = {"n_layers", "n_heads", "d_model"}
"""The sizes that a model's own config always has right.

Other sizes are often padded, or computed in code.
"""

_CONFIG_KEY = re.compile(r"cfg|conf|args|params|hyper|settings|options|^arch", re.I)
_OPTIMISER = {"lr", "learning_rate", "betas", "weight_decay", "optimizer"}
_TRAINING = re.compile(
    r"(.*_)?(lr|rate|decay|wd|betas?\d?|momentum|optim\w*|sched\w*|warmup|batch|epochs?|steps?|"
    r"iters?|seed|dir|path|name|id|save|log|logging|eval|wandb|grad|dropout|train|test|val|data|"
    r"dataset|workers|every|loss|thresh|format|version|debug|resume|amp)(_.*)?"
)
_COMPUTING = re.compile(
    r"(.*_)?(attn|attention|act|activation|(?<!grad_)norm|ln|rope|rotary|pos|\w*cap|qkv?|pad|logits?)"
    r"_(?!.*drop).*"
)
"""Matches a field such as `activation_name`, which is about the model despite `_TRAINING`."""
_MAY_COMPUTE = re.compile(
    r"(.*_)?(attn|attention|act|activation|nonlinearity|\w*norm|ln|rope|rotary|alibi|pos|position|"
    r"positional|\w*cap|\w*capping|qkv?|logits?|scale|scaling|multiplier|mult|window|causal|mask|"
    r"resid|residual|parallel)(_.*)?"
)
_NO_FORWARD_PASS = re.compile(
    r"(.*_)?(\w*drop\w*|init\w*|grad\w*|loss|lr|data|max|clip|flash|impl\w*|output|summary)(_.*)?"
)
"""An unknown field is refused if it matches `_MAY_COMPUTE` and doesn't match this."""
_IRRELEVANT = re.compile(
    r"NTK_|yarn_|_|(block_size|vocab_size|bias|model_type|backend|compile|init_from|\w+_pdrop|"
    r"reorder_and_upcast_attn|add_cross_attention)$"
)
"""Matches fields that can be ignored: parameters of features that another field turns on, private
attributes, and the GPT-2 fields that the tensors show or that only training reads."""


@dataclass(frozen=True)
class FoundConfig:
    """One config that was found in a checkpoint, or in a file beside it."""

    key: str
    """The dotted path under which the file keeps the config, such as `cfg` or `args.model`."""
    fields: ConfigFields
    """The fields that we recognise, under TransformerLens' names."""
    unread: list[str]
    """The names of the fields that we don't recognise, and that aren't clearly about training."""
    doubts: list[str]
    """Warnings to give if this config is used."""
    may_be_unrelated: bool = False
    """Whether the config only shares a folder with a single checkpoint, and so may be unrelated."""

    @property
    def is_whole(self) -> bool:
        """Whether this is a complete TransformerLens config, and not a user's choice of fields."""
        return {"normalization_type", "positional_embedding_type", "d_head"} <= set(self.fields)


def configs_in(content: Any, key: str = "") -> list[FoundConfig]:
    """Return every config nested in a file's `content`, whose own dotted path is `key`."""
    return list(_search(content, key, 6, set()))


def without_fields(configs: list[FoundConfig], ignored: Collection[str]) -> list[FoundConfig]:
    """Return the configs without the fields, and the whole configs, that `file.ignore` names."""

    def is_kept(config: FoundConfig, name: str) -> bool:
        return name not in ignored and _dotted(config.key, name) not in ignored

    return [
        replace(
            config,
            fields={name: value for name, value in config.fields.items() if is_kept(config, name)},
            unread=[name for name in config.unread if is_kept(config, name)],
        )
        for config in configs
        if config.key not in ignored
    ]


def _search(value: Any, key: str, depth: int, seen: set[int]) -> Iterator[FoundConfig]:
    """Yield the configs in `value`, looking into containers and JSON text down to `depth`."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    if isinstance(value, str) and re.search(r"[{=]|:\s", value):
        last = key.rpartition(".")[2]
        try:
            yield from _search(json.loads(value), key, depth, set())
        except ValueError:
            if _CONFIG_KEY.search(key if _is_json(value) else last) and not _is_irrelevant(last):
                yield FoundConfig(key, {}, [], [f"{key} is text but not JSON, and is not used."])
    if not depth or not isinstance(value, Mapping | list | tuple) or id(value) in seen:
        return
    seen.add(id(value))
    if not isinstance(value, Mapping):
        for item in value:
            yield from _search(item, key, depth - 1, seen)
    elif not is_module(value):
        config = _read(value, key)
        yield from [config] if config else []
        for name, inner in () if config and config.is_whole else value.items():
            # Hydra's and pydantic's objects keep their fields one level down.
            inner_key = key if str(name).startswith("_") else f"{key}.{name}".lstrip(".")
            if not str(name).startswith(("optim", "adam", "sched", "_metadata", "_parent")):
                yield from _search(inner, inner_key, depth - 1, seen)


def _read(mapping: Mapping[Any, Any], key: str) -> FoundConfig | None:
    """Read a mapping as a config, or return None if it doesn't look like one."""
    fields: ConfigFields = {}
    others: ConfigFields = {}
    for name, value in ((n, _plain(v)) for n, v in mapping.items() if isinstance(n, str)):
        field = _FIELD_OF.get(name, name)
        if name in _DIRECTIONS or (name in KNOWN_FIELDS and _SWITCH.fullmatch(name)):
            with suppress(ValidationError):
                value = _TRUTH.validate_python(value)
        if name in _DIRECTIONS and isinstance(value, bool):
            field = "attention_dir"
            value = ["bidirectional", "causal"][value == _DIRECTIONS[name]]
        is_data = isinstance(value, Tensor | np.ndarray) or type(value) in (dict, list)
        # A common key such as `activation` may hold logged numbers instead of a setting.
        is_data = is_data or (field in _TEXTS and isinstance(value, int | float))
        is_misread = field != name and (field in mapping or is_data)
        is_misread = is_misread or (field == "attn_scale" and isinstance(value, bool))
        if field in KNOWN_FIELDS and not is_misread:
            spelled = _normalised_value(field, value)
            if field not in fields or fields[field] is None:
                fields[field] = spelled
            elif fields[field] != spelled:
                others[name] = value
        elif not (isinstance(mapping[name], Tensor | np.ndarray | Mapping) or _is_json(value)):
            # A list at the top level of the file is a log or a series, and no config field.
            others |= {name: value} if key or not isinstance(value, list | tuple) else {}
    preset = gpt.PRESETS.get(str(mapping.get("model_type")))
    if preset and "n_head" in mapping and mapping["n_head"] is None:
        fields["n_layers"], fields["n_heads"] = preset
    config = FoundConfig(key, fields, [], [])
    # In a complete config, a false value is a feature that is turned off.
    named = (n for n, v in others.items() if (v if config.is_whole else v is not None))
    config.unread.extend(name for name in named if not _is_irrelevant(name))
    outer, _, last = key.rpartition(".")
    telling = set(fields) & COMPUTING_FIELDS - ({"eps", "dtype"} & set(mapping))
    if not telling and not _CONFIG_KEY.search(last):
        is_part = _CONFIG_KEY.search(outer) and not _is_irrelevant(last)
        unread = config.unread + ["eps"] * ("eps" in fields)
        return FoundConfig(key, {}, unread, []) if is_part else None
    if (
        "eps" in mapping
        and (_OPTIMISER & set(mapping) or _is_irrelevant(last))
        and not config.is_whole
    ):
        # Adam has an eps too, usually of 1e-8, and a norm's is seldom under 1e-6.
        if isinstance(fields["eps"], float) and fields["eps"] < 1e-6:
            del fields["eps"]
        elif fields["eps"] != ModelSpec.model_fields["eps"].default:
            fields["eps"] = _AMBIGUOUS
    if isinstance(mapping, PickledObject) and not mapping and "pathlib" not in mapping.name:
        config.doubts.append(f"{key} is {mapping}, whose fields can't be read without its code.")
    return config


def _is_irrelevant(name: str) -> bool:
    """Return whether a field's name shows that it has no effect on the forward pass."""
    is_training = _TRAINING.fullmatch(name.lower()) and not _COMPUTING.fullmatch(name.lower())
    return bool(is_training or _IRRELEVANT.match(name))


def _is_json(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("{")


def _plain(value: Any) -> Any:
    """Unwrap a Hydra value or a zero-dimensional array into a plain Python value."""
    if isinstance(value, PickledObject) and "_val" in value:
        return value["_val"]  # Hydra wraps each value.
    is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value


def _normalised_value(field: str, value: Any) -> Any:
    """Return a field's value in TransformerLens' spelling, parsing it if it was stored as text."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if field == "normalization_type":
        norms = {"ln": "LN", "layernorm": "LN", "rms": "RMS", "rmsnorm": "RMS", "none": None}
        return (norms | {"lnpre": "LNPre", "rmspre": "RMSPre"}).get(value.lower(), value)
    with suppress(ValueError):
        return json.loads(value.lower().replace("none", "null"))
    return value.lower() if field in _TEXTS else value


def merge_configs(configs: list[FoundConfig], sizes: Settings, given: Settings) -> ConfigFields:
    """Merge the fields of the configs that best fit weights of these `sizes`.

    If they disagree on a field, or its value can't be read, `UsageError` is raised unless the user
    has `given` the matching setting.
    """
    fields: ConfigFields = {}
    keys: dict[str, str] = {}
    for config in _best_configs(configs, sizes):
        for field, value in config.fields.items():
            if field not in COMPUTING_FIELDS - {"dtype"}:
                fields[field] = value
                continue
            place = _dotted(config.key, field)
            setting = _setting(field)
            if value is _AMBIGUOUS:
                problem = f"{place} may be the optimiser's or the norms'"
            elif isinstance(value, PickledObject | type | Tensor | np.ndarray):
                problem = f"{place} is not a plain value, and can't be read without running code"
            elif _SWITCH.fullmatch(field) and not isinstance(value, bool | None):
                problem = f"{place} is {value!r}, and not true or false"
            elif fields.setdefault(field, value) not in [value] and field not in _SIZES:
                problem = f"{keys[field]} is {fields[field]}, and {place} is {value}"
            else:
                keys[field] = place
                continue
            if setting not in given:
                advice = f"Give the setting with --set model.{setting}=VALUE."
                raise UsageError(f"{problem}. {advice if setting else 'Save one plain config.'}")
    if sizes.get("d_mlp"):
        fields.pop("attn_only", None)
    return fields


def check_unused(configs: list[FoundConfig], sizes: Settings) -> None:
    """Refuse configs that may describe another model than we would build; warn of unused fields."""
    best = _best_configs(configs, sizes)
    for config in best:
        mismatch = _describe_mismatch(config, sizes)
        if _IDENTIFYING.intersection(_contradicted_sizes(config, sizes)):
            fields = ",".join(
                _dotted(config.key, field) for field in _contradicted_sizes(config, sizes)
            )
            whole = f", or none of it with --set file.ignore={config.key}" if config.key else ""
            raise UsageError(
                f"{mismatch}, so that config may be another model's. Use the rest of it with "
                f"--set file.ignore={fields}{whole}."
            )
        if mismatch:
            warn(f"{mismatch}. Sizes come from the weights, and the rest from that config.")
    places = (_dotted(c.key, name) for c in best for name in c.unread if _may_compute(c.key, name))
    if doubtful := list(dict.fromkeys(places)):
        raise UsageError(
            "The config has fields that can't be read, and that may change what the model "
            f"computes: {', '.join(doubtful)}. If one does, give the model.* setting that means "
            f"the same. To go on without them, add --set file.ignore={','.join(doubtful)}."
        )
    for doubt in (doubt for config in best for doubt in config.doubts):
        warn(doubt)
    for config in configs if not any(own.is_whole for own in best) else ():
        if not any(config is own for own in best):
            warn(
                f"{_describe_mismatch(config, sizes)}, so that config is taken for another model's."
            )
    unread = dict.fromkeys(_dotted(c.key, name) for c in best for name in c.unread)
    if unread:
        warn(
            f"These fields are not TransformerLens', and are not used: {', '.join(unread)}. If one "
            "changes what the model computes, give the setting with --set."
        )


def _may_compute(key: str, name: str) -> bool:
    """Return whether an unknown field's name suggests that it changes the forward pass."""
    words = re.sub(r"\W", "_", f"{key.rpartition('.')[2]}_{name}".lower())
    return bool(_MAY_COMPUTE.fullmatch(words) and not _NO_FORWARD_PASS.fullmatch(name.lower()))


def _best_configs(configs: list[FoundConfig], sizes: Settings) -> list[FoundConfig]:
    """Return the configs that describe this model.

    One that doesn't fit the weights, such as a teacher's, is dropped, and a complete config
    overrides a saved command line.
    """
    ranks = [
        (bool(set(c.fields) & set(_SIZES)) and not _describe_mismatch(c, sizes), c.is_whole)
        for c in configs
    ]
    if (True, True) in ranks:
        return [c for c, rank in zip(configs, ranks, strict=True) if rank == (True, True)]
    any_fits = any(fits for fits, _ in ranks)
    return [
        c
        for c in configs
        if not ((any_fits or c.may_be_unrelated) and _describe_mismatch(c, sizes))
    ]


def _contradicted_sizes(config: FoundConfig, sizes: Settings) -> list[str]:
    """Return the names of the config's sizes that the weights contradict."""
    stated = {field: config.fields.get(field) for field in _SIZES}
    return [
        field
        for field, size in stated.items()
        if type(size) is int and size > 0 and sizes.get(_SIZES[field]) not in (None, 0, size)
    ]


def _describe_mismatch(config: FoundConfig, sizes: Settings) -> str | None:
    """Describe the first size that the weights contradict, or return None if there is none."""
    for field in _contradicted_sizes(config, sizes):
        place = _dotted(config.key, field)
        stated = config.fields[field]
        return f"{place} is {stated}, and the weights have {sizes[_SIZES[field]]}"
    return None


def _setting(field: str) -> str | None:
    """Return the name of the `model.*` setting that replaces a config field, if there is one."""
    named = {"use_attn_scale": "attn_scale", "rotary_adjacent_pairs": "rotary_pairs"}
    named |= {"positional_embedding_type": "positions", "n_ctx": "context"}
    named |= {name: name for name in ("rotary_dim", "rotary_base", "attn_scale")}
    return named.get(field) or next(iter(settings_of({field: 1})), None)


def _dotted(key: str, field: str) -> str:
    return f"{key}.{field}" if key else field
