"""How alike the branches of one parent end: the loss barrier between them, and their circuits."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import torch

from interp.analysis import passes
from interp.analysis.metrics import SCORERS
from interp.analysis.resources import resources
from interp.analysis.rows import as_record
from interp.analysis.survey import CheckpointLoop, Progress, SeriesRequest
from interp.errors import NotApplicable
from interp.models.devices import choose_device
from interp.models.graph import Graph
from interp.models.network import Network
from interp.probes import definitions
from interp.probes.circuits.tracking import FindCircuit, FoundCircuit, RandomCircuits, overlap
from interp.results import Record
from interp.runs.in_memory import model_on_backend
from interp.runs.run import Run
from interp.studies.branches.record import Asked, Family
from interp.studies.branches.tables import by_step, grouped
from interp.tasks.data import Batch
from interp.text.column import Column

MOST_COMPARED = 4
"""Every pair among this many of a family's branches is compared."""
_POINTS = 11
_EXAMPLES = 1024
_FIGURES = ("agreement", "barrier", "overlap", "ceiling", "floor")


@dataclass(frozen=True)
class SiblingRow:
    """With the view `siblings`, a row compares how the branches from one step have ended."""

    agreement: float
    """How often two siblings have the same outcome. Siblings are branches that were retrained from
    the same step of the same run."""
    barrier: Annotated[float, Column(main=True)]
    """The loss barrier between two siblings' final weights: how far the training loss rises along
    the straight line between them, on average. Near 0, the siblings lie in one basin."""
    pairs: Annotated[str | None, Column(definitions.PAIRS)] = None
    circuits: int = 0
    """The number of siblings in which a circuit was found."""
    overlap: Annotated[float, Column(definitions.OVERLAP)] = math.nan
    ceiling: Annotated[float, Column(definitions.CEILING)] = math.nan
    floor: Annotated[float, Column(definitions.FLOOR)] = math.nan


@torch.no_grad()
def loss_barrier(first: Network, second: Network, batch: Batch) -> float:
    """Return the most that the loss between two networks exceeds the line between their losses.

    This is the barrier of Frankle et al. (arXiv:1912.05671), at evenly spaced points.
    """
    shares = torch.linspace(0, 1, _POINTS).tolist()
    losses = []
    for share in shares:
        weights = {k: torch.lerp(w, second.weights[k], share) for k, w in first.weights.items()}
        model = model_on_backend(replace(first, weights=weights).to(choose_device()), "fast")
        losses.append(float(passes.scores(model, batch, (), SCORERS["loss"]).mean()))
    straight = ((1 - share) * losses[0] + share * losses[-1] for share in shares)
    return max(loss - line for loss, line in zip(losses, straight, strict=True))


def compare_siblings(
    families: Sequence[Family], study: Path, workers: int | None, progress: Progress | None
) -> None:
    """Fill in `siblings` for each of the families that has two finished branches or more."""
    with resources(workers) as shared:
        loop = CheckpointLoop(shared, "auto", None)
        for done, family in enumerate(families, start=1):
            finished = [branch for branch in family.branches if branch.figures is not None]
            runs = [Run(study / branch.folder) for branch in finished[:MOST_COMPARED]]
            if len(runs) > 1:
                outcomes = [branch.figures for branch in finished if branch.figures]
                family.siblings = _compared(runs, outcomes, loop)
            if progress:
                progress(done, len(families))


def _compared(
    runs: list[Run], outcomes: Sequence[Record | None], loop: CheckpointLoop
) -> list[Record]:
    """Return a row for each kind of pairs, or a single row if the models have no circuits."""
    networks = [run.network() for run in runs]
    batch = runs[0].data("train")[:_EXAMPLES]
    barrier = _mean([loss_barrier(*two, batch) for two in itertools.combinations(networks, 2)])
    agreement = math.nan
    if all(isinstance(value, bool | str) for one in outcomes for value in (one or {}).values()):
        agreement = _mean(
            [first == second for first, second in itertools.combinations(outcomes, 2)]
        )
    requests = [SeriesRequest(run, run.steps[-1:], [FindCircuit(pairs="all")]) for run in runs]
    try:
        each = [FoundCircuit.among(one.rows[0]) for _, (one,) in loop.by_series(requests)]
        random = RandomCircuits(Graph(networks[0]), seed=0)
    except NotApplicable:
        return [as_record(SiblingRow(agreement, barrier))]
    rows = []
    for kind in each[0]:
        found = [circuit for own in each if (circuit := own[kind])]
        twos = list(itertools.combinations((one.circuit for one in found), 2))
        shared = _mean([overlap(*two) for two in twos])
        ceiling = _mean([one.ceiling for one in found]) if twos else math.nan
        floor = _mean([random.floor(len(first), len(second)) for first, second in twos])
        rows.append(SiblingRow(agreement, barrier, kind, len(found), shared, ceiling, floor))
    return [as_record(row) for row in rows]


def sibling_rows(asked: Asked, keys: Sequence[str]) -> list[Record]:
    """Return the comparisons of each step, as means over the parents of each cell."""
    families = sorted(asked.experiment.families, key=lambda one: (one.event or "", one.step))
    rows = [
        asked.labels_of(family) | {"changed": family.is_changed} | row
        for family in families
        for row in family.siblings or ()
    ]
    table = []
    for of_kind in grouped(rows, lambda row: row["pairs"]):
        for labels, own in by_step(of_kind, [*keys, *["changed"] * bool(asked.experiment.change)]):
            means = {name: _mean([row[name] for row in own]) for name in _FIGURES}
            circuits = sum(row["circuits"] for row in own)
            table.append(
                labels | as_record(SiblingRow(pairs=own[0]["pairs"], circuits=circuits, **means))
            )
    return table


def _mean(values: Sequence[float | None]) -> float:
    """Return the mean of the values that are defined, or NaN if none is."""
    defined = [value for value in values if value is not None and not math.isnan(value)]
    return statistics.fmean(defined) if defined else math.nan
