"""The torch engine's forward pass for a transformer without clamps.

It has no sites, so it can reorder work that `loop.py` must keep apart, in ways that also speed up
the backward pass.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.forward.parts import Parts, mask_scores, softmax
from interp.models.forward.tensors import each_example


def unedited_logits(
    parts: Parts, inputs: Tensor, scored: Int[Tensor, "batch scored"]
) -> Float[Tensor, "batch scored output"]:
    """Return the logits at the positions `scored`, which count from the start."""
    spec = parts.spec
    resid = parts.embed(inputs)
    for layer in range(spec.layers):
        queries = scored if layer == spec.layers - 1 else None
        blocked = parts.blocked(inputs, queries)
        if layer == 0 and spec.input == "tokens" and 2 * spec.vocabulary <= len(inputs):
            q, k, v = _first_projections(parts, inputs, queries)
            z = _attend(parts, q, k, v, blocked)
        else:
            x = parts.normalise(f"blocks.{layer}.ln1", resid)
            z = _head_outputs(parts, layer, x, blocked, queries)
        entering = _at(resid, queries)
        resid = entering + parts.attention_output(layer, z)
        if spec.d_mlp:
            x = parts.normalise(f"blocks.{layer}.ln2", entering if spec.parallel else resid)
            resid = resid + parts.mlp_output(layer, parts.neurons(layer, x))
    return parts.unembed(resid)


def _at(activation: Tensor, positions: Tensor | None) -> Tensor:
    """Return each example's activations at its `positions`, or all of them for None."""
    if positions is None:
        return activation
    rows = each_example(positions) * activation.shape[1] + positions
    return _looked_up(activation, rows)


def _looked_up(table: Tensor, rows: Tensor) -> Tensor:
    """Index the first two axes of `table` as one. An embedding has the fastest backward pass."""
    found = F.embedding(rows, table.reshape(table.shape[0] * table.shape[1], -1))
    return found.view(*rows.shape, *table.shape[2:])


def _first_projections(
    parts: Parts, tokens: Int[Tensor, "batch key"], queries: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first block's queries, keys and values, projecting each (token, position) once."""
    length = tokens.shape[1]
    every = torch.arange(parts.spec.vocabulary, device=tokens.device)[:, None].expand(-1, length)
    x = parts.normalise("blocks.0.ln1", parts.embed(every))
    rows = tokens.clamp(min=0).long() * length + torch.arange(length, device=tokens.device)
    asking = rows if queries is None else rows.gather(1, queries)
    q, k = (parts.rotate(parts.project(0, part, x)) for part in "QK")
    return _looked_up(q, asking), _looked_up(k, rows), _looked_up(parts.project(0, "V", x), rows)


def _attend(parts: Parts, q: Tensor, k: Tensor, v: Tensor, blocked: Tensor) -> Tensor:
    return (softmax(parts.scores(q, k, blocked)) @ v.transpose(1, 2)).transpose(1, 2)


def _head_outputs(
    parts: Parts,
    layer: int,
    x: Float[Tensor, "batch key d_model"],
    blocked: Bool[Tensor, "batch query key"],
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """Return the head outputs `z` for the normalised stream `x`, at `queries` or everywhere."""
    spec = parts.spec
    if queries is not None and parts.is_attend_from_cheaper(queries.shape[1], x.shape[1]):
        return parts.attend_from(layer, x, blocked, queries)
    q = parts.rotate(parts.project(layer, "Q", _at(x, queries)), queries)
    k = parts.rotate(parts.project(layer, "K", x))
    if q.shape[1] > 1:
        return _attend(parts, q, k, parts.project(layer, "V", x), blocked)
    # For one query, a broadcast is faster than `bmm`, and W_V can follow the weighted sum.
    scores = (q * k).sum(-1).mT / spec.score_divisor
    mixed = softmax(mask_scores(scores, blocked)) @ x
    values = torch.einsum("bhd,hde->bhe", mixed, parts.of_each_head(layer, "W_V"))
    return (values + parts.of_each_head(layer, "b_V"))[:, None]
