"""What each part of a model computes from its weights. `loop.py` puts the parts together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.forward.tensors import are_constant, pick
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights
from interp.positions import present

# ReLU can work in place, since nothing else reads its input.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


@dataclass(frozen=True)
class Parts:
    """A model's spec and weights, with a method for each part of the forward pass.

    Negative tokens are padding, which no query attends to.
    """

    spec: ModelSpec
    weights: Weights

    @property
    def is_constant(self) -> bool:
        """Whether the weights are constants, so that no gradient flows to them."""
        return are_constant(*self.weights.values())

    def embed(self, inputs: Tensor) -> Float[Tensor, "batch pos d_model"]:
        """Return the embeddings of tokens or vectors, plus any learned position embeddings."""
        table = self.weights["embed.W_E"]
        if self.spec.input == "vectors":
            embedded = inputs.to(table.dtype) @ table
        else:
            embedded = F.embedding(inputs.clamp(min=0), table)
        if self.spec.positions == "rotary":
            return embedded
        return embedded + self.weights["pos_embed.W_pos"][: inputs.shape[1]]

    def blocked(self, inputs: Tensor, queries: Tensor | None) -> Bool[Tensor, "batch query key"]:
        """Return the attention mask, which is true where a query may not attend to a key.

        `queries` holds each example's query positions, or is None for all positions.
        """
        keys = torch.arange(inputs.shape[1], device=inputs.device)
        blocked = keys > (keys if queries is None else queries)[..., None]
        if self.spec.attention != "causal":
            blocked = torch.zeros_like(blocked)
        if self.spec.input == "tokens":
            blocked = blocked | is_padding(self.spec, inputs)[:, None]
        return blocked.expand(len(inputs), -1, -1)

    def normalise(self, name: str, x: Tensor) -> Tensor:
        """Apply the norm called `name`, such as `blocks.0.ln1`, if the model has norms."""
        kind = self.spec.norm
        gain = self.weights.get(f"{name}.w")
        if kind is None:
            return x
        if kind.startswith("RMS"):
            return F.rms_norm(x, x.shape[-1:], gain, self.spec.eps)
        return F.layer_norm(x, x.shape[-1:], gain, self.weights.get(f"{name}.b"), self.spec.eps)

    def of_each_head(self, layer: int, name: str) -> Float[Tensor, "head ..."]:
        """Return an attention weight such as `W_K`, repeated for the heads that share it."""
        return self._per_head(self.weights[f"blocks.{layer}.attn.{name}"], 0)

    def _per_head(self, tensor: Tensor, axis: int) -> Tensor:
        sharing = self.spec.heads // tensor.shape[axis]
        return tensor.repeat_interleave(sharing, axis) if sharing > 1 else tensor

    def project(self, layer: int, part: str, x: Tensor) -> Float[Tensor, "batch pos head d_head"]:
        """Return the queries, keys or values of `x`, where `part` is "Q", "K" or "V".

        `x` is the normalised stream. It has an axis of heads if each head has its own input.
        """
        if x.ndim == 4:
            weight, bias = (self.of_each_head(layer, f"{kind}_{part}") for kind in "Wb")
            return torch.einsum("bphd,hde->bphe", x, weight) + bias
        weight, bias = (self.weights[f"blocks.{layer}.attn.{kind}_{part}"] for kind in "Wb")
        together = affine(x, weight.transpose(0, 1).flatten(1), bias.flatten())
        return self._per_head(together.unflatten(-1, bias.shape), 2)

    def rotate(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """Apply rotary position embeddings to queries or keys, if the model uses them."""
        spec = self.spec
        width = self.spec.rotary_width
        if not width:
            return x
        positions = torch.arange(x.shape[1], device=x.device) if positions is None else positions
        angles = rotary_angles(spec, positions)[..., None, :].to(x.dtype)
        cos, sin = angles.cos(), angles.sin()
        # Each dimension is multiplied by the cosine, and its partner by plus or minus the sine.
        # The factors are laid out like `x`, since PyTorch is slow over short or strided rows.
        pair_axis, pairs = (-1, (-1, 2)) if spec.rotary_pairs == "adjacent" else (-2, (2, -1))
        own, partners = (
            torch.stack(factors, pair_axis).flatten(-2).repeat_interleave(x.shape[2], -2)
            for factors in ((cos, cos), (-sin, sin))
        )
        turning = x if width == x.shape[-1] else x[..., :width]
        swapped = turning.unflatten(-1, pairs).flip(pair_axis).flatten(-2)
        turned = (turning * own).add_(swapped * partners)
        return turned if turning is x else torch.cat([turned, x[..., width:]], -1)

    def scores(
        self,
        q: Float[Tensor, "batch query head d_head"],
        k: Float[Tensor, "batch key head d_head"],
        blocked: Bool[Tensor, "batch query key"],
    ) -> Float[Tensor, "batch head query key"]:
        """Return the attention scores, scaled and masked."""
        scores = q.transpose(1, 2) @ k.transpose(1, 2).contiguous().mT / self.spec.score_divisor
        return mask_scores(scores, blocked[:, None])

    def is_attend_from_cheaper(self, queries: int, keys: int) -> bool:
        """Return whether `attend_from` applies to so many queries and keys, and would save work."""
        spec = self.spec
        is_cheaper = queries * (spec.d_model + spec.heads * keys) <= keys * (spec.d_model + queries)
        return is_cheaper and 2 * queries <= keys + 1 and not spec.rotary_width

    def attend_from(
        self, layer: int, x: Tensor, blocked: Tensor, positions: Int[Tensor, "batch scored"]
    ) -> Float[Tensor, "batch scored head d_head"]:
        """Return the head outputs `z` at a few query positions, without computing keys or values.

        W_K is applied to the queries instead, and W_V after the weighted sum. This is not possible
        with rotary positions.
        """
        q = self.project(layer, "Q", pick(x, positions)) / self.spec.score_divisor
        asked = torch.einsum("bshe,hde->bshd", q, self.of_each_head(layer, "W_K"))
        scores = (asked.flatten(1, 2) @ x.mT).unflatten(1, q.shape[1:3])
        pattern = softmax(mask_scores(scores, blocked[:, :, None]))
        mixed = (pattern.flatten(1, 2) @ x).unflatten(1, q.shape[1:3])
        values = torch.einsum("bshd,hde->bshe", mixed, self.of_each_head(layer, "W_V"))
        return values + self.of_each_head(layer, "b_V")

    def attention_output(
        self, layer: int, z: Float[Tensor, "batch pos head d_head"]
    ) -> Float[Tensor, "batch pos d_model"]:
        weight, bias = (self.weights[f"blocks.{layer}.attn.{kind}_O"] for kind in "Wb")
        return affine(z.flatten(2), weight.flatten(0, 1), bias)

    def neurons(self, layer: int, x: Tensor) -> Float[Tensor, "*row d_mlp"]:
        """Return the MLP's hidden activations, after the non-linearity, for normalised `x`."""
        w = self.weights
        at = f"blocks.{layer}.mlp."
        activation = ACTIVATIONS[self.spec.activation]
        if self.spec.gated:
            # TransformerLens adds this bias after the product.
            bias = w[at + "b_in"]
            gate = activation(x @ w[at + "W_gate"])
            linear = x @ w[at + "W_in"]
            if are_constant(gate, linear, bias) and gate.dtype == bias.dtype:
                return gate.mul_(linear).add_(bias)
            return gate * linear + bias
        return activation(affine(x, w[at + "W_in"], w[at + "b_in"]))

    def mlp_output(self, layer: int, neurons: Tensor) -> Float[Tensor, "batch pos d_model"]:
        return affine(neurons, *(self.weights[f"blocks.{layer}.mlp.{kind}_out"] for kind in "Wb"))

    def unembed(self, resid: Tensor) -> Tensor:
        """Return the logits of the final residual stream, applying the final norm first."""
        x = self.normalise("ln_final", resid) if self.spec.kind == "transformer" else resid
        return affine(x, self.weights["unembed.W_U"], self.weights["unembed.b_U"])


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `x @ weight + bias`."""
    if not are_constant(x, weight, bias):
        return F.linear(x, weight.T, bias)
    # This is faster. If `x` weren't contiguous, PyTorch would do one product for each example.
    return (x.contiguous() @ weight).add_(bias)


def rotary_angles(spec: ModelSpec, positions: Tensor) -> Float[Tensor, "*position pair"]:
    """Return the angle by which each pair of a head's dimensions is rotated at each position."""
    half = spec.rotary_width // 2
    periods = spec.rotary_base ** (torch.arange(half, device=positions.device) / half)
    return positions[..., None] / periods


def is_padding(spec: ModelSpec, tokens: Tensor) -> Bool[Tensor, "batch pos"]:
    return ~present(tokens, spec.pad_token)


def as_features(spec: ModelSpec, inputs: Tensor) -> Float[Tensor, "batch feature"]:
    """Return an MLP's input: all positions concatenated, with tokens one-hot and padding zero."""
    if spec.input == "vectors":
        return inputs.flatten(1)
    full = F.pad(inputs, (0, spec.context - inputs.shape[1]), value=-1)
    return (full[..., None] == torch.arange(spec.vocabulary, device=full.device)).flatten(1).float()


def mask_scores(scores: Tensor, blocked: Tensor) -> Tensor:
    """Set the `blocked` attention scores to the lowest finite value."""
    # Minus infinity would give NaN for a padding position that has no key to attend to.
    return scores.masked_fill(blocked, torch.finfo(scores.dtype).min)


def softmax(scores: Tensor) -> Tensor:
    """Return the softmax over the last axis."""
    if scores.shape[-1] >= 16:
        return scores.softmax(-1)
    # PyTorch vectorises along the last axis, so a short one is several times faster if moved first.
    return scores.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1).contiguous()
