"""The smallest circuit found, and how faithful it is on pairs that the search never saw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field

from interp.analysis.options import (
    IntegrationSteps,
    Keep,
    Metric,
    MostExamples,
    Search,
    Seed,
    SmallestGap,
)
from interp.analysis.own_data import OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.models.graph import Graph
from interp.probes.causal.effects import SMALLEST_GAP
from interp.probes.circuits import halves, search
from interp.results import Record
from interp.tasks.data import Pairs


@dataclass(frozen=True)
class CircuitEdge:
    """One edge, with the whole circuit's figures. Without a circuit, one row gives the gap."""

    pairs: str
    sender: str | None = None
    receiver: str | None = None
    effect: float | None = None
    """The faithfulness lost when this edge alone leaves the circuit, by exact patching."""
    attribution: float | None = None
    """Its share of the gap, by integrated gradients."""
    edges: int | None = None
    of: int | None = None
    """The circuit has `edges` of this many."""
    faithfulness: float | None = None
    """The share of the gap that the circuit keeps."""
    low: float | None = None
    high: float | None = None
    gap: float | None = None
    random: float | None = None
    """The mean faithfulness of random circuits with as many edges."""
    random_best: float | None = None
    completeness: float | None = None
    """The sum of every edge's attribution, which an exact integral would make 1."""


class CircuitSearch(OwnPairs, Probe):
    """Find a small set of edges that keeps the behaviour.

    The search sees half of the pairs, and all figures come from the other half.
    """

    name = "circuit"
    keep: Keep = 0.9
    search: Search = "auto"
    examples: MostExamples = 256
    controls: int = Field(default=20, ge=1, le=10_000)
    """Random circuits to compare with."""
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0
    integration_steps: IntegrationSteps = None

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[CircuitEdge]:
        pair_sets = subject.pairs(self)
        graph = Graph(subject.network_for(*pair_sets.values()))
        return [row for named in pair_sets.items() for row in self._find(subject, graph, *named)]

    def _find(self, subject: Subject, graph: Graph, kind: str, pairs: Pairs) -> list[CircuitEdge]:
        rng = np.random.default_rng(self.seed)
        total = int(graph.edges.sum())
        seen, held = halves.halves(subject, graph, pairs, self.metric, self.examples, rng)
        if not halves.have_gaps(subject, seen, held, self.smallest_gap, self.seed):
            return [CircuitEdge(kind, gap=held.gap)]
        patcher = seen.for_gradients(subject.note)
        if self.integration_steps:
            attributions = patcher.attributions(self.integration_steps)
        else:
            attributions = search.usual_attributions(patcher)
        if not search.is_complete(attributions):
            subject.note(
                f"Where `completeness` is over {search.INCOMPLETE} from 1, the attributions miss "
                "part of the gap; raise --integration-steps. `effect` and `faithfulness` are exact."
            )
        if exact := search.is_exact(graph, self.search):
            circuit = search.by_elimination(seen, self.keep)
        else:
            circuit = search.by_attribution(seen, attributions, self.keep)
        edges = sorted(circuit.nonzero().tolist(), key=lambda edge: -abs(attributions[tuple(edge)]))
        kept = halves.kept(subject, held, held.margins(circuit), self.smallest_gap, self.seed)
        randoms = [
            held.faithfulness(search.random_circuit(graph, len(edges), rng))
            for _ in range(self.controls)
        ]
        whole = CircuitEdge(
            kind, edges=len(edges), of=total, faithfulness=kept.effect, low=kept.low,
            high=kept.high, gap=kept.gap, random=float(np.mean(randoms)), random_best=max(randoms),
            completeness=float(attributions.sum()),
        )  # fmt: skip
        rows = []
        for rank, (s, r) in enumerate(edges):
            row = replace(whole, sender=graph.senders[s], receiver=graph.receivers[r])
            if exact or rank < search.CONFIRMED:
                without = held.faithfulness(search.without(circuit, (s, r)))
                row = replace(row, effect=kept.effect - without)
            rows.append(replace(row, attribution=float(attributions[s, r])))
        return rows or [whole]

    def figure(self, rows: list[Record]) -> Callable[[], Any]:
        return partial(_drawn, rows)


def _drawn(rows: list[Record]) -> Any:
    from interp.charts.circuit import circuit_figure

    return circuit_figure(rows)
