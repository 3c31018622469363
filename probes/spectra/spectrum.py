"""The spectrum of a model, in the basis that its task calls for."""

from __future__ import annotations

from pydantic import Field

from interp.charts.views import View
from interp.errors import NotApplicable, one_of
from interp.probes.base import Probe
from interp.probes.spectra import irreps, neurons, walsh
from interp.probes.subject import Subject
from interp.results import Record

_ON_GROUPS = {
    "irreps": irreps.shares_by_site,
    "progress": irreps.progress,
    "knockout": irreps.knockout,
    "neurons": neurons.by_irrep,
    "cosets": neurons.by_coset,
}
_ON_BITS = {"terms": walsh.terms, "degrees": walsh.degrees, "mechanism": walsh.mechanism}

_LOSSES = ("train_loss", "held_out_loss", "restricted_loss", "excluded_loss")
_VIEWS = (
    View("share", "share of the squared norm", ("irrep",), ("site",), reference="chance"),
    *(View(loss, loss.replace("_", " "), (), log=True) for loss in _LOSSES),
    View("accuracy_lost", "accuracy lost without it", ("irrep",), ("site",)),
    View("neurons", "neurons", ("irrep",), ("layer",)),
    View("concentration", "variance within cosets", ("order",), ("input",), reference="null"),
    View("coefficient", "coefficient", ("term",), reference="target"),
    View("weight", "Fourier weight", ("degree",), reference="target", interval=("low", "high")),
    View("overlap", "attention on the term's bits", ("term",), reference="uniform"),
    View("count_r2", "R² of the term's count", ("term",), reference="shuffled_r2"),
)


class Spectrum(Probe):
    """Decompose a model over a group's irreps, or over the parities of its bits.

    docs/groups.md and docs/boolean.md define each view and its columns.
    """

    name = "spectrum"
    view: str | None = None
    """Groups: irreps, progress, knockout, neurons, cosets. Bits: terms, degrees, mechanism."""
    threshold: float | None = Field(default=None, gt=0, le=1)
    """The similarity that makes an irrep key (0.005), or the coefficient worth listing (0.02)."""
    queries: int | None = Field(default=None, ge=64, le=2**22)
    """Estimate from this many inputs. By default up to 20 bits are exact, and more take 16,384."""
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        data = subject.dataset
        if data and "table" in data.extras:
            on_group = _ON_GROUPS[one_of("view", self.view or "irreps", _ON_GROUPS)]
            return on_group(irreps.Survey.of(subject, self.threshold or irreps.KEY, self.seed))
        if data and "terms" in data.facts:
            on_bits = _ON_BITS[one_of("view", self.view or "terms", _ON_BITS)]
            return on_bits(
                walsh.Oracle(subject, data, self.threshold or 0.02, self.queries, self.seed)
            )
        raise NotApplicable(
            "A spectrum needs a run of the group or the boolean task. For a model of your own, "
            "import it with --task group --set task.group=Z113, or task.table=FILE."
        )

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        return tuple(view for view in _VIEWS if rows and view.value in rows[0])
