"""Circuits by their edges' names, so that one model's can be compared and tried in another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from interp.analysis.options import Keep, Metric, MostExamples, Search, Seed, SmallestGap
from interp.analysis.own_data import OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.models.graph import Graph, node_of
from interp.models.sites import head_name
from interp.probes.causal.effects import SMALLEST_GAP
from interp.probes.circuits import halves, search
from interp.probes.circuits.search import EdgePatcher, Edges
from interp.results import Record
from interp.tasks.data import Pairs

Edge = tuple[str, str]
"""A sender and a receiver."""
Circuit = tuple[Edge, ...]
_RANDOM_CIRCUITS = 30


def overlap(first: Iterable[Edge], second: Iterable[Edge]) -> float:
    """Jaccard's: the edges in both, over those in either."""
    ours, theirs = set(first), set(second)
    return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0


def renamed(circuit: Iterable[Edge], names: dict[str, str]) -> Circuit:
    """With other names for some of its heads."""

    def anew(name: str) -> str:
        return names.get(node := node_of(name), node) + name[len(node) :]

    return tuple((anew(sender), anew(receiver)) for sender, receiver in circuit)


@dataclass(frozen=True)
class FoundCircuit:
    """One model's circuit for one kind of pairs."""

    circuit: Circuit
    again: Circuit
    """What the search finds on the other half of the pairs."""
    followed: int
    """So many of the circuit's first edges are worth an exact effect."""

    @classmethod
    def among(cls, rows: Iterable[Record]) -> dict[str, FoundCircuit | None]:
        """From the rows of `FindCircuit`, by the kind of pairs. Without a gap there is none."""

        def of(row: Record) -> FoundCircuit:
            first, second = (tuple((s, r) for s, r in row[key]) for key in ("circuit", "again"))
            return cls(first, second, row["followed"])

        return {row["pairs"]: of(row) if "circuit" in row else None for row in rows}

    @property
    def ceiling(self) -> float:
        return overlap(self.circuit, self.again)


class SearchOptions(OwnPairs):
    """The options of `circuit` that say which circuit is found."""

    keep: Keep = 0.9
    search: Search = "auto"
    examples: MostExamples = 256
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def searching(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SearchOptions.model_fields}

    def _halves(self, subject: Subject, pairs: Pairs) -> list[EdgePatcher]:
        """Those that `circuit` takes: one to search on, and one to score on."""
        graph, rng = Graph(subject.network_for(pairs)), np.random.default_rng(self.seed)
        return halves.halves(subject, graph, pairs, self.metric, self.examples, rng)


class FindCircuit(SearchOptions, Probe):
    """The circuit that `circuit` finds, and that on the other half of the pairs."""

    name = "finding"

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        rows: list[Record] = []
        for kind, pairs in subject.pairs(self).items():
            seen, held = self._halves(subject, pairs)
            rows.append({"pairs": kind})
            if halves.have_gaps(subject, seen, held, self.smallest_gap, self.seed):
                circuit, again = (self._search(subject, half) for half in (seen, held))
                followed = (
                    len(circuit) if search.is_exact(seen.graph, self.search) else search.CONFIRMED
                )
                rows[-1] |= {"circuit": circuit, "again": again, "followed": followed}
        return rows

    def _search(self, subject: Subject, half: EdgePatcher) -> list[list[str]]:
        graph = half.graph
        if search.is_exact(graph, self.search):
            edges = search.by_elimination(half, self.keep).nonzero().tolist()
        else:
            scores = search.usual_attributions(half.for_gradients(subject.note))
            edges = search.by_attribution(half, scores, self.keep).nonzero().tolist()
            edges.sort(key=lambda edge: -abs(scores[tuple(edge)]))
        return [[graph.senders[s], graph.receivers[r]] for s, r in edges]


class EvaluateCircuits(SearchOptions, Probe):
    """Given circuits, scored on the half of the pairs that no search for them has seen."""

    name = "trying"
    circuits: Any = ()
    """For each kind of pairs: its name, and the circuits to try on it."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        rows, wanted = [], dict(self.circuits)
        for kind, pairs in subject.pairs(self).items():
            held, scores = self._halves(subject, pairs)[1], []
            limits = (self.smallest_gap, self.seed)
            has_gap = np.isfinite(halves.kept(subject, held, held.clean, *limits).effect)
            for circuit in wanted.get(kind, ()) if has_gap else ():
                kept = halves.kept(
                    subject, held, held.margins(as_edges(held.graph, circuit)), *limits
                )
                scores.append([kept.effect, kept.low, kept.high])
            rows.append({"pairs": kind, "scores": scores})
        return rows

    def scores(
        self, rows: Iterable[Record]
    ) -> dict[str, dict[Circuit, tuple[float, float, float]]]:
        """From its rows: each circuit's faithfulness and interval, wherever there is a gap."""
        wanted = dict(self.circuits)
        return {
            row["pairs"]: {
                circuit: (*(np.nan if x is None else x for x in figures),)  # type: ignore[misc]
                for circuit, figures in zip(
                    wanted.get(row["pairs"], ()), row["scores"], strict=False
                )
            }
            for row in rows
        }


class ScoreEdges(SearchOptions, Probe):
    """What given edges each add to a checkpoint's circuit, whether or not they are in it."""

    name = "weighing"
    edges: Any = ()
    """For each kind of pairs: its name, and the edges."""
    circuits: Any = ()
    """For each step and kind: those two, and the circuit."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        rows, circuits = [], dict(self.circuits)
        for kind, pairs in subject.pairs(self).items():
            if (circuit := circuits.get((subject.step, kind))) is None:
                continue
            held = self._halves(subject, pairs)[1]
            whole = held.faithfulness(as_edges(held.graph, circuit))
            for edge in dict(self.edges)[kind]:
                other = held.faithfulness(as_edges(held.graph, {*circuit} ^ {edge}))
                effect = whole - other if edge in circuit else other - whole
                rows.append(
                    {"pairs": kind, "sender": edge[0], "receiver": edge[1], "effect": effect}
                )
        return rows


def as_edges(graph: Graph, circuit: Iterable[Edge]) -> Edges:
    senders, receivers = ({n: i for i, n in enumerate(x)} for x in (graph.senders, graph.receivers))
    edges, named = torch.zeros_like(graph.edges), list(circuit)
    edges[[senders[s] for s, _ in named], [receivers[r] for _, r in named]] = True
    return edges


class RandomCircuits:
    """What random circuits of given sizes have in common.

    Circuits of different runs are compared after their heads are matched, which raises their
    overlap. With `matches_heads` the random circuits get that help too: within each layer, their
    heads are renamed in the order of their number of edges.
    """

    def __init__(self, graph: Graph, seed: int, matches_heads: bool = False) -> None:
        self._graph = graph
        self._seed = seed
        self._matches_heads = matches_heads
        self._drawn, self.floor = cache(self._draw), cache(self._floor)

    def _draw(self, size: int, side: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, size, side])
        drawn = [search.random_circuit(self._graph, size, rng) for _ in range(_RANDOM_CIRCUITS)]
        if self._matches_heads:
            drawn = [*map(self._with_heads_in_order, drawn)]
        return torch.stack(drawn).flatten(1).numpy()

    def _with_heads_in_order(self, edges: Edges) -> Edges:
        graph = self._graph
        circuit = [(graph.senders[s], graph.receivers[r]) for s, r in edges.nonzero().tolist()]
        return as_edges(graph, renamed(circuit, self._names_in_order(circuit)))

    def _names_in_order(self, circuit: Iterable[Edge]) -> dict[str, str]:
        """New names by which head 0 of each layer has the most edges, and head 1 the next most."""
        edges_of = Counter(node_of(end) for edge in circuit for end in edge)
        shape = self._graph.network.shape
        names: dict[str, str] = {}
        for layer in range(shape.layers):
            heads = [head_name(layer, head) for head in range(shape.heads)]
            names |= zip(sorted(heads, key=lambda head: -edges_of[head]), heads, strict=True)
        return names

    def _floor(self, first: int, second: int) -> float:
        """Their mean overlap."""
        sizes = sorted((first, second))
        ours, theirs = (
            self._drawn(size, side).astype(np.float32) for side, size in enumerate(sizes)
        )
        both = ours @ theirs.T
        return float(np.mean(both / (first + second - both))) if first or second else 1.0

    def share(self, edge: Edge, sizes: Sequence[int], reference: Circuit) -> float:
        """How often they have this edge, whose heads are named as in the circuit `reference`."""
        if self._matches_heads:
            (edge,) = renamed([edge], self._names_in_order(reference))
        place = as_edges(self._graph, [edge]).flatten().numpy()
        return float(np.mean([self._drawn(size, 0)[:, place].mean() for size in sizes]))
