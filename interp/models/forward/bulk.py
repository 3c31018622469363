"""Faster forms of parts of a block, for use when no site inside them is edited or kept.

They give no gradients.
"""

from __future__ import annotations

import math
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.forward.parts import Parts, mask_scores
from interp.models.forward.tensors import is_readable, pick

_ROWS_IN_CACHE = 1536


def is_lookup_cheaper(parts: Parts, inputs: Tensor) -> bool:
    """Return whether `first_attention_by_lookup` applies to these inputs and would save work.

    It saves work when the batch is large compared with the vocabulary.
    """
    spec = parts.spec
    (count, length) = inputs.shape[:2]
    is_cheaper = spec.vocabulary <= min(count / 2, math.sqrt(count * spec.d_model / length))
    return spec.input == "tokens" and is_cheaper and parts.is_constant and is_readable(inputs)


def first_attention_by_lookup(
    parts: Parts,
    tokens: Int[Tensor, "batch key"],
    blocked: Bool[Tensor, "batch query key"],
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """Return the head outputs `z` of the first block, by table lookup.

    That block reads only embeddings. So its attention scores and values are computed once for every
    token at every position, and each example looks its own up.
    """
    spec = parts.spec
    length = tokens.shape[1]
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
    pattern = mask_scores(scores, blocked.permute(2, 1, 0)).softmax(1).permute(3, 2, 0, 1)
    rows = keys[:, None, None] * spec.heads + count_to(spec.heads)[:, None]
    z = F.embedding_bag(
        rows.expand_as(pattern).flatten(0, 2),
        parts.project(0, "V", x).flatten(0, 2),
        per_sample_weights=pattern.flatten(0, 2),
        mode="sum",
    )
    return z.unflatten(0, pattern.shape[:3])


def block_output(
    parts: Parts,
    layer: int,
    resid: Float[Tensor, "batch pos d_model"],
    z: Float[Tensor, "batch pos head d_head"],
) -> Float[Tensor, "batch pos d_model"]:
    """Return the residual stream after a block, given its input `resid` and its head outputs `z`.

    The matrix products are accumulated in place. On a CPU, the rows are processed in tiles whose
    MLP activations fit in the cache.
    """
    w = parts.weights
    at = f"blocks.{layer}."
    leaving = resid.new_empty(resid.shape)
    rows = (resid.flatten(0, 1), z.flatten(2).flatten(0, 1), leaving.flatten(0, 1))
    tiles = math.ceil(len(rows[0]) / _ROWS_IN_CACHE) if resid.is_cpu else 1
    W_O = w[at + "attn.W_O"].flatten(0, 1)
    for entering, read, stream in zip(*(tensor.chunk(tiles) for tensor in rows), strict=True):
        torch.add(entering, w[at + "attn.b_O"], out=stream).addmm_(read.to(W_O.dtype), W_O)
        if parts.spec.d_mlp:
            x = parts.normalise(at + "ln2", entering if parts.spec.parallel else stream)
            # Under autocast, matrix products have a lower precision than the residual stream.
            neurons = parts.neurons(layer, x).to(stream.dtype)
            stream.add_(w[at + "mlp.b_out"]).addmm_(neurons, w[at + "mlp.W_out"])
    return leaving
