"""Lintilhac and Shaikh's transformer for a sparse Boolean function (arXiv:2605.20988).

Position j stands for term j. The first attention layer averages that term's bits, the MLP turns the
average into a parity, and the second attention layer sums the parities by their coefficients.
Scores are not divided by the root of d_head, which would multiply the squared norm by T + 1, where
T is the number of bits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch

from interp.errors import UsageError
from interp.models.network import Network
from interp.models.spec import ModelSpec


def construction(terms: Mapping[tuple[int, ...], float], bits: int, logit: float = 8) -> Network:
    """Build the transformer that computes a Boolean function of `bits` bits.

    `terms` maps each subset of the bits to the coefficient of its parity. `logit` is the attention
    logit in units of ln T, where T is `bits` or 8, whichever is larger.
    """
    used = {subset: c for subset, c in terms.items() if subset and c}
    if not 0 < len(used) <= bits:
        raise UsageError(
            f"The construction has one position per term, so it takes 1 to {bits} terms, "
            f"not {len(used)}."
        )
    if not 0 < logit <= 30:
        raise UsageError(f"--logit can't be {logit}; it must be above 0, and at most 30.")
    # Terms of one degree and sign share their neurons.
    kinds = sorted({(len(subset), c > 0) for subset, c in used.items()})
    context = bits + 1
    bit, mean, parity, output = range(context, context + 4)
    spec = ModelSpec(
        vocabulary=3, context=context, outputs=1, layers=2, heads=1, d_model=context + 4,
        d_head=context, d_mlp=sum(degree + 1 for degree, _ in kinds), norm=None,
        attention="bidirectional", attn_scale=1.0,
    )  # fmt: skip
    w = {name: torch.zeros(shape) for name, shape in spec.shapes().items()}
    w["embed.W_E"][1, bit] = 1
    w["pos_embed.W_pos"][:, :context] = torch.eye(context)
    for layer, (source, sink) in enumerate([(bit, mean), (parity, output)]):
        w[f"blocks.{layer}.attn.W_K"][0, :context] = torch.eye(context)
        w[f"blocks.{layer}.attn.W_V"][0, source, 0] = 1
        w[f"blocks.{layer}.attn.W_O"][0, 0, sink] = 1

    high = logit * math.log(max(bits, 8))
    largest = max(map(abs, used.values()))
    for position, (subset, c) in enumerate(used.items()):
        w["blocks.0.attn.W_Q"][0, position, list(subset)] = high
        w["blocks.1.attn.W_Q"][0, bits, position] = high + math.log(abs(c) / largest)
    w["blocks.1.attn.W_V"] *= sum(map(abs, used.values()))

    reads, shifts, writes = (w[f"blocks.0.mlp.{name}"] for name in ("W_in", "b_in", "W_out"))
    unit = 0
    for degree, positive in kinds:
        own = [i for i, (s, c) in enumerate(used.items()) if (len(s), c > 0) == (degree, positive)]
        sign = 1 if positive else -1
        reads[own, unit] = 1
        writes[unit, parity] = sign
        # These neurons compute (-1)^count as a zigzag with a bend at each count. Their negative
        # bias keeps them off at the positions of other terms.
        for count in range(degree):
            unit += 1
            reads[mean, unit] = degree
            reads[own, unit] = degree
            shifts[unit] = -count - degree
            writes[unit, parity] = sign * (-1) ** (count + 1) * (4 if count else 2)
        unit += 1
    w["unembed.W_U"][output, 0] = 1
    w["unembed.b_U"][0] = terms.get((), 0.0)
    return Network(spec, w)
