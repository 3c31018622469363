"""`interp faithfulness`: the curves and areas of MIB (Mueller et al., arXiv:2504.13151)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.analysis.options import IntegrationSteps, Metric, MostExamples, Seed, SmallestGap
from interp.analysis.own_data import OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.models.graph import Graph
from interp.probes.causal.effects import SMALLEST_GAP
from interp.probes.circuits import halves, search
from interp.probes.circuits.search import EdgePatcher
from interp.results import Record
from interp.tasks.data import Pairs
from interp.text.column import Column

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""The shares of all edges at which a curve is measured."""
EdgeRanking = Literal["signed", "absolute", "random"]


@dataclass(frozen=True)
class CurvePoint:
    """One point of a faithfulness curve, with the areas of the whole curve."""

    pairs: str
    """The kind of clean and corrupt pairs that the curve is for."""
    ranking: EdgeRanking
    """How edges are ranked: by their attribution (`signed`), its size (`absolute`), or at `random`.
    """
    share: float
    """The share of all edges that are kept, from the top of the ranking."""
    edges: int | None
    """The number of kept edges that lie on a path from the embedding to the logits."""
    faithfulness: Annotated[float, Column(main=True)]
    """The share of the gap that remains when all other edges are corrupted."""
    low: float
    """The lower end of the 95% interval of `faithfulness`."""
    high: float
    """The upper end of the 95% interval of `faithfulness`."""
    cpr: float
    """The area under this ranking's curve.

    The circuit performance ratio (CPR) of the literature is that of `signed`.
    """
    cmd: float
    """The area between this ranking's curve and 1.

    The circuit-model distance (CMD) of the literature is that of `absolute`.
    """
    gap: float
    """The logit difference, or other metric, on the clean inputs minus that on the corrupt ones."""


class Faithfulness(OwnPairs, Probe):
    """Trace how much of the behaviour the top edges keep, and give CPR and CMD.

    CPR is the circuit performance ratio, and CMD the circuit-model distance. Edges are ranked on
    half of the pairs, and all figures come from the other half.
    """

    name = "faithfulness"
    examples: MostExamples = 256
    controls: int = Field(default=3, ge=1, le=1000)
    """The number of random rankings, whose curves are averaged."""
    integrate: Literal["inputs", "edges"] = "inputs"
    """What integrated gradients interpolate: the input embeddings, as in EAP-IG, or all edges, as
    in `circuit`."""
    refine: int = Field(default=1, ge=0, le=100)
    """The number of rounds that improve the signed ranking, and so raise CPR. Give 0 to compare
    with published methods."""
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0
    integration_steps: IntegrationSteps = None

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[CurvePoint]:
        pair_sets = subject.pairs(self)
        graph = Graph(subject.network_for(*pair_sets.values()))
        subject.note("CPR is `cpr` of the signed ranking, and CMD is `cmd` of the absolute one.")
        if self.refine:
            subject.note("The signed ranking is refined. To compare with EAP-IG, give --refine 0.")
        if (total := int(graph.edges.sum())) * SHARES[0] < 1:
            subject.note(
                f"This model has {total} edges, so the smallest shares keep none, and its areas "
                "don't compare with those of a large model."
            )
        return [row for named in pair_sets.items() for row in self._curves(subject, graph, *named)]

    def _curves(self, subject: Subject, graph: Graph, kind: str, pairs: Pairs) -> list[CurvePoint]:
        rng = np.random.default_rng(self.seed)
        seen, held = halves.halves(subject, graph, pairs, self.metric, self.examples, rng)
        rankings: dict[EdgeRanking, list[Tensor]] = {"signed": [], "absolute": [], "random": []}
        if halves.have_gaps(subject, seen, held, self.smallest_gap, self.seed):
            seen = seen.for_gradients(subject.note)
            integral = seen.input_attributions if self.integrate == "inputs" else seen.attributions
            scores = integral(self.integration_steps or search.usual_steps(graph))
            draws = rng.random((self.controls, *scores.shape))
            rankings["signed"] = [search.refined(seen, scores, self.refine)]
            rankings["absolute"] = [scores.abs()]
            rankings["random"] = list(torch.from_numpy(draws))
        rows = []
        for ranking, tries in rankings.items():
            points = [self._point(subject, held, tries, share) for share in SHARES]
            curve = np.array([kept for _, kept, _, _ in points])
            areas = area(curve), area(abs(1 - curve))
            rows += [
                CurvePoint(kind, ranking, share, *point, *areas, held.gap)
                for share, point in zip(SHARES, points, strict=True)
            ]
        return rows

    def _point(
        self, subject: Subject, held: EdgePatcher, tries: list[Tensor], share: float
    ) -> tuple[int | None, float, float, float]:
        """Keep the top `share` of edges, and return their number, faithfulness and interval.

        `tries` holds the edges' scores under one or more rankings, over which the result is
        averaged.
        """
        if not tries:
            return None, np.nan, np.nan, np.nan
        count = int(share * int(held.graph.edges.sum()))
        circuits = [search.top_edges(held.graph, scores, count) for scores in tries]
        margins = np.mean([held.margins(circuit) for circuit in circuits], axis=0)
        kept = halves.kept(subject, held, margins, self.smallest_gap, self.seed)
        edges = round(sum(int(circuit.sum()) for circuit in circuits) / len(circuits))
        return edges, kept.effect, kept.low, kept.high

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        steps = sorted({row["step"] for row in rows if row.get("step") is not None})
        series = ("ranking",)
        panels = ("pairs",)
        curve = View(
            "faithfulness", "faithfulness", series, (*panels, "step") if steps else panels,
            where={"step": steps[-1]} if steps else {}, x="share", interval=("low", "high"),
            log_x=True,
        )  # fmt: skip
        areas = (
            View(name, name.upper(), series, panels, {"share": 1.0, "ranking": [own, "random"]})
            for name, own in (("cpr", "signed"), ("cmd", "absolute"))
        )
        return (curve, *areas)


def area(curve: Float[np.ndarray, " share"]) -> float:
    """Return the area under a curve over `SHARES`, by the trapezoid rule on a linear scale."""
    return float(np.diff(SHARES) @ (curve[1:] + curve[:-1]) / 2)
