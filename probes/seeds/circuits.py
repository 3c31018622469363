"""The views of `align` that compare circuits once heads are matched: consensus and transfer."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from interp.analysis.rows import as_record
from interp.errors import NotApplicable
from interp.models.graph import Graph
from interp.probes import definitions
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
from interp.text.column import Column

CONSENSUS = "consensus"


@dataclass(frozen=True)
class SharedEdge:
    """With the view `consensus`, a row says how many of the runs' circuits have one edge."""

    pairs: Annotated[str, Column(definitions.PAIRS)]
    sender: Annotated[str, Column(definitions.SENDER)]
    receiver: Annotated[str, Column(definitions.RECEIVER)]
    share: Annotated[float, Column(main=True)]
    """The share of the runs whose circuit has this edge, once their heads are matched by behaviour.
    """
    low: float
    """The lower end of the 95% interval of `share`."""
    high: float
    """The upper end of the 95% interval of `share`."""
    random: float
    """A control: the share of random circuits of the same sizes that have the edge, once their
    heads are matched."""
    consensus: Annotated[bool, Column(claim=True)]
    """Whether more than half of the runs' circuits have the edge."""
    seeds: int
    """The number of runs in which a circuit was found."""
    reference: str
    """The run that is most like the others. The table calls each head by its name in this run."""


@dataclass(frozen=True)
class Transfer:
    """With the view `transfer`, a row tests the circuit of run `a` in run `b`. Some rows test the
    consensus circuit instead, which has the edges that most runs share."""

    pairs: Annotated[str, Column(definitions.PAIRS)]
    faithfulness: Annotated[float, Column(main=True)] = math.nan
    """How well the circuit of run `a` works in run `b`, once their heads are matched. It is the
    share of run `b`'s gap between clean and corrupted inputs that the circuit keeps. The
    `consensus` circuit has the edges that most runs share."""
    low: float = math.nan
    """The lower end of the 95% interval of `faithfulness`."""
    high: float = math.nan
    """The upper end of the 95% interval of `faithfulness`."""
    own: float = math.nan
    """The `faithfulness` of the circuit that was found in run `b` itself, for comparison."""
    overlap: Annotated[float | None, Column(definitions.OVERLAP)] = None
    ceiling: Annotated[float | None, Column(definitions.CEILING)] = None
    floor: Annotated[float | None, Column(definitions.FLOOR)] = None


class CircuitComparison:
    """Finds a circuit in each run of a cohort, and compares those circuits."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._names = cohort.signatures[0].names
        probes = [FindCircuit(**cohort.options.searching())] * len(cohort.members)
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
                "Fewer than two of these runs have a circuit, since the others have no gap on "
                "their pairs. Try another --step, or other --pairs."
            )

    @cached_property
    def _random_circuits(self) -> RandomCircuits:
        return RandomCircuits(
            Graph(self.cohort.first.network), self.cohort.options.seed, matches_heads=True
        )

    def _renamed_for(self, circuit: Circuit, source: int, into: int) -> Circuit:
        """Rename the heads in a circuit of run `source` to their partners in run `into`."""
        if source == into:
            return circuit
        null = self.cohort.null_of_heads(source, into)
        return renamed(circuit, self.cohort.matching(source, into).relabelling(null))

    def _counts(self, kind: str) -> tuple[int, Counter[Edge]]:
        """Return the most typical run, and how many circuits have each edge under its names."""
        found = self.found[kind]
        reference = self.cohort.typical(list(self.found[kind]))
        moved = (self._renamed_for(one.circuit, index, reference) for index, one in found.items())
        return reference, Counter(edge for circuit in moved for edge in circuit)

    def consensus(self) -> list[Record]:
        """Return a row for each edge that any run's circuit has, the most common first."""
        rows = []
        for kind, found in self.found.items():
            (reference, counts) = self._counts(kind)
            seeds = len(found)
            sizes = [len(one.circuit) for one in found.values()]
            run = self.cohort.members[reference]
            for edge, count in counts.most_common():
                random = self._random_circuits.share(edge, sizes, found[reference].circuit)
                shares = (*self.cohort.rate(count, seeds), random)
                row = SharedEdge(kind, *edge, *shares, 2 * count > seeds, seeds, run.name)
                rows.append({"step": run.step} | as_record(row))
            common, everywhere = (
                sum(c > least for c in counts.values()) for least in (seeds / 2, seeds - 1)
            )
            self.cohort.note(
                f"The {seeds} {kind} circuits have {np.mean(sizes):.1f} edges on average. Over "
                f"half of them share {common} of those edges, and all of them share {everywhere}."
            )
        return rows

    def transfer(self) -> list[Record]:
        """Return a row for each circuit in each other run, and for the consensus in every run."""
        cohort = self.cohort
        count = len(self.cohort.members)
        agreed = {}
        for kind, found in self.found.items():
            reference, counts = self._counts(kind)
            agreed[kind] = reference, tuple(e for e, c in counts.items() if 2 * c > len(found))

        def offered(kind: str, into: int) -> dict[int | None, Circuit]:
            """Return every run's circuit with the names of run `into`. The key None has the
            consensus.
            """
            own: dict[int | None, Circuit] = {
                i: self._renamed_for(one.circuit, i, into) for i, one in self.found[kind].items()
            }
            return own | {None: self._renamed_for(agreed[kind][1], agreed[kind][0], into)}

        def evaluation(into: int) -> EvaluateCircuits:
            kinds = (kind for kind, found in self.found.items() if into in found)
            wanted = tuple(
                (kind, tuple(dict.fromkeys(offered(kind, into).values()))) for kind in kinds
            )
            return EvaluateCircuits(**cohort.options.searching(), circuits=wanted)

        probes = [evaluation(into) for into in range(count)]
        rows = []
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
        found = self.found[kind]
        rows = []
        ours = found[into]
        for source, circuit in offered.items():
            ceiling = None if source is None else (ours.ceiling + found[source].ceiling) / 2
            floor = self._random_circuits.floor(len(circuit), len(ours.circuit))
            own = scores[ours.circuit][0]
            shared = overlap(circuit, ours.circuit)
            about = self.cohort.about(into if source is None else source, into)
            about |= {"step": None, "a": CONSENSUS} if source is None else {}
            row = Transfer(kind, *scores[circuit], own, shared, ceiling, floor)
            rows += [] if source == into else [about | as_record(row)]
        return rows


def _about_transfer(rows: list[Record]) -> str:
    """Summarise one kind of pairs' transfer rows in a note."""

    def mean(column: str, of_consensus: bool = False) -> str:
        chosen = (row for row in rows if (row["a"] == CONSENSUS) == of_consensus)
        return f"{np.mean([row[column] for row in chosen]):.2f}"

    return (
        f"On average, one run's {rows[0]['pairs']} circuit keeps {mean('faithfulness')} of "
        f"another run's gap. The consensus circuit keeps {mean('faithfulness', True)}, and a run's "
        f"own circuit {mean('own')}. Two runs' circuits overlap by {mean('overlap')}, where chance "
        f"gives {mean('floor')} and two searches in one run give {mean('ceiling')}."
    )
