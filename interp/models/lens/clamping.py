"""Applying a run's clamps to its TransformerLens model, as permanent hooks."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.forward.editor import ClampLike, Editor
from interp.models.lens.adapter import LensAdapter
from interp.models.network import Network
from interp.models.sites import SCORED


def add_clamp_hooks(lens: LensAdapter, network: Network) -> None:
    """Add permanent hooks that apply the network's clamps in every pass of the model."""
    for clamp in network.clamps:
        if reason := _why_no_hook(clamp, lens, network):
            raise NotApplicable(
                f"A TransformerLens model can't hold the clamp {clamp}, since {reason}. Use "
                "run.network(step), which keeps it."
            )
    latest: list[Tensor] = []

    def note_inputs(module: Any, given: tuple[Any, ...], named: dict[str, Any]) -> None:
        tokens = torch.atleast_2d(given[0] if given else named["input"])
        latest[:] = [tokens if lens.model.interp_inputs is None else lens.model.interp_inputs]

    def apply(clamp: ClampLike, activation: Tensor, hook: Any) -> Tensor:
        (inputs,) = latest
        unused = torch.zeros(len(inputs), 1, dtype=torch.long, device=inputs.device)
        editor = Editor(network.shape, inputs, unused)
        editor.add_clamps([clamp])
        return editor.visit(clamp.site.kind, clamp.site.layer, activation).contiguous()

    lens.model.interp_inputs = None
    lens.model.embed.register_forward_pre_hook(note_inputs, with_kwargs=True)
    for clamp in network.clamps:
        name = clamp.site.hook(network.spec.layers)
        lens.model.add_hook(name, partial(apply, clamp), is_permanent=True)


def _why_no_hook(clamp: ClampLike, lens: LensAdapter, network: Network) -> str | None:
    """Return the reason why no hook can apply `clamp`, or None if one can."""
    site = clamp.site
    spec = network.spec
    if site.positions == SCORED:
        return "it isn't told which positions are scored"
    if site.kind.endswith("_input"):
        return "it has no hook for one receiver's own input"
    if site.kind in ("k", "v") and spec.key_heads < spec.heads:
        return "it has one hook for the heads that share keys and values"
    if site.kind in ("q", "k") and lens.is_bridge and clamp.value != "zero":
        return "version 4 holds queries and keys in another order or scale"
    return None
