"""A report's sections on circuits, and on which weights changed."""

from __future__ import annotations

from functools import partial
from typing import Any

from interp.analysis.resources import resources
from interp.analysis.subject import Subject
from interp.analysis.survey import CheckpointLoop
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.graph import Graph
from interp.probes.circuits import search
from interp.probes.circuits.circuit import CircuitSearch
from interp.probes.circuits.evolution import EDGE_VIEWS, MATRIX_VIEWS, Evolution, EvolutionOptions
from interp.probes.weights.diff import Difference
from interp.reports import terms
from interp.reports.data import CIRCUIT_PAIRS, ReportData, listing
from interp.reports.page import Section
from interp.results import Record
from interp.statistics.intervals import TOO_FEW
from interp.training.schedule import thinned

_FOLLOWED = 6
"""The most checkpoints at which circuits are searched, twice each, to follow their changes. A large
model is searched only at its turning points."""
_CONTROLS = 10
_OF_A_CIRCUIT = {
    "edges": "The number of edges in the circuit, out of all the edges in the model.",
    "faithfulness": f"{terms.FAITHFULNESS} It is measured on pairs that the search did not see.",
    "random": f"The mean faithfulness of {_CONTROLS} random circuits with as many edges.",
    "random_best": "The highest faithfulness among those random circuits.",
}
_OF_CHANGES = {
    "faithfulness": terms.FAITHFULNESS,
    "overlap": terms.OVERLAP,
    "ceiling": "The overlap between two searches in the same model, on different pairs. The search "
    "is noisy, so even a circuit that has not changed overlaps with itself only this much.",
}


def circuits(report: ReportData) -> None:
    """Add the circuit that is found at each turning point."""
    # An exact search ranks no edge by its attribution, so integrating those would only cost time.
    is_exact = search.is_exact(Graph(Subject(report.series, report.steps[-1]).network), "auto")
    probe = CircuitSearch(
        **report.on_pairs("all"),
        examples=CIRCUIT_PAIRS,
        controls=_CONTROLS,
        integration_steps=1 if is_exact else None,
    )
    (result,) = report.measure(probe, steps=report.turning_points.values())
    report.results["circuits"] = result
    rows = [row for row in result.rows if row["sender"] is not None]
    if not rows:
        raise NotApplicable(
            " ".join(["No circuit was found at the checkpoints searched.", *result.notes])
        )
    if is_exact:
        unused = ("attribution", "completeness")
        rows = [{key: row[key] for key in row if key not in unused} for row in rows]
        rows.sort(key=lambda row: (row["step"], row["pairs"], -abs(row["effect"] or 0)))
    section = report.chapter.section("Circuits")
    section.figure(
        "A circuit is a small set of edges that is enough for the model's behaviour on one kind of "
        "pairs. Each panel shows the smallest circuit that the search found to keep 90% of the "
        "gap. The thicker an edge, the more of the gap is lost without it. Pale edges work "
        f"against the answer. {terms.of_nodes(bool(report.series.shape.d_mlp))}",
        partial(_drawn, rows),
        rows,
    )
    _induction(report, section, [row for row in rows if row["step"] == report.steps[-1]])
    columns = ("step", "pairs", "edges", "faithfulness", "low", "high", "random", "random_best")
    circuits = {(row["step"], row["pairs"]): row for row in rows}.values()
    table = [
        {key: row[key] for key in columns} | {"edges": f"{row['edges']:,}/{row['of']:,}"}
        for row in circuits
    ]
    caption = "How well each circuit does, beside random circuits of its size."
    section.table(caption, table, meanings=_OF_A_CIRCUIT)
    if report.series.dataset is None:
        if without := [f"{row['step']:,}" for row in result.rows if row["sender"] is None]:
            section.text(f"There is no circuit at {listing(without, 'step')}: {terms.NO_GAP}.")
        if TOO_FEW in result.notes:
            section.text(
                "A circuit is scored on half of the pairs, and that is too few for an interval."
            )


def _drawn(rows: list[Record]) -> Any:
    # Matplotlib is slow to import, and is not needed at all if the figures are in the cache.
    from interp.charts.circuit import circuit_figure

    return circuit_figure(rows)


def _induction(report: ReportData, section: Section, edges: list[Record]) -> None:
    """Open the summary with induction, if the last circuits have the edge that defines it."""
    roles = report.roles.get(report.steps[-1], {})
    found = [
        edge
        for edge in edges
        if edge["receiver"].endswith(".k")
        and roles.get(edge["sender"]) == "previous-token"
        and roles.get(edge["receiver"].removesuffix(".k")) == "prefix-matching"
    ]
    if not found:
        return
    for edge in found:
        pairs = "the pairs" if edge["pairs"] == "pairs" else f"the {edge['pairs']} pairs"
        section.text(
            f"On {pairs}, the last circuit has the edge {edge['sender']}→{edge['receiver']}. That "
            "edge is the mark of induction: a previous-token head feeds the keys of a "
            "prefix-matching head."
        )
    senders = listing(sorted({edge["sender"] for edge in found}), "head")
    receivers = listing(sorted({edge["receiver"].removesuffix(".k") for edge in found}), "head")
    report.chapter.summary.insert(
        0,
        "The model uses an induction circuit: it finds an earlier copy of the current token, and "
        f"attends to the token that followed it. In this circuit, previous-token {senders} "
        f"{'feed' if senders.startswith('heads') else 'feeds'} the keys of prefix-matching "
        f"{receivers}.",
    )


def evolution(report: ReportData) -> None:
    """Add how the circuits changed over training."""
    if len(report.steps) < 2:
        return
    if not any(section.title == "Circuits" for section in report.chapter.sections):
        return
    points = report.turning_points.values()
    steps = sorted(thinned(report.steps, len(points) if report.is_large else _FOLLOWED, points))
    options = EvolutionOptions(**report.on_pairs("all"), examples=CIRCUIT_PAIRS)
    with resources() as shared:
        loop = CheckpointLoop(shared, report.backend, report.progress)
        followed = Evolution([(report.series, steps)], options, loop)
        (history,) = followed.histories
        if len({step for kind in history.kinds for step in history.changes(kind).circuits}) < 2:
            raise NotApplicable("Fewer than two of the checkpoints searched have a circuit.")
        followed.score_edges()
    section = report.chapter.section("How the circuits changed")
    if len(steps) < len(report.steps):
        section.text(
            f"Circuits were searched for only at {listing([f'{s:,}' for s in steps], 'step')}, so "
            "a circuit may begin or end between two of those. `interp evolution` searches every "
            "checkpoint."
        )
    section.terms(_OF_CHANGES)
    for sentence in followed.sentences():
        section.text(sentence)
    section.chart(
        "How much each edge adds to the faithfulness of each step's circuit. "
        "`0.1→1.0.k` is the edge from head 0.1 into the keys of head 1.0; `q` "
        f"stands for queries and `v` for values. Hatched steps have no circuit: {terms.NO_GAP}.",
        list(followed.edges(history)),
        EDGE_VIEWS,
        columns=2,
    )
    section.chart(
        "Each step's circuit, tried in the model of every other step. A row is the step at which "
        "the circuit was found, and a column is the step of the model. If the circuit never "
        "changed, every cell would be high.",
        list(followed.cross_evaluations(history)),
        MATRIX_VIEWS,
        columns=2,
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
        f"Which weights account for the change in logit difference between steps {points[0]:,} and "
        f"{points[-1]:,}. `denoise` copies one component's weights from the later model into the "
        "earlier, and `noise` does the reverse. `E` is the embeddings, `U` is the unembedding, and "
        "a name such as `attn0` or `mlp0` is all of one layer's attention or MLP.",
        rows,
        [View("effect", "share of the change", series, panels, interval=("low", "high"))],
    )
