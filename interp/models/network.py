"""The forward pass in plain PyTorch. It is differentiable, and equal to TransformerLens'."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.spec import ModelSpec
from interp.models.weights import Weights

Tap = Callable[[str, Tensor], Tensor]
"""Called with a hook's name and its activation; what it returns goes on in its place."""

# ReLU works in place: nothing else reads its input.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def untouched(name: str, activation: Tensor) -> Tensor:
    return activation


def pick(activation: Tensor, positions: Int[Tensor, "batch scored"]) -> Tensor:
    """Each example's own `positions`, out of the second axis."""
    if positions.shape[1] == 1 and bool((positions == activation.shape[1] - 1).all()):
        return activation[:, -1:]
    examples = torch.arange(len(positions), device=positions.device)
    return activation[examples[:, None], positions]


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight.T, bias)


@dataclass(frozen=True)
class Network:
    """A spec with its weights. Negative tokens are padding, which no query reads."""

    spec: ModelSpec
    weights: Weights

    @property
    def device(self) -> torch.device:
        return self.weights["unembed.W_U"].device

    @torch.no_grad()
    def predict(self, inputs: Tensor, positions: Tensor) -> Float[Tensor, "batch scored output"]:
        """The logits, on the CPU, for any number of examples."""
        size = max(1, min(4096, 2**22 // self.spec.outputs) // inputs.shape[1])
        chunks = zip(inputs.split(size), positions.split(size), strict=True)
        return torch.cat([self(x.to(self.device), at.to(self.device)).cpu() for x, at in chunks])

    def to(self, device: torch.device) -> Network:
        """Weights made under `inference_mode` are copied, so that autograd takes them."""
        moved = {name: w.to(device, copy=w.is_inference()) for name, w in self.weights.items()}
        return Network(self.spec, moved)

    def __call__(
        self, inputs: Tensor, positions: Int[Tensor, "batch scored"], tap: Tap = untouched
    ) -> Float[Tensor, "batch scored output"]:
        if self.spec.kind == "mlp":
            return self.perceptron(inputs, tap)[:, None]
        return self.from_layer(0, self.embed(inputs), self.blocked(inputs), positions, tap)

    def perceptron(self, inputs: Tensor, tap: Tap = untouched) -> Float[Tensor, "batch output"]:
        w = self.weights
        x = as_features(self.spec, inputs).to(w["unembed.W_U"].dtype)
        for layer in range(self.spec.layers):
            at = f"blocks.{layer}.mlp."
            before = affine(x, w[at + "W_in"], w[at + "b_in"])
            x = tap(at + "hook_post", ACTIVATIONS[self.spec.activation](before))
        return affine(x, w["unembed.W_U"], w["unembed.b_U"])

    def embed(self, inputs: Tensor) -> Float[Tensor, "batch pos d_model"]:
        table = self.weights["embed.W_E"]
        if self.spec.input == "vectors":
            embedded = inputs.to(table.dtype) @ table
        else:
            embedded = F.embedding(inputs.clamp(min=0), table)
        return embedded + self.weights["pos_embed.W_pos"][: inputs.shape[1]]

    def blocked(self, inputs: Tensor) -> Bool[Tensor, "batch query key"]:
        """True where a query may not read a key."""
        count, length = inputs.shape[:2]
        blocked = torch.zeros(length, length, dtype=torch.bool, device=inputs.device)
        if self.spec.attention == "causal":
            blocked = (~blocked).triu(1)
        if self.spec.input == "tokens":
            blocked = blocked | is_padding(self.spec, inputs)[:, None]
        return blocked.expand(count, length, length)

    def from_layer(
        self, start: int, resid: Tensor, blocked: Tensor, positions: Tensor, tap: Tap = untouched
    ) -> Tensor:
        """The logits at `positions`, given the stream that enters block `start`.

        `tap` sees what the blocks write; in the last block, at `positions` only.
        """
        last = self.spec.layers - 1
        for layer in range(start, last):
            resid = self.write(layer, resid, self.attend(layer, resid, blocked), tap)
        if start > last:
            return self.unembed(pick(resid, positions))
        z = self.attend_from(last, resid, blocked, positions)
        return self.unembed(self.write(last, pick(resid, positions), z, tap))

    def normalise(self, name: str, x: Tensor) -> Tensor:
        kind, gain = self.spec.norm, self.weights.get(f"{name}.w")
        if kind is None:
            return x
        if kind.startswith("RMS"):
            return F.rms_norm(x, x.shape[-1:], gain, self.spec.eps)
        return F.layer_norm(x, x.shape[-1:], gain, self.weights.get(f"{name}.b"), self.spec.eps)

    def project(self, layer: int, part: str, x: Tensor) -> Float[Tensor, "batch pos head d_head"]:
        """Queries, keys or values (`part` is Q, K or V) of a normalised stream."""
        weight, bias = (self.weights[f"blocks.{layer}.attn.{kind}_{part}"] for kind in "Wb")
        together = affine(x, weight.transpose(0, 1).flatten(1), bias.flatten())
        return together.unflatten(-1, bias.shape)

    def attend(
        self, layer: int, resid: Tensor, blocked: Tensor, tap: Tap = untouched
    ) -> Float[Tensor, "batch pos head d_head"]:
        x = self.normalise(f"blocks.{layer}.ln1", resid)
        at = f"blocks.{layer}.attn.hook_"
        q, k, v = (tap(at + part.lower(), self.project(layer, part, x)) for part in "QKV")
        return self.mix(layer, q, k, v, blocked, tap)

    def mix(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, blocked: Tensor, tap: Tap = untouched
    ) -> Float[Tensor, "batch pos head d_head"]:
        at = f"blocks.{layer}.attn.hook_"
        scores = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / self.spec.score_divisor
        scores = tap(at + "attn_scores", _hide(scores, blocked[:, None]))
        pattern = tap(at + "pattern", _softmax(scores))
        return tap(at + "z", (pattern @ v.transpose(1, 2)).transpose(1, 2))

    def attend_from(
        self, layer: int, resid: Tensor, blocked: Tensor, positions: Tensor
    ) -> Float[Tensor, "batch scored head d_head"]:
        """`attend` for a few queries: W_K moves onto them, and W_V follows the weighted sum."""
        w, at = self.weights, f"blocks.{layer}.attn."
        x = self.normalise(f"blocks.{layer}.ln1", resid)
        q = self.project(layer, "Q", pick(x, positions)) / self.spec.score_divisor
        asked = torch.einsum("bshe,hde->bshd", q, w[at + "W_K"])
        scores = (asked.flatten(1, 2) @ x.mT).unflatten(1, q.shape[1:3])
        pattern = _softmax(_hide(scores, pick(blocked, positions)[:, :, None]))
        mixed = (pattern.flatten(1, 2) @ x).unflatten(1, q.shape[1:3])
        return torch.einsum("bshd,hde->bshe", mixed, w[at + "W_V"]) + w[at + "b_V"]

    def write(self, layer: int, resid: Tensor, z: Tensor, tap: Tap = untouched) -> Tensor:
        """The rest of a block, once its heads have read: the stream that leaves it."""
        w, at = self.weights, f"blocks.{layer}."
        written = affine(z.flatten(2), w[at + "attn.W_O"].flatten(0, 1), w[at + "attn.b_O"])
        resid = resid + tap(at + "hook_attn_out", written)
        if self.spec.d_mlp:
            resid = resid + tap(at + "hook_mlp_out", self.mlp(layer, resid, tap))
        return tap(at + "hook_resid_post", resid)

    def mlp(self, layer: int, resid: Tensor, tap: Tap = untouched) -> Tensor:
        w, at = self.weights, f"blocks.{layer}.mlp."
        before = affine(
            self.normalise(f"blocks.{layer}.ln2", resid), w[at + "W_in"], w[at + "b_in"]
        )
        hidden = tap(at + "hook_post", ACTIVATIONS[self.spec.activation](before))
        return affine(hidden, w[at + "W_out"], w[at + "b_out"])

    def unembed(self, resid: Tensor) -> Tensor:
        w = self.weights
        return affine(self.normalise("ln_final", resid), w["unembed.W_U"], w["unembed.b_U"])


def is_padding(spec: ModelSpec, tokens: Tensor) -> Bool[Tensor, "batch pos"]:
    return tokens < 0 if spec.pad_token is None else (tokens < 0) | (tokens == spec.pad_token)


def as_features(spec: ModelSpec, inputs: Tensor) -> Float[Tensor, "batch feature"]:
    """What an MLP sees: all positions side by side, tokens one-hot and padding zero."""
    if spec.input == "vectors":
        return inputs.flatten(1)
    full = F.pad(inputs, (0, spec.context - inputs.shape[1]), value=-1)
    return F.one_hot(full + 1, spec.vocabulary + 1)[..., 1:].flatten(1).float()


def _hide(scores: Tensor, blocked: Tensor) -> Tensor:
    # Not minus infinity: a padding position may have nothing to read, and must not give NaN.
    return scores.masked_fill(blocked, torch.finfo(scores.dtype).min)


def _softmax(scores: Tensor) -> Tensor:
    if scores.shape[-1] >= 16:
        return scores.softmax(-1)
    # PyTorch vectorises along the last axis, so short rows are several times faster put first.
    return scores.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1).contiguous()
