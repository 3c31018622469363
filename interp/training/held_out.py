"""Removing what a parent or donor trained on from a new run's held-out splits and pairs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from interp.errors import UsageError
from interp.runs.run import Run
from interp.tasks.data import PADDING, Batch, Dataset

KeyFunction = Callable[[Tensor], list[bytes]]
"""A function that gives each input a key, which is equal for inputs that are the same example."""


def without_parents_inputs(data: Dataset, parent: Run) -> Dataset:
    """Return a fork's `data` without the held-out inputs that its parent may have trained on.

    A parent's `train` split doesn't list all that it saw if it drew fresh data, was itself a fork,
    changed its task in an intervention, or was trained elsewhere. In that case only its own
    held-out inputs are known to be unseen.
    """
    theirs = parent.dataset
    if theirs is None or has_same_held_out(data, theirs):
        return data
    own_keys, their_keys = _comparable_keys(data, theirs)
    listed = {name: set(their_keys(batch.inputs)) for name, batch in theirs.splits.items()}
    is_whole_list = "train" in listed and not theirs.facts.get("fresh")
    is_whole_list &= "fork" not in parent.lineage and not _changed_its_task(parent)
    trained = listed.pop("train", set())
    known_unseen = None if is_whole_list else {key for keys in listed.values() for key in keys}
    return _without_trained(data, own_keys, trained, known_unseen, parent)


def without_donors_examples(data: Dataset, donor: Run) -> Dataset:
    """Return a recipient's `data` without the held-out examples that its donor trained on.

    Nothing is removed if the donor learned a different task, which shows as a different answer to
    an input that both have.
    """
    theirs = donor.dataset
    if theirs is None or "train" not in theirs.splits or has_same_held_out(data, theirs):
        return data
    own_keys, their_keys = _comparable_keys(data, theirs)
    train = theirs.splits["train"]
    taught = dict(zip(their_keys(train.inputs), train.answers.tolist(), strict=True))
    for batch in data.splits.values():
        examples = zip(own_keys(batch.inputs), batch.answers.tolist(), strict=True)
        if any(taught.get(key, answer) != answer for key, answer in examples):
            return data
    known_unseen = None
    if _changed_its_task(donor):
        held_out = (batch for name, batch in theirs.splits.items() if name != "train")
        known_unseen = {key for batch in held_out for key in their_keys(batch.inputs)}
    return _without_trained(data, own_keys, set(taught), known_unseen, donor)


def _changed_its_task(run: Run) -> bool:
    """Whether an intervention gave the run training examples that its stored data doesn't list."""
    return any(change.get("task") for change in run.config.get("intervention", []))


def _without_trained(
    data: Dataset,
    keys_of: KeyFunction,
    trained: set[bytes],
    known_unseen: set[bytes] | None,
    source: Run,
) -> Dataset:
    """Remove the inputs in `trained` from the held-out splits and the pairs.

    If `known_unseen` is given, held-out inputs that are not in it are removed too. `UsageError` is
    raised if a split would lose more than half of its examples.
    """

    def is_untrained(inputs: Tensor, among: set[bytes] | None) -> Tensor:
        keys = keys_of(inputs)
        return torch.tensor([k not in trained and (among is None or k in among) for k in keys])

    splits = dict(data.splits)
    for name in (name for name in splits if name != "train"):
        kept = is_untrained(splits[name].inputs, known_unseen)
        if 2 * kept.sum() < len(kept):
            raise UsageError(
                f"{source.name} may have trained on {int((~kept).sum()):,} of the {len(kept):,} "
                f"inputs of the split {name!r}, so that split would not be held out. Keep the task "
                f"settings of {source.name}, with task.seed={source.seeds['task']}."
            )
        splits[name] = splits[name][kept]
    pairs = {}
    for kind, rows in data.pairs.items():
        kept = is_untrained(rows.clean, known_unseen) & is_untrained(rows.corrupt, None)
        if kept.any():
            pairs[kind] = rows[kept]
    return replace(data, splits=splits, pairs=pairs)


def has_same_held_out(data: Dataset, other: Dataset | None) -> bool:
    """Return whether both datasets have the same held-out examples, and so comparable metrics."""

    def held_out(dataset: Dataset) -> dict[str, str]:
        return {
            name: Batch(batch.inputs, batch.usable_targets, batch.positions).digest()
            for name, batch in dataset.splits.items()
            if name != "train"
        }

    return other is not None and held_out(data) == held_out(other)


def _comparable_keys(first: Dataset, second: Dataset) -> tuple[KeyFunction, KeyFunction]:
    """Return a key function for each dataset, such that the same example gets the same key.

    Settings can change how an example is written, as in `a b =` and `a b a`. So keys leave out
    padding and the read-out token. If each dataset has inputs of one length, keys also stop at the
    shorter of the two lengths.
    """

    def contents(inputs: Tensor, data: Dataset) -> list[Tensor]:
        if data.has_vectors:
            return list(inputs.float())
        is_content = (inputs != PADDING) & (inputs != data.readout_token)
        return list(inputs.long()[is_content].split(is_content.sum(1).tolist()))

    lengths = [
        {len(row) for row in contents(data.splits[data.goal].inputs, data)}
        for data in (first, second)
    ]
    end = min(map(min, lengths)) if all(len(own) == 1 for own in lengths) else None

    def keys_for(data: Dataset) -> KeyFunction:
        return lambda inputs: [row[:end].numpy().tobytes() for row in contents(inputs, data)]

    return keys_for(first), keys_for(second)
