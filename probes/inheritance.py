"""How much of its donor a model still has."""

from __future__ import annotations

from typing import Any

from interp.models.components import head_name
from interp.probes.base import Probe
from interp.probes.diff import circuit_changes
from interp.probes.spectra.irreps import Survey
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.groups.irreps import shares


class Inheritance(Probe):
    """Each head's circuits against the donor's, and on groups the share in its key irreps."""

    name = "inheritance"
    donor: Any
    donor_step: int

    def measure(self, subject: Subject) -> list[Record]:
        donor = subject.once("donor", lambda: Subject(self.donor, self.donor_step))
        mine, theirs, rows = subject.network, donor.network, []
        for layer in subject.layers():
            name = f"blocks.{layer}.attn.W_Q"
            if (
                name in mine.weights
                and name in theirs.weights
                and mine.weights[name].shape == theirs.weights[name].shape
            ):
                for head in subject.heads():
                    changes = circuit_changes(theirs, mine, head_name(layer, head))
                    cosines = {f"{c}_cosine": 1 - changes[f"{c}_change"] for c in ("qk", "ov")}
                    rows.append({"layer": layer, "head": head} | cosines)
        tables = [
            one.dataset.extras.get("table") if one.dataset else None for one in (subject, donor)
        ]
        if tables[0] is None or tables[1] is None or not tables[0].equal(tables[1]):
            return rows
        own, keys = Survey.of(subject), Survey.of(donor).keys
        for site, weights in own.element_weights().items() if keys else ():
            found = shares(own.group, own.irreps, (weights @ weights.T).double().cpu().numpy())
            chance = sum(
                irrep.chance for irrep, key in zip(own.irreps, keys or (), strict=True) if key
            )
            rows.append({"site": site, "key_share": found[keys].sum(), "chance": chance})
        return rows
