"""The sections that a report adds for a Boolean task."""

from __future__ import annotations

from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound
from interp.probes.weights.sharpness import Sharpness
from interp.reports.data import ReportData
from interp.training.schedule import thinned

_QUERIES = 2048
_EXACT_BITS = 12
_PAPER = ("test_loss", "constant_loss", "subgaussian", "paper_bound", "paper_vacuous")
_CERTIFIED = ("bounded_test_loss", "bounded_constant_loss", "sigma", "kl", "certificate", "vacuous")


def fourier_spectrum(report: ReportData) -> None:
    """Add the model's Fourier coefficients, and its comparison with the explicit construction."""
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


def sharpness_and_bounds(report: ReportData) -> None:
    """Add the sharpness at a few checkpoints, and the PAC-Bayes bounds at the last."""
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
