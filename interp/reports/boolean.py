"""The sections that a report adds for a Boolean task."""

from __future__ import annotations

from interp.probes.spectra.spectrum import Spectrum
from interp.probes.weights.bounds import Bound
from interp.probes.weights.sharpness import Sharpness
from interp.reports.data import ReportData
from interp.reports.page import meanings_of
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
    how = f"The figures are estimated from {_QUERIES:,} inputs." if queries else ""
    section.text(
        "Any function of bits is a weighted sum of parities, its Fourier terms. A term's degree is "
        f"the number of bits in it. {how}"
    )

    (terms,) = report.measure(Spectrum(queries=queries))
    caption = "The model's coefficient on each term of the target function, beside the target's."
    targets = [row for row in terms.rows if row["target"]]
    section.chart(caption, targets, terms.views, report.moments)

    (degrees,) = report.measure(Spectrum(view="degrees", queries=queries), steps=last)
    caption = (
        "The model's Fourier weight (the sum of its squared coefficients) at each degree, at the "
        "last step, with 95% intervals. The dotted marks are the target's."
    )
    section.chart(caption, degrees.rows, degrees.views)
    caption = "How complex the model's function is at the last step."
    section.table(caption, degrees.rows[:1], ("sparsity", "sensitivity"), meanings_of(degrees))

    with report.chapter.attempt("The comparison with the construction"):
        (counting,) = report.measure(Spectrum(view="mechanism"), steps=last)
        caption = (
            "A transformer can be built by hand to compute a parity: its first layer attends to "
            "the term's bits and counts them. This table shows how far the trained model does so."
        )
        section.table(caption, counting.rows, meanings=meanings_of(counting))


def sharpness_and_bounds(report: ReportData) -> None:
    """Add the sharpness at a few checkpoints, and the PAC-Bayes bounds at the last."""
    section = report.chapter.section("Sharpness and bounds")
    few = thinned(report.steps, 6, ())
    (sharpness,) = report.measure(Sharpness(examples=64, draws=16), steps=few)
    caption = (
        "Sharpness is how fast the training loss rises when the weights are perturbed. It is "
        "measured by the loss's Hessian, from 16 random directions, each on 64 training examples."
    )
    section.chart(caption, sharpness.rows, sharpness.views)

    with report.chapter.attempt("Bounds"):
        (bound,) = report.measure(Bound(draws=500), steps=report.steps[-1:])
        caption = (
            "Lintilhac and Shaikh's PAC-Bayes bound on the test loss, at the last step. It holds "
            "only if the loss is sub-Gaussian with the constant shown."
        )
        section.table(caption, bound.rows, _PAPER, meanings_of(bound))
        if bound.rows[0]["certificate"] is not None:
            caption = (
                "A PAC-Bayes certificate at the last step, for a loss between 0 and 1. It assumes "
                "only that the examples are independent."
            )
            section.table(caption, bound.rows, _CERTIFIED, meanings_of(bound))
