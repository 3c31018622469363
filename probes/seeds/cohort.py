"""Models that are compared with one another, and what each does on their common inputs."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from interp.analysis.probe import Probe
from interp.analysis.selection import told_apart
from interp.analysis.subject import Subject, Usage
from interp.analysis.survey import CheckpointLoop, SeriesRequest
from interp.errors import NotApplicable, UsageError
from interp.probes.circuits.alignment import (
    HeadSignatures,
    Matching,
    Null,
    watched_examples,
)
from interp.probes.circuits.tracking import SearchOptions
from interp.probes.seeds.per_run import CheckInputs, DescribeHeads, NullOfHeads
from interp.probes.seeds.starts import number_starts
from interp.results import Record
from interp.runs.run import Run
from interp.runs.series import Series
from interp.statistics.intervals import Estimate
from interp.tasks.data import Batch

_SHORTFALL = 0.2
"""Two accuracies that differ by more than this are of different tasks or solutions."""
_DEVIATIONS = 4
"""On few inputs it may be worse by so many standard errors, which is safe for a hundred runs."""


@dataclass(frozen=True)
class RunAtStep:
    name: str
    series: Series
    """Never loaded itself, since it would then hold its data."""
    step: int | None

    @property
    def run(self) -> Hashable:
        """The same for all steps of one run, however often it was opened."""
        return self.series.path.resolve() if isinstance(self.series, Run) else id(self.series)


@dataclass(frozen=True)
class TwoRuns:
    a: str
    b: str
    """The two runs. `step` is that of `a`."""
    step_b: int | None


def entrants_of(chosen: Sequence[tuple[Series, list[Any]]]) -> list[RunAtStep]:
    listed = [(series, step) for series, steps in chosen for step in steps]
    titles = [series.title for series, _ in listed]
    names = [
        title if step is None or titles.count(title) == 1 else f"{title}@{step}"
        for title, (_, step) in zip(titles, listed, strict=True)
    ]
    return [RunAtStep(name, *one) for name, one in zip(told_apart(names), listed, strict=True)]


class Cohort:
    """It holds one model at a time, beside the first. Each fact about them is worked out once."""

    def __init__(
        self, entrants: list[RunAtStep], options: SearchOptions, loop: CheckpointLoop
    ) -> None:
        if len(entrants) < 2:
            raise UsageError("Name a study, or two runs or more, to compare with one another.")
        self.entrants, self.options, self.loop = entrants, options, loop
        self.names, self.notes = [one.name for one in entrants], dict[str, None]()
        self.first, self._was_measured = self.subject(entrants[0]), False
        for one in entrants:
            if (shape := copy.copy(one.series).shape) != self.first.shape:
                key = next(k for k, v in vars(shape).items() if v != getattr(self.first.shape, k))
                raise NotApplicable(
                    f"{entrants[0].name} and {one.name} differ in {key}, and the runs must have "
                    "one shape. Choose a study's with --cell KEY=VALUE; `diff` takes any two."
                )

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    @property
    def step(self) -> int | None:
        """That of all, if they have the same."""
        steps = {one.step for one in self.entrants}
        return steps.pop() if len(steps) == 1 else None

    @cached_property
    def starts(self) -> np.ndarray:
        """A number for each run, which is the same for runs that share their start."""
        return number_starts([one.series for one in self.entrants])

    def share_a_start(self, first: int, second: int) -> bool:
        return bool(self.starts[first] == self.starts[second])

    @property
    def are_independent(self) -> bool:
        """Whether each run began with weights of its own, as far as is known."""
        return len(set(self.starts)) == len(self.starts)

    @property
    def have_one_start(self) -> bool:
        return len(set(self.starts)) == 1

    def rate(self, count: int, runs: int) -> Estimate:
        """A share of the runs. It has an interval only if they are independent."""
        from interp.statistics.over_seeds import rate

        if self.are_independent:
            return rate(count, runs)
        self.note("Some of these runs began with the same weights, so a share has no interval.")
        return Estimate(count / runs)

    def refuse_repeats(self) -> None:
        if len({one.run for one in self.entrants}) < len(self.entrants):
            raise UsageError("This view's test counts each run once; name one step of each.")

    def subject(self, entrant: RunAtStep) -> Subject:
        series = copy.copy(entrant.series)
        return Subject(series, entrant.step, self.loop.backend, usage=Usage(self.notes))

    @cached_property
    def batch(self) -> Batch:
        """The user's examples, or else held-out ones of the first run."""
        is_own = self.options.data is None and self.first.dataset is not None
        batch = self.first.held_out(None if is_own else self.options, typical=True)
        order = np.random.default_rng(self.options.seed).permutation(len(batch))
        return batch[torch.from_numpy(order[: self.options.examples])]

    def describe(self, probe: Probe) -> list[Record]:
        """Return each run's one row from `probe`, and check the runs against the common inputs."""
        check = CheckInputs(batch=self.batch, with_own_examples=self.options.data is None)
        rows = []
        checks = []
        measured = self._measure([[check, probe]] * len(self.entrants), self.entrants)
        for entrant, ((checked,), (row,)) in zip(self.entrants, measured, strict=True):
            self._check_task(entrant, checked)
            checks.append(checked)
            rows.append(row)
        self.accuracies: list[float] = [one["accuracy"] for one in checks]
        self.trained_on: list[int | None] = [one["trained_on"] for one in checks]
        self.untrained_kinds: list[str] = [one["untrained_kind"] for one in checks]
        """For each run, a name that is the same for runs whose untrained models are alike."""
        self.note(self._about_the_inputs(self.trained_on))
        return rows

    def of_untrained(self, probe: Probe) -> list[list[Record]]:
        """Return each run's rows from a probe of untrained models. Call `describe` first.

        Runs with the same architecture and clamps share one measurement.
        """
        kinds = dict.fromkeys(self.untrained_kinds)
        examples = [self.entrants[self.untrained_kinds.index(kind)] for kind in kinds]
        measured = self._measure([[probe]] * len(kinds), examples)
        rows = {kind: own for kind, (own,) in zip(kinds, measured, strict=True)}
        return [rows[kind] for kind in self.untrained_kinds]

    def _check_task(self, entrant: RunAtStep, checked: Record) -> None:
        if (own := checked["own_accuracy"]) is None:
            return
        common = checked["accuracy"]
        noise = 0.5 * math.sqrt(1 / checked["own_examples"] + 1 / len(self.batch))
        if common < own - max(_SHORTFALL, _DEVIATIONS * noise):
            raise NotApplicable(
                f"{entrant.name} gets {own:.0%} of its own held-out examples right, and "
                f"{common:.0%} of those of {self.names[0]}, so they don't share a task. Pin "
                "task.seed, choose runs with --cell, or give common inputs with --data."
            )

    def levels_of_accuracy(self) -> np.ndarray:
        """A number for each run, which rises by 1 at each clear gap among the runs' accuracies."""
        accuracies = np.array(self.accuracies)
        rising = np.sort(accuracies)
        noise = 0.5 * math.sqrt(2 / len(self.batch))
        above_a_gap = rising[1:][np.diff(rising) > max(_SHORTFALL, _DEVIATIONS * noise)]
        return np.searchsorted(above_a_gap, accuracies, side="right")

    def _about_the_inputs(self, trained_on: list[int | None]) -> str:
        whose = (
            "yours"
            if self.first.dataset is None or self.options.data is not None
            else f"held out from {self.names[0]}"
        )
        known, words = [count for count in trained_on if count is not None], ""
        if known:
            held = f"from {min(known)} to {max(known)}" if len(set(known)) > 1 else known[0]
            words = f" Each run's training split holds {held} of them."
        if len(known) < len(trained_on):
            words += f" What {'some' if known else 'the'} runs trained on isn't stored."
        return f"The {len(self.batch)} common inputs are {whose}.{words}"

    def measure(self, probes: Sequence[Probe]) -> Iterator[list[Record]]:
        """Each entrant's rows from a probe of its own, with the workers and the cache."""
        for (rows,) in self._measure([[probe] for probe in probes], self.entrants, with_notes=True):
            yield rows

    def _measure(
        self, probes: Sequence[Sequence[Probe]], runs: Sequence[RunAtStep], with_notes: bool = False
    ) -> Iterator[list[list[Record]]]:
        planned = zip(runs, probes, strict=True)
        requests = [SeriesRequest(copy.copy(run.series), [run.step], own) for run, own in planned]
        is_first_pass = not self._was_measured
        self._was_measured = True
        for _, (measured,) in self.loop.by_series(requests, is_first_pass):
            if with_notes:
                self.notes |= dict.fromkeys(measured.notes[0])
            yield measured.rows

    @cached_property
    def _watched(self) -> int:
        if not self.first.shape.heads:
            raise NotApplicable("An MLP has no heads to match; use --view layers or --view irreps.")
        return watched_examples(self.batch, self.first.shape)

    @cached_property
    def _measured(self) -> list[tuple[HeadSignatures, Null]]:
        """Each run's heads, and the null for runs with its initialisation and its clamps."""
        inputs: Record = {"batch": self.batch, "watched": self._watched}
        signatures = [HeadSignatures(**row) for row in self.describe(DescribeHeads(**inputs))]
        of_untrained = self.of_untrained(NullOfHeads(**inputs, seed=self.options.seed))
        nulls = [Null(**row) for (row,) in of_untrained]
        if any(np.isnan(null.similarity) for null in nulls):
            raise NotApplicable(
                "The null needs untrained models, and our own forward pass lacks this architecture."
            )
        return list(zip(signatures, nulls, strict=True))

    @cached_property
    def portraits(self) -> list[HeadSignatures]:
        return [portrait for portrait, _ in self._measured]

    @cached_property
    def null(self) -> Null:
        """The strictest of the runs' nulls for likeness."""
        return max((null for _, null in self._measured), key=lambda null: null.likeness)

    def null_of_heads(self, first: int, second: int) -> float:
        """The similarity that two runs' heads must beat: the stricter of their two nulls."""
        return max(self._measured[index][1].similarity for index in (first, second))

    def matching(self, first: int, second: int) -> Matching:
        return Matching(self.portraits[first], self.portraits[second])

    def pairs(self) -> Iterator[tuple[int, int]]:
        return itertools.combinations(range(len(self.entrants)), 2)

    @cached_property
    def likeness(self) -> np.ndarray:
        """Between every two models."""
        matrix = np.eye(len(self.entrants))
        for first, second in self.pairs():
            matrix[first, second] = matrix[second, first] = self.matching(first, second).likeness
        return matrix

    def typical(self, among: Sequence[int]) -> int:
        """The one that is most like the others."""
        return among[int(self.likeness[np.ix_(among, among)].sum(1).argmax())]

    def about(self, first: int, second: int) -> Record:
        """The columns that name two of them."""
        a, b = self.entrants[first], self.entrants[second]
        return {"step": a.step} | vars(TwoRuns(a.name, b.name, b.step))
