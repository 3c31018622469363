"""A report's sections on Boolean functions, and on subclass shift."""

from __future__ import annotations

from interp.charts.points import point_clouds
from interp.charts.views import View
from interp.probes.bounds import Bound
from interp.probes.representation import Representation
from interp.probes.sharpness import Sharpness
from interp.probes.spectra.spectrum import Spectrum
from interp.reports.inquiry import Inquiry
from interp.training.schedule import thinned

_QUERIES = 2048


def boolean(inquiry: Inquiry) -> None:
    data, last = inquiry.run.dataset, inquiry.steps[-1:]
    if data is None or "terms" not in data.facts:
        return
    queries = _QUERIES if data.facts["bits"] > 12 else None
    section = inquiry.chapter.section("Fourier spectrum")
    (terms,) = inquiry.measure(Spectrum(queries=queries))
    how = f"Estimated from {_QUERIES:,} queries." if queries else "Exact."
    targets = [row for row in terms.rows if row["target"]]
    section.chart(
        f"The model's coefficient on each of the target's terms, beside the target's. {how}",
        targets,
        terms.views,
        inquiry.moments,
    )
    (degrees,) = inquiry.measure(Spectrum(view="degrees", queries=queries), steps=last)
    section.chart(
        f"Fourier weight by degree at the end, beside the target's. {how}",
        degrees.rows,
        degrees.views,
    )
    section.table(
        "The effective number of terms, and the average sensitivity.",
        degrees.rows[:1],
        ("sparsity", "sensitivity"),
    )
    with inquiry.attempt("The comparison with the construction"):
        (mechanism,) = inquiry.measure(Spectrum(view="mechanism"), steps=last)
        section.table(
            "Does the first layer attend to each term's bits and count them, as the construction "
            "does?",
            mechanism.rows,
        )

    section = inquiry.chapter.section("Sharpness and bounds")
    (sharpness,) = inquiry.measure(
        Sharpness(examples=128, draws=8), steps=thinned(inquiry.steps, 6, ())
    )
    section.chart("On 128 training examples.", sharpness.rows, sharpness.views)
    with inquiry.attempt("Bounds"):
        (bound,) = inquiry.measure(Bound(draws=500), steps=last)
        row = bound.rows[0]
        section.table(
            "The paper's bound assumes its sub-Gaussian constant.",
            [row],
            ("test_loss", "constant_loss", "subgaussian", "paper_bound", "paper_vacuous"),
        )
        if row["certificate"] is not None:
            section.table(
                "The certificate assumes nothing, and is on a loss in [0, 1].",
                [row],
                (
                    "bounded_test_loss",
                    "bounded_constant_loss",
                    "sigma",
                    "kl",
                    "certificate",
                    "vacuous",
                ),
            )


def subclasses(inquiry: Inquiry) -> None:
    run, data = inquiry.run, inquiry.run.dataset
    if data is None or "thinned" not in data.facts:
        return
    section, facts = inquiry.chapter.section("Subclasses"), data.facts
    section.text(
        "The training shares of the subclasses differ from the test set's by a total variation of "
        f"{facts['total_variation']:.3f}, and a KL of {facts['kl']:.3f}."
    )
    rows = [
        {
            "step": row["step"],
            "subclass": index,
            "kind": "thinned" if thin else "full",
            "accuracy": row.get(f"test_subclass_{index}"),
        }
        for row in run.history[:: len(run.history) // 150 + 1]
        for index, thin in enumerate(facts["thinned"])
    ]
    view = View("accuracy", "test accuracy", ("subclass",), ("kind",), limits=(0, 1))
    section.chart("Test accuracy of each subclass.", rows, [view], inquiry.moments)
    (points,) = inquiry.measure(
        Representation(), steps=[min(inquiry.turning_points.values()), inquiry.steps[-1]]
    )
    section.figure(
        "The last hidden layer on test examples, in its principal components: once training is "
        "fitted, and at the end.",
        point_clouds(points.rows, "class", ("step",)),
        points.rows,
    )
