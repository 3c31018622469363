"""The same function, with the norms' weights and the value biases moved into their neighbours."""

from __future__ import annotations

import torch

from interp.models.network import Network


def folded(network: Network) -> Network:
    spec, w = network.spec, dict(network.weights)

    def absorb(norm: str, readers: list[str]) -> None:
        gain, shift = w.pop(f"{norm}.w", None), w.pop(f"{norm}.b", None)
        for matrix in readers:
            bias = matrix.replace(".W_", ".b_")
            if shift is not None:
                w[bias] = w[bias] + shift @ w[matrix]
            if gain is not None:
                w[matrix] = gain[:, None] * w[matrix]

    for layer in range(spec.layers):
        at = f"blocks.{layer}."
        absorb(at + "ln1", [f"{at}attn.W_{part}" for part in "QKV"])
        absorb(at + "ln2", [at + "mlp.W_in"] if spec.d_mlp else [])
        # Attention weights sum to 1, so a value bias is a constant in the block's output.
        carried = torch.einsum("he,hed->d", w[at + "attn.b_V"], w[at + "attn.W_O"])
        w[at + "attn.b_O"] = w[at + "attn.b_O"] + carried
        w[at + "attn.b_V"] = torch.zeros_like(w[at + "attn.b_V"])
    absorb("ln_final", ["unembed.W_U"])
    norm = spec.norm and spec.norm.removesuffix("Pre") + "Pre"
    return Network(spec.model_copy(update={"norm": norm}), w)
