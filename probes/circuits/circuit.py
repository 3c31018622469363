"""The smallest circuit found, and how faithful it is on pairs that the search never saw."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field

from interp.models.graph import Graph
from interp.probes.base import Probe
from interp.probes.causal.effects import SMALLEST_GAP, effects
from interp.probes.circuits import search
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics.intervals import FEWEST_EXAMPLES
from interp.tasks.data import Pairs

_EXACT_EDGES, _CONFIRMED = 200, 20
_INCOMPLETE = 0.05
"""How far the attributions' sum may be from 1 before the result says so."""
_BLANK = dict.fromkeys(("sender", "receiver", "effect", "attribution", "edges", "faithfulness"))


class Circuit(Probe):
    """One row per edge of the circuit, each with the whole circuit's figures.

    The search sees half of the pairs, and all figures come from the other half. `effect` is the
    faithfulness lost when that edge alone leaves the circuit, by exact patching. `random` and
    `random_best` are the mean and best faithfulness of random circuits with as many edges.
    `completeness` is the sum of every edge's `attribution`, which an exact integral would make 1.
    """

    name = "circuit"
    keep: float = Field(default=0.9, gt=0, le=1)
    """The share of the gap to keep."""
    pairs: Any = "rule"
    search: Literal["auto", "exact", "gradients"] = "auto"
    """`auto` is exact up to 200 edges. With `gradients`, the top 20 edges are confirmed exactly."""
    examples: int | None = Field(default=256, ge=1)
    controls: int = Field(default=20, ge=1, le=10_000)
    smallest_gap: float = Field(default=SMALLEST_GAP, ge=0)
    seed: int = Field(default=0, ge=0)
    integration_steps: int | None = Field(default=None, ge=1, le=10_000)
    """Behind the attributions: by default 32 up to 200 edges, and 8 beyond."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        graph = Graph(subject.network)
        return [
            {"pairs": kind} | row
            for kind, pairs in subject.pairs(self.pairs).items()
            for row in self._find(subject, graph, pairs)
        ]

    def _find(self, subject: Subject, graph: Graph, pairs: Pairs) -> list[Record]:
        rng, chunk = np.random.default_rng(self.seed), subject.outline.chunk(pairs.clean.shape[1])
        order = torch.from_numpy(rng.permutation(len(pairs))[: self.examples])
        if len(order) // 2 < FEWEST_EXAMPLES:
            subject.note("A circuit is scored on half of the pairs; the search takes the rest.")
        if len(order) == 1:
            subject.note(
                "With one pair nothing is held out, so faithfulness is measured on that pair."
            )
        halves = (order[::2], order[len(order) > 1 :: 2])
        seen, held = (search.EdgePatcher(graph, pairs[half], chunk) for half in halves)

        def scored(margins: np.ndarray) -> Record:
            runs = (held.clean, held.corrupt, margins[None], held.clean[None])
            return effects(subject, [{}], *runs, self.smallest_gap, self.seed)[0]

        total = int(graph.edges.sum())
        if not np.isfinite(scored(held.clean)["effect"]):
            return [_BLANK | {"gap": held.gap}]
        if seen.gap <= 0:
            subject.note("There is no circuit where the half of the pairs searched has no gap.")
            return [_BLANK | {"gap": held.gap}]
        attributions = seen.attributions(
            self.integration_steps or (32 if total <= _EXACT_EDGES else 8)
        )
        if abs((completeness := float(attributions.sum())) - 1) > _INCOMPLETE:
            subject.note(
                f"Where `completeness` is over {_INCOMPLETE} from 1, the attributions miss part of "
                "the gap; raise --integration-steps. `effect` and `faithfulness` are exact."
            )
        exact = self.search == "exact" or (self.search == "auto" and total <= _EXACT_EDGES)
        circuit = (
            search.by_elimination(seen, self.keep)
            if exact
            else search.by_attribution(seen, attributions, self.keep)
        )
        edges = sorted(circuit.nonzero().tolist(), key=lambda edge: -abs(attributions[tuple(edge)]))
        whole = scored(held.margins(circuit))
        randoms = [
            held.faithfulness(search.random_circuit(graph, len(edges), rng))
            for _ in range(self.controls)
        ]
        shared = {"edges": len(edges), "of": total, "faithfulness": whole["effect"]}
        shared |= {key: whole[key] for key in ("low", "high", "gap")}
        shared |= {"random": np.mean(randoms), "random_best": max(randoms)}
        shared["completeness"] = completeness
        rows = []
        for rank, (s, r) in enumerate(edges):
            row = {"sender": graph.senders[s], "receiver": graph.receivers[r], "effect": None}
            if exact or rank < _CONFIRMED:
                row["effect"] = whole["effect"] - held.faithfulness(search.without(circuit, (s, r)))
            rows.append(row | {"attribution": float(attributions[s, r])} | shared)
        return rows or [_BLANK | shared]

    def figure(self, rows: list[Record]) -> Callable[[], Any]:
        return partial(_drawn, rows)


def _drawn(rows: list[Record]) -> Any:
    from interp.charts.circuit import circuit_figure

    return circuit_figure(rows)
