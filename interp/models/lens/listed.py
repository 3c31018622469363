"""The published models that TransformerLens lists, under short names such as `gpt2-small`."""

from __future__ import annotations

import os
from typing import Any
from unittest.mock import patch

from interp.models.lens.library import is_version_3, lens_library
from interp.models.lens.saved import loading

_LATER_OWNERS = ("openai-community/", "distilbert/")
"""The hub has moved some models here, which TransformerLens knows by their earlier names."""


def listed_name(name: str) -> str | None:
    """Its name on the hub, if TransformerLens lists it."""
    with lens_library():
        from transformer_lens.supported_models import MODEL_ALIASES, OFFICIAL_MODEL_NAMES

    for owner in _LATER_OWNERS:
        name = name.removeprefix(owner)
    for official in OFFICIAL_MODEL_NAMES:
        if name.lower() in map(str.lower, (official, *MODEL_ALIASES.get(official, ()))):
            return str(official)
    return None


def would_run_remote_code(name: str) -> bool:
    """Version 3 trusts the code of some listed models without being asked."""
    if not is_version_3():
        return False
    with loading(name):
        from transformer_lens import loading_from_pretrained as published

        # For the first kind, it would do so even to read the config.
        return name.startswith(published.NEED_REMOTE_CODE_MODELS) or bool(
            published.get_pretrained_model_config(name, device="cpu").trust_remote_code
        )


def pretrained(name: str) -> Any:
    """A listed model, folded as TransformerLens folds by default, but with its logits unshifted."""
    # It asks PyTorch to unpickle some models whole, and this variable overrules it.
    with loading(name) as library, patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
        if is_version_3():
            return library.HookedTransformer.from_pretrained(
                name, device="cpu", center_unembed=False
            )
        model = library.TransformerBridge.boot_transformers(name, device="cpu")
        model.enable_compatibility_mode(disable_warnings=True, center_unembed=False)
        return model
