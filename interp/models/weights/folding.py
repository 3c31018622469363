"""Folding the norms' weights and the value biases into the neighbouring weights."""

from __future__ import annotations

import torch

from interp.errors import NotApplicable
from interp.models.network import Network


def folded(network: Network) -> Network:
    """Return a network that computes the same function, with weightless norms and no value biases.

    LayerNorms before a gated MLP are the exception, and keep their weights.
    """
    # A value bias moves past a pattern only if each of its rows sums to 1.
    if fixed := [c for c in network.clamps if c.site.kind != "pattern" or c.value == "zero"]:
        raise NotApplicable(f"Folding moves biases across the clamp {fixed[0]}.")
    spec = network.spec
    w = dict(network.weights)
    # A gate has no bias to absorb LayerNorm's. So such a model keeps its norms, and those that can
    # be folded get a gain of 1 and a bias of 0.
    keeps_norms = spec.gated and spec.norm == "LN"

    def absorb(norm: str, readers: list[str]) -> None:
        """Fold the gain and bias of `norm` into the matrices `readers`, which read its output."""
        gain = w.pop(f"{norm}.w", None)
        shift = w.pop(f"{norm}.b", None)
        for matrix in readers:
            bias = matrix.replace(".W_", ".b_")
            if shift is not None:
                w[bias] = w[bias] + shift @ w[matrix]
            if gain is not None:
                w[matrix] = gain[:, None] * w[matrix]
        if keeps_norms and gain is not None:
            w[f"{norm}.w"] = torch.ones_like(gain)
            w[f"{norm}.b"] = torch.zeros_like(gain)

    for layer in range(spec.layers):
        at = f"blocks.{layer}."
        absorb(at + "ln1", [f"{at}attn.W_{part}" for part in "QKV"])
        if spec.d_mlp and not keeps_norms:
            absorb(at + "ln2", [f"{at}mlp.{name}" for name in ("W_in", "W_gate")[: 1 + spec.gated]])
        # Attention weights sum to 1, so a value bias is a constant in the block's output.
        biases = Network(spec, w).of_each_head(layer, "b_V")
        w[at + "attn.b_O"] = w[at + "attn.b_O"] + torch.einsum(
            "he,hed->d", biases, w[at + "attn.W_O"]
        )
        w[at + "attn.b_V"] = torch.zeros_like(w[at + "attn.b_V"])
    absorb("ln_final", ["unembed.W_U"])
    norm = spec.norm if keeps_norms else spec.norm and spec.norm.removesuffix("Pre") + "Pre"
    return Network(spec.model_copy(update={"norm": norm}), w, network.clamps)
