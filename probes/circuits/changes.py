"""When a circuit changed, and whether a job moved between heads, in sentences."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from interp.probes.circuits.tracking import Circuit, Found, node_of, overlap, renamed

SHORTFALL = 0.2
"""With a greater shortfall a circuit fails in a model, and with half of it, it still serves."""
_SAME_JOB = 0.5
"""The overlap of two heads' edges from which one has the other's job."""


@dataclass(frozen=True)
class History:
    """One series' circuits for one kind of pairs."""

    kind: str
    found: Mapping[int, Found | None]
    """At every step that was asked for, in order."""
    scores: Mapping[int, Mapping[Circuit, tuple[float, float, float]]]
    """At each step, every circuit's faithfulness and its interval."""

    @property
    def circuits(self) -> dict[int, Found]:
        return {step: found for step, found in self.found.items() if found}

    def ceiling(self, first: int, second: int) -> float:
        return (self.circuits[first].ceiling + self.circuits[second].ceiling) / 2

    def overlap(self, first: int, second: int) -> float:
        return overlap(self.circuits[first].circuit, self.circuits[second].circuit)

    def score(self, found_at: int, step: int) -> tuple[float, float, float]:
        return self.scores[step][self.circuits[found_at].circuit]

    def shortfall(self, found_at: int, step: int) -> float:
        """How much further from 1 its faithfulness is than the model's own; 0 within its noise."""
        own, (value, low, high) = self.score(step, step)[0], self.score(found_at, step)
        return 0.0 if low <= own <= high else abs(1 - value) - abs(1 - own)

    def change(self, first: int, second: int) -> str | None:
        """The search also flickers between edges that serve equally well, which is no change."""
        old, new = self.shortfall(first, second), self.shortfall(second, first)
        if max(old, new) <= SHORTFALL or self.overlap(first, second) >= self.ceiling(first, second):
            return None
        if min(old, new) <= SHORTFALL / 2:
            return "grew" if old > new else "shrank"
        return "was replaced" if min(old, new) > SHORTFALL else "changed"

    def sentences(self) -> list[str]:
        name, steps, asked = f"The {self.kind} circuit", list(self.circuits), list(self.found)
        if not steps:
            return [f"There is no {self.kind} circuit at any of these steps, for want of a gap."]
        if len(steps) == 1:
            return [f"Only step {steps[0]:,} has a {self.kind} circuit."] * (len(asked) > 1)
        span, words = f"from step {steps[0]:,} to {steps[-1]:,}", []
        if lacking := len(asked) - len(steps):
            words.append(
                f"{name} is found {span}; {lacking} of {len(asked)} checkpoints have no gap."
            )
        changes = [f"{name} {change}" for change in self._changes()]
        steady = f"{name} shows no change {span}, beyond what the search itself varies."
        return [*words, *(changes or [steady]), *self._hand_overs()]

    def _changes(self) -> Iterator[str]:
        """A step is also compared with the first since the last change, so that a drift adds up."""
        start = next(iter(self.circuits))
        for before, step in itertools.pairwise(self.circuits):
            is_sudden = bool(self.change(before, step))
            start = before if is_sudden else start
            if verb := self.change(start, step):
                when = "between steps" if is_sudden else f"by step {step:,}, slowly, since"
                since = f"{start:,} and {step:,}" if is_sudden else f"step {start:,}"
                yield (
                    f"{verb} {when} {since}. The overlap is {self.overlap(start, step):.2f}, "
                    f"under a ceiling of {self.ceiling(start, step):.2f}; the old circuit keeps "
                    f"{self.score(start, step)[0]:.2f} of the new model's gap, and the new one "
                    f"{self.score(step, start)[0]:.2f} of the old model's."
                )
                start = step

    def _hand_overs(self) -> list[str]:
        """Dated by the nearest two steps at which neither circuit serves the other's model."""
        jobs = {step: _jobs(found.circuit) for step, found in self.circuits.items()}
        spans = sorted(itertools.combinations(jobs, 2), key=lambda span: span[1] - span[0])
        moves: dict[tuple[str, str], tuple[int, int]] = {}
        for first, second in (span for span in spans if self.change(*span) == "was replaced"):
            came = {head: job for head, job in jobs[second].items() if head not in jobs[first]}
            for head in (head for head in jobs[first] if came and head not in jobs[second]):
                alike = {other: overlap(jobs[first][head], job) for other, job in came.items()}
                if alike[heir := max(alike, key=alike.__getitem__)] >= _SAME_JOB:
                    moves.setdefault((head, heir), (first, second))
        return [
            f"In the {self.kind} circuit, head {head}'s job moved to head {heir} between steps "
            f"{first:,} and {second:,}."
            for (head, heir), (first, second) in sorted(moves.items(), key=lambda move: move[1])
        ]


def _jobs(circuit: Circuit) -> dict[str, Circuit]:
    """Each head's edges, with its own name taken out."""
    heads = dict.fromkeys(node_of(name) for edge in circuit for name in edge if "." in name)
    return {
        head: renamed((edge for edge in circuit if head in map(node_of, edge)), {head: "head"})
        for head in heads
    }
