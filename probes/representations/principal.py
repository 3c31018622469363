"""Projects the last hidden representation onto its first two principal components, for reports."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import Field

from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.probes.representations.streams import scored_streams
from interp.tasks.scoring import at_readout


@dataclass(frozen=True)
class ProjectedExample:
    """One held-out example's coordinates in the two components, with its class and group."""

    x: float
    y: float
    class_: int
    group: str | None = optional()


class Representation(Probe):
    """Project held-out examples' last hidden representation onto two principal components."""

    name = "representation"
    examples: int = Field(default=400, ge=3)

    def measure(self, subject: Subject) -> list[ProjectedExample]:
        from sklearn.decomposition import PCA

        batch = subject.held_out()[: self.examples]
        *_, last = scored_streams(subject.checkpoint.model, batch).values()
        hidden = at_readout(last, batch).numpy()
        points = PCA(min(2, *hidden.shape), random_state=0).fit_transform(hidden)
        names = subject.dataset.groups if subject.dataset else []
        groups = [None] * len(batch) if batch.groups is None else [names[g] for g in batch.groups]
        return [
            ProjectedExample(point[0], point[-1], int(answer), group)
            for point, answer, group in zip(points, batch.answers, groups, strict=True)
        ]
