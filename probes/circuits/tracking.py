"""Circuits as lists of named edges, so that one model's circuit can be tried in another model."""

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
"""An edge, as the names of its sender and its receiver."""
Circuit = tuple[Edge, ...]
_RANDOM_CIRCUITS = 30


def overlap(first: Iterable[Edge], second: Iterable[Edge]) -> float:
    """Return the Jaccard index of two circuits: the edges in both over the edges in either."""
    ours = set(first)
    theirs = set(second)
    return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0


def renamed(circuit: Iterable[Edge], names: dict[str, str]) -> Circuit:
    """Return the circuit with its heads renamed as `names` says. Other parts keep their names."""

    def new_name(name: str) -> str:
        return names.get(node := node_of(name), node) + name[len(node) :]

    return tuple((new_name(sender), new_name(receiver)) for sender, receiver in circuit)


@dataclass(frozen=True)
class FoundCircuit:
    """One model's circuit for one kind of pairs."""

    circuit: Circuit
    again: Circuit
    """The circuit that the same search finds on the other half of the pairs."""
    followed: int
    """How many of the circuit's first edges get an exact effect at every step."""

    @classmethod
    def among(cls, rows: Iterable[Record]) -> dict[str, FoundCircuit | None]:
        """Read the rows of `FindCircuit` into a circuit for each kind of pairs, or None with no
        gap.
        """

        def of(row: Record) -> FoundCircuit:
            first, second = (tuple((s, r) for s, r in row[key]) for key in ("circuit", "again"))
            return cls(first, second, row["followed"])

        return {row["pairs"]: of(row) if "circuit" in row else None for row in rows}

    @property
    def ceiling(self) -> float:
        """The overlap between the circuits found on the two halves of the pairs.

        The circuits of two different models can't be expected to overlap more.
        """
        return overlap(self.circuit, self.again)


class SearchOptions(OwnPairs):
    """The options of `circuit` that determine which circuit is found."""

    keep: Keep = 0.9
    search: Search = "auto"
    examples: MostExamples = 256
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def searching(self) -> dict[str, Any]:
        """Return only the options of this class, to pass on to another probe."""
        return {name: getattr(self, name) for name in SearchOptions.model_fields}

    def _halves(self, subject: Subject, pairs: Pairs) -> list[EdgePatcher]:
        """Split the pairs as `circuit` does, into a half to search on and a half to score on."""
        graph = Graph(subject.network_for(pairs))
        rng = np.random.default_rng(self.seed)
        return halves.halves(subject, graph, pairs, self.metric, self.examples, rng)


class FindCircuit(SearchOptions, Probe):
    """Find a circuit as `circuit` does, and then again on the other half of the pairs."""

    name = "find_circuit"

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
    """Score the given circuits on the half of the pairs that their search did not see."""

    name = "evaluate_circuits"
    circuits: Any = ()
    """The circuits to score, as pairs of a kind of pairs and a tuple of circuits."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        rows = []
        wanted = dict(self.circuits)
        for kind, pairs in subject.pairs(self).items():
            held = self._halves(subject, pairs)[1]
            scores = []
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
        """Read this probe's rows into each circuit's faithfulness and interval, by kind of pairs.

        A kind of pairs that has no gap has no circuits in the result.
        """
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
    """Measure what each given edge adds to a checkpoint's circuit, whether or not it is in it."""

    name = "score_edges"
    edges: Any = ()
    """The edges to measure, as pairs of a kind of pairs and a tuple of edges."""
    circuits: Any = ()
    """Each checkpoint's circuit, as pairs of (step, kind of pairs) and a circuit."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        rows = []
        circuits = dict(self.circuits)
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
    """Convert named edges to a mask over the graph's senders and receivers."""
    senders, receivers = ({n: i for i, n in enumerate(x)} for x in (graph.senders, graph.receivers))
    edges = torch.zeros_like(graph.edges)
    named = list(circuit)
    edges[[senders[s] for s, _ in named], [receivers[r] for _, r in named]] = True
    return edges


class RandomCircuits:
    """Draws random circuits, to show how much circuits of given sizes have in common by chance.

    Circuits of different runs are compared after their heads are matched, which raises their
    overlap. With `matches_heads` the random circuits get that help too: within each layer, their
    heads are renamed in the order of their number of edges.
    """

    def __init__(self, graph: Graph, seed: int, matches_heads: bool = False) -> None:
        self._graph = graph
        self._seed = seed
        self._matches_heads = matches_heads
        self._drawn = cache(self._draw)
        self.floor = cache(self._floor)

    def _draw(self, size: int, side: int) -> np.ndarray:
        """Draw circuits of one size, as flat masks. Each `side` of a comparison gets different
        ones.
        """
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
        """Return new names by which head 0 of each layer has the most edges, head 1 the next most,
        ...
        """
        edges_of = Counter(node_of(end) for edge in circuit for end in edge)
        shape = self._graph.network.shape
        names: dict[str, str] = {}
        for layer in range(shape.layers):
            heads = [head_name(layer, head) for head in range(shape.heads)]
            names |= zip(sorted(heads, key=lambda head: -edges_of[head]), heads, strict=True)
        return names

    def _floor(self, first: int, second: int) -> float:
        """Return the mean overlap between random circuits with `first` and with `second` edges."""
        sizes = sorted((first, second))
        ours, theirs = (
            self._drawn(size, side).astype(np.float32) for side, size in enumerate(sizes)
        )
        both = ours @ theirs.T
        return float(np.mean(both / (first + second - both))) if first or second else 1.0

    def share(self, edge: Edge, sizes: Sequence[int], reference: Circuit) -> float:
        """Return how often random circuits of these sizes have an edge.

        The edge's heads are named as they are in the circuit `reference`.
        """
        if self._matches_heads:
            (edge,) = renamed([edge], self._names_in_order(reference))
        place = as_edges(self._graph, [edge]).flatten().numpy()
        return float(np.mean([self._drawn(size, 0)[:, place].mean() for size in sizes]))
