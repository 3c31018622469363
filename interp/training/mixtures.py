"""The training split of a task whose settings an intervention has changed."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from interp.config import Settings, flattened, merged
from interp.errors import UsageError
from interp.plugins import is_ours
from interp.tasks.base import Task, running
from interp.tasks.checks import check_dataset, checked_batch
from interp.tasks.data import PADDING, Batch, Dataset
from interp.training.cpu_engine import shape_mismatch
from interp.training.plan import Plan


def changed_task(plan: Plan, settings: Settings) -> Task:
    """Return the plan's task with other `settings`. If none differs, that is the same object."""
    task = plan.task
    if fixed := set(settings) & {"name", "seed", *task.files}:
        raise UsageError(
            f"intervention.task.{min(fixed)} can't change within a run. Fork the run instead."
        )
    if not settings:
        return task
    own = task.model_dump(mode="json")
    with running(task):
        changed = type(task).parse(merged(own, settings), "intervention.task")
    changed._plugin = task._plugin
    if changed.model_dump(mode="json") == own:
        return task
    if (own.get("examples") == "fresh") != (getattr(changed, "examples", None) == "fresh"):
        raise UsageError("intervention.task.examples can't switch between fresh and stored data.")
    return changed


def training_split_of(task: Task, plan: Plan) -> Batch:
    """Draw the training split of a changed `task`, without any input that the run holds out."""
    drawn = _drawn(task, plan)
    what = _changes(task, plan)
    if not is_ours(type(task)) and drawn.digest() != _drawn(task, plan).digest():
        raise UsageError(
            f"With {what} the task draws other data each time, so the run could not resume. Draw "
            "only from the `rng` that the task is given."
        )
    split = _in_the_runs_tokens(drawn, plan.data, what)
    spec = plan.spec
    split = checked_batch(
        split, f"With {what}, the data", spec.vocabulary, spec.context, spec.outputs
    )
    if wrong := shape_mismatch(spec, split):
        raise UsageError(f"With {what}, the data has {wrong}.")
    if split.has_several_answers and (spec.kind == "mlp" or spec.attention != "causal"):
        raise UsageError(f"With {what}, the data has several answers, which needs a causal model.")
    kept = split[~_is_held_out(split.inputs, plan.data)]
    if _examples_in(kept) == _examples_in(plan.data.splits["train"]):
        raise UsageError(
            f"{what} can have no effect: apart from held-out inputs, which are never trained on, "
            "it gives the training examples that the run already has."
        )
    kept = _with_group_shares_of(split, kept)
    if 2 * len(kept) < len(split):
        raise UsageError(
            f"With {what}, only {len(kept):,} of the {len(split):,} training examples are left "
            "once held-out inputs are removed. Lower task.held_out, or change the setting less."
        )
    return kept


def _with_group_shares_of(drawn: Batch, kept: Batch) -> Batch:
    """Thin `kept` until its groups have the shares that they had in `drawn`.

    Held-out inputs may fall unevenly on the groups, and removing them would change the mixture.
    """
    if drawn.groups is None or kept.groups is None:
        return kept
    groups, wanted = drawn.groups.unique(return_counts=True)
    members = [kept.groups.eq(group).nonzero()[:, 0] for group in groups]
    scale = min(len(rows) / count for rows, count in zip(members, wanted.tolist(), strict=True))
    chosen = [rows[: round(scale * n)] for rows, n in zip(members, wanted.tolist(), strict=True)]
    return kept[torch.cat(chosen).sort().values]


def _drawn(task: Task, plan: Plan) -> Dataset:
    with running(task):
        data = task.build(plan.rng("task"))
        check_dataset(data)
    return data


def _changes(task: Task, plan: Plan) -> str:
    """The settings in which `task` differs from the plan's, as the user would write them."""
    before = flattened(plan.task.model_dump(mode="json"))
    after = flattened(task.model_dump(mode="json"))
    changed = (key for key in after if after[key] != before.get(key))
    return ", ".join(f"intervention.task.{key}={after[key]}" for key in changed)


def _in_the_runs_tokens(drawn: Dataset, data: Dataset, what: str) -> Batch:
    """Return the drawn training split, with the run's own read-out token in place of its own."""
    split = drawn.splits["train"]
    if drawn.groups != data.groups or drawn.is_regression != data.is_regression:
        raise UsageError(f"With {what}, the task has other groups or another kind of answer.")
    if drawn.vocabulary == data.vocabulary:
        return split
    if drawn.vocabulary > data.vocabulary or None in (drawn.readout_token, data.readout_token):
        raise UsageError(
            f"With {what}, the task has {drawn.vocabulary} tokens, and the run has "
            f"{data.vocabulary}. Begin the run with the larger task."
        )
    is_readout = split.inputs.eq(drawn.readout_token or 0)
    return replace(split, inputs=split.inputs.masked_fill(is_readout, data.readout_token or 0))


def _is_held_out(inputs: Tensor, data: Dataset) -> Tensor:
    """Mark the inputs that are in a held-out split or a pair.

    Reorderings of those marked `unseen` count too, since `unseen_accuracy` promises that none of
    their reorderings was trained on.
    """
    splits = [batch for name, batch in data.splits.items() if name != "train"]
    held = [batch.inputs for batch in splits]
    held += [side for pairs in data.pairs.values() for side in (pairs.clean, pairs.corrupt)]
    exact = {key for rows in held for key in _keys(rows)}
    unseen = [
        one.inputs[one.features["unseen"].bool()] for one in splits if "unseen" in one.features
    ]
    in_any_order = {key for rows in unseen for key in _keys(rows.sort(1).values)}
    both = zip(_keys(inputs), _keys(inputs.sort(1).values), strict=True)
    return torch.tensor([key in exact or ordered in in_any_order for key, ordered in both])


def _keys(inputs: Tensor) -> list[bytes]:
    """Return bytes for each input, which are equal for the same input however it is padded."""
    if inputs.is_floating_point():
        return [row.tobytes() for row in inputs.float().numpy()]
    return [row[row != PADDING].tobytes() for row in inputs.long().numpy()]


def _examples_in(split: Batch) -> list[tuple[bytes, bytes, float]]:
    """The split's inputs, answers and weights in the loss, in an order that is not the split's."""
    weights = [1.0] * len(split) if split.weights is None else split.weights.tolist()
    return sorted(zip(_keys(split.inputs), _keys(split.usable_targets), weights, strict=True))
