"""The data that a probe measures on: a series' own, or the user's in any of its forms."""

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
from interp.tables.columns import Note
from interp.tables.examples import Format, Table, read_examples, read_pairs
from interp.tables.first_row import first_row
from interp.tasks.checks import checked_batch, checked_pairs
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.pairing import differences, paired, visible_to_causal_model

ExampleSource = Table | Batch | Mapping[str, Batch]
PairSource = Table | Pairs

Rows = TypeVar("Rows", Batch, Pairs)
_CPU = torch.device("cpu")
_MOST_LISTED = 12


def splits_from(
    data: ExampleSource | None, own: Dataset | None, form: Format, note: Note
) -> dict[str, Batch]:
    """The user's `data` if given, else the series' `own`."""
    if data is None:
        if own is None:
            raise NotApplicable(
                "This model has no data of its own; give some with --data FILE or --pairs FILE."
            )
        return _counted_from_the_start(own.splits)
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
    wanted: PairSource, own: Dataset | None, form: Format, note: Note
) -> dict[str, Pairs]:
    """The series' `own` pairs of a kind, of several with commas, or `all`; else the user's."""
    if isinstance(wanted, Pairs):
        sizes = (form.vocabulary, form.context, form.outputs)
        return {"pairs": checked_pairs(wanted, "The set of pairs", *sizes).to(_CPU)}
    stored = own.pairs if own else {}
    if isinstance(wanted, str):
        names = wanted.split(",")
        kinds = [kind for name in names for kind in (own and own.kinds_of(name)) or [name]]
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


def splits_from_pairs(pairs: dict[str, Pairs], note: Note) -> dict[str, Batch]:
    """One split for each kind of pairs, under its name."""
    note("The examples are the pairs' clean inputs, each with its answer and its wrong answer.")
    return {kind: one.sides[0] for kind, one in pairs.items()}


def pairs_from_examples(batch: Batch, note: Note) -> dict[str, Pairs]:
    pairs = paired(batch)
    apart = differences(pairs.clean, pairs.corrupt).double().mean()
    note(
        f"{len(pairs):,} pairs were made from {len(batch):,} examples, each of an example and the "
        f"nearest with another answer. They differ at {apart:.1f} positions on average, and "
        "effects cover all that differs; --pairs gives your own."
    )
    return {"data": pairs}


def visible_pairs(found: dict[str, Pairs], shape: ModelShape, note: Note) -> dict[str, Pairs]:
    """Of each kind, the pairs whose difference reaches a scored position of this model.

    A kind that has none is left out, and is refused if no other kind is left.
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


def where_they_differ(kind: str, pairs: Pairs) -> str:
    """An effect is of what differs: a head that reads only other positions shows none."""
    differs = (pairs.clean != pairs.corrupt).reshape(*pairs.clean.shape[:2], -1).any(-1)
    places = differs.any(0).nonzero()[:, 0].tolist()
    named = kind if kind == "pairs" else f"{kind} pairs"
    if not places:
        return f"The two sides of the {named} are the same."
    if len(places) == 1:
        return f"The {named} differ only at position {places[0]}."
    runs = [[p for _, p in run] for _, run in groupby(enumerate(places), lambda x: x[1] - x[0])]
    listed = [f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs]
    listed[_MOST_LISTED:-1] = ["..."] if len(listed) > _MOST_LISTED + 1 else []
    counts = differs.sum(1).double()
    each = f"{round(float(counts.mean()), 1):g} of the positions {', '.join(listed)}"
    return f"Each of the {named} differs at {each}{', on average' * (len(counts.unique()) > 1)}."


def _counted_from_the_start(stored: dict[str, Rows]) -> dict[str, Rows]:
    """A task may give a negative position where no row is padded."""

    def counted(rows: Rows) -> Rows:
        batch = rows if isinstance(rows, Batch) else rows.sides[0]
        positions = from_the_start(batch.positions, batch.inputs, batch.mask)
        return replace(rows, positions=positions.view_as(rows.positions))

    return {name: counted(rows) for name, rows in stored.items()}


def in_chunks(rows: Rows, shape: ModelShape) -> Iterable[Rows]:
    """As many at a time as a model of this shape takes with bounded memory."""
    return rows.chunks(shape.chunk(rows.length, rows.positions[0].numel()))
