"""The spectrum of a model, in the basis that its task's family calls for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from interp.analysis.options import Seed
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable, one_of
from interp.probes.family import family_named, family_names, family_of
from interp.results import Record


class Spectrum(Probe):
    """Decompose a model over a group's irreps, or over parities.

    docs/groups.md and docs/boolean.md define each view and its columns.
    """

    name = "spectrum"
    view: str | None = None
    """Groups: irreps, progress, knockout, neurons, cosets. Boolean functions: terms, degrees,
    mechanism. By default the first."""
    threshold: float | None = Field(default=None, gt=0, le=1)
    """The similarity that makes an irrep key (0.005), or the coefficient worth listing (0.02)."""
    queries: int | None = Field(default=None, ge=64, le=2**22)
    """Estimate from this many inputs. By default up to 20 bits are exact, and more take 16,384."""
    seed: Seed = 0

    def measure(self, subject: Subject) -> Sequence[Any]:
        if not (spectra := family_of(subject.dataset).spectra):
            raise NotApplicable(
                "A spectrum needs a run of the group or the boolean task. For a model of your own, "
                "import it with --task group --set task.group=Z113, or task.table=FILE."
            )
        view = spectra[one_of("view", self.view or next(iter(spectra)), spectra)]
        return view.measure(subject, self)

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        """Rows may come from the cache, so only their columns say which family's they are."""
        families = (family_named(name).spectra for name in family_names())
        views = (spectra.get(self.view or next(iter(spectra), "")) for spectra in families)
        charts = (chart for view in views if view for chart in view.charts)
        return tuple(chart for chart in charts if rows and chart.value in rows[0])
