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
from interp.charts.colours import GREY, PALETTE
from interp.errors import NotApplicable
from interp.models.sites import head_name
from interp.probes.circuits.paths import PathPatching
from interp.reports import fingerprints, terms
from interp.reports.data import CIRCUIT_PAIRS, ReportData
from interp.reports.heads import cost_of, verdict_of
from interp.reports.inputs import about_pairs, attention_on_inputs
from interp.reports.page import Section
from interp.reports.timeline import timeline
from interp.results import Record, plain

_WEAKEST = 0.05
"""The smallest share of the gap for which a patched edge is drawn."""
_MOST_EDGES = 40
_OPENING_THRESHOLD = 0.15
"""The page opens with only the edges that carry this share of the gap, in a small model."""
_OF_KINDS = {"rule": PALETTE[0], "shortcut": PALETTE[1]}
_OTHER_COLOURS = (*PALETTE[2:5], *PALETTE[7:10], "#7A5230", "#556B2F")
"""Colours for whatever else has a name. None of them looks like the rule's or the attention's."""
_ATTENTION = "#4B2991"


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
    rows, cost = _heads(report, heads)
    kinds = list(dict.fromkeys(row["pairs"] for row in (*_rows(report, "patch "), *edges)))
    ranked = _fingerprints(report, heads)
    features = list(dict.fromkeys(row["feature"] for row in ranked))
    mixture = _mixture(report)
    curves = timeline(report.series, steps[0], steps[-1])
    thresholds = (0, 0) if report.is_large else (_WEAKEST, _OPENING_THRESHOLD)
    data = {
        "steps": steps,
        "landmarks": list(report.landmarks.items()),
        "namedSteps": _named_steps(report),
        "curves": curves,
        "mixture": mixture,
        "headNames": heads,
        "cost": cost,
        "kinds": kinds,
        "rows": rows,
        "colours": _colours(kinds, list(mixture), features),
        "circuit": _drawing(nodes, edges)
        | dict(zip(("least", "opening"), thresholds, strict=True)),
        "circuitIs": f"{terms.of_nodes(bool(shape.d_mlp))} {circuit_is}",
        "searched": sorted(set(report.turning_points.values())) if report.is_large else steps,
        "noGap": terms.NO_GAP,
        "fingerprints": ranked,
        "inputs": inputs,
        "pairTerms": about_pairs(report, kinds) if kinds else {},
        "headTerms": _head_terms(report, cost, kinds),
        "fingerprintsAre": fingerprints.ABOUT,
        "fingerprintTerms": terms.CIRCUITS_OF_A_HEAD | terms.of_features(features),
    }
    section = Section("Explore", [{"kind": "explorer", "data": plain(data)}])
    report.chapter.sections.insert(0, section)


def _colours(kinds: list[str], algorithms: list[str], features: list[str]) -> Record:
    """Give everything that is drawn in colour its own, so that a colour has one meaning."""
    spare = cycle(_OTHER_COLOURS)
    return {
        "kinds": {kind: _OF_KINDS.get(kind) or next(spare) for kind in kinds},
        "algorithms": {name: next(spare) for name in algorithms},
        "features": {name: next(spare) for name in features},
        "cost": GREY,
        "attention": _ATTENTION,
    }


def _named_steps(report: ReportData) -> dict[str, int]:
    """Return the words that an address may give as its step, as a command's `@STEP` may."""
    happened = {name: step for name, step in report.series.events.items() if step is not None}
    return {"first": report.steps[0], "last": report.steps[-1], **happened}


def _drawing(nodes: set[str], edges: list[Record]) -> Record:
    """Lay out the circuit once for all steps, so that nodes and edges don't move.

    Each kind of pairs gets a panel of its own, whose `width` is in pixels.
    """
    levels = routes.levels_of(nodes)
    places = routes.places_of(levels)
    kinds = dict.fromkeys(edge["pairs"] for edge in edges)
    width = max(290 if len(kinds) < 3 else 220, 64 * (1 + max(map(len, levels))))
    # Stronger edges choose their routes first, and so are the straighter ones.
    strongest = sorted(edges, key=lambda edge: -abs(edge["effect"]))
    bent = []
    for kind in kinds:
        own = [edge for edge in strongest if edge["pairs"] == kind]
        named = list(dict.fromkeys((edge["sender"], edge["receiver"]) for edge in own))
        found = routes.bends(places, [routes.ends_of(*edge) for edge in named], 34 / width)
        bend_of = dict(zip(named, found, strict=True))
        bent += [edge | {"bend": bend_of[edge["sender"], edge["receiver"]]} for edge in own]
    return {"places": places, "width": width, "edges": bent}


def _ablated_split(report: ReportData) -> str | None:
    """Choose the split whose ablations the explorer shows."""
    splits = [row["split"] for row in _rows(report, "ablate")]
    return report.series.goal if report.series.goal in splits else next(iter(splits), None)


def _head_terms(report: ReportData, cost: str | None, kinds: list[str]) -> terms.Terms:
    """Define the columns of the table of heads."""
    defined = {}
    if roles := [role for at_step in report.roles.values() for role in at_step.values()]:
        defined["role"] = terms.of_roles(roles)
    if "heads" in report.results:
        defined["verdict"] = terms.of_verdicts(kinds)
    if cost:
        defined[cost] = (
            f"What ablating the head costs on the {_ablated_split(report)} split. Ablation "
            "replaces the head's output by its output on another input."
        )
    return defined | (terms.DIRECTIONS if kinds else {})


def _rows(report: ReportData, prefix: str) -> list[Record]:
    """Gather the rows of the results whose names start with `prefix`, with heads named as `1.0`."""
    return [
        row | {"head": head_name(row["layer"], row["head"])}
        for name, result in report.results.items()
        if name.startswith(prefix)
        for row in result.rows
    ]


def _mixture(report: ReportData) -> dict[str, list[list[Any]]]:
    """Gather each algorithm's weight at each step, if the task names algorithms."""
    lines = defaultdict(list)
    for row in report.results["algorithms"].rows if "algorithms" in report.results else ():
        lines[row["algorithm"]].append([row["step"], row["weight"]])
    return lines


def _heads(report: ReportData, heads: list[str]) -> tuple[list[Record], str | None]:
    """Return a row for each step and head, and the name of what ablation is measured to cost.

    A row's `effects` has, for each kind of pairs, the effect in each direction.
    """
    rows = {
        (step, head): Record(step=step, head=head, role=report.roles.get(step, {}).get(head))
        for step in report.steps
        for head in heads
    }

    def shown(row: Record) -> Record:
        return rows.get((row["step"], row["head"]), {})

    for row in _rows(report, "heads"):
        shown(row)["verdict"] = verdict_of(row)
    cost = None
    split = _ablated_split(report)
    for row in _rows(report, "ablate"):
        if row["split"] == split:
            cost, shown(row)["cost"] = cost_of(row)
    for row in _rows(report, "patch "):
        effects = shown(row).setdefault("effects", {})
        effects.setdefault(row["pairs"], {})[row["direction"]] = row["effect"]
    return list(rows.values()), cost


def _edges(report: ReportData) -> tuple[list[Record], str]:
    """Return the edges to draw at each step, and a sentence that says how they were chosen."""
    if report.is_large:
        if "circuits" not in report.results:
            raise NotApplicable("No circuit was found.")
        rows = [
            row | {"effect": row["attribution"] if row["effect"] is None else row["effect"]}
            for row in report.results["circuits"].rows
            if row["sender"]
        ]
        return _strongest(rows, 0), (
            f"These are up to {_MOST_EDGES} of the strongest edges in the circuit that a search "
            "found. An edge's effect is the share of the gap that the circuit loses without it."
        )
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
    about = (
        "An edge's effect is the share of the gap that moves when only that edge is patched. The "
        f"larger of its denoising and noising effects is shown. Edges under {_WEAKEST} are neither "
        "drawn nor counted."
    )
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
    """Return the rows of `fingerprint` that the report's static chart draws, for these heads."""
    columns = ("step", "circuit", "feature", "rho", "null")
    data = report.series.dataset

    def answer(index: int | None) -> str | int | None:
        return (data.name_of("class", index) if data and index is not None else None) or index

    return [
        {"head": name, "class": answer(row["class"])} | {key: row[key] for key in columns}
        for row in fingerprints.drawn_rows(report)
        if (name := head_name(row["layer"], row["head"])) in heads
    ]
