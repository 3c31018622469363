"""Reads the residual stream at the scored positions, after each layer."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.models.model import Model
from interp.models.sites import SCORED, Site
from interp.tasks.data import Batch


def scored_streams(model: Model, batch: Batch) -> dict[str, Float[Tensor, "example scored width"]]:
    """Return the stream after the embedding (`embed`) and after each block (`L0`, `L1`, ...).

    An MLP has no residual stream, so it gives each hidden layer's neurons, under `L0`, `L1`, ...
    """
    layers = range(model.shape.layers)
    sites = {f"L{layer}": Site("neurons", layer, positions=SCORED) for layer in layers}
    if model.shape.heads:
        names = ["embed", *sites]
        sites = {name: Site("resid", layer, positions=SCORED) for layer, name in enumerate(names)}
    parts: dict[str, list[Tensor]] = {name: [] for name in sites}
    for chunk in in_chunks(batch, model.shape):
        trace = model.run(chunk, keep=sites.values())
        for name, site in sites.items():
            parts[name].append(trace[site].float().cpu())
    return {name: torch.cat(chunks) for name, chunks in parts.items()}
