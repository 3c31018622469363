"""`interp spectrum`: decomposes a model in the basis that suits its task's family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import Field

from interp.analysis.options import Seed
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable, one_of
from interp.probes.spectra import irrep_views, neurons, walsh
from interp.probes.spectra.irreps import KEY, Decomposition, steps_that_may_generalise
from interp.probes.spectra.mechanism import TermMechanism, mechanism
from interp.results import Record
from interp.runs.series import Series

SpectrumRow = (
    irrep_views.IrrepShare
    | irrep_views.ProgressMeasures
    | irrep_views.Knockout
    | neurons.NeuronGroup
    | neurons.CosetNeuron
    | walsh.Term
    | walsh.DegreeWeight
    | TermMechanism
)


class Spectrum(Probe):
    """Fourier-analyse a model of a group operation or of a Boolean function.

    A model of a group is decomposed over the group's irreducible representations (irreps), which
    for modular addition are frequencies. A model of a Boolean function is decomposed over parities
    of its input bits.
    """

    name = "spectrum"
    view: str | None = None
    """Which table to show. For a group task: irreps (the default), progress, knockout, neurons or
    cosets. For a Boolean task: terms (the default), degrees or mechanism."""
    threshold: float | None = Field(default=None, gt=0, le=1)
    """For a group, an irrep counts as used (key) if the cosine between the logits and its character
    exceeds this; the default is 0.005. For a Boolean function, this is the smallest Fourier
    coefficient to list; the default is 0.02."""
    queries: int | None = Field(default=None, ge=64, le=2**22)
    """Estimate a Boolean spectrum from this many random inputs. By default, a function of at most
    20 bits is evaluated on every input, and a larger one on 16,384 random inputs."""
    seed: Seed = 0

    def measure(self, subject: Subject) -> Sequence[SpectrumRow]:
        family = subject.dataset.family if subject.dataset else None
        if not (spectra := _OF_FAMILY.get(family)):
            raise NotApplicable(
                "A spectrum needs a run of the group or the boolean task. For a model of your own, "
                "import it with --task group --set task.group=Z113, or task.table=FILE."
            )
        view = spectra[one_of("view", self.view or next(iter(spectra)), spectra)]
        return view.measure(subject, self)

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> str:
        return series.title

    def other_checkpoints(self, series: Series) -> list[tuple[Series, list[int]]]:
        is_group = series.dataset is not None and series.dataset.family == "group"
        steps = steps_that_may_generalise(series) if is_group else []
        return [(series, steps)] if steps else []

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        """Choose the charts by the rows' columns, since cached rows don't name their family."""
        views = (spectra.get(self.view or next(iter(spectra))) for spectra in _OF_FAMILY.values())
        charts = (chart for view in views if view for chart in view.charts)
        return tuple(chart for chart in charts if rows and chart.value in rows[0])


@dataclass(frozen=True)
class SpectrumView:
    """One `--view` of `interp spectrum`: how to measure its rows, and how to draw them."""

    measure: Callable[[Subject, Spectrum], Sequence[SpectrumRow]]
    charts: tuple[View, ...]


def _over_irreps(
    measure: Callable[[Decomposition], Sequence[SpectrumRow]], *charts: View
) -> SpectrumView:
    """Make a view whose `measure` takes a group model's decomposition."""

    def decomposed(subject: Subject, options: Spectrum) -> Sequence[SpectrumRow]:
        return measure(Decomposition.of(subject, options.threshold or KEY, options.seed))

    return SpectrumView(decomposed, charts)


def _over_parities(
    measure: Callable[[walsh.Oracle], Sequence[SpectrumRow]], *charts: View
) -> SpectrumView:
    """Make a view whose `measure` queries a Boolean model."""

    def queried(subject: Subject, options: Spectrum) -> Sequence[SpectrumRow]:
        assert subject.dataset is not None
        threshold = options.threshold or 0.02
        return measure(
            walsh.Oracle(subject, subject.dataset, threshold, options.queries, options.seed)
        )

    return SpectrumView(queried, charts)


_LOSSES = ("train_loss", "held_out_loss", "restricted_loss", "excluded_loss")
_GROUP_VIEWS = {
    "irreps": _over_irreps(
        irrep_views.shares_by_site,
        View("share", "share of the squared norm", ("irrep",), ("site",), reference="chance"),
    ),
    "progress": _over_irreps(
        irrep_views.progress,
        *(View(loss, loss.replace("_", " "), (), log=True) for loss in _LOSSES),
    ),
    "knockout": _over_irreps(
        irrep_views.knockout,
        View("accuracy_lost", "accuracy lost without it", ("irrep",), ("site",)),
    ),
    "neurons": _over_irreps(neurons.by_irrep, View("neurons", "neurons", ("irrep",), ("layer",))),
    "cosets": _over_irreps(
        neurons.by_coset,
        View("concentration", "variance within cosets", ("order",), ("input",), reference="null"),
    ),
}
_BOOLEAN_VIEWS = {
    "terms": _over_parities(
        walsh.terms, View("coefficient", "coefficient", ("term",), reference="target")
    ),
    "degrees": _over_parities(
        walsh.degrees,
        View("weight", "Fourier weight", ("degree",), reference="target", interval=("low", "high")),
    ),
    "mechanism": _over_parities(
        mechanism,
        View("overlap", "attention on the term's bits", ("term",), reference="uniform"),
        View("count_r2", "R² of the term's count", ("term",), reference="shuffled_r2"),
    ),
}
_OF_FAMILY: dict[str | None, dict[str, SpectrumView]] = {
    "group": _GROUP_VIEWS,
    "boolean": _BOOLEAN_VIEWS,
}
"""The views for each `Dataset.family`. A family's first view is its default."""
