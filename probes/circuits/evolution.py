"""`interp evolution`: the circuit at every checkpoint, and how those compare."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from interp.analysis.probe import Probe
from interp.analysis.provenance import described_options
from interp.analysis.resources import resources
from interp.analysis.rows import as_record, optional
from interp.analysis.survey import CheckpointLoop, Progress, SeriesRequest, chosen_checkpoints
from interp.charts.views import View
from interp.errors import UsageError, one_of
from interp.models.devices import outside_inference_mode
from interp.models.graph import Graph
from interp.probes.circuits.changes import CircuitChanges
from interp.probes.circuits.tracking import (
    Circuit,
    Edge,
    EvaluateCircuits,
    FindCircuit,
    FoundCircuit,
    RandomCircuits,
    ScoreEdges,
    SearchOptions,
    overlap,
)
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.sources import task_inputs
from interp.runs.study import Study


@dataclass(frozen=True)
class CrossedCircuit:
    pairs: str
    found_at: int
    """The step whose circuit is tried in the model of `step`."""
    edges: int | None = None
    faithfulness: float = math.nan
    """The share of this model's gap that it keeps, on held-out pairs."""
    low: float = math.nan
    high: float = math.nan
    overlap: float | None = None
    """The edges in both steps' circuits, over those in either."""
    ceiling: float | None = None
    """The overlap of one model's circuits from two halves of the pairs: the mean of both steps'."""
    floor: float | None = None
    """That of random circuits of these sizes."""
    change: str | None = None
    """From the earlier to the later, whether it `grew`, `shrank`, `changed` or `was replaced`."""
    found_on: str | None = optional()


@dataclass(frozen=True)
class FollowedEdge:
    pairs: str
    sender: str
    receiver: str
    effect: float | None
    """With `edges`: this step's circuit's faithfulness with the edge, minus that without it."""
    in_circuit: bool | None
    in_both_halves: bool | None
    """Whether the search on the other half of the pairs finds it too."""
    first_step: int
    last_step: int
    """The first and the last, among the steps asked for, at which it is in the circuit."""


class EvolutionOptions(SearchOptions):
    """Follow a circuit over training, and say when it changed.

    Each checkpoint's circuit is tried in every other checkpoint. docs/same-circuit.md says what
    counts as a change.
    """

    edges: bool = False
    """Give each edge's effect through time, in place of that matrix."""
    found_on: str | None = None
    """Try the circuits of this other kind of pairs, such as shortcut, on `pairs`."""


@dataclass(eq=False)
class CircuitHistory:
    """What is known of one series."""

    series: Series
    """Never loaded itself, since it would then hold its data."""
    steps: list[int]
    found: dict[int, dict[str, FoundCircuit | None]] = field(default_factory=dict)
    others: dict[int, FoundCircuit | None] = field(default_factory=dict)
    """With `found_on`, the circuits of that kind."""
    scores: dict[int, dict[str, dict[Circuit, tuple[float, float, float]]]] = field(
        default_factory=dict
    )
    effects: dict[tuple[int, str, Edge], float] = field(default_factory=dict)

    @property
    def kinds(self) -> list[str]:
        return list(self.found[self.steps[0]])

    def history(self, kind: str) -> CircuitChanges:
        scores = {step: own[kind] for step, own in self.scores.items()}
        return CircuitChanges(kind, {step: own[kind] for step, own in self.found.items()}, scores)

    def followed(self, kind: str) -> list[Edge]:
        """In the order of their births."""
        found = self.history(kind).circuits.values()
        return list(dict.fromkeys(edge for one in found for edge in one.circuit[: one.followed]))


class Evolution:
    """The circuits of some series, found once, and the tables that can be made of them."""

    def __init__(
        self,
        chosen: list[tuple[Series, list[int]]],
        options: EvolutionOptions,
        loop: CheckpointLoop,
    ) -> None:
        self.options, self._loop, self.notes = options, loop, dict[str, None]()
        self.courses = [CircuitHistory(series, sorted(steps)) for series, steps in chosen]
        finding = [FindCircuit(**options.searching())]
        if options.found_on:
            finding.append(finding[0].model_copy(update={"pairs": options.found_on, "data": None}))
        for course, step, (own, *other) in self._measure(lambda _: finding, is_new=True):
            course.found[step] = FoundCircuit.among(own)
            if other:
                kinds = FoundCircuit.among(other[0])
                course.others[step] = kinds[one_of("kind of pairs", str(options.found_on), kinds)]
        trying = {course: self._trying(course) for course in self.courses}
        for course, step, (rows,) in self._measure(lambda course: [trying[course]]):
            course.scores[step] = trying[course].scores(rows)

    def _measure(
        self, probes_of: Callable[[CircuitHistory], Sequence[Probe]], is_new: bool = False
    ) -> Iterator[tuple[CircuitHistory, int, list[list[Record]]]]:
        requests = [
            SeriesRequest(copy.copy(one.series), one.steps, probes_of(one)) for one in self.courses
        ]
        ended = self._loop.by_series(requests, is_new)
        for (_, checkpoints), course in zip(ended, self.courses, strict=True):
            for measured in checkpoints:
                self.notes |= dict.fromkeys(note for own in measured.notes for note in own)
                yield course, measured.step, measured.rows

    def _trying(self, course: CircuitHistory) -> EvaluateCircuits:
        def circuits(kind: str) -> tuple[Circuit, ...]:
            found = [*course.history(kind).found.values(), *course.others.values()]
            return tuple(dict.fromkeys(one.circuit for one in found if one))

        wanted = tuple((kind, circuits(kind)) for kind in course.kinds)
        return EvaluateCircuits(**self.options.searching(), circuits=wanted)

    def sentences(self) -> list[str]:
        return [
            f"{course.series.title}: {words}" if len(self.courses) > 1 else words
            for course in self.courses
            for kind in course.kinds
            for words in course.history(kind).sentences()
        ]

    def crossed(self, course: CircuitHistory) -> Iterator[Record]:
        found_on, chance = self.options.found_on, None
        for history, step in itertools.product(map(course.history, course.kinds), course.steps):
            for found_at, theirs in (course.others or history.found).items():
                row = CrossedCircuit(history.kind, found_at, found_on=found_on)
                if theirs:
                    value, low, high = history.scores[step].get(theirs.circuit, (math.nan,) * 3)
                    size = len(theirs.circuit)
                    row = replace(row, edges=size, faithfulness=value, low=low, high=high)
                if theirs and (ours := history.found[step]):
                    chance = chance or self._chance(course, step)
                    row = replace(
                        row,
                        overlap=overlap(ours.circuit, theirs.circuit),
                        ceiling=(ours.ceiling + theirs.ceiling) / 2,
                        floor=chance.floor(len(ours.circuit), size),
                        change=None if found_on else history.change(*sorted((step, found_at))),
                    )
                yield {"step": step} | as_record(row)

    def _chance(self, course: CircuitHistory, step: int) -> RandomCircuits:
        model = copy.copy(course.series).load(step, self._loop.backend).model
        return RandomCircuits(Graph(model.network()), self.options.seed)

    def weigh_edges(self) -> None:
        def weighing(course: CircuitHistory) -> list[Probe]:
            circuits = tuple(
                ((step, kind), found.circuit)
                for kind in course.kinds
                for step, found in course.history(kind).circuits.items()
            )
            edges = tuple((kind, tuple(course.followed(kind))) for kind in course.kinds)
            return [ScoreEdges(**self.options.searching(), edges=edges, circuits=circuits)]

        for course, step, (rows,) in self._measure(weighing):
            for row in rows:
                course.effects[step, row["pairs"], (row["sender"], row["receiver"])] = row["effect"]

    def edges(self, course: CircuitHistory) -> Iterator[Record]:
        for kind in course.kinds:
            history = course.history(kind)
            for edge in course.followed(kind):
                alive = [step for step, one in history.circuits.items() if edge in one.circuit]
                for step, found in history.found.items():
                    is_in = edge in found.circuit if found else None
                    is_firm = is_in and edge in found.again if found else None
                    effect = course.effects.get((step, kind, edge))
                    row = FollowedEdge(kind, *edge, effect, is_in, is_firm, alive[0], alive[-1])
                    yield {"step": step} | as_record(row)


MATRIX_VIEWS = tuple(
    View(value, value, ("found_at",), ("pairs",), style="map", limits=(0, 1))
    for value in ("faithfulness", "overlap")
)
EDGE_VIEWS = (View("effect", "effect", ("sender", "receiver"), ("pairs",), style="map"),)


@outside_inference_mode()
def follow_circuits(
    source: Source,
    options: EvolutionOptions,
    *,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """`interp.evolution`.

    Args:
        step: The checkpoints to compare, as for `survey`; by default all.
    """
    if options.edges and options.found_on:
        raise UsageError("--edges follows the circuit of `pairs`; drop --found-on.")
    opened, step = open_source(source, step, root)
    chosen, left_out = chosen_checkpoints(opened, "all" if step is None else step)
    if any(steps == [None] for _, steps in chosen):
        raise UsageError("A lone model has no evolution; give {step: model}, or use `circuit`.")
    with resources(workers, cluster, cache) as shared:
        evolution = Evolution(chosen, options, loop := CheckpointLoop(shared, backend, progress))
        if options.edges:
            evolution.weigh_edges()
    table, is_study = (
        evolution.edges if options.edges else evolution.crossed,
        isinstance(opened, Study),
    )
    rows = [
        (course.series.labels if is_study else {}) | row
        for course in evolution.courses
        for row in table(course)
    ]
    return Result.of(
        {
            "probe": "evolution",
            **described_options(vars(options)),
            **opened.about(),
            **loop.about(),
        },
        rows,
        views=EDGE_VIEWS if options.edges else MATRIX_VIEWS,
        notes=[*left_out, *evolution.notes, *evolution.sentences()],
        keys=(*opened.keys, "seed") if isinstance(opened, Study) else (),
        inputs=list(task_inputs(opened)),
    )
