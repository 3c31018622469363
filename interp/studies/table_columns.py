"""What the columns of a study's tables mean.

These tables have no row dataclass, since their columns depend on the task and on the measures that
the study asked for.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from interp.runs import events
from interp.statistics.leader_names import LEADS
from interp.studies.axes import SECTIONS
from interp.text.column import Column

_FULL_ACCURACY = "100% held-out accuracy"
_WITH_A_SHORTCUT = (
    "If the task has a shortcut, that means 100% where the shortcut is wrong, and at least 80% "
    "where it is right."
)
_WHERE_WRONG = "If the task has a shortcut, that is on examples where the shortcut is wrong."
_LEADER = "The candidate algorithm that best explains the model's predictions at the last step"

RUN_COLUMNS = {
    "status": Column("Whether the run is `complete`, has `failed`, or is still `pending`."),
    "error": Column("Why the run failed."),
    "unmeasured": Column("Why some of the study's measures have no value for this run."),
    "unmeasured_times": Column("The events that are blank because they were not measured."),
    "last_answer_only": Column(
        "Whether the run logged accuracy on each example's last answer only."
    ),
    "ever": Column(f"Whether the run reaches {_FULL_ACCURACY} at any step. {_WITH_A_SHORTCUT}"),
    "final": Column(f"Whether the run has {_FULL_ACCURACY} at its last step."),
    "budget": Column("The last step that the run trained to."),
    "planned": Column("The number of steps that the run was planned to train for, or --budget."),
    "memorisation_step": Column("The first step at which training accuracy is at least 99%."),
    "saturation_step": Column(
        "The first step at which the model relies on the shortcut: held-out accuracy is at least "
        "99% where the shortcut is right, and at most 20% where it is wrong."
    ),
    "onset_step": Column(
        f"The first step at which held-out accuracy is at least 90%. {_WHERE_WRONG}", main=True
    ),
    "confirmation_step": Column(
        "The first step from which held-out accuracy is at least 95% for five evaluations in a row."
    ),
    "generalisation_step": Column("The first step at which held-out accuracy is 100%."),
    "confirmation_budget": Column(
        "The last step up to which we can tell whether five evaluations in a row at 95% had begun."
    ),
    "best_accuracy": Column(f"The highest held-out accuracy at any step. {_WHERE_WRONG}"),
    "integral": Column("The held-out accuracy, averaged over all the planned training steps."),
    "drawdown": Column(
        "The largest fall in held-out accuracy below an earlier peak, from `confirmation_step` on."
    ),
    "leader": Column(f"{_LEADER}, or `none` if no algorithm clearly does."),
    "lead_step": Column("The step from which the run's final `leader` has led without a break."),
    "weight_norm": Column("The L2 norm of all the weights at the last step."),
}
"""The columns of `milestones` and `per_seed`, which have a row for each run."""

_EXPLAINED = "of the avoidable held-out loss"
_RUN_COLUMNS_OF_LOSS = {
    "ever": Column(f"Whether the run has removed 99% {_EXPLAINED} at any step."),
    "final": Column(f"Whether the run has removed 99% {_EXPLAINED} at its last step."),
    "onset_step": Column(f"The first step by which the run removed 90% {_EXPLAINED}.", main=True),
    "confirmation_step": Column(
        f"The first step from which 95% {_EXPLAINED} stays removed for five evaluations in a row."
    ),
    "generalisation_step": Column(f"The first step by which the run removed 99% {_EXPLAINED}."),
    "best_explained": Column(f"The highest share {_EXPLAINED} that was removed at any step."),
    "integral": Column(f"The share {_EXPLAINED} that is removed, averaged over the planned steps."),
    "drawdown": Column(
        f"The largest fall in the share {_EXPLAINED} that is removed, from `confirmation_step` on."
    ),
}
"""The columns that mean something else if a task's answers are uncertain."""

_LOGGED = {
    "loss": "The loss at the last step, on {}.",
    "accuracy": "The accuracy at the last step, on {}.",
    "token_accuracy": "The share of answer tokens that are right at the last step, on {}.",
    "unseen_accuracy": "The last accuracy on {}, leaving out any input that has the same tokens as "
    "a training input in another order.",
    "balanced_accuracy": "The mean of two last accuracies on {}: where the right answer is the "
    "commonest one, and where it is any other.",
    "excess_loss": "The last loss on {}, minus the lowest loss that any model can have.",
    "explained": "How far the last loss on {} has fallen, from that of a model that ignores its "
    "input (0) to the lowest possible (1).",
    "prompted_accuracy": "The last accuracy of the final answer on {}, with teacher forcing.",
    "answer_accuracy": "The last accuracy of the final answer on {}, after the model has written "
    "its own chain of thought.",
    "in_class": "The share of the last predictions on {} that are in the right conjugacy class.",
}
"""What the metrics that are logged for each split mean. The split goes into the braces."""
_TRACE = "The trace of the training loss's Hessian"
_OF_PATTERNS = {
    r"early_accuracy": "The held-out accuracy, averaged over the first quarter of training.",
    r"early_explained": f"The share {_EXPLAINED} removed, averaged over training's first quarter.",
    r"donor_heads_kept": "The share of heads whose OV circuit ends with a cosine over 0.5 with the "
    "donor's.",
    r"donor_key_share": "The share of the embedding's squared norm in the irreps its donor used.",
    r"donor_key_chance": "The `donor_key_share` that a random embedding would have.",
    r"first_robust_step": "The first checkpoint at which some head carries the task's true rule.",
    r"robust_share": "The share of heads that carry the task's true rule at the last step.",
    r"(previous|duplicate|prefix)_step": "The first checkpoint at which a head has the role `{}`.",
    r"(previous|duplicate|prefix)_score": "The best head's last score for the role `{}`.",
    r"(previous|duplicate|prefix)_head": "The head that best plays the role `{}` at the last step.",
    r"gradient_(cosine|ratio|weighted_ratio)": "The `{}` that `interp conflict` gives for all the "
    "weights, at the step when the model first relies on the shortcut.",
    r"(qk|ov)_rho_(.*)": "The mean absolute rank correlation of the heads' `{}` circuits with the "
    "token feature `{}`, at the step when the model first relies on the shortcut.",
    r"(qk|ov)_displacement": "How far the heads' `{}` circuits changed from step 0 until the model "
    "relied on the shortcut, as 1 minus their rank correlation.",
    r"(full|partial|too_short)": "Whether `interp grok` gives the run the verdict {}.",
    r"alpha0_step": "The step at which the training curve converged.",
    r"alpha1_step": "The step at which the held-out curve completed its late rise.",
    r"intensity": "The height of the held-out curve's late rise, on a scale from 0 to 1.",
    r"early_stop_lost": "The held-out accuracy that early stopping would have cost.",
    r"trace": f"{_TRACE} at the last step. A larger trace means a sharper minimum.",
    r"trace_error": "The standard error of `trace`.",
    r"squared_norm": "The squared L2 norm of all the parameters at the last step.",
    r"llc": "The local learning coefficient at the last step.",
    r"generalisation_gap": "The test loss minus the training loss, at the last step.",
    r"(paper_bound|certificate|kl|bounded_\w+_loss)": "The `{}` that `interp bound` gives at the "
    "last step.",
    r"key_irreps": "The number of irreps that the model's logits rely on.",
    r"key_share": "The share of the unembedding's squared norm in the irreps that the model uses.",
    r"built_(.*)": "The `{}` of a transformer that is constructed for the run's Boolean function.",
    r"rough_(.*)": "The `{}` of a constructed transformer whose attention logit is the paper's.",
    r"total_variation": "The total variation distance between the subclasses' shares in the "
    "training data and in the test data.",
    r"shift_kl": "The KL divergence between the subclasses' shares in the training and test data.",
    rf"(.*){LEADS}": "Whether `{}` is the algorithm that best explains the model at the last step.",
    r"(.*)_lead_step": "The first step at which the algorithm `{}` best explained the model.",
    r"(.*)_weight": "The weight of `{}` in the mixture of algorithms that fits the last step best.",
}
"""What the columns of the presets and of rival algorithms mean, by a pattern for their names."""


def are_scored_by_loss(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether runs' rows are all of tasks with uncertain answers, and so have no accuracy."""
    columns = {column for row in rows for column in row}
    return "best_explained" in columns and "best_accuracy" not in columns


def run_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    """Define the columns of runs' rows: by loss if answers are uncertain, or else by accuracy."""
    splits = events.splits(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    meanings = {name: _of_pattern(name) or _of_logged(name, splits) for name in names}
    found = {name: Column(meaning) for name, meaning in meanings.items() if meaning}
    return found | RUN_COLUMNS | (_RUN_COLUMNS_OF_LOSS if are_scored_by_loss(rows) else {})


def _of_pattern(name: str) -> str | None:
    matches = ((re.fullmatch(pattern, name), text) for pattern, text in _OF_PATTERNS.items())
    return next((text.format(*found.groups()) for found, text in matches if found), None)


def _of_logged(name: str, splits: Sequence[str]) -> str | None:
    """Define a column such as `test_loss`, which holds a split's last logged metric."""
    split = max((one for one in splits if name.startswith(f"{one}_")), key=len, default=None)
    if split is None:
        return None
    metric = name.removeprefix(f"{split}_")
    examples = events.SHORTCUT_SPLITS.get(split, f"the {split} split")
    if metric in _LOGGED:
        return _LOGGED[metric].format(examples)
    return f"The last value of the task's own metric `{metric}`, on {examples}."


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

_SUMMARY_COLUMNS = {
    "seeds": Column("The number of seeds with these settings whose runs have finished or failed."),
    "failed": Column(
        "How many of the seeds diverged, or met an error in the task.", out_of="seeds"
    ),
    "leader": Column(
        f"{_LEADER}, in more seeds than any other does. Seeds that follow no algorithm clearly "
        "count as `none`."
    ),
    "leader_seeds": Column("How many of the seeds end with that `leader`.", out_of="seeds"),
}


def summary_columns(kinds: Mapping[str, str], of_runs: Mapping[str, Column]) -> dict[str, Column]:
    """Define the columns of `summarise`, given each figure's kind and its meaning in one run."""
    columns = {}
    for name, kind in kinds.items():
        meaning = of_runs.get(name, Column()).meaning or f"The figure `{name}` of one run."
        columns[name] = Column(_over_seeds(meaning, kind), main=name in ("ever", "onset_step"))
        columns |= {
            f"{name}_sd": Column(f"The standard deviation of `{name}` over seeds."),
            f"{name}_median": Column(f"The median of `{name}` over seeds."),
            f"{name}_seeds": Column(f"How many seeds have a value for `{name}`.", out_of="seeds"),
            f"{name}_rate": Column(f"The share of seeds for which `{name}` is true."),
            f"{name}_of": Column(f"The number of seeds in which `{name}` could be judged."),
        }
        columns |= interval_columns(name) | interval_columns(f"{name}_median")
    return columns | _SUMMARY_COLUMNS


def _over_seeds(meaning: str, kind: str) -> str:
    """Turn a figure's definition for one run into that of its summary over seeds."""
    if kind == "rate" and meaning.startswith("Whether "):
        return f"The number of seeds in which {meaning.removeprefix('Whether ')}"
    summary = {"rate": "number of seeds for which it is true", "time": "median over seeds"}
    return f"{meaning} The table gives the {summary.get(kind, 'mean over seeds')}."


def interval_columns(name: str, prefix: str | None = None) -> dict[str, Column]:
    """Define the two ends of a figure's interval. Their names begin with `prefix`, or its own."""
    prefix = f"{name}_" if prefix is None else prefix
    return {
        f"{prefix}low": Column(f"The lower end of the 95% interval of `{name}`."),
        f"{prefix}high": Column(f"The upper end of the 95% interval of `{name}`."),
    }


COMPARISON_COLUMNS = {
    "against": Column("The baseline that this row's settings are compared with."),
    "measure": Column("The figure that is compared. `interp summarise --per-seed` defines it."),
    "pairs": Column(
        "The number of seeds that were run both with these settings and the baseline's."
    ),
    "difference": Column(
        "This row minus the baseline. For a yes-or-no figure it is the difference in the share of "
        "seeds. For any other figure it is the median of the seeds' differences.",
        main=True,
    ),
    **interval_columns("difference", prefix=""),
    "speedup": Column(
        "How many times sooner the event comes than in the baseline, as the median over seeds of "
        "the baseline's step divided by this row's."
    ),
    **interval_columns("speedup"),
    "speedup_is": Column(
        "Whether `speedup` is `measured` exactly, or is only a bound because some seeds never "
        "reached the event."
    ),
    "test": Column("The statistical test that gives `p`."),
    "p": Column("The p-value for the hypothesis that this row and the baseline don't differ."),
    "p_holm": Column("The p-value after Holm's correction over all comparisons of this measure."),
}
"""The columns of `compare`, which has a row for each cell, baseline and measure."""
