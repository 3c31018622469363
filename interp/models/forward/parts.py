"""What each part of a model computes, from its weights. forward.py puts the parts together."""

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

# ReLU works in place: nothing else reads its input.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


@dataclass(frozen=True)
class Parts:
    """A spec with its weights. Negative tokens are padding, which no query reads."""

    spec: ModelSpec
    weights: Weights

    @property
    def is_constant(self) -> bool:
        """Whether no gradient flows to the weights."""
        return are_constant(*self.weights.values())

    def embed(self, inputs: Tensor) -> Float[Tensor, "batch pos d_model"]:
        table = self.weights["embed.W_E"]
        if self.spec.input == "vectors":
            embedded = inputs.to(table.dtype) @ table
        else:
            embedded = F.embedding(inputs.clamp(min=0), table)
        if self.spec.positions == "rotary":
            return embedded
        return embedded + self.weights["pos_embed.W_pos"][: inputs.shape[1]]

    def blocked(self, inputs: Tensor, queries: Tensor | None) -> Bool[Tensor, "batch query key"]:
        """True where one of the `queries`, by default all positions, may not read a key."""
        keys = torch.arange(inputs.shape[1], device=inputs.device)
        blocked = keys > (keys if queries is None else queries)[..., None]
        if self.spec.attention != "causal":
            blocked = torch.zeros_like(blocked)
        if self.spec.input == "tokens":
            blocked = blocked | is_padding(self.spec, inputs)[:, None]
        return blocked.expand(len(inputs), -1, -1)

    def normalise(self, name: str, x: Tensor) -> Tensor:
        kind, gain = self.spec.norm, self.weights.get(f"{name}.w")
        if kind is None:
            return x
        if kind.startswith("RMS"):
            return F.rms_norm(x, x.shape[-1:], gain, self.spec.eps)
        return F.layer_norm(x, x.shape[-1:], gain, self.weights.get(f"{name}.b"), self.spec.eps)

    def of_each_head(self, layer: int, name: str) -> Float[Tensor, "head ..."]:
        """An attention tensor, such as W_K, with a copy for every head that shares it."""
        return self._per_head(self.weights[f"blocks.{layer}.attn.{name}"], 0)

    def _per_head(self, tensor: Tensor, axis: int) -> Tensor:
        sharing = self.spec.heads // tensor.shape[axis]
        return tensor.repeat_interleave(sharing, axis) if sharing > 1 else tensor

    def project(self, layer: int, part: str, x: Tensor) -> Float[Tensor, "batch pos head d_head"]:
        """Queries, keys or values (`part` is Q, K or V) of a normalised stream, or each head's."""
        if x.ndim == 4:
            weight, bias = (self.of_each_head(layer, f"{kind}_{part}") for kind in "Wb")
            return torch.einsum("bphd,hde->bphe", x, weight) + bias
        weight, bias = (self.weights[f"blocks.{layer}.attn.{kind}_{part}"] for kind in "Wb")
        together = affine(x, weight.transpose(0, 1).flatten(1), bias.flatten())
        return self._per_head(together.unflatten(-1, bias.shape), 2)

    def rotate(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """Turn queries or keys by their `positions`, if the model's are rotary."""
        spec, width = self.spec, self.spec.rotary_width
        if not width:
            return x
        positions = torch.arange(x.shape[1], device=x.device) if positions is None else positions
        angles = rotary_angles(spec, positions)[..., None, :].to(x.dtype)
        pair_axis, pairs = (-1, (-1, 2)) if spec.rotary_pairs == "adjacent" else (-2, (2, -1))
        first, second = x[..., :width].unflatten(-1, pairs).unbind(pair_axis)
        cos, sin = angles.cos(), angles.sin()
        turned = torch.stack([first * cos - second * sin, second * cos + first * sin], pair_axis)
        return torch.cat([turned.flatten(-2), x[..., width:]], -1)

    def scores(
        self,
        q: Float[Tensor, "batch query head d_head"],
        k: Float[Tensor, "batch key head d_head"],
        blocked: Bool[Tensor, "batch query key"],
    ) -> Float[Tensor, "batch head query key"]:
        scores = q.transpose(1, 2) @ k.transpose(1, 2).contiguous().mT / self.spec.score_divisor
        return hide(scores, blocked[:, None])

    def are_few(self, queries: int, keys: int) -> bool:
        """Whether `attend_from` can serve this many queries, and with less work."""
        spec = self.spec
        is_less = queries * (spec.d_model + spec.heads * keys) <= keys * (spec.d_model + queries)
        return is_less and 2 * queries <= keys + 1 and not spec.rotary_width

    def attend_from(
        self, layer: int, x: Tensor, blocked: Tensor, positions: Int[Tensor, "batch scored"]
    ) -> Float[Tensor, "batch scored head d_head"]:
        """`z` for a few queries, with no keys or values: W_K moves onto the queries, and W_V
        follows the weighted sum. Rotary positions don't allow it.
        """
        q = self.project(layer, "Q", pick(x, positions)) / self.spec.score_divisor
        asked = torch.einsum("bshe,hde->bshd", q, self.of_each_head(layer, "W_K"))
        scores = (asked.flatten(1, 2) @ x.mT).unflatten(1, q.shape[1:3])
        pattern = softmax(hide(scores, blocked[:, :, None]))
        mixed = (pattern.flatten(1, 2) @ x).unflatten(1, q.shape[1:3])
        values = torch.einsum("bshd,hde->bshe", mixed, self.of_each_head(layer, "W_V"))
        return values + self.of_each_head(layer, "b_V")

    def attention_output(
        self, layer: int, z: Float[Tensor, "batch pos head d_head"]
    ) -> Float[Tensor, "batch pos d_model"]:
        weight, bias = (self.weights[f"blocks.{layer}.attn.{kind}_O"] for kind in "Wb")
        return affine(z.flatten(2), weight.flatten(0, 1), bias)

    def neurons(self, layer: int, x: Tensor) -> Float[Tensor, "*row d_mlp"]:
        w, at = self.weights, f"blocks.{layer}.mlp."
        activation = ACTIVATIONS[self.spec.activation]
        if self.spec.gated:
            # TransformerLens adds this bias after the product.
            return activation(x @ w[at + "W_gate"]) * (x @ w[at + "W_in"]) + w[at + "b_in"]
        return activation(affine(x, w[at + "W_in"], w[at + "b_in"]))

    def mlp_output(self, layer: int, neurons: Tensor) -> Float[Tensor, "batch pos d_model"]:
        return affine(neurons, *(self.weights[f"blocks.{layer}.mlp.{kind}_out"] for kind in "Wb"))

    def unembed(self, resid: Tensor) -> Tensor:
        x = self.normalise("ln_final", resid) if self.spec.kind == "transformer" else resid
        return affine(x, self.weights["unembed.W_U"], self.weights["unembed.b_U"])


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not are_constant(x, weight, bias):
        return F.linear(x, weight.T, bias)
    # This is quicker. On rows that lie apart, PyTorch would do one product for each example.
    return (x.contiguous() @ weight).add_(bias)


def rotary_angles(spec: ModelSpec, positions: Tensor) -> Float[Tensor, "*position pair"]:
    half = spec.rotary_width // 2
    periods = spec.rotary_base ** (torch.arange(half, device=positions.device) / half)
    return positions[..., None] / periods


def is_padding(spec: ModelSpec, tokens: Tensor) -> Bool[Tensor, "batch pos"]:
    return ~present(tokens, spec.pad_token)


def as_features(spec: ModelSpec, inputs: Tensor) -> Float[Tensor, "batch feature"]:
    """What an MLP sees: all positions side by side, tokens one-hot and padding zero."""
    if spec.input == "vectors":
        return inputs.flatten(1)
    full = F.pad(inputs, (0, spec.context - inputs.shape[1]), value=-1)
    return (full[..., None] == torch.arange(spec.vocabulary, device=full.device)).flatten(1).float()


def hide(scores: Tensor, blocked: Tensor) -> Tensor:
    # Not minus infinity: a padding position may have nothing to read, and must not give NaN.
    return scores.masked_fill(blocked, torch.finfo(scores.dtype).min)


def softmax(scores: Tensor) -> Tensor:
    if scores.shape[-1] >= 16:
        return scores.softmax(-1)
    # PyTorch vectorises along the last axis, so short rows are several times faster put first.
    return scores.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1).contiguous()
