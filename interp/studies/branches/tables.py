"""The tables of `branch` about outcomes, which are all worked out from one row for each branch."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from interp.analysis.rows import as_record, optional
from interp.results import Record
from interp.runs.events import EVENTS
from interp.statistics import event_times, over_seeds
from interp.statistics.decided_share import FEWEST_BRANCHES, decided_share
from interp.statistics.intervals import Estimate
from interp.studies.branches.outcome import is_time
from interp.studies.branches.record import Asked, Branch, Family
from interp.studies.seeds import bounds_of
from interp.text.column import Column

_HAS_VALUE = ("trained", "already", "failed")


@dataclass(frozen=True)
class BranchRow:
    """With the view `branches`, a row is about one branch."""

    step: int
    """The training step at which the branches leave their parent. A branch is a copy of the parent
    run that is retrained from that step."""
    event: str | None
    """The training event, such as saturation, at which each parent run was branched. With several
    parents, `step` is the median of their steps."""
    vary: str
    """What was drawn anew for each branch, such as the `order` of the training examples."""
    changed: bool
    """Whether the branch was trained with the --change. If not, it is a control."""
    branch: int
    """The branch's number. A changed branch and the control with the same number have the same
    seed."""
    outcome: str
    """The event or figure that is measured in each branch."""
    value: Annotated[Any, Column(main=True)]
    """The branch's result for the outcome. The step of an event is n/a if the event never came."""
    status: str
    """Whether the branch was `trained`, needed no training as its parent's outcome was `already`
    known, `failed` by diverging, has an `undefined` outcome, or is still `pending`."""
    end: int
    """The last step that the branch may train to. It stops sooner once its outcome is known."""


@dataclass(frozen=True)
class OutcomeRow:
    """With the views `outcome` and `parents`, a row sums up the branches from one step."""

    outcome: str
    """The event or figure that is measured in each branch."""
    branches: int
    """The number of branches that `value` is computed from. Controls are not counted."""
    statistic: str
    """Whether `value` is a share of the branches, a mean over them, or a median over them."""
    value: Annotated[float, Column(main=True)]
    """The share of the branches that reach the outcome. If the outcome is a number, this is its
    mean or median over the branches."""
    low: float
    """The lower end of the 95% interval of `value`."""
    high: float
    """The upper end of the 95% interval of `value`."""
    parents: int | None = optional()
    """The number of runs that were branched. Each counts as one sample, with the average of its
    branches."""
    already: Annotated[int | None, Column(out_of="parents")] = optional()
    """The number of parent runs whose own outcome was already known at this step. Their branches
    are given that outcome, without training."""
    control: float | None = optional()
    """The `value` of the control branches, which have the same seeds but don't get the --change."""
    difference: float | None = optional()
    """The effect of the --change: each changed branch's outcome minus its control's, as a mean or
    median over the branches."""
    mean_difference: float | None = optional()
    """The mean of each changed branch's outcome minus its control's. This is what `p` tests."""
    difference_low: float | None = optional()
    """The lower end of the 95% interval of `difference`."""
    difference_high: float | None = optional()
    """The upper end of the 95% interval of `difference`."""
    p: float | None = optional()
    """The p-value for the hypothesis that the --change has no effect, from a sign-flip test of the
    paired differences."""
    p_holm: float | None = optional()
    """The p-value after Holm's correction for all the rows of the table."""


@dataclass(frozen=True)
class DecidedRow:
    """With the view `decided`, a row says how much of the outcome was settled at one step."""

    outcome: str
    """The event or figure that is measured in each branch."""
    parents: int
    """The number of runs that were branched."""
    already: Annotated[int, Column(out_of="parents")]
    """How many parent runs had an outcome that was already known at this step. Each of them raises
    `decided`."""
    branches: int
    """The total number of branches, over all the parent runs."""
    mean: float
    """The mean outcome over all the branches. Apart from chance, it should be the same at every
    step."""
    decided: Annotated[float, Column(main=True, kept_if_blank=True)]
    """How much of the outcome is already decided at this step, as the share of its variance that
    lies between parent runs. It is 1 if all the branches of a parent end alike, and 0 if they
    differ as much as unrelated runs do. By chance, the estimate may be negative."""
    low: float
    """The lower end of the 95% interval of `decided`."""
    high: float
    """The upper end of the 95% interval of `decided`."""


def branch_rows(asked: Asked) -> list[Record]:
    """Return a row for each branch and figure. A study's parents add their labels."""
    families = sorted(asked.experiment.families, key=lambda one: (one.event or "", one.step))
    known = [one.already or {} for one in families]
    known += [branch.figures or {} for one in families for branch in one.branches]
    examples = {name: value for figures in known for name, value in figures.items()}
    asked_for, at, moment = asked.experiment.outcome.partition("@")
    if not examples:
        examples = {asked_for: False if asked_for in (*EVENTS, "ever", "final") else None}
    rows = []
    for family in families:
        for index, branch in enumerate(family.branches or [None] * family.count):
            for name, example in examples.items():
                value, status = _value_of(family, branch, name, example)
                row = BranchRow(
                    family.step, family.event, family.variation, family.is_changed, index,
                    name + at + moment, value, status, family.end,
                )  # fmt: skip
                rows.append(asked.labels_of(family) | as_record(row))
    return rows


def _value_of(family: Family, branch: Branch | None, name: str, example: Any) -> tuple[Any, str]:
    """Return one figure of a branch, and its status. `example` is some other branch's value."""
    if branch and branch.error:
        can_miss = is_time(name) or isinstance(example, bool)
        return (None if is_time(name) else False, "failed") if can_miss else (None, "undefined")
    figures = branch.figures if branch else family.already
    if figures is None:
        return None, "pending"
    if name not in figures:
        return None, "undefined"
    return figures[name], "trained" if branch else "already"


def grouped(rows: Iterable[Record], key: Callable[[Record], Any]) -> list[list[Record]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def by_step(rows: Iterable[Record], keys: Sequence[str]) -> list[tuple[Record, list[Record]]]:
    """Group rows by their `keys`, step and variation. Return each group with those as labels."""

    def place(row: Record) -> tuple[Any, ...]:
        return *(row[key] for key in keys), row["event"] or row["step"], row["vary"]

    groups = []
    for own in grouped(rows, place):
        labels = {key: own[0][key] for key in (*keys, "step", "event", "vary")}
        steps = {row.get("seed"): row["step"] for row in own}.values()
        groups.append((labels | {"step": statistics.median_low(steps)}, own))
    return groups


def outcome_rows(rows: list[Record], keys: Sequence[str]) -> list[Record]:
    """Sum up the branches of each step, apart for each value of `keys`.

    If `seed` is not among the keys, a study's parents are pooled.
    """
    has_change = any(row["changed"] for row in rows)
    table = []
    for of_outcome in grouped(_with_a_row_for_each_name(rows), lambda row: row["outcome"]):
        scale = _Scale.of(of_outcome)
        for labels, own in by_step(of_outcome, keys):
            row = _outcome_row(own, scale, has_change, "seed" in own[0] and "seed" not in keys)
            table.append(labels | as_record(row))
    if has_change:
        corrected = over_seeds.holm([one["p"] for one in table])
        return [one | {"p_holm": p} for one, p in zip(table, corrected, strict=True)]
    return table


def as_numbers(rows: list[Record]) -> list[Record]:
    """Return the rows of the branches that have an outcome, each with a number as its value.

    A name becomes a yes or no for each name, and a time that never came becomes the branch's end.
    """
    judged = [
        row
        for row in _with_a_row_for_each_name(rows)
        if row["value"] is not None or (is_time(row["outcome"]) and row["status"] == "trained")
    ]
    return [row | {"value": _number(row["value"], row["end"])} for row in judged]


def has_names(rows: Iterable[Record]) -> bool:
    """Whether the outcome is a name, such as a head's, and neither a number nor a yes or no."""
    return any(isinstance(row["value"], str) for row in rows)


def _with_a_row_for_each_name(rows: list[Record]) -> list[Record]:
    """Replace an outcome that is a name by a yes-or-no outcome for each name that occurs."""
    expanded = []
    for own in grouped(rows, lambda row: row["outcome"]):
        if names := sorted({row["value"] for row in own if isinstance(row["value"], str)}):
            own = [
                row | {"outcome": f"{row['outcome']}={name}", "value": row["value"] == name}
                for name in names
                for row in own
            ]
        expanded += own
    return expanded


@dataclass(frozen=True)
class _Scale:
    """The kind of an outcome, which decides its statistics as in a study's summary.

    A sample is a value together with the step at which it would be censored, if it is a time.
    """

    statistic: str
    bounds: tuple[float, float] | None = None
    is_time: bool = False

    @classmethod
    def of(cls, rows: list[Record]) -> _Scale:
        values = [row["value"] for row in rows if row["value"] is not None]
        if is_time(rows[0]["outcome"]):
            return cls("median", is_time=True)
        if all(isinstance(value, bool) for value in values):
            return cls("share", (0, 1))
        bounds = bounds_of(rows[0]["outcome"].partition("@")[0], values)
        return cls("mean" if bounds else "median", bounds)

    def typical(self, samples: Sequence[tuple[Any, int]]) -> Estimate:
        if self.is_time:
            return event_times.median_time(samples)
        values = [float(value) for value, _ in samples]
        return (
            over_seeds.bounded_mean(values, *self.bounds)
            if self.bounds
            else over_seeds.median(values)
        )

    def as_one_sample(self, samples: Sequence[tuple[Any, int]]) -> tuple[Any, int]:
        """Reduce the branches of one parent to a single sample."""
        values = [math.inf if value is None else value for value, _ in samples]
        if self.is_time:
            median = statistics.median_low(values)
            return None if math.isinf(median) else median, samples[0][1]
        return (statistics.fmean if self.bounds else statistics.median)(values), samples[0][1]

    def difference(
        self, changed: Sequence[tuple[Any, int]], control: Sequence[tuple[Any, int]]
    ) -> tuple[Estimate, list[float]]:
        """Return the typical paired difference, and all the differences."""
        differences = [_number(*a) - _number(*b) for a, b in zip(changed, control, strict=True)]
        if self.is_time:
            typical = event_times.median_delay(changed, control)
        elif self.bounds:
            reach = self.bounds[1] - self.bounds[0]
            typical = over_seeds.bounded_mean(differences, -reach, reach)
        else:
            typical = over_seeds.median(differences)
        return typical, differences


def _number(value: Any, end: int) -> float:
    """Return a value as a number. An event that never came counts as coming at the `end`."""
    return float(end if value is None else value)


def _outcome_row(rows: list[Record], scale: _Scale, has_change: bool, pools: bool) -> OutcomeRow:
    # A branch and its control count only together.
    pairs = [
        sorted(pair, key=lambda row: not row["changed"])
        for pair in grouped(rows, lambda row: (row.get("seed"), row["branch"]))
        if len(pair) == 1 + has_change and all(row["status"] in _HAS_VALUE for row in pair)
    ]

    def samples(side: int) -> list[tuple[Any, int]]:
        parents = grouped((pair[side] for pair in pairs), lambda row: row.get("seed"))
        each = [[(row["value"], row["end"]) for row in own] for own in parents]
        return [*map(scale.as_one_sample, each)] if pools else [one for own in each for one in own]

    already = len({pair[0].get("seed") for pair in pairs if pair[0]["status"] == "already"})
    value = scale.typical(samples(0))
    more: Record = {"already": already, "parents": len(samples(0)) if pools else None}
    if has_change:
        difference, differences = scale.difference(samples(0), samples(1))
        p = over_seeds.sign_flip_test(differences)
        if not scale.bounds:
            more["mean_difference"] = statistics.fmean(differences) if differences else math.nan
        if already and not pools:
            difference = Estimate(0, 0, 0)
        # A step at which every parent's outcome is known is no test of the change.
        p = math.nan if all(pair[0]["status"] == "already" for pair in pairs) else p
        more |= dict(
            zip(("difference", "difference_low", "difference_high"), difference, strict=True)
        )
        more |= {"control": scale.typical(samples(1)).value, "p": p}
    if already and not pools:
        value = Estimate(value.value, value.value, value.value)
    return OutcomeRow(rows[0]["outcome"], len(pairs), scale.statistic, *value, **more)


def decided_rows(rows: list[Record], keys: Sequence[str]) -> list[Record]:
    """Give the decided share of each step, apart for each value of a study's `keys`."""
    keys = [*keys, *["changed"] * any(row["changed"] for row in rows)]
    table = []
    for of_outcome in grouped(rows, lambda row: row["outcome"]):
        for labels, own in by_step(of_outcome, keys):
            defined = (row for row in own if row["status"] in _HAS_VALUE)
            parents = grouped(defined, lambda row: row["seed"])
            parents = [one for one in parents if len(one) >= FEWEST_BRANCHES]
            mean = math.nan
            if has_names(of_outcome):
                families = [[row["value"] for row in one] for one in parents]
            else:
                families = [[_number(row["value"], row["end"]) for row in one] for one in parents]
                mean = statistics.fmean(map(statistics.fmean, families)) if families else mean
            already = sum(one[0]["status"] == "already" for one in parents)
            counts = (len(parents), already, sum(map(len, parents)))
            row = DecidedRow(own[0]["outcome"], *counts, mean, *decided_share(families))
            table.append(labels | as_record(row))
    return table
