"""Path patching: one edge at a time, with everything after it recomputed."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from pydantic import Field

from interp.charts.views import View
from interp.errors import UsageError, one_of
from interp.models.graph import Graph
from interp.probes.base import Probe
from interp.probes.causal.effects import SMALLEST_GAP, pair_effects
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Pairs
from interp.tasks.scoring import margins


class PathPatching(Probe):
    """Patch only what a sender passes straight to a receiver, in both directions."""

    name = "path_patch"
    receiver: str = "logits"
    """`logits`, `mlp1`, a head's input such as `1.0.q`, a head for all three, or `all`."""
    sender: str = "all"
    """`embed`, `mlp0`, a head such as `0.1`, or `all`. Both take several, with commas."""
    pairs: Any = "rule"
    smallest_gap: float = Field(default=SMALLEST_GAP, ge=0)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        graph = Graph(subject.network)
        senders = _named("sender", self.sender, graph.senders)
        receivers = _named("receiver", self.receiver, graph.receivers)
        edges = [(s, r) for r in receivers for s in senders if graph.edges[s, r]]
        if not edges:
            raise UsageError(
                f"No path leads from {self.sender} to {self.receiver}; the sender must come first."
            )
        rows, patched = [], partial(_margins, graph, edges)
        for kind, pairs in subject.pairs(self.pairs).items():
            labels = [
                {"sender": graph.senders[s], "receiver": graph.receivers[r], "pairs": kind}
                for s, r in edges
            ]
            rows += pair_effects(subject, pairs, labels, patched, self.smallest_gap, self.seed)
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        panels = ("pairs", "receiver", "direction")
        return (View("effect", "share of the gap", ("sender",), panels, interval=("low", "high")),)


def _named(kind: str, wanted: str, names: list[str]) -> list[int]:
    chosen: list[int] = []
    for name in map(str.strip, wanted.split(",")):
        inputs = [f"{name}.{part}" for part in "qkv"]
        parts = [i for i, own in enumerate(names) if name == "all" or own in inputs]
        chosen += parts or [names.index(one_of(kind, name, names))]
    return list(dict.fromkeys(chosen))


@torch.no_grad()
def _margins(graph: Graph, edges: list[tuple[int, int]], pairs: Pairs) -> torch.Tensor:
    clean, corrupt = (graph.run(inputs, pairs.positions) for inputs in (pairs.clean, pairs.corrupt))
    sides = []
    for into, source in ((corrupt, clean), (clean, corrupt)):
        found = [margins(into.logits, pairs.answer, pairs.wrong)]
        for edge in edges:
            swap = torch.zeros(graph.edges.shape)
            swap[edge] = 1
            logits = graph.swapped(into, source.written, swap)
            found.append(margins(logits, pairs.answer, pairs.wrong))
        sides.append(torch.stack(found))
    return torch.stack(sides)
