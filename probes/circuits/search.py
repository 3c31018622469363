"""Searches for a small set of edges that keeps a model's behaviour on pairs."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.metrics import LOGIT_DIFF, Scorer
from interp.models.forward.loop import Trace
from interp.models.graph import Graph, node_of
from interp.probes.circuits.node_cache import NodeCache, can_cache_nodes
from interp.tasks.data import Batch, Pairs

Edges = Bool[Tensor, "sender receiver"]
"""A circuit, as a mask over all pairs of a sender and a receiver."""
FEW_EDGES = 200
"""In a model with at most this many edges, the default search patches each edge exactly."""
CONFIRMED = 20
"""After a search by gradients, this many of the circuit's top edges get an exact effect."""
INCOMPLETE = 0.05
"""Attributions whose sum is further than this from 1 miss part of the gap."""
_CACHED_NUMBERS = 2**26
"""The most activations that are kept from the unedited passes. More are recomputed each time."""


class EdgePatcher:
    """Scores circuits on a set of pairs.

    A circuit's edges carry their values from the clean input, and all other edges those from the
    corrupt input. `clean` and `corrupt` hold each pair's unpatched scores, and `gap` their mean
    difference.
    """

    def __init__(self, graph: Graph, pairs: Pairs, score: Scorer = LOGIT_DIFF) -> None:
        shape = graph.network.shape
        self.score = score
        self._pairs = pairs
        self.graph = graph
        self.chunks = [chunk.sides for chunk in in_chunks(pairs, shape)]
        kept = pairs.length * 4 * shape.layers * shape.d_model
        numbers = len(pairs) * (kept + pairs.positions[0].numel() * shape.outputs)
        self._cached_passes = list(self._computed()) if numbers < _CACHED_NUMBERS else None
        sides = [
            [score(trace.logits.cpu(), batch, traces[0].logits.cpu()) for trace in traces]
            for batch, *traces in self._passes()
        ]
        self.clean, self.corrupt = (
            torch.cat(side).double().numpy() for side in zip(*sides, strict=True)
        )
        self.gap = float((self.clean - self.corrupt).mean())

    def for_gradients(self, note: Callable[[str], None]) -> EdgePatcher:
        """Return this patcher if its metric has a gradient, or one for the logit difference."""
        batch, clean, _ = next(iter(self._passes()))
        if self.score.has_gradient(batch, clean.logits.cpu()):
            return self
        note(f"{self.score.name} has no gradient, so attributions are of the logit difference.")
        return EdgePatcher(self.graph, self._pairs)

    def _computed(self) -> Iterator[tuple[Batch, Trace, Trace]]:
        for clean, corrupt in self.chunks:
            yield clean, self.graph.run(clean), self.graph.run(corrupt)

    def _passes(self) -> Iterable[tuple[Batch, Trace, Trace]]:
        """Give each chunk's clean batch, with its unedited clean and corrupt passes."""
        return self._cached_passes or self._computed()

    def _margins(self, swap: Tensor) -> Iterator[Tensor]:
        for batch, clean, corrupt in self._passes():
            logits = self.graph.swapped(batch, clean, corrupt.kept, swap)
            yield self.score(logits, batch, clean.logits.cpu())

    def margins(self, circuit: Edges) -> Float[np.ndarray, " example"]:
        """Return each pair's score when only the circuit's edges are clean."""
        if not circuit.any():
            return self.corrupt
        if self._node_cache is None or not (self.graph.edges & ~circuit).any():
            return torch.cat(list(self._margins(self.graph.edges & ~circuit))).double().numpy()
        nodes, batch, clean = self._node_cache
        return self.score(nodes.logits(circuit), batch, clean).double().numpy()

    @cached_property
    def _node_cache(self) -> tuple[NodeCache, Batch, Tensor] | None:
        """A `NodeCache` with the clean batch and its logits, if the model and pairs are small."""
        if len(self.chunks) > 1 or not can_cache_nodes(self.graph, *self.chunks[0]):
            return None
        ((batch, clean, _),) = self._passes()
        return NodeCache(self.graph, *self.chunks[0]), batch, clean.logits.cpu()

    def faithfulness(self, circuit: Edges) -> float:
        """Return the share of the gap that a circuit keeps: 1 is the clean score, 0 the corrupt
        one.
        """
        return float((self.margins(circuit) - self.corrupt).mean() / self.gap)

    @torch.enable_grad()
    def slopes(self, swap: Float[Tensor, "sender receiver"]) -> Float[Tensor, "sender receiver"]:
        """Return the gradient of faithfulness with respect to how clean each edge is.

        `swap` is the point at which it is taken: the share of each edge that is corrupt.
        """
        total = torch.zeros(self.graph.edges.shape)
        swap = swap.detach().requires_grad_()
        for margins in self._margins(swap):
            total -= torch.autograd.grad(margins.sum(), swap)[0]
        return total * self.graph.edges / (len(self.clean) * self.gap)

    def attributions(self, steps: int) -> Float[Tensor, "sender receiver"]:
        """Return each edge's share of the gap, by gradients integrated from all clean to all
        corrupt.

        With enough `steps` the shares sum to 1.
        """
        total = torch.zeros(self.graph.edges.shape)
        for step in range(steps):
            total += self.slopes(self.graph.edges * (step + 0.5) / steps)
        return total / steps

    def input_attributions(self, steps: int) -> Float[Tensor, "sender receiver"]:
        """Return each edge's share of the gap by EAP-IG (Hanna et al., arXiv:2403.17806).

        That method interpolates only the embeddings. With enough `steps`, the shares of the edges
        that leave the embedding sum to 1.
        """
        total = torch.zeros(self.graph.edges.shape)
        start = self.graph.writers[0].site
        for batch, clean, corrupt in self._passes():
            changes = {site: clean[site] - corrupt[site] for site in clean.kept}
            objective = partial(self._total_margin, batch, clean.logits.cpu())
            for step in range(steps):
                mixed = corrupt[start].lerp(clean[start], (step + 0.5) / steps)
                total += self.graph.first_order_effects(batch, mixed, changes, objective)
        return total / (steps * len(self.clean) * self.gap)

    def _total_margin(self, batch: Batch, clean: Tensor, logits: Tensor) -> Tensor:
        return self.score(logits, batch, clean).sum()


def is_exact(graph: Graph, search: str) -> bool:
    """Whether the option `search` calls for exact patching of every edge in this graph."""
    return search == "exact" or (search == "auto" and int(graph.edges.sum()) <= FEW_EDGES)


def usual_steps(graph: Graph) -> int:
    """Return the default number of integration steps. A small graph gets more, as each is cheap."""
    return 32 if graph.edges.sum() <= FEW_EDGES else 8


def is_complete(attributions: Tensor) -> bool:
    """Whether the attributions sum to about 1, as those of an exact integral do."""
    return abs(float(attributions.sum()) - 1) <= INCOMPLETE


def usual_attributions(patcher: EdgePatcher) -> Float[Tensor, "sender receiver"]:
    """Attribute with the default number of steps, or four times as many if that is incomplete."""
    steps = usual_steps(patcher.graph)
    attributions = patcher.attributions(steps)
    return attributions if is_complete(attributions) else patcher.attributions(4 * steps)


def refined(patcher: EdgePatcher, scores: Tensor, rounds: int) -> Float[Tensor, "sender receiver"]:
    """Improve a ranking of the edges by adding their gradients within the positive circuit.

    Each round corrupts the edges that score 0 or less, and adds the `slopes` there to the scores.
    An edge that helps the whole model may do harm once the harmful edges are gone, and the reverse.
    """
    for _ in range(rounds):
        scores = scores + patcher.slopes((patcher.graph.edges & (scores <= 0)).float())
    return scores


def top_edges(graph: Graph, scores: Float[Tensor, "sender receiver"], count: int) -> Edges:
    """Take the `count` edges with the highest scores, and keep those that are `connected`."""
    ranked = scores.masked_fill(~graph.edges, -torch.inf).flatten().argsort(descending=True)
    chosen = torch.zeros(graph.edges.numel(), dtype=torch.bool)
    chosen[ranked[:count]] = True
    return connected(graph, chosen.view_as(graph.edges))


def without(circuit: Edges, edge: Iterable[int]) -> Edges:
    """Return a copy of the circuit that lacks one edge, given as (sender, receiver)."""
    smaller = circuit.clone()
    smaller[tuple(edge)] = False
    return smaller


def by_elimination(patcher: EdgePatcher, keep: float) -> Edges:
    """Greedily drop the edge that matters least, while faithfulness stays within `1 - keep` of 1.

    Every cost is measured by exact patching, but is refreshed only when its edge reaches the front
    of the queue. The search ends when no single edge can be dropped.
    """
    circuit = patcher.graph.edges.clone()

    def error(edge: list[int]) -> float:
        return abs(1 - patcher.faithfulness(without(circuit, edge)))

    while True:
        now = abs(1 - patcher.faithfulness(circuit))
        size = circuit.sum()
        queue = sorted((error(e) - now, e) for e in circuit.nonzero().tolist())
        while queue:
            edge = heapq.heappop(queue)[1]
            fresh = error(edge)
            if queue and fresh - now > queue[0][0] + 1e-3:
                heapq.heappush(queue, (fresh - now, edge))
            elif fresh <= max(1 - keep, 1e-5):
                circuit = without(circuit, edge)
                now = fresh
        if circuit.sum() == size:
            return circuit


def by_attribution(patcher: EdgePatcher, scores: Tensor, keep: float) -> Edges:
    """Find by bisection how few of the top-ranked edges reach a faithfulness of `keep`."""
    graph = patcher.graph
    top = partial(top_edges, graph, scores.abs())
    low = 0
    high = 1
    every = int(graph.edges.sum())
    while high < every and patcher.faithfulness(top(high)) < keep:
        low, high = high, min(2 * high, every)
    while high - low > max(1, high // 20):
        middle = (low + high) // 2
        low, high = (low, middle) if patcher.faithfulness(top(middle)) >= keep else (middle, high)
    return top(high)


def _owners(graph: Graph) -> Tensor:
    """Return the sender of each receiver's own part. The logits get the index after the last."""
    names = map(node_of, graph.receivers[:-1])
    return torch.tensor([*map(graph.senders.index, names), len(graph.senders)])


def connected(graph: Graph, circuit: Edges) -> Edges:
    """Keep only the edges on a path from the embedding to the logits. The others have no effect."""
    owners = _owners(graph)
    count = len(graph.senders)
    while True:
        fed = torch.zeros(count + 1, dtype=torch.bool)
        fed[0] = True
        fed[owners[circuit.any(0)]] = True
        heard = torch.cat([circuit.any(1), torch.tensor([True])])
        trimmed = circuit & fed[:count, None] & heard[owners]
        if torch.equal(trimmed, circuit):
            return circuit
        circuit = trimmed


def random_circuit(graph: Graph, size: int, rng: np.random.Generator) -> Edges:
    """Draw a circuit of `size` edges, made of random paths from the embedding to the logits.

    Edges that were drawn independently would rarely connect the two.
    """
    circuit = torch.zeros_like(graph.edges)
    owners = _owners(graph).numpy()
    reach = graph.edges.sum(0).tolist()
    count = 0
    stale = 0
    while count < size and stale < 1000:
        node = len(graph.senders)
        stale = stale + 1
        while node and count < size:
            receiver = rng.choice(np.flatnonzero(owners == node))
            node = int(rng.integers(reach[receiver]))
            if not circuit[node, receiver]:
                circuit[node, receiver] = True
                count = count + 1
                stale = 0
    spare = (graph.edges & ~circuit).nonzero()
    circuit[tuple(spare[rng.permutation(len(spare))[: size - count]].T)] = True
    return circuit
