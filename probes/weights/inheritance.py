"""How much of its donor a model still has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from interp.errors import NotApplicable
from interp.models.components import head_name
from interp.probes.base import Probe
from interp.probes.spectra.irreps import Survey
from interp.probes.subject import Subject
from interp.probes.weights.kinship import circuit_changes
from interp.results import Record
from interp.runs.run import Run
from interp.runs.sources import find_start
from interp.tasks.groups.irreps import shares

KEPT = 0.5
"""The cosine above which a head still has its donor's circuit."""


class Inheritance(Probe):
    """Each head's circuits against the donor's, and on groups the share in its key irreps."""

    name = "inheritance"
    donor: Any
    donor_step: int

    @classmethod
    def of(cls, run: Run) -> Inheritance:
        """Against the run's own donor, which is known by its weights."""
        name, step = run.lineage["donor"], run.lineage["step"]
        if (donor := find_start(run)) is None:
            raise NotApplicable(
                f"The donor {name} is no longer beside this run, or was trained again. Put the "
                f"original, with its step {step}, in the same run folder under any name."
            )
        return cls(donor=donor, donor_step=step)

    def measure(self, subject: Subject) -> list[Record]:
        donor = subject.once("donor", lambda: Subject(self.donor, self.donor_step))
        return [*_heads(subject, donor), *_key_shares(subject, donor)]


def kept_heads(rows: list[Record]) -> tuple[int, int]:
    """How many heads still have the donor's OV circuit, and how many could be compared."""
    cosines = [row["ov_cosine"] for row in rows if row.get("ov_cosine") is not None]
    return sum(cosine > KEPT for cosine in cosines), len(cosines)


def _heads(subject: Subject, donor: Subject) -> Iterator[Record]:
    mine, theirs = subject.network, donor.network
    shapes = mine.spec.shapes(), theirs.spec.shapes()
    for layer in subject.layers():
        own, other = (one.get(f"blocks.{layer}.attn.W_Q") for one in shapes)
        if own is None or own != other:
            continue
        for head in subject.heads():
            changes = circuit_changes(theirs, mine, head_name(layer, head))
            cosines = {f"{c}_cosine": 1 - changes[f"{c}_change"] for c in ("qk", "ov")}
            yield {"layer": layer, "head": head} | cosines


def _key_shares(subject: Subject, donor: Subject) -> Iterator[Record]:
    mine, theirs = (s.dataset.extras.get("table") if s.dataset else None for s in (subject, donor))
    if mine is None or theirs is None or not mine.equal(theirs):
        return
    own, keys = Survey.of(subject), Survey.of(donor).keys
    if not keys:
        return
    chance = sum(irrep.chance for irrep, key in zip(own.irreps, keys, strict=True) if key)
    for site, weights in own.element_weights().items():
        found = shares(own.group, own.irreps, (weights @ weights.T).cpu().double().numpy())
        yield {"site": site, "key_share": found[keys].sum(), "chance": chance}
