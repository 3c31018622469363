"""Boolean functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.weights.construction import construction
from interp.probes.family import Family, SpectrumView
from interp.probes.spectra import walsh
from interp.probes.spectra.mechanism import mechanism
from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound, assumed_bound
from interp.probes.weights.sharpness import Sharpness
from interp.reports.data import ReportData
from interp.results import Record
from interp.runs.run import Run
from interp.studies.measures import brief_sharpness
from interp.tasks.boolean import terms_of
from interp.training.schedule import thinned

_QUERIES = 2048
_EXACT_BITS = 12
_PAPER = ("test_loss", "constant_loss", "subgaussian", "paper_bound", "paper_vacuous")
_CERTIFIED = ("bounded_test_loss", "bounded_constant_loss", "sigma", "kl", "certificate", "vacuous")


def _spectrum_section(report: ReportData) -> None:
    section = report.chapter.section("Fourier spectrum")
    last = report.steps[-1:]
    queries = _QUERIES if report.task_data.facts["bits"] > _EXACT_BITS else None
    how = f"Estimated from {_QUERIES:,} queries." if queries else "Exact."

    (terms,) = report.measure(Spectrum(queries=queries))
    caption = f"The model's coefficient on each of the target's terms, beside the target's. {how}"
    targets = [row for row in terms.rows if row["target"]]
    section.chart(caption, targets, terms.views, report.moments)

    (degrees,) = report.measure(Spectrum(view="degrees", queries=queries), steps=last)
    caption = f"Fourier weight by degree at the end, with 95% intervals. Dotted: the target. {how}"
    section.chart(caption, degrees.rows, degrees.views)
    caption = "The effective number of terms, and the average sensitivity."
    section.table(caption, degrees.rows[:1], ("sparsity", "sensitivity"))

    with report.chapter.attempt("The comparison with the construction"):
        (counting,) = report.measure(Spectrum(view="mechanism"), steps=last)
        caption = "Does the first layer attend to a term's bits and count them, as constructed?"
        section.table(caption, counting.rows)


def _sharpness_section(report: ReportData) -> None:
    section = report.chapter.section("Sharpness and bounds")
    few = thinned(report.steps, 6, ())
    (sharpness,) = report.measure(Sharpness(examples=64, draws=16), steps=few)
    section.chart("From 16 draws, each on 64 training examples.", sharpness.rows, sharpness.views)

    with report.chapter.attempt("Bounds"):
        (bound,) = report.measure(Bound(draws=500), steps=report.steps[-1:])
        section.table("The paper's bound assumes its sub-Gaussian constant.", bound.rows, _PAPER)
        if bound.rows[0]["certificate"] is not None:
            caption = "The certificate assumes only independent examples. Its loss is in [0, 1]."
            section.table(caption, bound.rows, _CERTIFIED)


def _construction(run: Run) -> Record:
    """The explicit transformer for the same function, measured as the trained one is.

    `built_*` is the exact one. `rough_*` has the paper's attention logit, and so a smaller norm.
    """
    if (data := run.dataset) is None or data.facts["chain"]:
        raise NotApplicable("The construction is for the boolean task, with no chain of thought.")
    train = data.splits["train"]
    row = Record()
    for name, logit in (("built", 8), ("rough", 2)):
        network = construction(terms_of(data), data.facts["bits"], logit)
        bound = assumed_bound(network, train, np.random.default_rng(0))
        figures = {"loss": bound.train_loss} | brief_sharpness(network, train)
        figures["paper_bound"] = bound.paper_bound
        row |= {f"{name}_{key}": value for key, value in figures.items()}
    return row


def _view(measure: Callable[[walsh.Oracle], list[Any]], *charts: View) -> SpectrumView:
    def queried(subject: Subject, options: Spectrum) -> list[Any]:
        assert subject.dataset is not None
        threshold = options.threshold or 0.02
        return measure(
            walsh.Oracle(subject, subject.dataset, threshold, options.queries, options.seed)
        )

    return SpectrumView(queried, charts)


FAMILY = Family(
    spectra={
        "terms": _view(
            walsh.terms, View("coefficient", "coefficient", ("term",), reference="target")
        ),
        "degrees": _view(
            walsh.degrees,
            View(
                "weight",
                "Fourier weight",
                ("degree",),
                reference="target",
                interval=("low", "high"),
            ),
        ),
        "mechanism": _view(
            mechanism,
            View("overlap", "attention on the term's bits", ("term",), reference="uniform"),
            View("count_r2", "R² of the term's count", ("term",), reference="shuffled_r2"),
        ),
    },
    measures={"construction": _construction},
    sections={"The Fourier spectrum": _spectrum_section, "Sharpness": _sharpness_section},
)
