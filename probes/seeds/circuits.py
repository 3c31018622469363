"""`align`'s views of circuits, under the matching of heads: their consensus, and their transfer."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interp.analysis.rows import as_record
from interp.errors import NotApplicable
from interp.models.graph import Graph
from interp.probes.circuits.tracking import (
    Circuit,
    Edge,
    EvaluateCircuits,
    FindCircuit,
    FoundCircuit,
    RandomCircuits,
    overlap,
    renamed,
)
from interp.probes.seeds.cohort import Cohort
from interp.results import Record

CONSENSUS = "consensus"


@dataclass(frozen=True)
class SharedEdge:
    pairs: str
    sender: str
    receiver: str
    """With the view `consensus`, by their names in the run `reference`."""
    share: float
    """Of the runs that have a circuit, those that have this edge."""
    low: float
    high: float
    random: float
    """That share among random circuits of their sizes, whose heads are matched too."""
    consensus: bool
    """Whether over half of the runs have it."""
    seeds: int
    reference: str


@dataclass(frozen=True)
class Transfer:
    pairs: str
    faithfulness: float = math.nan
    """With the view `transfer`: of the circuit of `a`, or of the consensus, in the model of `b`."""
    low: float = math.nan
    high: float = math.nan
    own: float = math.nan
    """That of `b`'s own circuit."""
    overlap: float | None = None
    ceiling: float | None = None
    floor: float | None = None
    """As for `evolution`."""


class Circuits:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._names = cohort.portraits[0].names
        probes = [FindCircuit(**cohort.options.searching())] * len(cohort.entrants)
        each = [FoundCircuit.among(rows) for rows in cohort.measure(probes)]
        self.found: dict[str, dict[int, FoundCircuit]] = {}
        for kind in dict.fromkeys(kind for own in each for kind in own):
            found = {index: one for index, own in enumerate(each) if (one := own.get(kind))}
            self.found |= {kind: found} if len(found) > 1 else {}
            if lacking := len(each) - len(found):
                cohort.note(
                    f"There is no gap, and so no {kind} circuit, in {lacking} of {len(each)} runs."
                )
        if not self.found:
            raise NotApplicable(
                "Fewer than two of these runs have a circuit, for want of a gap on their pairs. "
                "Try another --step, or other --pairs."
            )

    @cached_property
    def _chance(self) -> RandomCircuits:
        return RandomCircuits(
            Graph(self.cohort.first.network), self.cohort.options.seed, matches_heads=True
        )

    def _moved(self, circuit: Circuit, source: int, into: int) -> Circuit:
        if source == into:
            return circuit
        null = self.cohort.null_of_heads(source, into)
        return renamed(circuit, self.cohort.matching(source, into).relabelling(null))

    def _counts(self, kind: str) -> tuple[int, Counter[Edge]]:
        """The most typical run, and how many runs have each edge under its names."""
        found, reference = self.found[kind], self.cohort.typical(list(self.found[kind]))
        moved = (self._moved(one.circuit, index, reference) for index, one in found.items())
        return reference, Counter(edge for circuit in moved for edge in circuit)

    def consensus(self) -> list[Record]:
        rows = []
        for kind, found in self.found.items():
            (reference, counts), seeds = self._counts(kind), len(found)
            sizes, entrant = (
                [len(one.circuit) for one in found.values()],
                self.cohort.entrants[reference],
            )
            for edge, count in counts.most_common():
                random = self._chance.share(edge, sizes, found[reference].circuit)
                shares = (*self.cohort.rate(count, seeds), random)
                row = SharedEdge(kind, *edge, *shares, 2 * count > seeds, seeds, entrant.name)
                rows.append({"step": entrant.step} | as_record(row))
            common, everywhere = (
                sum(c > least for c in counts.values()) for least in (seeds / 2, seeds - 1)
            )
            self.cohort.note(
                f"The {seeds} {kind} circuits have {np.mean(sizes):.1f} edges on average. {common} "
                f"edges are in over half of them, and {everywhere} in all."
            )
        return rows

    def transfer(self) -> list[Record]:
        cohort, count = self.cohort, len(self.cohort.entrants)
        agreed = {}
        for kind, found in self.found.items():
            reference, counts = self._counts(kind)
            agreed[kind] = reference, tuple(e for e, c in counts.items() if 2 * c > len(found))

        def offered(kind: str, into: int) -> dict[int | None, Circuit]:
            """Every run's circuit under this one's names, and under None the consensus."""
            own: dict[int | None, Circuit] = {
                i: self._moved(one.circuit, i, into) for i, one in self.found[kind].items()
            }
            return own | {None: self._moved(agreed[kind][1], agreed[kind][0], into)}

        def trying(into: int) -> EvaluateCircuits:
            kinds = (kind for kind, found in self.found.items() if into in found)
            wanted = tuple(
                (kind, tuple(dict.fromkeys(offered(kind, into).values()))) for kind in kinds
            )
            return EvaluateCircuits(**cohort.options.searching(), circuits=wanted)

        probes, rows = [trying(into) for into in range(count)], []
        for into, tried in enumerate(cohort.measure(probes)):
            for kind, scores in probes[into].scores(tried).items():
                if into in self.found.get(kind, ()):
                    rows += self._transferred(kind, into, offered(kind, into), scores)
        for kind in self.found:
            cohort.note(_about_transfer([row for row in rows if row["pairs"] == kind]))
        return rows

    def _transferred(
        self,
        kind: str,
        into: int,
        offered: dict[int | None, Circuit],
        scores: dict[Circuit, tuple[float, float, float]],
    ) -> list[Record]:
        found, rows = self.found[kind], []
        ours = found[into]
        for source, circuit in offered.items():
            ceiling = None if source is None else (ours.ceiling + found[source].ceiling) / 2
            floor = self._chance.floor(len(circuit), len(ours.circuit))
            own, shared = scores[ours.circuit][0], overlap(circuit, ours.circuit)
            about = self.cohort.about(into if source is None else source, into)
            about |= {"step": None, "a": CONSENSUS} if source is None else {}
            row = Transfer(kind, *scores[circuit], own, shared, ceiling, floor)
            rows += [] if source == into else [about | as_record(row)]
        return rows


def _about_transfer(rows: list[Record]) -> str:
    def mean(column: str, of_consensus: bool = False) -> str:
        chosen = (row for row in rows if (row["a"] == CONSENSUS) == of_consensus)
        return f"{np.mean([row[column] for row in chosen]):.2f}"

    return (
        f"On average, one run's {rows[0]['pairs']} circuit keeps {mean('faithfulness')} of "
        f"another's gap, where the consensus keeps {mean('faithfulness', True)} and its own "
        f"{mean('own')}. Two circuits overlap by {mean('overlap')}, beside a floor of "
        f"{mean('floor')} and a ceiling of {mean('ceiling')}."
    )
