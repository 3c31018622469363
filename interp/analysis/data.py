"""Gets the examples and pairs that a probe measures on, from the series or from the user."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import torch

from interp.errors import NotApplicable, UsageError, unknown
from interp.models.shape import ModelShape
from interp.positions import from_the_start
from interp.tables.columns import NoteCallback
from interp.tables.examples import InputFormat, Table, read_examples, read_pairs
from interp.tables.first_row import first_row
from interp.tasks.checks import checked_batch, checked_pairs
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.pairing import differences, paired, visible_to_causal_model

ExampleSource = Table | Batch | Mapping[str, Batch]
"""The forms in which users give examples: a table or its file, a batch, or batches by split."""
PairSource = Table | Pairs
"""The forms in which users give pairs: a table or its file, a kind's name, or `Pairs`."""

BatchOrPairs = TypeVar("BatchOrPairs", Batch, Pairs)
_CPU = torch.device("cpu")
_MAX_LISTED_RANGES = 12


def splits_from(
    data: ExampleSource | None, dataset: Dataset | None, form: InputFormat, note: NoteCallback
) -> dict[str, Batch]:
    """Return examples by split, from the user's `data` or else from the series' `dataset`.

    `form` describes the inputs that the model takes, and `note` is given any remarks for the user.
    """
    if data is None:
        if dataset is None:
            raise NotApplicable(
                "This model has no data of its own; give some with --data FILE or --pairs FILE."
            )
        return _counted_from_the_start(dataset.splits)
    batches = {"data": data} if isinstance(data, Batch) else data
    if isinstance(batches, Mapping) and all(isinstance(b, Batch) for b in batches.values()):
        if not batches:
            raise UsageError("The data has no splits; give at least one Batch.")
        sizes = (form.vocabulary, form.context, form.outputs)
        return {name: checked_batch(b, "The data", *sizes).to(_CPU) for name, b in batches.items()}
    splits = read_examples(data, form, note)
    if form.tokenizer:
        note(first_row(next(iter(splits.values())), form))
    return splits


def pairs_from(
    wanted: PairSource, dataset: Dataset | None, form: InputFormat, note: NoteCallback
) -> dict[str, Pairs]:
    """Return pairs by kind, from the series' `dataset` or from the user.

    `wanted` may name the dataset's kinds, as `rule`, `rule,shortcut` and `all` do. Otherwise it is
    the user's own `Pairs`, table or file, whose kind is the file's name or else `pairs`.
    """
    if isinstance(wanted, Pairs):
        sizes = (form.vocabulary, form.context, form.outputs)
        return {"pairs": checked_pairs(wanted, "The set of pairs", *sizes).to(_CPU)}
    stored = dataset.pairs if dataset else {}
    if isinstance(wanted, str):
        names = wanted.split(",")
        kinds = [kind for name in names for kind in (dataset and dataset.kinds_of(name)) or [name]]
        if stored and set(kinds) <= set(stored):
            return _counted_from_the_start({kind: stored[kind] for kind in kinds})
        if set(kinds) <= {"rule", "shortcut", "all"}:
            lacking = next((f"{kind} " for kind in kinds if kind not in (*stored, "all")), "")
            raise NotApplicable(f"This model has no {lacking}pairs; give some with --pairs FILE.")
        if not Path(wanted).expanduser().exists() and not Path(wanted).suffix:
            raise unknown("kind of pairs, or file,", wanted, [*stored, "all"])
    name = Path(wanted).name if isinstance(wanted, str | os.PathLike) else "pairs"
    pairs = read_pairs(wanted, form, note)
    if form.tokenizer:
        note(first_row(pairs, form))
    return {name: pairs}


def splits_from_pairs(pairs: dict[str, Pairs], note: NoteCallback) -> dict[str, Batch]:
    """Return the clean inputs of each kind of pairs, as a split with that kind's name."""
    note("The clean inputs of the pairs are used as the examples.")
    return {kind: one.sides[0] for kind, one in pairs.items()}


def pairs_from_examples(batch: Batch, note: NoteCallback) -> dict[str, Pairs]:
    """Pair each example with the nearest one that has another answer. The pairs' kind is `data`."""
    pairs = paired(batch)
    apart = differences(pairs.clean, pairs.corrupt).double().mean()
    note(
        f"{len(pairs):,} pairs were made from {len(batch):,} examples, each of an example and the "
        f"most similar one with another answer. The two differ in {apart:.1f} tokens on average, "
        "and an effect includes all those differences. To choose the pairs yourself, give --pairs."
    )
    return {"data": pairs}


def visible_pairs(
    found: dict[str, Pairs], shape: ModelShape, note: NoteCallback
) -> dict[str, Pairs]:
    """Return the pairs of each kind whose difference the model can see at a scored position.

    A causal transformer can't see a difference that comes after that position. A kind with no
    visible pairs is left out with a note. If no kind remains, `NotApplicable` is raised.
    """
    if not (shape.causal and shape.heads):
        return found
    visible: dict[str, Pairs] = {}
    refusals: list[NotApplicable] = []
    for kind, pairs in found.items():
        try:
            visible[kind] = visible_to_causal_model(kind, pairs)
        except NotApplicable as refusal:
            refusals.append(refusal)
            continue
        if dropped := len(pairs) - len(visible[kind]):
            note(
                f"{dropped:,} of {len(pairs):,} pairs are left out, because their inputs differ "
                "only after the position that is scored."
            )
    if refusals and not visible:
        raise refusals[0]
    for reason in refusals:
        note(str(reason))
    return visible


def describe_differences(kind: str, pairs: Pairs, data: Dataset | None = None) -> str:
    """Return a sentence that says at which positions the clean and corrupted inputs differ.

    Readers need this because a head that reads only other positions shows no patching effect.
    Positions have the names that `data` gives them.
    """

    def name(position: int) -> str:
        return (data and data.name_of("position", position)) or str(position)

    differs = (pairs.clean != pairs.corrupt).reshape(*pairs.clean.shape[:2], -1).any(-1)
    positions = differs.any(0).nonzero()[:, 0].tolist()
    named = kind if kind == "pairs" else f"{kind} pairs"
    if not positions:
        return f"The two sides of the {named} are the same."
    if len(positions) == 1:
        return f"The {named} differ only at position {name(positions[0])}."
    ranges = [
        [name(p) for _, p in span]
        for _, span in groupby(enumerate(positions), lambda x: x[1] - x[0])
    ]
    listed = [f"{span[0]} to {span[-1]}" if span[2:] else ", ".join(span) for span in ranges]
    listed[_MAX_LISTED_RANGES:-1] = ["..."] if len(listed) > _MAX_LISTED_RANGES + 1 else []
    counts = differs.sum(1).double()
    mean = round(float(counts.mean()), 1)
    how_many = "1 token" if mean == 1 else f"{mean:g} tokens"
    if len(counts.unique()) > 1:
        how_many += " on average"
    return (
        f"The two inputs of the {named} differ in {how_many}, always within positions "
        f"{', '.join(listed)}."
    )


def _counted_from_the_start(stored: dict[str, BatchOrPairs]) -> dict[str, BatchOrPairs]:
    """Return the stored splits or pairs with any negative scored positions made non-negative.

    A task may count positions from the end if none of its rows is padded.
    """

    def counted(rows: BatchOrPairs) -> BatchOrPairs:
        batch = rows if isinstance(rows, Batch) else rows.sides[0]
        positions = from_the_start(batch.positions, batch.inputs, batch.mask)
        return replace(rows, positions=positions.view_as(rows.positions))

    return {name: counted(rows) for name, rows in stored.items()}


def in_chunks(rows: BatchOrPairs, shape: ModelShape) -> Iterable[BatchOrPairs]:
    """Split examples or pairs into chunks that a model of this shape can run in bounded memory."""
    return rows.chunks(shape.chunk(rows.length, rows.positions[0].numel()))
