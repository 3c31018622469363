"""Runs many similar circuits of a small model, computing each head's and MLP's output only once.

A search tries thousands of circuits that differ in one edge. What a node writes depends only on the
part of the circuit that leads to it, so all but the nodes after that edge are as they were before.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.models.forward.parts import softmax
from interp.models.forward.tensors import pick
from interp.models.graph import Graph, node_of
from interp.models.sites import Site
from interp.positions import from_the_start
from interp.tasks.data import Batch

_KEPT_ACTIVATIONS = 128
"""The most tensors of the residual stream's size that a `NodeCache` keeps."""
_MOST_NUMBERS = 2**26
_MOST_EDGES = 200
"""In a larger model, one pass over whole layers is faster than visiting each head."""


def can_cache_nodes(graph: Graph, clean: Batch, corrupt: Batch) -> bool:
    """Whether a `NodeCache` is right for this model and these pairs, and would save time."""
    network = graph.network
    numbers = _KEPT_ACTIVATIONS * len(clean) * clean.length * network.spec.d_model
    if network.clamps or graph.edges.sum() > _MOST_EDGES or numbers > _MOST_NUMBERS:
        return False
    # With other padding, a node that reads only corrupt edges is not as in the corrupt pass.
    return network.blocked(clean.inputs, None).equal(network.blocked(corrupt.inputs, None))


@dataclass(frozen=True, eq=False)
class _Node:
    """A sender within one circuit. Equal nodes are one object, and are compared by identity."""

    sender: int
    inputs: tuple[tuple[_Node, ...], ...]
    """For each of its receivers, the nodes that the circuit connects to it."""


def _kept(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep a method's latest results in its `NodeCache`, so that they are freed along with it."""

    @wraps(method)
    def cached(self: NodeCache, *arguments: Any) -> Tensor:
        key = (method, *arguments)
        if (found := self._activations.pop(key, None)) is None:
            found = method(self, *arguments)
        self._activations[key] = found
        if len(self._activations) > _KEPT_ACTIVATIONS:
            self._activations.popitem(last=False)
        return found

    return cached


class NodeCache:
    """Gives the logits that `Graph.swapped` gives when all edges outside a circuit are corrupt.

    A receiver reads the stream of the corrupt pass, plus the changes that reach it along the
    circuit's edges. `can_cache_nodes` says for which models and pairs that holds.
    """

    def __init__(self, graph: Graph, clean: Batch, corrupt: Batch) -> None:
        network = graph.network
        self._network = network
        inputs = corrupt.inputs.to(network.device)
        positions = corrupt.positions.to(network.device)
        self._scored = scored = from_the_start(positions, inputs)
        self._blocked = {False: network.blocked(inputs, None)}
        self._blocked[True] = network.blocked(inputs, self._scored)
        # Each sender's site, its index there, and its receivers.
        self._sites = [
            (w.site, i) for w in graph.writers for i in range(w.span.stop - w.span.start)
        ]
        self._receivers = [
            [r for r, name in enumerate(graph.receivers) if node_of(name) == sender]
            for sender in graph.senders
        ]
        streams = [Site("resid", layer) for layer in range(network.spec.layers + 1)]
        streams += [one.site for one in graph.readers if one.site.kind == "mlp_input"]
        keep = {*streams, *(writer.site for writer in graph.writers)}
        trace = network.trace(inputs, positions, keep=keep)
        self._corrupt = cache(
            lambda site, is_narrow: pick(trace[site], scored) if is_narrow else trace[site]
        )
        self._embedded = network.embed(clean.inputs.to(network.device))

        self._node = cache(_Node)
        self._activations: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._weight = cache(network.of_each_head)

    @torch.no_grad()
    def logits(
        self, circuit: Bool[Tensor, "sender receiver"]
    ) -> Float[Tensor, "batch scored output"]:
        """Return the logits when only the edges of `circuit` are clean."""
        senders_of = circuit.T.tolist()
        nodes = {0: self._node(0, ())}

        def connected_to(receiver: int) -> tuple[_Node, ...]:
            return tuple(node for sender, node in nodes.items() if senders_of[receiver][sender])

        for sender, receivers in enumerate(self._receivers):
            if any(inputs := tuple(map(connected_to, receivers))):
                nodes[sender] = self._node(sender, inputs)
        last = Site("resid", self._network.spec.layers)
        return self._network.unembed(self._read(last, connected_to(-1), True)).cpu()

    def _is_last(self, site: Site) -> bool:
        """Whether `site` is in the last block, whose output counts only at the scored positions."""
        return site.kind != "resid" and site.layer == self._network.spec.layers - 1

    def _read(self, site: Site, nodes: tuple[_Node, ...], is_narrow: bool) -> Tensor:
        """Return the corrupt stream at `site` plus the changes that `nodes` make.

        With `is_narrow`, only the scored positions are returned.
        """
        stream = self._corrupt(site, is_narrow)
        for node in nodes:
            stream = stream + self._change(node, is_narrow)
        return stream

    @_kept
    def _change(self, node: _Node, is_narrow: bool) -> Tensor:
        """Return what a node writes to the stream, minus what it wrote in the corrupt pass."""
        network = self._network
        site, head = self._sites[node.sender]
        layer = site.layer
        if is_narrow and not self._is_last(site):
            return pick(self._change(node, False), self._scored)
        before = self._corrupt(site, is_narrow)
        if site.kind == "resid":
            return self._embedded - before
        if site.kind == "mlp":
            read = self._read(Site("mlp_input", layer), node.inputs[0], is_narrow)
            neurons = network.neurons(layer, network.normalise(f"blocks.{layer}.ln2", read))
            return network.mlp_output(layer, neurons) - before
        q = self._projected(layer, head, "Q", node.inputs[0], is_narrow)
        k = self._projected(layer, head, "K", node.inputs[1], False)
        v = self._projected(layer, head, "V", node.inputs[2], False)
        pattern = softmax(network.scores(q, k, self._blocked[is_narrow]))
        z = pattern[:, 0] @ v[:, :, 0]
        return (z - before[:, :, head]) @ self._weight(layer, "W_O")[head]

    @_kept
    def _normalised(self, layer: int, nodes: tuple[_Node, ...], is_narrow: bool) -> Tensor:
        read = self._read(Site("resid", layer), nodes, is_narrow)
        return self._network.normalise(f"blocks.{layer}.ln1", read)

    @_kept
    def _projected(
        self, layer: int, head: int, part: str, nodes: tuple[_Node, ...], is_narrow: bool
    ) -> Float[Tensor, "batch pos 1 d_head"]:
        """Return one head's queries, keys or values, after any rotation."""
        weight, bias = (self._weight(layer, f"{kind}_{part}")[head] for kind in "Wb")
        projected = (self._normalised(layer, nodes, is_narrow) @ weight + bias)[:, :, None]
        if part == "V":
            return projected
        return self._network.rotate(projected, self._scored if is_narrow else None)
