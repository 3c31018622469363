"""A report's section on how each head's QK and OV circuits rank the tokens."""

from __future__ import annotations

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.probes.attention.fingerprints import Fingerprints
from interp.reports import terms
from interp.reports.data import ReportData
from interp.results import Record

_FEWEST_TOKENS = 6
ABOUT = (
    "A fingerprint shows which tokens a head favours. It is the rank correlation (Spearman's ρ), "
    "over tokens, between the head's QK or OV circuit and one feature of the tokens. Values inside "
    "the grey band could be chance."
)


def probe(report: ReportData) -> Fingerprints | None:
    """Return this section's probe, or None if the tokens can't be ranked."""
    if report.is_text or report.series.shape.vocabulary < _FEWEST_TOKENS:
        return None
    return Fingerprints(**report.on_examples)


def fingerprints(report: ReportData) -> None:
    """Add how each head's circuits rank the tokens, and how far that moved since saturation."""
    if report.is_text:
        raise NotApplicable("Fingerprints rank tokens by their ids, which mean nothing in a text.")
    if (ranking := probe(report)) is None:
        raise NotApplicable("With so few tokens, no ranking can beat chance.")
    result = report.measured(ranking)
    report.results["fingerprints"] = result
    section = report.chapter.section("Fingerprints")
    classes = (None, 0, 1, 2)
    rows = [row for row in result.rows if row["class"] in classes]
    ranked = [row for row in rows if not row["feature"].startswith("position-")]
    features = dict.fromkeys(row["feature"] for row in drawn_rows(report))
    caption = ABOUT
    if features.keys() - {"value"}:
        caption += " For a yes-or-no feature, even a perfect match gives a ρ of only about ±0.87."
    section.chart(caption, ranked, result.views, report.moments)
    section.terms(terms.CIRCUITS_OF_A_HEAD | terms.of_features(features))
    moved = [
        row
        for row in ranked
        if row["feature"] == ranked[0]["feature"] and row["class"] in (None, 0)
    ]
    if any(row["displacement"] is not None for row in moved):
        view = View("displacement", "displacement", panels=("circuit",))
        section.chart(
            "How far each head's ranking of the tokens has moved since the model learned the "
            "shortcut. The displacement is 1 - ρ between the ranking then and the ranking at each "
            "step: 0 is unchanged, 1 is unrelated, and 2 is reversed.",
            moved,
            [view],
            report.moments,
        )


def drawn_rows(report: ReportData) -> list[Record]:
    """Return the rows of `fingerprint` that this section's first chart draws, if it has one."""
    if not (result := report.results.get("fingerprints")):
        return []

    def is_drawn(row: Record, where: Record) -> bool:
        return all(row[k] in (v if isinstance(v, list) else [v]) for k, v in where.items())

    return [row for row in result.rows if any(is_drawn(row, view.where) for view in result.views)]
