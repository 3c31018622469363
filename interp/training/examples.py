"""Which examples a step trains on, also while an intervention changes the task or drops some."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from interp.config import Settings
from interp.errors import UsageError
from interp.tasks.base import Task, running
from interp.tasks.checks import checked_batch
from interp.tasks.data import Batch
from interp.training import schedule
from interp.training.interventions import in_group
from interp.training.mixtures import changed_task, training_split_of
from interp.training.plan import Plan

_FRESH = 1
"""The random sub-stream from which each step's fresh examples are drawn."""
_REPLACEMENTS = 2
"""The random sub-stream that chooses the examples which take the place of dropped ones."""
_MOST_DRAWS = 100
"""How often a fresh batch is drawn again, if all of its examples are dropped."""


@dataclass(frozen=True)
class TrainingExamples:
    """The source of a run's batches, for as long as the same interventions hold."""

    stored: Batch
    """The examples that `indices_at` chooses among."""
    indices_at: Callable[[int], Tensor]
    fresh_at: Callable[[int], Batch] | None
    """Draws a step's new examples. A run that has this uses neither of the other two."""


def training_examples(
    plan: Plan, task_settings: Settings, groups: Sequence[int] = (), indices: Sequence[int] = ()
) -> TrainingExamples:
    """Return the examples of a run whose task has other `task_settings`, without the dropped ones.

    `groups` and `indices` say which examples are dropped.
    """
    task = changed_task(plan, task_settings)
    stored = plan.data.splits["train"]
    if (fresh_at := fresh_batches(plan, task, groups)) is None and task is not plan.task:
        stored = training_split_of(task, plan)
    indices_at = schedule.examples_by_step(len(stored), plan.train, partial(plan.rng, "train"))
    if fresh_at is None and (groups or indices):
        is_dropped = _in_any(stored, groups)
        is_dropped[list(indices)] = True
        indices_at = _without(is_dropped, indices_at, plan)
    return TrainingExamples(stored, indices_at, fresh_at)


def fresh_batches(
    plan: Plan, task: Task, dropped_groups: Sequence[int] = ()
) -> Callable[[int], Batch] | None:
    """Return a function from a step to its new examples, or None if the run uses a stored split."""
    with running(task):
        draw = task.fresh_batches(plan.data)
    if draw is None:
        return None
    sizes = plan.spec.vocabulary, plan.spec.context, plan.spec.outputs

    def batch_of(step: int) -> Batch:
        rng = plan.rng(plan.train.fresh_seed, _FRESH, step)
        for _ in range(_MOST_DRAWS):
            with running(task):
                drawn = draw(rng, plan.train.batch or 1)
                drawn = checked_batch(drawn, f"The fresh batch of step {step}", *sizes)
            if not dropped_groups:
                return drawn
            if len(kept := drawn[~_in_any(drawn, dropped_groups)]):
                return kept
        raise UsageError("intervention.drop leaves none of the task's fresh examples to train on.")

    return batch_of


def check_examples(plan: Plan) -> None:
    """Refuse, before training, an intervention whose changed or dropped examples can't be had."""
    changes = [change for change in plan.interventions if change.task or change.drop]
    for change in changes:
        groups = [plan.data.groups.index(change.drop)] if isinstance(change.drop, str) else []
        indices = change.drop if isinstance(change.drop, tuple) else ()
        if indices:
            _check_indices(plan, indices)
            if any(other.task and change.may_overlap(other) for other in changes):
                raise UsageError(
                    "intervention.drop counts examples in the stored training split, which "
                    "intervention.task replaces. Give the two windows that don't overlap."
                )
        examples = training_examples(plan, change.task, groups, indices)
        if examples.fresh_at:
            examples.fresh_at(0)


def _check_indices(plan: Plan, indices: tuple[int, ...]) -> None:
    if plan.data.facts.get("fresh"):
        raise UsageError("Fresh examples never recur, so intervention.drop can name only a group.")
    if max(indices) >= (count := len(plan.data.splits["train"])):
        raise UsageError(
            f"intervention.drop names example {max(indices):,}, but the training examples are 0 "
            f"to {count - 1:,}."
        )


def _in_any(examples: Batch, groups: Sequence[int]) -> Tensor:
    members = torch.zeros(len(examples), dtype=torch.bool)
    for group in groups:
        members |= in_group(examples, group)
    return members


def _without(
    is_dropped: Tensor, indices_at: Callable[[int], Tensor], plan: Plan
) -> Callable[[int], Tensor]:
    """Return the same batches, with a random kept example in the place of each dropped one.

    Batches so keep their size, and stay paired with those of a run that drops nothing.
    """
    kept = (~is_dropped).nonzero()[:, 0]
    if not len(kept):
        raise UsageError("intervention.drop leaves no example to train on.")
    if (plan.train.batch or len(is_dropped)) >= len(is_dropped):
        return lambda step: kept

    def batch(step: int) -> Tensor:
        chosen = indices_at(step)
        picks = plan.rng("train", _REPLACEMENTS, step, 1).integers(len(kept), size=len(chosen))
        return torch.where(is_dropped[chosen], kept[torch.from_numpy(picks)], chosen)

    return batch
