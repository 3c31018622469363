"""Checks the examples' scores by retraining without some of them, as branches of the run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from interp.analysis.rows import optional
from interp.errors import UsageError
from interp.results import Record, Result
from interp.runs.run import Run
from interp.studies.branches.branch import branch
from interp.studies.branches.outcome import Outcome, OutcomeLike
from interp.studies.branches.request import USUAL_BRANCHES, is_full_batch
from interp.studies.branches.tables import as_numbers, outcome_rows
from interp.studies.influence.attribution import Attribution
from interp.studies.influence.request import InfluenceRequest
from interp.studies.influence.tables import Stretch, ranked_examples
from interp.studies.influence.targets import InfluenceTarget
from interp.text.column import Column
from interp.training.plan import Plan

TARGET = "target"
"""The name of the outcome that is the target itself."""


@dataclass(frozen=True, kw_only=True)
class CheckRow:
    """With `--check`, a row compares the branches that drop one set with those that drop none."""

    stretch: Stretch
    end: int
    """The step at which the branches end, unless their outcome is known sooner."""
    dropped: str
    """The examples that were left out: those with the `top` or `bottom` scores, a new `random` set
    in each branch, or a new random set that is `matched` to the top's mix of groups."""
    examples: int
    """The number of examples that were left out."""
    outcome: str
    """What is measured in each branch, which is one retraining of the run from `from_step`."""
    branches: int
    """The number of branches in which the outcome could be measured. Each is paired with a control,
    which has the same order of batches and drops nothing."""
    statistic: str
    """Whether `value` and `control` are shares, means or medians."""
    value: float
    """The outcome of the branches that left the examples out."""
    control: float
    """The outcome of the branches that kept all the examples."""
    difference: Annotated[float, Column(main=True)]
    """The mean or median of the paired differences: without the examples, minus with them."""
    difference_low: float
    """The lower end of the 95% interval of `difference`."""
    difference_high: float
    """The upper end of the 95% interval of `difference`."""
    mean_difference: Annotated[float | None, Column(spare=True)] = optional()
    """The mean of the paired differences, which `p` tests, if `difference` is their median."""
    p: float
    """The p-value of `difference`, from a sign-flip test over the pairs of branches."""
    predicted: float | None = optional()
    """The `difference` that the dropped examples' scores predict. The prediction assumes that the
    other examples would not make up for them."""
    over_random: Annotated[float, Column(spare=True)] = math.nan
    """The mean paired difference between dropping this set and dropping a random set."""
    over_random_p: Annotated[float, Column(spare=True)] = math.nan
    """The p-value of `over_random`. It is small if dropping this set has an effect outside the
    range that random sets have."""
    over_matched: Annotated[float | None, Column(spare=True)] = optional()
    """The mean outcome without the top examples, minus that without others of the same groups."""
    over_matched_p: Annotated[float | None, Column(spare=True)] = optional()
    """The p-value of `over_matched`. It is small if dropping the top examples has an effect outside
    the range that other examples of the same groups have."""


Sets = dict[str, list[list[int]]]
"""For each kind of set, the indices that each branch drops."""


def sets_to_drop(found: Attribution, members: Tensor, size: int, branches: int, seed: int) -> Sets:
    """Choose `size` examples for each kind of set and each branch, among those trained on.

    Every branch has the same top and bottom, and its own random and matched sets. `members` has
    each training example's group. A matched set takes as many examples from each group as the top
    does, and avoids the top's own unless the group is too small. There is no matched set if all the
    examples are of one group.
    """
    ranked = ranked_examples(found)
    rng = np.random.default_rng(seed)

    def shuffled(indices: Tensor) -> Tensor:
        # Sorting first makes the draw the same for any ranking of the same examples.
        return indices.sort().values[torch.from_numpy(rng.permutation(len(indices)))]

    top = ranked[:size]

    def matched() -> Tensor:
        candidates = torch.cat([shuffled(ranked[size:]), shuffled(top)])
        groups, counts = members[top].unique(return_counts=True)
        of_each_group = [
            candidates[members[candidates] == group][:count]
            for group, count in zip(groups, counts, strict=True)
        ]
        return torch.cat(of_each_group)

    sets = {"top": [top] * branches, "bottom": [ranked[-size:]] * branches}
    sets["random"] = [shuffled(ranked)[:size] for _ in range(branches)]
    if len(members[ranked].unique()) > 1:
        sets["matched"] = [matched() for _ in range(branches)]
    return {name: [sorted(one.tolist()) for one in own] for name, own in sets.items()}


class Retraining:
    """The branches of a check. Making this checks the request, and trains nothing.

    Args:
        run: The run to branch.
        plan: The run's plan.
        stretch: The steps over which the examples were scored. The branches begin where it does.
        request: The options of the check.
        outcome: What to compare, as `branch` takes it, or the target's options.
        running: The arguments of `branch` that say where the branches train and are stored.
    """

    def __init__(
        self,
        run: Run,
        plan: Plan,
        stretch: Stretch,
        request: InfluenceRequest,
        outcome: OutcomeLike,
        running: Mapping[str, Any],
    ) -> None:
        self._run = run
        self._stretch = stretch
        self.is_of_target = isinstance(outcome, InfluenceTarget)
        self.vary = "noise" if is_full_batch(plan) else "order"
        read = Outcome.read(outcome, run)
        steps = request.steps
        if steps is None and read.event is None and read.step is None:
            steps = stretch.step
        if steps is not None and steps <= stretch.from_step:
            raise UsageError(
                f"The branches begin at step {stretch.from_step:,}, so --steps must be more."
            )
        self._arguments: Record = {"step": stretch.from_step, "steps": steps, "outcome": outcome}
        self.branches = request.branches or USUAL_BRANCHES
        self._arguments |= {"branches": self.branches, "vary": self.vary, **running}
        branch(run, **self._arguments, change={"drop": [0]}, dry_run=True)

    def compare(self, sets: Sets, found: Attribution) -> tuple[list[CheckRow], list[Result]]:
        """Train without each set. Return the table's rows, and the result of each `branch` call."""
        results = {
            name: branch(self._run, **self._arguments, change={"drop": indices}, view="branches")
            for name, indices in sets.items()
        }
        branches = {name: self._branch_rows(result) for name, result in results.items()}
        rows = []
        for name, indices in sets.items():
            end = branches[name][0]["end"]
            is_predicted = self.is_of_target and end == found.end
            predicted = -found.sign * float(found.by_example[torch.tensor(indices)].sum(1).mean())
            baselines = {"top": ("random", "matched"), "bottom": ("random",)}.get(name, ())
            margins = {
                other: _margins(branches[name], branches[other])
                for other in baselines
                if other in branches
            }
            for summary in outcome_rows(branches[name], []):
                columns: Record = {key: summary.get(key) for key in _FROM_BRANCH}
                for other, by_outcome in margins.items():
                    margin, p = by_outcome.get(summary["outcome"], (math.nan, math.nan))
                    columns |= {f"over_{other}": margin, f"over_{other}_p": p}
                rows.append(
                    CheckRow(
                        stretch=self._stretch,
                        end=end,
                        dropped=name,
                        examples=len(indices[0]),
                        predicted=predicted if is_predicted else None,
                        **columns,
                    )
                )
        return rows, list(results.values())

    def _branch_rows(self, result: Result) -> list[Record]:
        renamed = {"outcome": TARGET} if self.is_of_target else {}
        return [{"event": None} | row | renamed for row in result.rows]


_FROM_BRANCH = (
    "outcome", "branches", "statistic", "value", "control", "difference", "difference_low",
    "difference_high", "mean_difference", "p",
)  # fmt: skip


def _margins(own: list[Record], other: list[Record]) -> dict[str, tuple[float, float]]:
    """Compare one fixed set with sets that were drawn anew for each branch.

    Return, for each outcome, the mean difference between the paired branches and its p-value.
    """
    own_values, other_values = (_changed_values(rows) for rows in (own, other))
    margins = {}
    for outcome, values in own_values.items():
        others = other_values.get(outcome, {})
        differences = [values[branch] - others[branch] for branch in values if branch in others]
        if differences:
            margins[outcome] = float(np.mean(differences)), unlike_random_sets(differences)
    return margins


def _changed_values(rows: list[Record]) -> dict[str, dict[int, float]]:
    """Return each outcome's number in each changed branch that has one."""
    values: dict[str, dict[int, float]] = {}
    for row in as_numbers(rows):
        if row["changed"]:
            values.setdefault(row["outcome"], {})[row["branch"]] = row["value"]
    return values


def unlike_random_sets(differences: Sequence[float]) -> float:
    """Return the two-sided p-value that a set's effect is that of one more randomly drawn set.

    Each of the `differences` is the set's outcome minus that of a different random set. Any two
    sets differ, so it is not enough that their mean isn't zero. It must lie outside the spread of
    the random sets themselves, which is Student's test for one new observation. If that spread is
    zero, only ranks can be compared.
    """
    from scipy import stats

    count = len(differences)
    mean = float(np.mean(differences))
    if count < 2 or mean == 0:
        return math.nan if count < 2 else 1.0
    spread = float(np.std(differences, ddof=1))
    if spread <= 1e-9 * abs(mean):
        return 1 / (count + 1)
    return float(2 * stats.t.sf(abs(mean) / (spread * math.sqrt(1 + 1 / count)), count - 1))
