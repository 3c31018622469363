"""Getting a TransformerLens model: from our weights, or by a published name."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from typing import Any

import torch

from interp.errors import UsageError
from interp.models.lens import native
from interp.models.lens.adapter import Lens
from interp.models.lens.config import lens_config
from interp.models.network import Network


@contextmanager
def _library() -> Iterator[Any]:
    """Imported here, since it takes seconds. What it prints must stay out of our JSON."""
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore", DeprecationWarning)
        import transformer_lens

        yield transformer_lens


def _is_version_3() -> bool:
    return metadata.version("transformer-lens").startswith("3.")


def to_lens(network: Network) -> Any:
    """A `HookedTransformer` with these weights, or on TransformerLens 4 a `TransformerBridge`."""
    config = lens_config(network.spec) | {"device": str(network.device)}
    with _library() as library, torch.random.fork_rng(devices=[]):
        if _is_version_3():
            model = library.HookedTransformer(library.HookedTransformerConfig(**config))
        else:
            model = native.boot(library, config, network.spec)
    model.interp_spec = network.spec
    lens = Lens(model)
    lens.load(network)
    if network.spec.pad_token is not None:
        lens.always_hide_padding(network.spec)
    return model


def pretrained(name: str) -> Any:
    """A published model by its TransformerLens name, folded as TransformerLens folds by default."""
    try:
        with _library() as library:
            if _is_version_3():
                return library.HookedTransformer.from_pretrained(name, device="cpu")
            model = library.TransformerBridge.boot_transformers(name, device="cpu")
            model.enable_compatibility_mode(disable_warnings=True)
            return model
    except (OSError, ValueError) as error:
        said = str(error).strip().partition("\n")[0].partition(" Valid official")[0][:160]
        raise UsageError(f"Can't load the model {name!r}: {said}") from error
