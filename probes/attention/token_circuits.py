"""Computes heads' QK and OV circuits as tables over tokens, from activations or from weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.errors import NotApplicable
from interp.models.model import Model
from interp.models.sites import SCORED, Site
from interp.positions import present
from interp.tasks.data import Batch


@dataclass(frozen=True)
class TokenCircuits:
    """The circuits of one layer's heads, over a chosen set of tokens."""

    qk: Float[np.ndarray, "head token"]
    """The attention score that each token gets from the scored positions."""
    ov: Float[np.ndarray, "head output token"]
    """What each head adds to each output's logit when it attends to each token."""
    mass: Float[np.ndarray, "head position"] | None = None
    """The mean attention that each position gets. It is None if computed from the weights."""
    uniform: Float[np.ndarray, " position"] | None = None
    """The attention that each position would get if attention were uniform."""
    why_no_ov: str | None = None
    """The reason why `ov` is NaN, if the model has no direct path from its heads to its logits."""


def from_weights(
    model: Model, layer: int, batch: Batch, tokens: Int[Tensor, " token"], classes: Tensor
) -> TokenCircuits:
    """Compute the circuits from the token embeddings, ignoring positions and earlier layers.

    The query is the mean query of the tokens that stand at the batch's scored positions.
    """
    network = model.network()
    asking, counts = batch.inputs.gather(1, batch.positions)[batch.counted].unique(
        return_counts=True
    )
    table = network.weights["embed.W_E"]
    norm = f"blocks.{layer}.ln1"
    keys, queries = (network.normalise(norm, table[some])[None] for some in (tokens, asking))
    shares = (counts / counts.sum()).to(table) / network.spec.score_divisor
    query = einsum(shares, network.project(layer, "Q", queries)[0], "token, token head e -> head e")
    k, v = (network.project(layer, part, keys)[0] for part in "KV")
    qk = einsum(query, k, "head e, token head e -> head token")
    ov = einsum(v, _to_logits(model, layer, classes), "token head e, head e c -> head c token")
    return TokenCircuits(qk.cpu().numpy(), ov.cpu().numpy())


def from_activations(
    model: Model, layer: int, batch: Batch, tokens: Int[Tensor, " token"], classes: Tensor
) -> TokenCircuits:
    """Average the scores and the values over every time that a scored position can see a token."""
    shape = model.shape
    sites = [
        *(Site(kind, layer, positions=SCORED) for kind in ("scores", "pattern")),
        Site("v", layer),
    ]
    # Each token's row in the sums; the last row collects those that are not asked about.
    row_of = torch.full((shape.vocabulary,), len(tokens))
    row_of[tokens] = torch.arange(len(tokens))
    try:
        readers = _to_logits(model, layer, classes).cpu().double()
        why_no_ov = None
    except NotApplicable as error:
        readers = torch.full((shape.heads, 1, len(classes)), torch.nan)
        why_no_ov = str(error)
    count, qk, values = (
        torch.zeros(len(tokens) + 1, *size, dtype=torch.float64)
        for size in ((), (shape.heads,), readers.shape[:2])
    )
    mass = count.new_zeros(shape.heads, batch.length)
    uniform = count.new_zeros(batch.length)
    for chunk in in_chunks(batch, shape):
        trace = model.run(chunk, keep=sites)
        scores, pattern, v = (trace[site].cpu().double() for site in sites)
        visible = _visible(model, chunk, scores)
        rows = row_of[chunk.inputs.clamp(min=0)]
        seen = (visible & (rows < len(tokens))[:, None])[:, None]
        scores = scores.where(seen, 0)
        centred = scores - scores.sum(3, keepdim=True) / seen.sum(3, keepdim=True).clamp(min=1)
        times = seen.sum((1, 2)).double()
        count.index_add_(0, rows.flatten(), times.flatten())
        qk.index_add_(0, rows.flatten(), (centred * seen).sum(2).mT.flatten(0, 1))
        if not why_no_ov:
            values.index_add_(0, rows.flatten(), (v * times[..., None, None]).flatten(0, 1))
        mass += pattern.transpose(1, 2)[chunk.counted].sum(0)
        uniform += (visible / visible.sum(2, keepdim=True).clamp(min=1)).sum((0, 1))
    count = count[:-1].clamp(min=1)
    answers = batch.counted.sum()
    ov = einsum(values[:-1], readers.double(), "token head e, head e c -> head c token")
    means = (qk[:-1].T / count, ov / count, mass / answers, uniform / answers)
    qk_mean, ov_mean, mass_mean, uniform_mean = (mean.numpy() for mean in means)
    return TokenCircuits(qk_mean, ov_mean, mass_mean, uniform_mean, why_no_ov)


def _visible(
    model: Model, batch: Batch, scores: Float[Tensor, "example head scored key"]
) -> Bool[Tensor, "example scored key"]:
    """Mark the keys that each scored position can attend to.

    The attention scores reveal any mask of the model's own, such as a sliding window.
    """
    real = present(batch.inputs, model.shape.pad_token)
    visible = real[:, None] & batch.counted[..., None] & (scores[:, 0] > -1e4)
    if model.shape.causal:
        visible &= torch.arange(batch.length) <= batch.positions[..., None]
    return visible


def _to_logits(model: Model, layer: int, classes: Tensor) -> Float[Tensor, "head d_head output"]:
    """Return W_O W_U with the norms folded in, centred over the classes."""
    writes, unembed = model.direct_path(layer)
    if unembed.shape[1] > 1:
        unembed = unembed[:, classes] - unembed.mean(1, keepdim=True)
    return writes @ unembed
