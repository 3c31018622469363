"""`interp evolution`: finds the circuit at every checkpoint, and compares those circuits."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from interp.analysis.probe import Probe
from interp.analysis.provenance import described_options
from interp.analysis.resources import resources
from interp.analysis.rows import as_record, columns_of, optional
from interp.analysis.survey import CheckpointLoop, Progress, SeriesRequest
from interp.charts.views import View
from interp.errors import UsageError, one_of
from interp.models.devices import outside_inference_mode
from interp.models.graph import Graph
from interp.probes import definitions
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
from interp.runs.choice import chosen_checkpoints
from interp.runs.inputs import task_inputs
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.study import Study
from interp.text.column import Column


@dataclass(frozen=True)
class CrossEvaluation:
    """By default, a row tests the circuit that was found at one training step in the model of
    another step."""

    pairs: Annotated[str, Column(definitions.PAIRS)]
    found_at: int
    """The training step at which the circuit was found. The row tests that circuit in the model of
    `step`."""
    edges: int | None = None
    """The number of edges in the circuit that was found at `found_at`."""
    faithfulness: Annotated[float, Column(main=True)] = math.nan
    """How well the circuit from `found_at` works in the model of `step`. It is the share of that
    model's gap between clean and corrupted inputs that the circuit keeps, on held-out pairs."""
    low: float = math.nan
    """The lower end of the 95% interval of `faithfulness`."""
    high: float = math.nan
    """The upper end of the 95% interval of `faithfulness`."""
    overlap: Annotated[float | None, Column(definitions.OVERLAP)] = None
    ceiling: Annotated[float | None, Column(definitions.CEILING)] = None
    floor: Annotated[float | None, Column(definitions.FLOOR)] = None
    change: Annotated[str | None, Column(claim=True)] = None
    """How the circuit differs between the two steps: it `grew`, `shrank`, `changed` or `was
    replaced`. There is no value if the search's own variation could explain the difference."""
    found_on: str | None = optional()
    """The set of input pairs on which the circuit was found, before it was tested on `pairs`."""


@dataclass(frozen=True)
class FollowedEdge:
    """With `--edges`, a row gives one edge's effect at one step."""

    pairs: Annotated[str, Column(definitions.PAIRS)]
    sender: Annotated[str, Column(definitions.SENDER)]
    receiver: Annotated[str, Column(definitions.RECEIVER)]
    effect: Annotated[float | None, Column(main=True)]
    """How much this edge adds to the circuit of this step, as a share of the gap between clean and
    corrupted inputs."""
    in_circuit: bool | None
    """Whether the edge is in the circuit that was found at this step."""
    in_both_halves: bool | None
    """Whether the edge is found both by this step's search and by a second search on the other half
    of the input pairs."""
    first_step: int
    """The earliest of the measured steps at which the edge is in the circuit."""
    last_step: int
    """The latest of the measured steps at which the edge is in the circuit."""


class EvolutionOptions(SearchOptions):
    """Follow a circuit over training, and say when it changed.

    A circuit is found at each checkpoint, and is then tested in the model of every other
    checkpoint. A change is reported only if it is larger than the variation between two searches in
    one model.
    """

    edges: bool = False
    """Give a row for each edge at each step, instead of a row for each circuit at each step."""
    found_on: str | None = None
    """Find the circuits on this other set of input pairs, such as shortcut, and then test them on
    --pairs."""


@dataclass(eq=False)
class CircuitHistory:
    """The circuits that were found along one series, and their scores."""

    series: Series
    """The series. Only copies of it are loaded, since a loaded series keeps its data in memory."""
    steps: list[int]
    found: dict[int, dict[str, FoundCircuit | None]] = field(default_factory=dict)
    """The circuit at each step, for each kind of pairs. It is None where there is no gap."""
    others: dict[int, FoundCircuit | None] = field(default_factory=dict)
    """With the option `found_on`, each step's circuit for that kind of pairs."""
    scores: dict[int, dict[str, dict[Circuit, tuple[float, float, float]]]] = field(
        default_factory=dict
    )
    """For each step and kind of pairs, every circuit's faithfulness there, with its interval."""
    effects: dict[tuple[int, str, Edge], float] = field(default_factory=dict)
    """Each edge's effect, by step, kind of pairs and edge. `Evolution.score_edges` fills this in.
    """

    @property
    def kinds(self) -> list[str]:
        """The names of the kinds of pairs."""
        return list(self.found[self.steps[0]])

    def changes(self, kind: str) -> CircuitChanges:
        """Return the circuits for one kind of pairs, ready to be compared between steps."""
        scores = {step: own[kind] for step, own in self.scores.items()}
        return CircuitChanges(kind, {step: own[kind] for step, own in self.found.items()}, scores)

    def followed(self, kind: str) -> list[Edge]:
        """List the edges whose effects are measured, in the order in which they first join a
        circuit.
        """
        found = self.changes(kind).circuits.values()
        return list(dict.fromkeys(edge for one in found for edge in one.circuit[: one.followed]))


class Evolution:
    """Finds the circuits along each of several series, and makes tables and sentences from them.

    Building it runs the searches, and then tries every circuit at every step of its own series.
    """

    def __init__(
        self,
        chosen: list[tuple[Series, list[int]]],
        options: EvolutionOptions,
        loop: CheckpointLoop,
    ) -> None:
        self.options = options
        self._loop = loop
        self.notes: dict[str, None] = {}
        self.histories = [CircuitHistory(series, sorted(steps)) for series, steps in chosen]
        searches = [FindCircuit(**options.searching())]
        if options.found_on:
            searches.append(
                searches[0].model_copy(update={"pairs": options.found_on, "data": None})
            )
        for history, step, (own, *other) in self._measure(lambda _: searches, is_new=True):
            history.found[step] = FoundCircuit.among(own)
            if other:
                kinds = FoundCircuit.among(other[0])
                history.others[step] = kinds[one_of("kind of pairs", str(options.found_on), kinds)]
        evaluations = {history: self._evaluation(history) for history in self.histories}
        for history, step, (rows,) in self._measure(lambda history: [evaluations[history]]):
            history.scores[step] = evaluations[history].scores(rows)

    def _measure(
        self, probes_of: Callable[[CircuitHistory], Sequence[Probe]], is_new: bool = False
    ) -> Iterator[tuple[CircuitHistory, int, list[list[Record]]]]:
        """Apply each series' probes, and yield its history with each step and its rows."""
        requests = [
            SeriesRequest(copy.copy(one.series), one.steps, probes_of(one))
            for one in self.histories
        ]
        ended = self._loop.by_series(requests, is_new)
        for (_, checkpoints), history in zip(ended, self.histories, strict=True):
            for measured in checkpoints:
                self.notes |= dict.fromkeys(note for own in measured.notes for note in own)
                yield history, measured.step, measured.rows

    def _evaluation(self, history: CircuitHistory) -> EvaluateCircuits:
        """Make the probe that scores all of one series' distinct circuits."""

        def circuits(kind: str) -> tuple[Circuit, ...]:
            found = [*history.changes(kind).found.values(), *history.others.values()]
            return tuple(dict.fromkeys(one.circuit for one in found if one))

        wanted = tuple((kind, circuits(kind)) for kind in history.kinds)
        return EvaluateCircuits(**self.options.searching(), circuits=wanted)

    def sentences(self) -> list[str]:
        """Describe how each series' circuits changed."""
        return [
            f"{history.series.title}: {words}" if len(self.histories) > 1 else words
            for history in self.histories
            for kind in history.kinds
            for words in history.changes(kind).sentences()
        ]

    def cross_evaluations(self, history: CircuitHistory) -> Iterator[Record]:
        """Yield a row for each circuit of the series in the model of each step."""
        found_on = self.options.found_on
        chance = None
        for changes, step in itertools.product(map(history.changes, history.kinds), history.steps):
            for found_at, theirs in (history.others or changes.found).items():
                row = CrossEvaluation(changes.kind, found_at, found_on=found_on)
                if theirs:
                    value, low, high = changes.scores[step].get(theirs.circuit, (math.nan,) * 3)
                    size = len(theirs.circuit)
                    row = replace(row, edges=size, faithfulness=value, low=low, high=high)
                if theirs and (ours := changes.found[step]):
                    chance = chance or self._random_circuits(history, step)
                    row = replace(
                        row,
                        overlap=overlap(ours.circuit, theirs.circuit),
                        ceiling=(ours.ceiling + theirs.ceiling) / 2,
                        floor=chance.floor(len(ours.circuit), size),
                        change=None if found_on else changes.change(*sorted((step, found_at))),
                    )
                yield {"step": step} | as_record(row)

    def _random_circuits(self, history: CircuitHistory, step: int) -> RandomCircuits:
        model = copy.copy(history.series).load(step, self._loop.backend).model
        return RandomCircuits(Graph(model.network()), self.options.seed)

    def score_edges(self) -> None:
        """Measure each followed edge's effect at each step. Call this before `edges`."""

        def scoring(history: CircuitHistory) -> list[Probe]:
            circuits = tuple(
                ((step, kind), found.circuit)
                for kind in history.kinds
                for step, found in history.changes(kind).circuits.items()
            )
            edges = tuple((kind, tuple(history.followed(kind))) for kind in history.kinds)
            return [ScoreEdges(**self.options.searching(), edges=edges, circuits=circuits)]

        for history, step, (rows,) in self._measure(scoring):
            for row in rows:
                edge = (row["sender"], row["receiver"])
                history.effects[step, row["pairs"], edge] = row["effect"]

    def edges(self, history: CircuitHistory) -> Iterator[Record]:
        """Yield a row for each followed edge at each step."""
        for kind in history.kinds:
            changes = history.changes(kind)
            for edge in history.followed(kind):
                alive = [step for step, one in changes.circuits.items() if edge in one.circuit]
                for step, found in changes.found.items():
                    is_in = edge in found.circuit if found else None
                    is_in_both = is_in and edge in found.again if found else None
                    effect = history.effects.get((step, kind, edge))
                    row = FollowedEdge(kind, *edge, effect, is_in, is_in_both, alive[0], alive[-1])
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
    """Find and compare the circuits along a series. This implements `interp.evolution`.

    Args:
        step: The checkpoints to compare, as for `survey`. The default is all of them.
    """
    if options.edges and options.found_on:
        raise UsageError("--edges follows the circuit of `pairs`; drop --found-on.")
    opened, step = open_source(source, step, root)
    chosen, left_out = chosen_checkpoints(opened, "all" if step is None else step)
    if any(steps == [None] for _, steps in chosen):
        raise UsageError("A lone model has no evolution; give {step: model}, or use `circuit`.")
    with resources(workers, cluster, cache) as shared:
        loop = CheckpointLoop(shared, backend, progress)
        evolution = Evolution(chosen, options, loop)
        if options.edges:
            evolution.score_edges()
    table = evolution.edges if options.edges else evolution.cross_evaluations
    is_study = isinstance(opened, Study)
    rows = [
        (history.series.labels if is_study else {}) | row
        for history in evolution.histories
        for row in table(history)
    ]
    return Result.of(
        {
            "probe": "evolution",
            **described_options(vars(options)),
            **opened.about(),
            **loop.about(),
        },
        rows,
        columns=columns_of(CrossEvaluation | FollowedEdge, rows),
        views=EDGE_VIEWS if options.edges else MATRIX_VIEWS,
        notes=[*left_out, *evolution.notes, *evolution.sentences()],
        keys=(*opened.keys, "seed") if isinstance(opened, Study) else (),
        inputs=list(task_inputs(opened)),
    )
