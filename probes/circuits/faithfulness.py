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
from interp.probes import definitions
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

    pairs: Annotated[str, Column(definitions.PAIRS)]
    ranking: EdgeRanking
    """How the edges were ordered: by their attribution (`signed`), by its absolute value
    (`absolute`), or at `random`."""
    share: float
    """The share of the model's edges that are kept, starting from the top of the ranking."""
    edges: int | None
    """The number of kept edges, counting only those that lie on a complete path from the embedding
    to the logits."""
    faithfulness: Annotated[float, Column(main=True)]
    """How much of the model's behaviour the kept edges reproduce, when all other edges are given
    their corrupted values. It is 0 for the corrupted run, and 1 for the whole model's clean run."""
    low: float
    """The lower end of the 95% interval of `faithfulness`."""
    high: float
    """The upper end of the 95% interval of `faithfulness`."""
    cpr: float
    """The area under this ranking's curve of `faithfulness` against `share`; higher is better. For
    the `signed` ranking, this is the circuit performance ratio (CPR)."""
    cmd: float
    """The area between this ranking's curve and a `faithfulness` of 1; lower is better. For the
    `absolute` ranking, this is the circuit-model distance (CMD)."""
    gap: Annotated[float, Column(definitions.GAP)]


class Faithfulness(OwnPairs, Probe):
    """Measure how much of the behaviour is kept by the top-ranked edges, at ten circuit sizes.

    The curve is summarised by the circuit performance ratio (CPR) and the circuit-model distance
    (CMD) of the MIB benchmark. Edges are ranked on half of the input pairs, and scored on the other
    half.
    """

    name = "faithfulness"
    examples: MostExamples = 256
    controls: int = Field(default=3, ge=1, le=1000)
    """How many random rankings of the edges to average, as a control."""
    integrate: Literal["inputs", "edges"] = "inputs"
    """What integrated gradients interpolate between the corrupted and the clean run: the input
    embeddings, as EAP-IG does, or every edge's value, as `interp circuit` does."""
    refine: int = Field(default=1, ge=0, le=100)
    """How many rounds to spend on improving the signed ranking, which raises CPR. Give 0 to compare
    with published methods."""
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0
    integration_steps: IntegrationSteps = None

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[CurvePoint]:
        pair_sets = subject.pairs(self)
        graph = Graph(subject.network_for(*pair_sets.values()))
        if self.refine:
            subject.note(
                "The signed ranking was improved after attribution. To compare with published "
                "EAP-IG results, give --refine 0."
            )
        if (total := int(graph.edges.sum())) * SHARES[0] < 1:
            subject.note(
                f"This model has only {total} edges, so the smallest shares keep no edge. Its "
                "`cpr` and `cmd` can't be compared with those of a large model."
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
