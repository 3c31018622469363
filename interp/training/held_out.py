"""Keeping what a parent trained on out of its fork's held-out splits."""

from __future__ import annotations

from dataclasses import replace

import torch

from interp.errors import UsageError
from interp.runs.run import Run
from interp.tasks.data import PADDING, Batch, Dataset


def without_trained_inputs(data: Dataset, parent: Run) -> Dataset:
    """The fork's `data`, less each held-out example whose input the parent may have trained on.

    A parent's split `train` doesn't list all that it saw if it drew fresh data, was itself a fork,
    or was trained elsewhere. Only its own held-out inputs are then known to be unseen.
    """
    theirs = parent.dataset
    if theirs is None or has_same_held_out(data, theirs):
        return data
    listed = {name: set(_keys(batch, theirs)) for name, batch in theirs.splits.items()}
    is_whole_list = "train" in listed and not theirs.facts.get("fresh")
    is_whole_list &= "fork" not in parent.lineage
    trained = listed.pop("train", set())
    held_out = set[bytes]().union(*listed.values())
    splits = dict(data.splits)
    for name in (name for name in splits if name != "train"):
        keys = _keys(splits[name], data)
        unseen = [key not in trained and (is_whole_list or key in held_out) for key in keys]
        if 2 * sum(unseen) < len(keys):
            raise UsageError(
                f"With these task settings, {parent.name} may have trained on "
                f"{len(keys) - sum(unseen):,} of the {len(keys):,} inputs of the fork's split "
                f"{name!r}, so that split would not be held out. Keep the parent's task settings, "
                f"or start a new run from its weights with start.donor={parent.name} and "
                "start.components=all."
            )
        splits[name] = splits[name][torch.tensor(unseen)]
    return replace(data, splits=splits)


def has_same_held_out(data: Dataset, other: Dataset | None) -> bool:
    """Whether both have the same held-out inputs and answers, so that their metrics compare."""

    def held_out(dataset: Dataset) -> dict[str, str]:
        return {
            name: Batch(batch.inputs, batch.usable_targets, batch.positions).digest()
            for name, batch in dataset.splits.items()
            if name != "train"
        }

    return other is not None and held_out(data) == held_out(other)


def _keys(batch: Batch, data: Dataset) -> list[bytes]:
    """Each input as bytes, without the padding and read-out token that settings may change."""
    rows = batch.inputs.numpy()
    if data.has_vectors:
        return [row.astype("float32").tobytes() for row in rows]
    content = (rows != PADDING) & (rows != data.readout_token)
    return [row[kept].astype("int64").tobytes() for row, kept in zip(rows, content, strict=True)]
