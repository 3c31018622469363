"""The published models that TransformerLens lists, under short names such as `gpt2-small`."""

from __future__ import annotations

import os
from typing import Any
from unittest.mock import patch

from interp.errors import NotApplicable
from interp.models.devices import choose_device
from interp.models.lens.library import is_version_3, lens_library
from interp.models.lens.saved import loading

_LATER_OWNERS = ("openai-community/", "distilbert/")
"""Owners to which the hub has moved some models. TransformerLens lists them with no owner."""


def listed_name(name: str) -> str | None:
    """Return TransformerLens' official name for a model or alias, or None if it isn't listed."""
    with lens_library():
        from transformer_lens.supported_models import MODEL_ALIASES, OFFICIAL_MODEL_NAMES

    for owner in _LATER_OWNERS:
        name = name.removeprefix(owner)
    for official in OFFICIAL_MODEL_NAMES:
        if name.lower() in map(str.lower, (official, *MODEL_ALIASES.get(official, ()))):
            return str(official)
    return None


def load_in_lens_format(name: str) -> Any:
    """Load a model in TransformerLens' own format, such as `gelu-2l`, with unprocessed weights.
    transformers can't load these, and only version 3 of TransformerLens can."""
    if not is_version_3():
        raise NotApplicable(
            f"{name} is saved in TransformerLens' own format, which only its version 3 loads."
        )
    # TransformerLens asks PyTorch to unpickle some models whole. This variable forbids that.
    with loading(name) as library, patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
        from transformer_lens import loading_from_pretrained as published

        # Version 3 would run these models' remote code unasked, even to read the config.
        if name.startswith(published.NEED_REMOTE_CODE_MODELS) or (
            published.get_pretrained_model_config(name, device="cpu").trust_remote_code
        ):
            raise NotApplicable(f"{name} needs code of its own, and no such code is ever run.")
        device = str(choose_device())
        return library.HookedTransformer.from_pretrained_no_processing(name, device=device)
