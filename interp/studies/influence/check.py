"""Checks the examples' scores by retraining without some of them, as branches of the run."""

from __future__ import annotations

import math
from collections.abc import Mapping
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
from interp.studies.branches.request import is_full_batch
from interp.studies.branches.tables import outcome_rows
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
    """The examples that were left out: those with the `top` or `bottom` scores, a `random` set, or
    a random set that is `matched` to the top's mix of groups."""
    examples: int
    """The number of examples that were left out."""
    outcome: str
    """The figure that is asked of each branch."""
    branches: int
    """The number of branches that have this outcome. Each has a control with the same batches."""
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
    """The p-value that dropping the set does nothing, from flipping the differences' signs."""
    predicted: float | None = optional()
    """The difference that the scores predict, if nothing else in training were to change."""
    over_random: Annotated[float, Column(spare=True)] = math.nan
    """The mean paired difference between dropping this set and dropping the random set."""
    over_random_p: Annotated[float, Column(spare=True)] = math.nan
    """The p-value of `over random`."""
    over_matched: Annotated[float | None, Column(spare=True)] = optional()
    """The mean paired difference between dropping the top and dropping the matched set."""
    over_matched_p: Annotated[float | None, Column(spare=True)] = optional()
    """The p-value of `over matched`."""


def sets_to_drop(found: Attribution, members: Tensor, size: int, seed: int) -> dict[str, list[int]]:
    """Choose `size` examples for each set, among those that were trained on.

    `members` has each training example's group. The matched set takes as many examples from each
    group as the top does, and shares with the top only what a group's other examples can't supply.
    There is no matched set if all the examples are of one group.
    """
    ranked = ranked_examples(found)
    rng = np.random.default_rng(seed)

    def shuffled(indices: Tensor) -> Tensor:
        # Sorting first makes the draw the same for any ranking of the same examples.
        return indices.sort().values[torch.from_numpy(rng.permutation(len(indices)))]

    top = ranked[:size]
    sets = {"top": top, "bottom": ranked[-size:], "random": shuffled(ranked)[:size]}
    if len(members[ranked].unique()) > 1:
        candidates = torch.cat([shuffled(ranked[size:]), shuffled(top)])
        groups, counts = members[top].unique(return_counts=True)
        of_each_group = [
            candidates[members[candidates] == group][:count]
            for group, count in zip(groups, counts, strict=True)
        ]
        sets["matched"] = torch.cat(of_each_group)
    return {name: sorted(indices.tolist()) for name, indices in sets.items()}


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
        self._arguments |= {"branches": request.branches, "vary": self.vary, **running}
        branch(run, **self._arguments, change={"drop": [0]}, dry_run=True)

    def compare(
        self, sets: Mapping[str, list[int]], found: Attribution
    ) -> tuple[list[CheckRow], list[Result]]:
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
            predicted = -found.sign * float(found.by_example[indices].sum())
            baselines = {"top": ("random", "matched"), "random": ()}.get(name, ("random",))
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
                        examples=len(indices),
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
    """Compare the changed branches of two sets. Return each outcome's mean difference and its p."""
    as_controls = [row | {"changed": False} for row in other if row["changed"]]
    compared = outcome_rows([row for row in own if row["changed"]] + as_controls, [])
    return {
        row["outcome"]: (
            row["mean_difference" if "mean_difference" in row else "difference"],
            row["p"],
        )
        for row in compared
    }
