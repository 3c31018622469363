"""A transformer as a computational graph, for edge patching.

Senders write to the residual stream: `embed`, heads such as `0.1`, and `mlp0`. Receivers read it:
`0.1.q`, `0.1.k`, `0.1.v`, `mlp0` and `logits`. An edge joins a sender to a later receiver, and is
patched by editing what that receiver reads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from einops import einsum
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.edits import Edit
from interp.models.forward.loop import Trace
from interp.models.forward.tensors import pick
from interp.models.model import Inputs
from interp.models.network import Network
from interp.models.sites import SCORED, Site, head_name
from interp.positions import from_the_start


def node_of(name: str) -> str:
    """Return the component that a sender or receiver belongs to, such as `0.1` for `0.1.q`."""
    return name[:-2] if name.endswith((".q", ".k", ".v")) else name


@dataclass(frozen=True)
class NodeGroup:
    """The senders or receivers that share one site: a layer's heads, or one other component."""

    site: Site
    span: slice
    """Their indices in `Graph.senders` or `Graph.receivers`."""


class Graph:
    """The senders, receivers and edges of a transformer, with passes that patch edges.

    `senders` and `receivers` list the names in the order of the forward pass. `writers` and
    `readers` group them by site. `edges[s, r]` is true if sender s comes before receiver r.
    """

    def __init__(self, network: Network) -> None:
        spec = network.spec
        self.network = network
        if spec.kind != "transformer":
            raise NotApplicable("This model is an MLP: it has no residual stream, and so no edges.")
        for clamp in network.clamps:
            if clamp.depends_on_input or clamp.site.kind.endswith(("resid", "attn", "_input")):
                raise NotApplicable(
                    f"The clamp {clamp} gives a part of the model what no edge carries. Ablation "
                    "and patching still apply."
                )
        self.senders: list[str] = []
        self.receivers: list[str] = []
        self.writers: list[NodeGroup] = []
        self.readers: list[NodeGroup] = []
        self._reach: list[int] = []
        """For each receiver, the number of senders that come before it."""
        self._send(Site("resid", 0), ["embed"])
        for layer in range(spec.layers):
            heads = [head_name(layer, head) for head in range(spec.heads)]
            mlp = [f"mlp{layer}"]
            for part in "qkv":
                self._receive(Site(f"{part}_input", layer), [f"{head}.{part}" for head in heads])
            # A parallel block's MLP reads before its heads have written.
            if spec.d_mlp and spec.parallel:
                self._receive(Site("mlp_input", layer), mlp)
            self._send(Site("z", layer), heads)
            if spec.d_mlp and not spec.parallel:
                self._receive(Site("mlp_input", layer), mlp)
            if spec.d_mlp:
                self._send(Site("mlp", layer), mlp)
        self._receive(Site("resid", spec.layers), ["logits"])
        self.edges: Bool[Tensor, "sender receiver"]
        self.edges = torch.arange(len(self.senders))[:, None] < torch.tensor(self._reach)

    def _send(self, site: Site, names: list[str]) -> None:
        self.writers.append(
            NodeGroup(site, slice(len(self.senders), len(self.senders) + len(names)))
        )
        self.senders += names

    def _receive(self, site: Site, names: list[str]) -> None:
        start = len(self.receivers)
        self.readers.append(NodeGroup(site, slice(start, start + len(names))))
        self.receivers += names
        self._reach += [len(self.senders)] * len(names)

    def run(self, batch: Inputs) -> Trace:
        """Run `batch` without edits, keeping the activations of all senders."""
        keep = [writer.site for writer in self.writers]
        return self.network.trace(*self._on_device(batch), keep=keep)

    def written(self, site: Site, activation: Tensor) -> Float[Tensor, "batch pos sender d_model"]:
        """Return what each sender at `site` adds to the stream. This is linear in `activation`."""
        if site.kind != "z":
            return activation[:, :, None]
        weight = self.network.weights[f"blocks.{site.layer}.attn.W_O"]
        return einsum(activation, weight, "b p head e, head e d -> b p head d")

    def swapped(
        self,
        batch: Inputs,
        base: Trace,
        other: dict[Site, Tensor],
        swap: Shaped[Tensor, "sender receiver"],
    ) -> Float[Tensor, "batch scored output"]:
        """Return the logits of `batch` with edges patched from the sender activations in `other`.

        `base` is the unedited pass of `batch`. The edge from sender s to receiver r takes the share
        `swap[s, r]` of its value from `other`. The result is differentiable in `swap`.
        """
        # An edge whose share is 0 changes nothing, but still has a gradient.
        is_swapped = (self.edges if swap.requires_grad else swap.cpu() != 0).numpy()
        inputs, positions = self._on_device(batch)
        swap = swap.to(base.logits)
        scored = from_the_start(positions, inputs)
        # From the last block's queries on, only the scored positions are edited, and so computed.
        edited = {
            nodes.site: nodes.site.where_it_counts(self.network.shape)
            for nodes in (*self.writers, *self.readers)
        }
        present: dict[Site, Tensor] = {}

        def note(site: Site, activation: Tensor) -> Tensor:
            present[site] = activation
            return activation

        @cache
        def difference(site: Site, is_narrow: bool) -> Tensor:
            """Return the change in what the senders at `site` write, with one row for each sender.

            One matrix product then distributes the rows among the receivers.
            """
            there = other[site]
            here = present.get(site, base.kept[site])
            if is_narrow:
                is_picked = site in present and edited[site].positions == SCORED
                there = pick(there, scored)
                here = here if is_picked else pick(here, scored)
            return self.written(site, there - here).movedim(2, 0).flatten(1)

        def read(reader: NodeGroup, stream: Tensor) -> Tensor:
            is_narrow = edited[reader.site].positions == SCORED
            first, *others = (
                (swap[writer.span, reader.span].T, difference(writer.site, is_narrow))
                for writer in self.writers
                if is_swapped[writer.span, reader.span].any()
            )
            change = torch.mm(*first)
            for shares, written in others:
                change.addmm_(shares, written)
            change = change.view(-1, *stream.shape[:2], stream.shape[-1]).movedim(0, 2)
            return stream.add_(change.reshape(stream.shape))

        touched = [reader for reader in self.readers if is_swapped[:, reader.span].any()]
        if not touched:
            return base.logits.cpu()
        edits = [Edit(edited[reader.site], partial(read, reader)) for reader in touched]
        # Senders from the first edited block on may now write something else.
        later = [w.site for w in self.writers[1:] if w.site.layer >= touched[0].site.layer]
        edits += [Edit(edited[site], partial(note, site)) for site in later]
        return self.network.trace(inputs, positions, edits, unedited=base).logits.cpu()

    @torch.enable_grad()
    def first_order_effects(
        self,
        batch: Inputs,
        embedding: Float[Tensor, "batch pos d_model"],
        changes: dict[Site, Tensor],
        objective: Callable[[Tensor], Tensor],
    ) -> Float[Tensor, "sender receiver"]:
        """Estimate each edge's effect on `objective(logits)`, as edge attribution patching does.

        The estimate is the change in the sender's output, from `changes`, times the gradient at the
        receiver's input. The gradients come from a pass that starts from `embedding`.
        """
        written = [self.written(nodes.site, changes[nodes.site]) for nodes in self.writers]
        sent = torch.cat([part.movedim(2, 0).flatten(1) for part in written])
        effects = sent.new_zeros(self.edges.shape)
        del written

        def receive(reader: NodeGroup, gradient: Tensor) -> None:
            reach = self._reach[reader.span.start]
            each = gradient.reshape(*gradient.shape[:2], -1, gradient.shape[-1]).movedim(2, 0)
            effects[:reach, reader.span] = sent[:reach] @ each.flatten(1).T

        def watched(reader: NodeGroup, stream: Tensor) -> Tensor:
            stream = stream.view_as(stream)
            stream.register_hook(partial(receive, reader))
            return stream

        start = embedding.detach().requires_grad_()
        edits = [Edit(self.writers[0].site, lambda _: start)]
        edits += [Edit(reader.site, partial(watched, reader)) for reader in self.readers]
        logits = self.network.trace(*self._on_device(batch), edits).logits
        torch.autograd.grad(objective(logits.cpu()), start)
        return effects.cpu()

    def _on_device(self, batch: Inputs) -> tuple[Tensor, Tensor]:
        return batch.inputs.to(self.network.device), batch.positions.to(self.network.device)
