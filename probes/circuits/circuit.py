"""`interp circuit`: finds a small circuit, and scores it on pairs that the search never saw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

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
from interp.text.column import Column


@dataclass(frozen=True)
class CircuitEdge:
    """One edge of a circuit, with the whole circuit's figures. If none is found, one row has the
    gap.
    """

    pairs: str
    """The kind of clean and corrupt pairs that the circuit is for."""
    sender: str | None = None
    """The part that writes to the residual stream."""
    receiver: str | None = None
    """The part that reads what the sender wrote."""
    effect: Annotated[float | None, Column(main=True, kept_if_blank=True)] = None
    """The faithfulness that the circuit loses without this edge, by exact patching."""
    attribution: Annotated[float | None, Column(spare=True)] = None
    """The edge's share of the gap, by integrated gradients."""
    edges: int | None = None
    """The number of edges in the circuit."""
    of: Annotated[int | None, Column(spare=True)] = None
    """The number of edges in the whole model."""
    faithfulness: float | None = None
    """The share of the gap that remains when all edges outside the circuit are corrupted."""
    low: float | None = None
    """The lower end of the 95% interval of `faithfulness`."""
    high: float | None = None
    """The upper end of the 95% interval of `faithfulness`."""
    gap: Annotated[float | None, Column(spare=True)] = None
    """The logit difference, or other metric, on the clean inputs minus that on the corrupt ones."""
    random: float | None = None
    """The mean faithfulness of random circuits with as many edges."""
    random_best: Annotated[float | None, Column(spare=True)] = None
    """The highest faithfulness among the random circuits."""
    completeness: Annotated[float | None, Column(spare=True)] = None
    """The sum of all edges' attributions, which an exact integral would make 1."""


class CircuitSearch(OwnPairs, Probe):
    """Find a small set of edges that keeps the behaviour.

    The search sees half of the pairs, and all figures come from the other half.
    """

    name = "circuit"
    keep: Keep = 0.9
    search: Search = "auto"
    examples: MostExamples = 256
    controls: int = Field(default=20, ge=1, le=10_000)
    """The number of random circuits to compare with."""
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
        """Search for the circuit of one kind of pairs, and return a row for each of its edges."""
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
