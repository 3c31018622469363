"""What the columns of a study's tables mean.

These tables have no row dataclass, since their columns depend on the task and on the measures that
the study asked for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from interp.runs.events import SCORE_COLUMNS
from interp.studies.axes import SECTIONS
from interp.text.column import Column

_FULL_ACCURACY = "100% held-out accuracy"
_WITH_A_SHORTCUT = (
    "On a task with a shortcut, that means 100% adversarial accuracy with at least 80% consistent "
    "accuracy."
)
_ONSET = "first step at 90% held-out accuracy"

RUN_COLUMNS = {
    "ever": Column(f"Whether the run reaches {_FULL_ACCURACY} at any step. {_WITH_A_SHORTCUT}"),
    "final": Column(f"Whether the run has {_FULL_ACCURACY} at its last step."),
    "budget": Column("The run's last step."),
    "planned": Column("The number of steps that `integral` covers."),
    "memorisation_step": Column("The first step at 99% training accuracy."),
    "saturation_step": Column(
        "The first step at which the model follows the shortcut: 99% consistent accuracy, and at "
        "most 20% adversarial."
    ),
    "onset_step": Column(f"The {_ONSET}.", main=True),
    "confirmation_step": Column(
        "The first of five evaluations in a row at 95% held-out accuracy or more."
    ),
    "generalisation_step": Column(f"The first step at {_FULL_ACCURACY}."),
    "confirmation_budget": Column("The last step at which confirmation could have been seen."),
    "best_accuracy": Column("The highest held-out accuracy at any step."),
    "integral": Column("The mean held-out accuracy over the planned steps."),
    "drawdown": Column("The largest fall of held-out accuracy from its peak, after confirmation."),
    "leader": Column("The algorithm that leads the mixture at the last step."),
    "lead_step": Column("The step from which that algorithm has led without a break."),
}
"""The columns of `milestones` and `per_seed`, which have a row for each run."""

_ONSET_OF_LOSS = "first step at which the held-out `explained` reaches 0.9"
_LOSS_COLUMNS = {
    "test_excess_loss": SCORE_COLUMNS["excess_loss"],
    "test_explained": SCORE_COLUMNS["explained"],
}
_RUN_COLUMNS_OF_LOSS = _LOSS_COLUMNS | {
    "ever": Column("Whether the run explains 99% of the held-out loss at any step."),
    "final": Column("Whether the run explains 99% of the held-out loss at its last step."),
    "onset_step": Column(f"The {_ONSET_OF_LOSS}.", main=True),
    "confirmation_step": Column("The first of five evaluations in a row with 95% explained."),
    "generalisation_step": Column("The first step with 99% explained."),
    "best_explained": Column("The highest share of the held-out loss explained at any step."),
    "integral": Column("The mean share of the held-out loss explained, over the planned steps."),
    "drawdown": Column("The largest fall of that share from its peak, after confirmation."),
}


def are_scored_by_loss(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether runs' rows are all of tasks with uncertain answers, and so have no accuracy."""
    columns = {column for row in rows for column in row}
    return "best_explained" in columns and "best_accuracy" not in columns


def run_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    """Define the columns of runs' rows: by loss if answers are uncertain, or else by accuracy."""
    return RUN_COLUMNS | (_RUN_COLUMNS_OF_LOSS if are_scored_by_loss(rows) else {})


RESERVED_COLUMNS = (
    *("arm", *SECTIONS),
    *("seed", "seeds", "status", "failed", "error", "run", "step"),
    *("unmeasured", "unmeasured_times", "measured", "measures", "revision", "last_answer_only"),
)
"""The names that a study's tables and saved rows use for something other than figures."""
SUMMARY_ENDINGS = (
    *("_low", "_high", "_sd", "_seeds", "_rate", "_of"),
    *("_median", "_median_low", "_median_high"),
)
"""What `summarise` appends to a figure's name, for the columns of its statistics."""

SUMMARY_COLUMNS = {
    "seeds": Column("The number of the cell's runs that have finished or failed."),
    "failed": Column("The number of the cell's runs that failed."),
    "ever": Column(
        f"How many seeds reach {_FULL_ACCURACY} at any step, with the 95% interval of that rate. "
        + _WITH_A_SHORTCUT,
        main=True,
    ),
    "final": Column(f"How many seeds have {_FULL_ACCURACY} at their last step."),
    "onset_step": Column(f"The median over seeds of the {_ONSET}.", main=True),
    "leader": Column("The algorithm that most seeds end with, or `none` if most follow none."),
    "leader_seeds": Column("The number of seeds that end with that leader."),
    "lead_step": Column("The median step from which a seed's last leader has led without a break."),
}
"""The columns of `summarise`, which has a row for each cell."""
SUMMARY_COLUMNS_OF_LOSS = _LOSS_COLUMNS | {
    "ever": Column("How many seeds explain 99% of the held-out loss at any step."),
    "final": Column("How many seeds explain 99% of the held-out loss at their last step."),
    "onset_step": Column(f"The median over seeds of the {_ONSET_OF_LOSS}.", main=True),
}
"""The columns of `summarise` that mean something else if a task's answers are uncertain."""

COMPARISON_COLUMNS = {
    "against": Column("The setting in which the baseline differs from this cell."),
    "measure": Column("The figure that is compared."),
    "pairs": Column("The number of seeds that both this cell and its baseline have."),
    "difference": Column(
        "For a count, this cell's rate minus its baseline's. For a number or a time, the median "
        "over seeds of this cell's value minus the baseline's.",
        main=True,
    ),
    "speedup": Column(
        "The median over seeds of the baseline's time divided by this cell's; over 1 means sooner."
    ),
    "speedup_is": Column("Whether `speedup` is exact or only a bound, as when seeds never arrive."),
    "test": Column("The statistical test that gives `p`."),
    "p": Column("The p-value of the difference."),
    "p_holm": Column("The p-value after Holm's correction over all comparisons of this measure."),
}
"""The columns of `compare`, which has a row for each cell, baseline and measure."""
