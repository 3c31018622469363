"""Building a TransformerLens model from one of our networks."""

from __future__ import annotations

from typing import Any

import torch

from interp.models.lens import native
from interp.models.lens.adapter import LensAdapter
from interp.models.lens.clamping import add_clamp_hooks
from interp.models.lens.config import lens_config
from interp.models.lens.library import is_version_3, lens_library
from interp.models.network import Network


def to_lens(network: Network) -> Any:
    """Return the network as a `HookedTransformer`, or on TransformerLens 4 a `TransformerBridge`.

    Any clamps become permanent hooks.
    """
    config = lens_config(network.spec) | {"device": str(network.device)}
    with lens_library() as library, torch.random.fork_rng(devices=[]):
        if is_version_3():
            model = library.HookedTransformer(library.HookedTransformerConfig(**config))
        else:
            model = native.create_native_model(library, config, network.spec)
    model.interp_spec = network.spec
    lens = LensAdapter(model)
    lens.load(network)
    if network.spec.pad_token is not None:
        lens.always_hide_padding(network.spec)
    if network.clamps:
        add_clamp_hooks(lens, network)
    return model
