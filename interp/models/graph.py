"""A transformer as a graph, whose edges can each carry what they would on another input.

Senders write to the residual stream: `embed`, heads such as `0.1`, and `mlp0`. Receivers read it:
`0.1.q`, `0.1.k`, `0.1.v`, `mlp0` and `logits`. No per-head hooks are needed, so this works alike
under every version of TransformerLens.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from einops import einsum
from jaxtyping import Bool, Float
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.components import head_name
from interp.models.network import Network, pick


@dataclass(frozen=True)
class Stage:
    """An attention layer, an MLP, or the read-out: its receivers, and the senders that it adds."""

    kind: str
    layer: int
    receivers: slice
    senders: slice


@dataclass(frozen=True, eq=False)
class Pass:
    inputs: Tensor
    positions: Tensor
    written: list[Float[Tensor, "sender batch pos d_model"]]
    """By the embedding, then by each stage."""
    streams: list[Float[Tensor, "batch pos d_model"]]
    """As each stage finds it."""
    logits: Float[Tensor, "batch output"]


class Graph:
    def __init__(self, network: Network) -> None:
        spec, self.network = network.spec, network
        if spec.kind != "transformer":
            raise NotApplicable("This model is an MLP: it has no residual stream, and so no edges.")
        self.senders, self.receivers, self.stages = ["embed"], list[str](), list[Stage]()
        for layer in range(spec.layers):
            heads = [head_name(layer, head) for head in range(spec.heads)]
            self._add("attn", layer, [f"{head}.{part}" for part in "qkv" for head in heads], heads)
            if spec.d_mlp:
                self._add("mlp", layer, [f"mlp{layer}"], [f"mlp{layer}"])
        self._add("logits", spec.layers, ["logits"], [])
        self.edges: Bool[Tensor, "sender receiver"]
        self.edges = torch.zeros(len(self.senders), len(self.receivers), dtype=torch.bool)
        for stage in self.stages:
            self.edges[: stage.senders.start, stage.receivers] = True

    def _add(self, kind: str, layer: int, receivers: list[str], senders: list[str]) -> None:
        reading, writing = len(self.receivers), len(self.senders)
        self.receivers += receivers
        self.senders += senders
        spans = slice(reading, len(self.receivers)), slice(writing, len(self.senders))
        self.stages.append(Stage(kind, layer, *spans))

    def run(self, inputs: Tensor, positions: Tensor) -> Pass:
        inputs, positions = inputs.to(self.network.device), positions.to(self.network.device)
        embedded = self.network.embed(inputs)
        start = Pass(inputs, positions, [embedded[None]], [embedded], torch.empty(0))
        return self._from_stage(0, start, start.written, torch.zeros_like(self.edges))

    def swapped(
        self, base: Pass, other: list[Tensor], swap: Tensor
    ) -> Float[Tensor, "batch output"]:
        """The logits of `base` when its edges carry, in part, what another pass has `written`.

        Edge (s, r) takes the share `swap[s, r]` from `other`. The result is differentiable in it.
        """
        touched = (i for i, stage in enumerate(self.stages) if swap[:, stage.receivers].any())
        first = next(touched, None)
        return base.logits if first is None else self._from_stage(first, base, other, swap).logits

    def _from_stage(self, first: int, base: Pass, other: list[Tensor], swap: Tensor) -> Pass:
        net, at = self.network, base.positions[:, None]
        written, streams = base.written[: first + 1], base.streams[: first + 1]
        blocked, swap = net.blocked(base.inputs), swap.to(streams[0])
        spans = [slice(0, 1), *(stage.senders for stage in self.stages)]
        differences: dict[int, Tensor] = {}
        for stage in self.stages[first:]:
            seen = streams[-1][None]
            for index, span in enumerate(spans[: len(written)]):
                if (shares := swap[span, stage.receivers]).any():
                    if index not in differences:
                        differences[index] = other[index] - written[index]
                    seen = seen + einsum(shares, differences[index], "s r, s b p d -> r b p d")
            if stage.kind == "logits":
                break
            output = (
                net.mlp(stage.layer, seen)
                if stage.kind == "mlp"
                else self._heads(stage.layer, seen, blocked)
            )
            written = [*written, output]
            streams = [*streams, streams[-1] + output.sum(0) + self.constant(stage)]
        logits = net.unembed(pick(seen[0], at))[:, 0].cpu()
        return Pass(base.inputs, base.positions, written, streams, logits)

    def constant(self, stage: Stage) -> Tensor | float:
        """What a stage adds that belongs to none of its senders."""
        return (
            self.network.weights[f"blocks.{stage.layer}.attn.b_O"] if stage.kind == "attn" else 0.0
        )

    def _heads(
        self, layer: int, seen: Tensor, blocked: Tensor
    ) -> Float[Tensor, "head batch pos d_model"]:
        net, at = self.network, f"blocks.{layer}.attn."
        x = net.normalise(f"blocks.{layer}.ln1", seen)
        if len(x) == 1:
            q, k, v = (net.project(layer, part, x[0]) for part in "QKV")
        else:
            q, k, v = (
                einsum(own, net.weights[f"{at}W_{part}"], "h b p d, h d e -> b p h e")
                + net.weights[f"{at}b_{part}"]
                for part, own in zip("QKV", x.chunk(3), strict=True)
            )
        z = net.mix(layer, q, k, v, blocked)
        return einsum(z, net.weights[at + "W_O"], "b p h e, h e d -> h b p d")
