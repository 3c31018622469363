"""`Cohort`: the runs that `align` compares, with what each does on their common inputs."""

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
from interp.analysis.selection import made_unique
from interp.analysis.subject import Subject, SubjectUsage
from interp.analysis.survey import CheckpointLoop, SeriesRequest
from interp.errors import NotApplicable, UsageError
from interp.probes.circuits.alignment import (
    HeadSignatures,
    Matching,
    UntrainedNull,
    count_attention_examples,
)
from interp.probes.circuits.tracking import SearchOptions
from interp.probes.seeds.per_run import CheckInputs, DescribeHeads, NullOfHeads
from interp.probes.seeds.starts import number_starts
from interp.results import Record
from interp.runs.run import Run
from interp.runs.series import Series
from interp.statistics.intervals import Estimate
from interp.tasks.data import Batch

_ACCURACY_GAP = 0.2
"""Two accuracies that differ by more than this are taken to show different tasks or solutions."""
_DEVIATIONS = 4
"""On few inputs, accuracies must also differ by this many standard errors. That keeps false alarms
rare among a hundred runs."""


@dataclass(frozen=True)
class RunAtStep:
    """One checkpoint that is compared, with the name that it has in the result."""

    name: str
    series: Series
    """The run. Only copies of it are loaded, since a loaded series keeps its data in memory."""
    step: int | None

    @property
    def run(self) -> Hashable:
        """A key that is equal for all steps of one run, however often it was opened."""
        return self.series.path.resolve() if isinstance(self.series, Run) else id(self.series)


@dataclass(frozen=True)
class TwoRuns:
    """With the views `heads`, `transfer` and `layers`, these columns name the two runs of a row."""

    a: str
    """The first of the two runs that are compared. `step` is the step of its checkpoint."""
    b: str
    """The second of the two runs that are compared."""
    step_b: int | None
    """The training step of the second run's checkpoint."""


def name_checkpoints(chosen: Sequence[tuple[Series, list[Any]]]) -> list[RunAtStep]:
    """List each chosen step of each series under a unique name, with `@STEP` where it is needed."""
    listed = [(series, step) for series, steps in chosen for step in steps]
    titles = [series.title for series, _ in listed]
    names = [
        title if step is None or titles.count(title) == 1 else f"{title}@{step}"
        for title, (_, step) in zip(titles, listed, strict=True)
    ]
    return [RunAtStep(name, *one) for name, one in zip(made_unique(names), listed, strict=True)]


class Cohort:
    """The checkpoints that `align` compares, and the measurements that its views share.

    Each measurement is made once, when it is first needed. A run is referred to by its index in
    `members`. Only the first run's model stays in memory.
    """

    def __init__(
        self, members: list[RunAtStep], options: SearchOptions, loop: CheckpointLoop
    ) -> None:
        if len(members) < 2:
            raise UsageError("Name a study, or two runs or more, to compare with one another.")
        self.members = members
        self.options = options
        self.loop = loop
        self.names = [one.name for one in members]
        self.notes: dict[str, None] = {}
        self.first = self.subject(members[0])
        self._was_measured = False
        for one in members:
            if (shape := copy.copy(one.series).shape) != self.first.shape:
                key = next(k for k, v in vars(shape).items() if v != getattr(self.first.shape, k))
                raise NotApplicable(
                    f"{self.names[0]} and {one.name} differ in {key}, and the runs must have "
                    "one shape. Choose a study's with --cell KEY=VALUE; `diff` takes any two."
                )

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    @property
    def step(self) -> int | None:
        """The step at which all the runs are compared, or None if their steps differ."""
        steps = {one.step for one in self.members}
        return steps.pop() if len(steps) == 1 else None

    @cached_property
    def starts(self) -> np.ndarray:
        """A number for each run, which is equal for runs that began from the same weights."""
        return number_starts([one.series for one in self.members])

    def share_a_start(self, first: int, second: int) -> bool:
        return bool(self.starts[first] == self.starts[second])

    @property
    def are_independent(self) -> bool:
        """Whether each run began with weights of its own, as far as is known."""
        return len(set(self.starts)) == len(self.starts)

    @property
    def have_one_start(self) -> bool:
        """Whether all the runs began from the same weights."""
        return len(set(self.starts)) == 1

    def rate(self, count: int, runs: int) -> Estimate:
        """Return `count` as a share of `runs`. It has an interval only if they are independent."""
        from interp.statistics.over_seeds import rate

        if self.are_independent:
            return rate(count, runs)
        self.note("Some of these runs began with the same weights, so a share has no interval.")
        return Estimate(count / runs)

    def refuse_repeats(self) -> None:
        """Raise a UsageError if the cohort has several steps of one run."""
        if len({one.run for one in self.members}) < len(self.members):
            raise UsageError("This view's test counts each run once; name one step of each.")

    def subject(self, run: RunAtStep) -> Subject:
        series = copy.copy(run.series)
        return Subject(series, run.step, self.loop.backend, usage=SubjectUsage(self.notes))

    @cached_property
    def batch(self) -> Batch:
        """The common inputs, sampled from the user's examples or the first run's held-out ones."""
        is_own = self.options.data is None and self.first.dataset is not None
        batch = self.first.held_out(None if is_own else self.options, typical=True)
        order = np.random.default_rng(self.options.seed).permutation(len(batch))
        return batch[torch.from_numpy(order[: self.options.examples])]

    def describe(self, probe: Probe) -> list[Record]:
        """Return each run's one row from `probe`, and check the runs against the common inputs."""
        check = CheckInputs(batch=self.batch, with_own_examples=self.options.data is None)
        rows = []
        checks = []
        measured = self._measure([[check, probe]] * len(self.members), self.members)
        for run, ((checked,), (row,)) in zip(self.members, measured, strict=True):
            self._check_task(run, checked)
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
        examples = [self.members[self.untrained_kinds.index(kind)] for kind in kinds]
        measured = self._measure([[probe]] * len(kinds), examples)
        rows = {kind: own for kind, (own,) in zip(kinds, measured, strict=True)}
        return [rows[kind] for kind in self.untrained_kinds]

    def _check_task(self, run: RunAtStep, checked: Record) -> None:
        """Refuse a run that does far worse on the common inputs than on its own examples."""
        if (own := checked["own_accuracy"]) is None:
            return
        common = checked["accuracy"]
        noise = 0.5 * math.sqrt(1 / checked["own_examples"] + 1 / len(self.batch))
        if common < own - max(_ACCURACY_GAP, _DEVIATIONS * noise):
            raise NotApplicable(
                f"{run.name} gets {own:.0%} of its own held-out examples right, and "
                f"{common:.0%} of those of {self.names[0]}, so they don't share a task. Pin "
                "task.seed, choose runs with --cell, or give common inputs with --data."
            )

    def levels_of_accuracy(self) -> np.ndarray:
        """Rank the runs by accuracy into levels 0, 1, ..., with a new one after each clear gap."""
        accuracies = np.array(self.accuracies)
        rising = np.sort(accuracies)
        noise = 0.5 * math.sqrt(2 / len(self.batch))
        above_a_gap = rising[1:][np.diff(rising) > max(_ACCURACY_GAP, _DEVIATIONS * noise)]
        return np.searchsorted(above_a_gap, accuracies, side="right")

    def _about_the_inputs(self, trained_on: list[int | None]) -> str:
        """Write a note on where the common inputs come from, and how many of them the runs trained
        on.
        """
        whose = (
            "yours"
            if self.first.dataset is None or self.options.data is not None
            else f"held out from {self.names[0]}"
        )
        known = [count for count in trained_on if count is not None]
        words = ""
        if known:
            held = f"between {min(known)} and {max(known)}" if len(set(known)) > 1 else known[0]
            words = f" Each run was trained on {held} of them."
        if len(known) < len(trained_on):
            words += f" What {'some' if known else 'the'} runs trained on isn't stored."
        return (
            f"All runs are compared on the same {len(self.batch)} inputs, which are {whose}.{words}"
        )

    def measure(self, probes: Sequence[Probe]) -> Iterator[list[Record]]:
        """Apply one probe to each run, in order, and yield each run's rows."""
        for (rows,) in self._measure([[probe] for probe in probes], self.members, with_notes=True):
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
    def _attention_examples(self) -> int:
        if not self.first.shape.heads:
            raise NotApplicable("An MLP has no heads to match; use --view layers or --view irreps.")
        return count_attention_examples(self.batch, self.first.shape)

    @cached_property
    def _measured(self) -> list[tuple[HeadSignatures, UntrainedNull]]:
        """Each run's head signatures, and the null for runs with its architecture and clamps."""
        inputs: Record = {"batch": self.batch, "attention_examples": self._attention_examples}
        signatures = [HeadSignatures(**row) for row in self.describe(DescribeHeads(**inputs))]
        of_untrained = self.of_untrained(NullOfHeads(**inputs, seed=self.options.seed))
        nulls = [UntrainedNull(**row) for (row,) in of_untrained]
        if any(np.isnan(null.similarity) for null in nulls):
            raise NotApplicable(
                "The null needs untrained models, and our own forward pass lacks this architecture."
            )
        return list(zip(signatures, nulls, strict=True))

    @cached_property
    def signatures(self) -> list[HeadSignatures]:
        return [signature for signature, _ in self._measured]

    @cached_property
    def null(self) -> UntrainedNull:
        """The null with the highest threshold for likeness among those of the runs."""
        return max((null for _, null in self._measured), key=lambda null: null.likeness)

    def null_of_heads(self, first: int, second: int) -> float:
        """Return the similarity that two runs' heads must exceed: the higher of the two runs'
        nulls.
        """
        return max(self._measured[index][1].similarity for index in (first, second))

    def matching(self, first: int, second: int) -> Matching:
        """Pair the heads of two runs."""
        return Matching(self.signatures[first], self.signatures[second])

    def pairs(self) -> Iterator[tuple[int, int]]:
        """Yield the indices of every two runs."""
        return itertools.combinations(range(len(self.members)), 2)

    @cached_property
    def likeness(self) -> np.ndarray:
        """The matrix of `Matching.likeness` between every two runs."""
        matrix = np.eye(len(self.members))
        for first, second in self.pairs():
            matrix[first, second] = matrix[second, first] = self.matching(first, second).likeness
        return matrix

    def typical(self, among: Sequence[int]) -> int:
        """Return the run in `among` that is most like the others in it."""
        return among[int(self.likeness[np.ix_(among, among)].sum(1).argmax())]

    def about(self, first: int, second: int) -> Record:
        """Return the columns that name two runs in a row."""
        a = self.members[first]
        b = self.members[second]
        return {"step": a.step} | vars(TwoRuns(a.name, b.name, b.step))
