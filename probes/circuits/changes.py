"""When a circuit changed, and whether a job moved between heads, in sentences."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from interp.models.graph import node_of
from interp.probes.circuits.tracking import Circuit, FoundCircuit, overlap, renamed

SHORTFALL = 0.2
"""With a greater shortfall a circuit fails in a model, and with half of it, it still serves."""
_SAME_JOB = 0.5
"""The overlap of two heads' edges from which one has the other's job."""


@dataclass(frozen=True)
class CircuitChanges:
    """One series' circuits for one kind of pairs."""

    kind: str
    found: Mapping[int, FoundCircuit | None]
    """At every step that was asked for, in order."""
    scores: Mapping[int, Mapping[Circuit, tuple[float, float, float]]]
    """At each step, every circuit's faithfulness and its interval."""

    @property
    def circuits(self) -> dict[int, FoundCircuit]:
        return {step: found for step, found in self.found.items() if found}

    @property
    def _name(self) -> str:
        """Pairs that are given in Python have no kind but `pairs`."""
        return "circuit" if self.kind == "pairs" else f"{self.kind} circuit"

    def ceiling(self, first: int, second: int) -> float:
        return (self.circuits[first].ceiling + self.circuits[second].ceiling) / 2

    def overlap(self, first: int, second: int) -> float:
        return overlap(self.circuits[first].circuit, self.circuits[second].circuit)

    def score(self, found_at: int, step: int) -> tuple[float, float, float]:
        return self.scores[step][self.circuits[found_at].circuit]

    def shortfall(self, found_at: int, step: int) -> float:
        """How much further from 1 its faithfulness is than the model's own; 0 within its noise."""
        own = self.score(step, step)[0]
        (value, low, high) = self.score(found_at, step)
        return 0.0 if low <= own <= high else abs(1 - value) - abs(1 - own)

    def change(self, first: int, second: int) -> str | None:
        """The search also flickers between edges that serve equally well, which is no change.

        A flicker can leave one circuit worse than the other, but never each worse than the other.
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
        name = f"The {self._name}"
        steps = list(self.circuits)
        asked = list(self.found)
        if not steps:
            return [f"There is no {self._name} at any of these steps, for want of a gap."]
        if len(steps) == 1:
            return [f"Only step {steps[0]:,} has a {self._name}."] * (len(asked) > 1)
        span = f"from step {steps[0]:,} to {steps[-1]:,}"
        words = []
        if lacking := len(asked) - len(steps):
            words.append(
                f"{name} is found {span}. There is no gap at {lacking} of {len(asked)} checkpoints."
            )
        changes = [f"{name} {change}" for change in self._changes()]
        return [*words, *(changes or [f"{name} {self._steady(span)}"]), *self._hand_overs()]

    def _steady(self, span: str) -> str:
        """A failure that falls short of a change is still told."""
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
        return f"{theirs:.2f} of the gap at step {step:,} (whose own keeps {own:.2f})"

    def _changes(self) -> Iterator[str]:
        """A step is also compared with the first since the last change, so that a drift adds up."""
        start = next(iter(self.circuits))
        for before, step in itertools.pairwise(self.circuits):
            start = before if self.change(before, step) else start
            if verb := self.change(start, step):
                pace = "" if start == before else ", over several checkpoints"
                yield (
                    f"{verb} between steps {start:,} and {step:,}{pace}. The overlap is "
                    f"{self.overlap(start, step):.2f}, beside a ceiling of "
                    f"{self.ceiling(start, step):.2f}. The old circuit keeps "
                    f"{self._kept(start, step)}, and the new one {self._kept(step, start)}."
                )
                start = step

    def _hand_overs(self) -> list[str]:
        """Dated by the nearest two steps at which neither circuit serves the other's model."""
        spans = sorted(itertools.combinations(self.circuits, 2), key=lambda span: span[1] - span[0])
        moves: list[tuple[int, int, str, str]] = []
        for first, second in (span for span in spans if self.change(*span) == "was replaced"):
            for head, heir in _heirs(self.circuits[first].circuit, self.circuits[second].circuit):
                during = [move for move in moves if move[0] < second and first < move[1]]
                if not any(giver == head or taker == heir for *_, giver, taker in during):
                    moves.append((first, second, head, heir))
        return [
            f"In the {self._name}, head {head}'s job moved to head {heir} between steps "
            f"{first:,} and {second:,}."
            for first, second, head, heir in sorted(moves)
        ]


def _heirs(old: Circuit, new: Circuit) -> list[tuple[str, str]]:
    """Each head that left with each that came and has its job, the most alike first."""
    before, after = (
        {node_of(name) for edge in circuit for name in edge if "." in name}
        for circuit in (old, new)
    )

    def job(head: str, circuit: Circuit) -> Circuit:
        """Its edges. Other heads that came or went are nameless too: they may move with it."""
        names = dict.fromkeys(before ^ after, "another") | {head: "head"}
        return renamed((edge for edge in circuit if head in map(node_of, edge)), names)

    both = itertools.product(sorted(before - after), sorted(after - before))
    alike = {(head, heir): overlap(job(head, old), job(heir, new)) for head, heir in both}
    return sorted((pair for pair in alike if alike[pair] >= _SAME_JOB), key=lambda x: -alike[x])
