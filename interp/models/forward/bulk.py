"""Quicker ways through parts of a block, for when no site lies within and no gradient is needed."""

from __future__ import annotations

import math
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.forward.parts import Parts, hide
from interp.models.forward.tensors import is_readable, pick

_ROWS_IN_CACHE = 1536


def repeats_tokens(parts: Parts, inputs: Tensor) -> bool:
    """Whether `first_attention` can serve these inputs, and with less work."""
    spec, (count, length) = parts.spec, inputs.shape[:2]
    is_less = spec.vocabulary <= min(count / 2, math.sqrt(count * spec.d_model / length))
    return spec.input == "tokens" and is_less and parts.is_constant and is_readable(inputs)


def first_attention(
    parts: Parts,
    tokens: Int[Tensor, "batch key"],
    blocked: Bool[Tensor, "batch query key"],
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """The first block's `z`. That block sees only embeddings, so its scores and values are worked
    out once for every token at every position, and looked up.
    """
    spec, length = parts.spec, tokens.shape[1]
    count_to = partial(torch.arange, device=tokens.device)
    every = count_to(spec.vocabulary)[:, None].expand(-1, length)
    x = parts.normalise("blocks.0.ln1", parts.embed(every))
    q, k = (parts.rotate(parts.project(0, part, x)).flatten(0, 1) for part in "QK")
    table = (q.transpose(0, 1) @ k.permute(1, 2, 0) / spec.score_divisor).flatten(1)
    keys = tokens.clamp(min=0).long() * length + count_to(length)
    asking = keys if queries is None else pick(keys, queries)
    # Scores are (head, key, query, example) here, since PyTorch is slow over short rows.
    entries = asking.T.contiguous() * len(k) + keys.T.contiguous()[:, None]
    scores = table.gather(1, entries.view(1, -1).expand(spec.heads, -1)).unflatten(1, entries.shape)
    pattern = hide(scores, blocked.permute(2, 1, 0)).softmax(1).permute(3, 2, 0, 1)
    rows = keys[:, None, None] * spec.heads + count_to(spec.heads)[:, None]
    z = F.embedding_bag(
        rows.expand_as(pattern).flatten(0, 2),
        parts.project(0, "V", x).flatten(0, 2),
        per_sample_weights=pattern.flatten(0, 2),
        mode="sum",
    )
    return z.unflatten(0, pattern.shape[:3])


def write(
    parts: Parts,
    layer: int,
    resid: Float[Tensor, "batch pos d_model"],
    z: Float[Tensor, "batch pos head d_head"],
) -> Float[Tensor, "batch pos d_model"]:
    """The stream that leaves a block, given what its heads have read.

    Products are summed straight into it, and on a CPU in tiles whose neurons stay in cache.
    """
    w, at, leaving = parts.weights, f"blocks.{layer}.", resid.new_empty(resid.shape)
    rows = (resid.flatten(0, 1), z.flatten(2).flatten(0, 1), leaving.flatten(0, 1))
    tiles = math.ceil(len(rows[0]) / _ROWS_IN_CACHE) if resid.is_cpu else 1
    W_O = w[at + "attn.W_O"].flatten(0, 1)
    for entering, read, stream in zip(*(tensor.chunk(tiles) for tensor in rows), strict=True):
        torch.add(entering, w[at + "attn.b_O"], out=stream).addmm_(read.to(W_O.dtype), W_O)
        if parts.spec.d_mlp:
            x = parts.normalise(at + "ln2", entering if parts.spec.parallel else stream)
            # Under autocast, products come in a lower precision than the stream's.
            neurons = parts.neurons(layer, x).to(stream.dtype)
            stream.add_(w[at + "mlp.b_out"]).addmm_(neurons, w[at + "mlp.W_out"])
    return leaving
