"""A report's explorer, in which one timeline drives the circuit, the heads and their attention.

This gathers what the other sections measured, as the JSON that page/explorer.js draws.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import cycle
from typing import Any

from interp.analysis.own_data import OwnPairs
from interp.analysis.subject import Subject
from interp.charts import routes
from interp.charts.style import GREY, PALETTE, WINDOW_TINTS, colour
from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.attention.roles import NAMES, is_clear
from interp.probes.circuits.paths import PathPatching
from interp.reports.data import CIRCUIT_PAIRS, ReportData
from interp.reports.heads import cost_of
from interp.reports.inputs import attention_on_inputs
from interp.reports.page import Section
from interp.reports.training import curve_rows, window_spans
from interp.results import Record, plain

_WEAKEST = 0.05
"""The smallest share of the gap for which a patched edge is drawn."""
_MOST_EDGES = 40


def explorer(report: ReportData) -> None:
    """Put the explorer at the top of the chapter, unless the model is an MLP."""
    shape = report.series.shape
    steps = report.steps
    if not shape.heads:
        return
    every = [head_name(i, h) for i in range(shape.layers) for h in range(shape.heads)]
    heads = sorted(report.leading, key=every.index) if report.leading else every
    edges: list[Record] = []
    inputs: list[Record] = []
    circuit_is = ""
    with report.chapter.attempt("The explorer's circuit"):
        edges, circuit_is = _edges(report)
    with report.chapter.attempt("Attention"):
        inputs = attention_on_inputs(report, heads)
    nodes = {"embed", "logits", *heads}
    nodes |= {end for edge in edges for end in routes.ends_of(edge["sender"], edge["receiver"])}
    nodes |= {f"mlp{layer}" for layer in range(shape.layers) if shape.d_mlp and not report.leading}
    rows, measures = _heads(report, heads)
    named = dict.fromkeys(row["pairs"] for row in (*_rows(report, "patch "), *edges))
    kinds = dict(zip(named, cycle(PALETTE)))
    looks = {name: {"colour": GREY} for name in measures}
    for kind, shade in kinds.items():
        looks[f"{kind}: denoise"] = {"colour": shade, "style": "dashed"}
        looks[f"{kind}: noise"] = {"colour": shade}
    spans = window_spans(report.series)
    tints = dict(zip(dict.fromkeys(span.name for span in spans), cycle(WINDOW_TINTS)))
    data = {
        "steps": steps,
        "moments": report.turning_points,
        "curves": _curves(report),
        "mixture": _mixture(report),
        "windows": [
            {"name": span.name, "start": span.start, "end": span.end, "fill": tints[span.name]}
            for span in spans
        ],
        "headNames": heads,
        "colours": {name: colour(name, 0) for name in heads},
        "measures": measures,
        "rows": rows,
        "headsAre": _about_heads(report, measures),
        "palette": PALETTE,
        "looks": looks,
        "circuit": _drawing(nodes, edges) | {"kinds": kinds},
        "circuitIs": circuit_is,
        "fingerprints": _fingerprints(report, heads),
        "inputs": inputs,
    }
    section = Section("Explore", [{"kind": "explorer", "data": plain(data)}])
    report.chapter.sections.insert(0, section)


def _drawing(nodes: set[str], edges: list[Record]) -> Record:
    """Lay out the circuit once for all steps, so that nodes and edges don't move. Widths are
    pixels.
    """
    levels = routes.levels_of(nodes)
    places = routes.places_of(levels)
    width = max(420, 64 * (1 + max(map(len, levels))))
    named = [(edge["sender"], edge["receiver"], edge["pairs"]) for edge in edges]
    distinct = list(dict.fromkeys(named))
    found = routes.bends(places, [routes.ends_of(*edge[:2]) for edge in distinct], 32 / width)
    bend_of = dict(zip(distinct, found, strict=True))
    bent = [edge | {"bend": bend_of[name]} for edge, name in zip(edges, named, strict=True)]
    return {"places": places, "width": width, "edges": bent}


def _ablated_split(report: ReportData) -> str | None:
    """Choose the split whose ablations the explorer shows."""
    splits = [row["split"] for row in _rows(report, "ablate")]
    return report.series.goal if report.series.goal in splits else next(iter(splits), None)


def _about_heads(report: ReportData, measures: list[str]) -> str:
    """Write the caption that explains the figures shown for each head."""
    said = []
    if split := _ablated_split(report):
        said.append(f"The {measures[0]} is what ablating the head costs, on the {split} split.")
    if _rows(report, "patch "):
        said.append(
            "The other figures are shares of the gap: denoise asks whether a head is enough, and "
            "noise whether it is needed."
        )
    if "heads" in report.results:
        said.append(
            "A robust head has 0.2 both ways on the rule's pairs, and "
            "an accuracy drop of 0.1, in a model that gets most of those pairs right. A shortcut "
            "head has 0.2 both ways on the shortcut's pairs, and a mixed one has both."
        )
    return " ".join(said)


def _rows(report: ReportData, prefix: str) -> list[Record]:
    """Gather the rows of the results whose names start with `prefix`, with heads named as `1.0`."""
    return [
        row | {"head": head_name(row["layer"], row["head"])}
        for name, result in report.results.items()
        if name.startswith(prefix)
        for row in result.rows
    ]


def _curves(report: ReportData) -> Record:
    """Gather each split's accuracy curve, or else its excess loss, or else its loss."""
    rows = curve_rows(report.series)
    first = report.steps[0]
    last = report.steps[-1]
    logged = {row["metric"] for row in rows}
    metric = next((name for name in ("accuracy", "excess loss") if name in logged), "loss")
    lines = defaultdict(list)
    for row in rows:
        if row["metric"] == metric and first <= row["step"] <= last:
            lines[row["split"]].append([row["step"], round(row["value"], 4)])
    return {"metric": metric, "lines": lines, "range": [0, 0 if metric == "excess loss" else 1]}


def _mixture(report: ReportData) -> dict[str, list[list[Any]]]:
    """Gather each algorithm's weight at each step, if the task names algorithms."""
    lines = defaultdict(list)
    for row in report.results["algorithms"].rows if "algorithms" in report.results else ():
        lines[row["algorithm"]].append([row["step"], row["weight"]])
    return lines


def _heads(report: ReportData, heads: list[str]) -> tuple[list[Record], list[str]]:
    """Return a row for each step and head, and the names of its numerical columns."""
    rows = {(step, head): Record(step=step, head=head) for step in report.steps for head in heads}
    measures: dict[str, None] = {}

    def put(row: Record, column: str, value: Any, is_number: bool = True) -> None:
        measures.update({column: None} if is_number else {})
        rows.get((row["step"], row["head"]), {})[column] = value

    # A head with two clear roles is given the one with the higher score.
    for row in sorted(_rows(report, "roles"), key=lambda row: row["score"] or 0):
        if row["role"] in NAMES and row["score"] is not None and is_clear(row):
            put(row, "role", NAMES[row["role"]], is_number=False)
    for row in _rows(report, "heads"):
        put(row, "verdict", row["verdict"], is_number=False)
    split = _ablated_split(report)
    for row in _rows(report, "ablate"):
        if row["split"] == split:
            put(row, *cost_of(row))
    for row in _rows(report, "patch "):
        put(row, f"{row['pairs']}: {row['direction']}", row["effect"])
    return list(rows.values()), list(measures)


def _edges(report: ReportData) -> tuple[list[Record], str]:
    """Return the edges to draw at each step, and a phrase that says how they were chosen."""
    if report.is_large:
        if "circuits" not in report.results:
            raise NotApplicable("No circuit was found.")
        rows = [
            row | {"effect": row["attribution"] if row["effect"] is None else row["effect"]}
            for row in report.results["circuits"].rows
            if row["sender"]
        ]
        return _strongest(
            rows, 0
        ), "the strongest edges of the circuit found; only turning points have one"
    rows = []
    patched = _rows(report, "patch ")
    if not patched:
        raise NotApplicable("There are no pairs to patch.")
    subject = Subject(report.series, report.steps[-1])
    for kind, pairs in subject.pairs(OwnPairs(**report.on_pairs("all"))).items():
        steps = {
            row["step"] for row in patched if row["pairs"] == kind and row["effect"] is not None
        }
        probe = PathPatching(pairs=pairs[:CIRCUIT_PAIRS], receiver="all")
        found = report.measure(probe, steps=steps)[0].rows if steps else []
        for both in zip(found[::2], found[1::2], strict=True):
            rows.append(max(both, key=lambda row: abs(row["effect"] or 0)) | {"pairs": kind})
    about = f"edges that carry {_WEAKEST} of the gap or more when patched, in either direction"
    return _strongest(rows, _WEAKEST), about


def _strongest(rows: list[Record], least: float) -> list[Record]:
    """Keep each circuit's strongest edges, among those whose effect reaches `least` in size."""
    circuits = defaultdict(list)
    for row in sorted(rows, key=lambda row: -abs(row["effect"] or 0)):
        if row["effect"] is not None and abs(row["effect"]) >= least:
            edge = {key: row[key] for key in ("step", "pairs", "sender", "receiver", "effect")}
            circuits[row["step"], row["pairs"]].append(edge)
    return [edge for edges in circuits.values() for edge in edges[:_MOST_EDGES]]


def _fingerprints(report: ReportData, heads: list[str]) -> list[Record]:
    """Return the rows of `fingerprint` that the report's static charts draw, for these heads."""
    views = report.results["fingerprints"].views if "fingerprints" in report.results else ()

    def is_drawn(row: Record, where: Record) -> bool:
        return all(row[k] in (v if isinstance(v, list) else [v]) for k, v in where.items())

    return [
        {key: row[key] for key in ("step", "head", "circuit", "class", "feature", "rho", "null")}
        for row in _rows(report, "fingerprints")
        if row["head"] in heads and any(is_drawn(row, view.where) for view in views)
    ]
