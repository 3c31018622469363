"""Which examples a step trains on, also while an intervention changes the task or drops some."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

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
"""The random sub-stream from which fresh examples are drawn."""
_REPLACEMENTS = 2
"""The random sub-stream that chooses the examples which take the place of dropped ones."""
_MOST_DRAWS = 100
"""How often a fresh batch is drawn again, if all of its examples are dropped."""
_TOKENS_IN_BULK = 2**16
"""About how many tokens a task's batch methods draw at once. Stored runs' data depends on this."""

ExamplesAt = Callable[[int], tuple[Batch, Tensor]]
"""A function from a step to some examples, and the indices of those that the step trains on.

Consecutive steps mostly get the same `Batch` object, so that an engine need not load it again.
"""


def training_examples(
    plan: Plan, task_settings: Settings, groups: Sequence[int] = (), indices: Sequence[int] = ()
) -> ExamplesAt:
    """Return the examples of a run whose task has other `task_settings`, without the dropped ones.

    `groups` and `indices` say which examples are dropped.
    """
    task = changed_task(plan, task_settings)
    if fresh_at := fresh_examples(plan, task, groups):
        return fresh_at
    stored = plan.data.splits["train"] if task is plan.task else training_split_of(task, plan)
    indices_at = schedule.examples_by_step(len(stored), plan.train, partial(plan.rng, "train"))
    if groups or indices:
        is_dropped = _in_any(stored, groups)
        is_dropped[list(indices)] = True
        indices_at = _without(is_dropped, indices_at, plan)
    return lambda step: (stored, indices_at(step))


def fresh_examples(plan: Plan, task: Task, dropped_groups: Sequence[int] = ()) -> ExamplesAt | None:
    """Return each step's new examples, or None if the run uses a stored split.

    A task with batch methods draws the examples of many steps at once, as one block. Any other
    draws a block for each step. A block depends only on the seed and on its own number.
    """
    with running(task):
        in_bulk = task._fresh_in_bulk(plan.data) if plan.train.fresh_draws == "auto" else None
        draw = in_bulk or task.fresh_batches(plan.data)
    if draw is None:
        return None
    size = plan.train.batch or 1
    steps_at_once = max(1, _TOKENS_IN_BULK // (size * plan.data.context)) if in_bulk else 1
    sizes = plan.spec.vocabulary, plan.spec.context, plan.spec.outputs

    @lru_cache(maxsize=1)
    def block(number: int) -> Callable[[int], tuple[Batch, Sequence[Tensor]]]:
        """Return a function that draws the block, to be called with the attempts 0, 1 and so on."""
        rng = plan.rng(plan.train.fresh_seed, _FRESH, number)
        what = f"The fresh batch of step {number * steps_at_once}"

        @cache
        def attempt(_: int) -> tuple[Batch, Sequence[Tensor]]:
            with running(task):
                drawn = checked_batch(draw(rng, steps_at_once * size), what, *sizes)
            by_step = torch.arange(len(drawn)).view(steps_at_once, -1)
            if not dropped_groups:
                return drawn, by_step.unbind()
            is_kept = ~_in_any(drawn, dropped_groups).view_as(by_step)
            return drawn, by_step[is_kept].split(is_kept.sum(1).tolist())

        return attempt

    def examples_at(step: int) -> tuple[Batch, Tensor]:
        number, index = divmod(step, steps_at_once)
        for drawn, by_step in map(block(number), range(_MOST_DRAWS)):
            if by_step[index].numel():
                return drawn, by_step[index]
        raise UsageError("intervention.drop leaves none of the task's fresh examples to train on.")

    return examples_at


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
        training_examples(plan, change.task, groups, indices)(0)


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
