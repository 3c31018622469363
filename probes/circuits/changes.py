"""Describes in sentences when a circuit changed, and whether a head's job moved to another head."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from interp.models.graph import node_of
from interp.probes.circuits.tracking import Circuit, FoundCircuit, overlap, renamed

SHORTFALL = 0.2
"""A circuit fails in a model if its `shortfall` there is greater than this. It still works there if
its shortfall is at most half of this."""
_SAME_JOB = 0.5
"""The least overlap between two heads' edges at which they count as doing the same job."""


@dataclass(frozen=True)
class CircuitChanges:
    """The circuits found along one series, for one kind of pairs."""

    kind: str
    found: Mapping[int, FoundCircuit | None]
    """The circuit of each step that was asked for, in order. It is None where there is no gap."""
    scores: Mapping[int, Mapping[Circuit, tuple[float, float, float]]]
    """For each step, every circuit's faithfulness in that step's model, with its interval."""

    @property
    def circuits(self) -> dict[int, FoundCircuit]:
        """The circuits by step, without the steps that have none."""
        return {step: found for step, found in self.found.items() if found}

    @property
    def _name(self) -> str:
        """What sentences call the circuit. Pairs that are given in Python have no kind to name."""
        return "circuit" if self.kind == "pairs" else f"{self.kind} circuit"

    def ceiling(self, first: int, second: int) -> float:
        """Return the overlap to expect from two searches in one model, averaged over two steps."""
        return (self.circuits[first].ceiling + self.circuits[second].ceiling) / 2

    def overlap(self, first: int, second: int) -> float:
        """Return the share of two steps' edges that are in both of their circuits."""
        return overlap(self.circuits[first].circuit, self.circuits[second].circuit)

    def score(self, found_at: int, step: int) -> tuple[float, float, float]:
        """Return the faithfulness and interval of one step's circuit in another step's model."""
        return self.scores[step][self.circuits[found_at].circuit]

    def shortfall(self, found_at: int, step: int) -> float:
        """Say how much worse the circuit of `found_at` does at `step` than that step's own circuit.

        Worse means that its faithfulness is further from 1. The result is 0 if the own circuit's
        faithfulness lies within the other's interval.
        """
        own = self.score(step, step)[0]
        (value, low, high) = self.score(found_at, step)
        return 0.0 if low <= own <= high else abs(1 - value) - abs(1 - own)

    def change(self, first: int, second: int) -> str | None:
        """Return a verb for how the circuit changed between two steps, or None if it didn't.

        The search may pick different edges that work equally well, and that is no change. Such
        noise can leave one circuit worse than the other, but it can't make each fail in the other's
        model.
        """
        old, new = self.shortfall(first, second), self.shortfall(second, first)
        if min(old, new) > SHORTFALL:
            return "was replaced"
        if max(old, new) <= SHORTFALL or self.overlap(first, second) >= self.ceiling(first, second):
            return None
        gained = len(self.circuits[second].circuit) - len(self.circuits[first].circuit)
        if min(old, new) > SHORTFALL / 2 or gained * (old - new) <= 0:
            return "changed"
        return "grew" if gained > 0 else "shrank"

    def sentences(self) -> list[str]:
        """Describe every change along the series, or say that there was none."""
        name = f"The {self._name}"
        steps = list(self.circuits)
        asked = list(self.found)
        if not steps:
            return [f"There is no {self._name} at any of these steps, since none has a gap."]
        if len(steps) == 1:
            return [f"Only step {steps[0]:,} has a {self._name}."] * (len(asked) > 1)
        span = f"from step {steps[0]:,} to {steps[-1]:,}"
        words = []
        if lacking := len(asked) - len(steps):
            words.append(
                f"{name} is found {span}. There is no gap at {lacking} of {len(asked)} checkpoints."
            )
        changes = [f"{name} {change}" for change in self._changes()]
        return [*words, *(changes or [f"{name} {self._steady(span)}"]), *self._handovers()]

    def _steady(self, span: str) -> str:
        """Say that the circuit shows no change, and mention its worst failure at another step, if
        any.
        """
        tried = itertools.permutations(self.circuits, 2)
        found_at, step = max(tried, key=lambda steps: self.shortfall(*steps))
        if self.shortfall(found_at, step) <= SHORTFALL:
            return f"shows no change {span}, beyond what the search itself varies."
        return (
            f"shows no clear change {span}, though that of step {found_at:,} keeps "
            f"{self._kept(found_at, step)}."
        )

    def _kept(self, found_at: int, step: int) -> str:
        theirs, own = (self.score(at, step)[0] for at in (found_at, step))
        return f"{theirs:.2f} of the gap at step {step:,} (that step's own circuit keeps {own:.2f})"

    def _changes(self) -> Iterator[str]:
        """Describe each change.

        A step is compared with the step before it. It is also compared with the first step since
        the last change, so that a slow drift is noticed.
        """
        start = next(iter(self.circuits))
        for before, step in itertools.pairwise(self.circuits):
            start = before if self.change(before, step) else start
            if verb := self.change(start, step):
                pace = "" if start == before else ", over several checkpoints"
                yield (
                    f"{verb} between steps {start:,} and {step:,}{pace}. The overlap is "
                    f"{self.overlap(start, step):.2f}, where an unchanged circuit would give "
                    f"{self.ceiling(start, step):.2f}. The old circuit keeps "
                    f"{self._kept(start, step)}, and the new one {self._kept(step, start)}."
                )
                start = step

    def _handovers(self) -> list[str]:
        """Describe each job that moved from one head to another.

        A move is dated by the two closest steps at which each circuit fails in the other's model.
        """
        spans = sorted(itertools.combinations(self.circuits, 2), key=lambda span: span[1] - span[0])
        moves: list[tuple[int, int, str, str]] = []
        for first, second in (span for span in spans if self.change(*span) == "was replaced"):
            for head, successor in _successors(
                self.circuits[first].circuit, self.circuits[second].circuit
            ):
                during = [move for move in moves if move[0] < second and first < move[1]]
                if not any(giver == head or taker == successor for *_, giver, taker in during):
                    moves.append((first, second, head, successor))
        return [
            f"In the {self._name}, head {head}'s job moved to head {successor} between steps "
            f"{first:,} and {second:,}."
            for first, second, head, successor in sorted(moves)
        ]


def _successors(old: Circuit, new: Circuit) -> list[tuple[str, str]]:
    """Pair each head that left the circuit with each new head that does its job, best first."""
    before, after = (
        {node_of(name) for edge in circuit for name in edge if "." in name}
        for circuit in (old, new)
    )

    def job(head: str, circuit: Circuit) -> Circuit:
        """Return a head's edges with its name removed, so that two heads' edges can be compared.

        Other heads that came or went lose their names too, since they may have moved along with it.
        """
        names = dict.fromkeys(before ^ after, "another") | {head: "head"}
        return renamed((edge for edge in circuit if head in map(node_of, edge)), names)

    both = itertools.product(sorted(before - after), sorted(after - before))
    alike = {
        (head, successor): overlap(job(head, old), job(successor, new)) for head, successor in both
    }
    return sorted((pair for pair in alike if alike[pair] >= _SAME_JOB), key=lambda x: -alike[x])
