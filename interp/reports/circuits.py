"""A report's sections on circuits, representations and changed weights."""

from __future__ import annotations

from functools import partial

from interp.analysis.resources import resources
from interp.analysis.survey import CheckpointLoop
from interp.charts.circuit import circuit_figure
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.probes.circuits.circuit import CircuitSearch
from interp.probes.circuits.evolution import EDGE_VIEWS, MATRIX_VIEWS, Evolution, EvolutionOptions
from interp.probes.representations.linear import Decoding
from interp.probes.weights.diff import Difference
from interp.reports.data import CIRCUIT_PAIRS, ReportData, listing
from interp.results import Record
from interp.statistics.intervals import TOO_FEW
from interp.training.schedule import thinned

_READABLE = 0.9
"""The linear probe's score from which a feature counts as readable."""
_FOLLOWED = 6
"""The most checkpoints at which circuits are searched, twice each, to follow their changes. A large
model is searched only at its turning points."""


def circuits(report: ReportData) -> None:
    """Add the circuit that is found at each turning point."""
    probe = CircuitSearch(**report.on_pairs("all"), examples=CIRCUIT_PAIRS, controls=10)
    (result,) = report.measure(probe, steps=report.turning_points.values())
    report.results["circuits"] = result
    rows = [row for row in result.rows if row["sender"] is not None]
    if not rows:
        raise NotApplicable(" ".join(["No turning point has a circuit.", *result.notes]))
    section = report.chapter.section("Circuits")
    section.figure(
        "The smallest circuits found that keep 90% of the gap, scored on held-out pairs. Thicker "
        "edges are missed more, and pale ones work against the answer.",
        partial(circuit_figure, rows),
        rows,
    )
    last = [row for row in rows if row["step"] == report.steps[-1]]
    for words in dict.fromkeys(filter(None, (_between_roles(report, row) for row in last))):
        section.text(words)
    columns = ("step", "pairs", "edges", "faithfulness", "low", "high", "random", "random_best")
    circuits = {(row["step"], row["pairs"]): row for row in rows}.values()
    table = [{key: row[key] for key in columns} for row in circuits]
    section.table("Each circuit beside random ones of its size.", table)
    if report.series.dataset is None:
        if without := [f"{row['step']:,}" for row in result.rows if row["sender"] is None]:
            section.text(f"There is no circuit at {listing(without, 'step')}, for want of a gap.")
        if TOO_FEW in result.notes:
            section.text("Half of the pairs score a circuit, and so few give no interval.")


def evolution(report: ReportData) -> None:
    """Add how the circuits changed over training."""
    if len(report.steps) < 2:
        return
    if not any(section.title == "Circuits" for section in report.chapter.sections):
        raise NotApplicable("There is no circuit to follow.")
    points = report.turning_points.values()
    steps = sorted(thinned(report.steps, len(points) if report.is_large else _FOLLOWED, points))
    options = EvolutionOptions(**report.on_pairs("all"), examples=CIRCUIT_PAIRS)
    with resources() as shared:
        loop = CheckpointLoop(shared, report.backend, report.progress)
        followed = Evolution([(report.series, steps)], options, loop)
        followed.score_edges()
    section = report.chapter.section("How the circuits changed")
    (history,) = followed.histories
    if len(steps) < len(report.steps):
        section.text(
            f"This section searches only {listing([f'{step:,}' for step in steps], 'step')}, so a "
            "circuit may begin or end between two of those. `interp evolution` takes them all."
        )
    for sentence in followed.sentences():
        section.text(sentence)
    section.chart(
        "What each edge adds to the circuit of each step. Hatched: no gap, and so no circuit.",
        list(followed.edges(history)),
        EDGE_VIEWS,
        columns=2,
    )
    section.chart(
        "The circuit found at one step, in the model of another: the share of the gap that it "
        "keeps, and its overlap with that model's own circuit.",
        list(followed.cross_evaluations(history)),
        MATRIX_VIEWS,
        columns=2,
    )


def _between_roles(report: ReportData, edge: Record) -> str | None:
    """Describe an edge if it makes an induction circuit, and otherwise return None."""
    head, _, part = edge["receiver"].rpartition(".")
    roles = [report.roles.get(name) for name in (edge["sender"], head)]
    if roles != ["previous-token", "prefix-matching"] or part != "k":
        return None
    return (
        f"On the {edge['pairs']} pairs, the last circuit has the edge {edge['sender']}→{head}.k: a "
        "previous-token head feeds the keys of a prefix-matching one, which is induction."
    )


def readability(report: ReportData) -> None:
    """Add linear probes for the answer, and for any shortcut, at each layer and step."""
    data = report.series.dataset
    if data and data.has_uncertain_answers:
        return
    has_shortcut = (
        data is not None and report.data is None and "shortcut" in data.splits[data.goal].features
    )
    names = {"shortcut": "shortcut"} if has_shortcut else {}
    names["label"] = "rule's answer" if data else "answer"
    probe = Decoding(feature=",".join(names), examples=512, **report.on_examples)
    (result,) = report.measure(probe)
    section = report.chapter.section("What can be read")
    for feature, name in names.items():
        readable = [
            row for row in result.where(feature=feature) if (row["score"] or 0) >= _READABLE
        ]
        reads = f"linear probe reads the {name} with a score of {_READABLE}"
        found = f"no {reads}"
        if readable:
            found = f"a {reads} first at step {readable[0]['step']:,}, at {readable[0]['site']}"
        elif TOO_FEW in result.notes:
            section.text(f"There are too few examples to say whether the {name} can be read.")
            continue
        section.text(f"Among the checkpoints analysed, {found}.")
    section.chart(
        "Cross-validated linear probes at the read-out position, after each layer. Dashed: in an "
        "untrained model.",
        result.rows,
        result.views,
        report.moments,
    )


def changed_weights(report: ReportData) -> None:
    """Add the effect of swapping each component between the first turning point and the last."""
    points = sorted(report.turning_points.values())
    if points[0] == points[-1]:
        return
    probe = Difference(other_step=points[-1], **report.on_examples)
    rows: list[Record] = report.measure(probe, steps=points[:1])[0].rows
    series = ("component",)
    panels = ("direction",)
    report.chapter.section("Which weights changed").chart(
        f"Each component of step {points[-1]:,} put into step {points[0]:,} (denoise), and the "
        "reverse (noise): its share of the change in logit difference. attn0 is a whole attention "
        "layer, heads included.",
        rows,
        [View("effect", "share of the change", series, panels, interval=("low", "high"))],
    )
