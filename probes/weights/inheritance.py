"""Measures how much a warm-started model keeps of its donor, the run that its weights came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.spectra.irrep_views import KeyShare, key_shares
from interp.probes.weights.relatedness import circuit_changes
from interp.results import Record
from interp.runs.inputs import find_start
from interp.runs.run import Run
from interp.runs.series import Series

KEPT = 0.5
"""The cosine above which a head counts as still having its donor's circuit."""
_OF_FAMILY = {"group": key_shares}
"""For each `Dataset.family`, a function that compares a model with a donor of that family."""


@dataclass(frozen=True)
class KeptCircuits:
    """One head's circuits, compared with those of the same head in the donor."""

    layer: int
    """The head's layer, from 0."""
    head: int
    """The attention head."""
    qk_cosine: float
    """The cosine between the head's QK circuit and the donor's."""
    ov_cosine: float
    """The cosine between the head's OV circuit and the donor's."""


class Inheritance(Probe):
    """Compare each head's circuits with the donor's. A group task also compares key irreps."""

    name = "inheritance"
    donor: Any
    donor_step: int

    @classmethod
    def of(cls, run: Run) -> Inheritance:
        """Make the probe for a run's own donor, which is recognised by its weights."""
        name = run.lineage["donor"]
        step = run.lineage["step"]
        if (donor := find_start(run)) is None:
            raise NotApplicable(
                f"The donor {name} is no longer beside this run, or was trained again. Put the "
                f"original, with its step {step}, in the same run folder under any name."
            )
        return cls(donor=donor, donor_step=step)

    def other_checkpoints(self, series: Series) -> list[tuple[Series, list[int]]]:
        # A group's key irreps are those of the last checkpoint that generalises.
        return [(series, series.steps), (self.donor, self.donor.steps)]

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        return series.history

    def measure(self, subject: Subject) -> list[KeptCircuits | KeyShare]:
        donor = subject.once("donor", lambda: Subject(self.donor, self.donor_step))
        rows: list[KeptCircuits | KeyShare] = list(_heads(subject, donor))
        family = _family(subject)
        if family in _OF_FAMILY and family == _family(donor):
            rows += _OF_FAMILY[family](subject, donor)
        return rows


def _family(subject: Subject) -> str | None:
    return subject.dataset.family if subject.dataset else None


def kept_heads(rows: list[Record]) -> tuple[int, int]:
    """Count the heads that still have the donor's OV circuit, and those that could be compared."""
    cosines = [row["ov_cosine"] for row in rows if row.get("ov_cosine") is not None]
    return sum(cosine > KEPT for cosine in cosines), len(cosines)


def _heads(subject: Subject, donor: Subject) -> Iterator[KeptCircuits]:
    """Compare the heads of each layer whose attention has the same shape in both models."""
    mine = subject.network
    theirs = donor.network
    shapes = mine.spec.shapes(), theirs.spec.shapes()
    for layer in subject.layers():
        queries, donors = (one.get(f"blocks.{layer}.attn.W_Q") for one in shapes)
        for head in subject.heads() if queries is not None and queries == donors else ():
            qk, ov = circuit_changes(theirs, mine, head_name(layer, head))
            yield KeptCircuits(layer, head, 1 - (qk or 0), 1 - (ov or 0))
