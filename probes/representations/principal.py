"""The last hidden representation, in its two principal components."""

from __future__ import annotations

from pydantic import Field

from interp.probes.base import Probe
from interp.probes.representations.linear import readout_streams
from interp.probes.subject import Subject
from interp.results import Record


class Representation(Probe):
    name = "representation"
    examples: int = Field(default=400, ge=3)

    def measure(self, subject: Subject) -> list[Record]:
        from sklearn.decomposition import PCA

        batch = subject.held_out()[: self.examples]
        hidden = list(readout_streams(subject, batch).values())[-1].numpy()
        points = PCA(min(2, *hidden.shape), random_state=0).fit_transform(hidden)
        names = subject.dataset.groups if subject.dataset else []
        return [
            {"x": point[0], "y": point[-1], "class": int(batch.answers[index])}
            | ({} if batch.groups is None else {"group": names[batch.groups[index]]})
            for index, point in enumerate(points)
        ]
