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
from interp.probes import definitions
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

    pairs: Annotated[str, Column(definitions.PAIRS)]
    sender: Annotated[str | None, Column(definitions.SENDER)] = None
    receiver: Annotated[str | None, Column(definitions.RECEIVER)] = None
    effect: Annotated[float | None, Column(main=True, kept_if_blank=True)] = None
    """How much `faithfulness` the circuit loses when this one edge is removed from it."""
    attribution: Annotated[float | None, Column(spare=True)] = None
    """The share of the gap that passes through this edge, as estimated by integrated gradients."""
    edges: Annotated[int | None, Column(out_of="of")] = None
    """How many of the model's edges are in the circuit."""
    of: Annotated[int | None, Column(implied_by="edges")] = None
    """The number of edges in the whole model."""
    faithfulness: float | None = None
    """The share of the gap that the circuit keeps when every edge outside it is given its corrupted
    value. 1 means that the circuit does as well as the whole model."""
    low: float | None = None
    """The lower end of the 95% interval of `faithfulness`."""
    high: float | None = None
    """The upper end of the 95% interval of `faithfulness`."""
    gap: Annotated[float | None, Column(definitions.GAP, spare=True)] = None
    random: float | None = None
    """A control: the mean `faithfulness` of random circuits with as many edges."""
    random_best: Annotated[float | None, Column(spare=True)] = None
    """The highest `faithfulness` of any of the random circuits."""
    completeness: Annotated[float | None, Column(spare=True)] = None
    """The sum of the attributions of all the model's edges. It is near 1 if integrated gradients
    took enough steps."""


class CircuitSearch(OwnPairs, Probe):
    """Find a circuit: a small set of edges that reproduces the model's behaviour.

    An edge is the direct path from one head or MLP to a later one. The search uses half of the
    pairs of clean and corrupted inputs, and the circuit is scored on the other half.
    """

    name = "circuit"
    keep: Keep = 0.9
    search: Search = "auto"
    examples: MostExamples = 256
    controls: int = Field(default=20, ge=1, le=10_000)
    """How many random circuits of the same size to score, as a control."""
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
