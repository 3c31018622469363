"""`interp path-patch`: patches one edge at a time, and recomputes everything after it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Annotated

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.metrics import Scorer, scorer_for
from interp.analysis.options import Metric, Seed, SmallestGap
from interp.analysis.own_data import OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import UsageError, one_of
from interp.models.forward.loop import Trace
from interp.models.graph import Graph
from interp.probes import definitions
from interp.probes.causal.effects import SMALLEST_GAP, Effect, pair_effects
from interp.probes.circuits.node_cache import NodeCache, can_cache_nodes
from interp.probes.circuits.search import without
from interp.results import Record
from interp.tasks.data import Batch, Pairs
from interp.text.column import Column


@dataclass(frozen=True)
class PathEffect:
    """The effect of patching one edge in one direction."""

    sender: Annotated[str, Column(definitions.SENDER)]
    receiver: Annotated[str, Column(definitions.RECEIVER)]
    pairs: Annotated[str, Column(definitions.PAIRS)]
    outcome: Effect


class PathPatching(OwnPairs, Probe):
    """Patch only the direct path from one head or MLP to a later one (path patching).

    Only the receiver reads the sender's patched output. Every other part of the model reads the
    unpatched one.
    """

    name = "path_patch"
    receiver: str = "logits"
    """Where the patched path ends: logits, an MLP such as mlp1, one input of a head such as 1.0.q,
    all three inputs of a head such as 1.0, or all. Separate several with commas."""
    sender: str = "all"
    """Where the patched path starts: embed, an MLP such as mlp0, a head such as 0.1, or all.
    Separate several with commas."""
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[PathEffect]:
        pair_sets = subject.pairs(self)
        graph = Graph(subject.network_for(*pair_sets.values()))
        senders = _named("sender", self.sender, graph.senders)
        receivers = _named("receiver", self.receiver, graph.receivers)
        edges = [(s, r) for r in receivers for s in senders if graph.edges[s, r]]
        if not edges:
            raise UsageError(
                f"No path leads from {self.sender} to {self.receiver}; the sender must come first."
            )
        rows = []
        for kind, pairs in pair_sets.items():
            score = scorer_for(self.metric, pairs, subject.note)
            margins = partial(_margins, graph, edges, score)
            effects = pair_effects(subject, pairs, margins, score, self.smallest_gap, self.seed)
            rows += [
                PathEffect(graph.senders[s], graph.receivers[r], kind, effect)
                for (s, r), both in zip(edges, effects, strict=True)
                for effect in both
            ]
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        panels = ("pairs", "receiver", "direction")
        return (View("effect", "share of the gap", ("sender",), panels, interval=("low", "high")),)


def _named(kind: str, wanted: str, names: list[str]) -> list[int]:
    """Return the indices in `names` of the senders or receivers that the option `wanted` lists."""
    chosen: list[int] = []
    for name in map(str.strip, wanted.split(",")):
        inputs = [f"{name}.{part}" for part in "qkv"]
        parts = [i for i, node in enumerate(names) if name == "all" or node in inputs]
        chosen += parts or [names.index(one_of(kind, name, names))]
    return list(dict.fromkeys(chosen))


@torch.no_grad()
def _margins(
    graph: Graph, edges: list[tuple[int, int]], score: Scorer, pairs: Pairs
) -> Float[Tensor, "side run example"]:
    """Score the corrupt and the clean side, first unpatched and then with each edge patched."""
    clean, corrupt = pairs.sides
    traces = {side: graph.run(side) for side in (clean, corrupt)}
    sides = []
    unedited = traces[clean].logits.cpu()
    for into, source in ((corrupt, clean), (clean, corrupt)):
        runs = [traces[into].logits.cpu()], _patched(graph, edges, into, source, traces)
        sides.append(torch.stack([score(logits, clean, unedited) for logits in chain(*runs)]))
    return torch.stack(sides)


def _patched(
    graph: Graph,
    edges: list[tuple[int, int]],
    into: Batch,
    source: Batch,
    traces: dict[Batch, Trace],
) -> Iterator[Tensor]:
    """Yield the logits of `into`, with each edge in turn patched from `source`."""
    if can_cache_nodes(graph, into, source):
        nodes = NodeCache(graph, into, source)
        whole = nodes.logits(graph.edges)
        for edge in edges:
            # Taking the change leaves no rounding error where an edge has no effect.
            yield traces[into].logits.cpu() + (nodes.logits(without(graph.edges, edge)) - whole)
        return
    for edge in edges:
        swap = torch.zeros(graph.edges.shape)
        swap[edge] = 1
        yield graph.swapped(into, traces[into], traces[source].kept, swap)
