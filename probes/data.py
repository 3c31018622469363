"""The data that a probe measures on: a series' own, or the user's in any of its forms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch

from interp.errors import NotApplicable, UsageError, unknown
from interp.models.shape import ModelShape
from interp.tasks.checks import checked_batch
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.examples import Format, read_examples, read_pairs


class Frame(Protocol):
    """A pandas DataFrame, which is slow to import."""

    @property
    def columns(self) -> Any: ...

    def to_dict(self, *arguments: Any, **options: Any) -> Any: ...


Table = str | os.PathLike[str] | Frame | Sequence[Mapping[str, Any]]
"""A CSV file, a DataFrame, or a list of rows."""

ExampleSource = Table | Batch | Mapping[str, Batch]
PairSource = Table | Pairs

Rows = TypeVar("Rows", Batch, Pairs)


def splits_from(data: ExampleSource | None, own: Dataset | None, form: Format) -> dict[str, Batch]:
    """The user's `data` if given, else the series' `own`."""
    if data is None:
        if own is None:
            raise NotApplicable("This model has no data of its own; give some with --data FILE.")
        return own.splits
    batches = {"data": data} if isinstance(data, Batch) else data
    if isinstance(batches, Mapping) and all(isinstance(b, Batch) for b in batches.values()):
        if not batches:
            raise UsageError("The data has no splits; give at least one Batch.")
        return {name: _fitted(batch, form) for name, batch in batches.items()}
    return read_examples(data, form)


def pairs_from(wanted: PairSource, own: Dataset | None, form: Format) -> dict[str, Pairs]:
    """The series' `own` pairs of a kind, of several with commas, or `all`; else the user's."""
    if isinstance(wanted, Pairs):
        return {"pairs": _fitted_pairs(wanted, form)}
    stored = own.pairs if own else {}
    if isinstance(wanted, str):
        kinds = list(stored) if wanted == "all" else wanted.split(",")
        if stored and set(kinds) <= set(stored):
            return {kind: stored[kind] for kind in kinds}
        if set(kinds) <= {"rule", "shortcut"}:
            lacking = next((f"{kind} " for kind in kinds if kind not in stored), "")
            raise NotApplicable(f"This model has no {lacking}pairs; give some with --pairs FILE.")
        if not Path(wanted).expanduser().exists() and not Path(wanted).suffix:
            raise unknown("kind of pairs, or file,", wanted, [*stored, "all"])
    name = Path(wanted).name if isinstance(wanted, str | os.PathLike) else "pairs"
    return {name: read_pairs(wanted, form)}


def _fitted(batch: Batch, form: Format) -> Batch:
    sizes = {"vocabulary": form.vocabulary, "context": form.context, "outputs": form.outputs}
    return checked_batch(batch, "The data", **sizes).to(torch.device("cpu"))


def _fitted_pairs(pairs: Pairs, form: Format) -> Pairs:
    if pairs.clean.shape != pairs.corrupt.shape:
        shapes = f"{tuple(pairs.clean.shape)} and {tuple(pairs.corrupt.shape)}"
        raise UsageError(f"Clean and corrupt inputs must be equally long, not {shapes}.")
    if not len(pairs.clean) == len(pairs.answer) == len(pairs.positions) > 0:
        raise UsageError("Pairs need an answer, a wrong answer and a position for each input.")
    clean, corrupt = (_fitted(side, form) for side in pairs.sides)
    if not clean.positions.equal(corrupt.positions):
        raise UsageError("Clean and corrupt inputs must be equally long, padding aside.")
    wrong = pairs.wrong if clean.wrong is None else clean.wrong
    return Pairs(clean.inputs, corrupt.inputs, clean.targets, wrong, clean.positions, clean.mask)


def chunk_size(rows: Batch | Pairs, shape: ModelShape) -> int:
    return shape.chunk(rows.length, rows.positions[0].numel())


def in_chunks(rows: Rows, shape: ModelShape) -> Iterable[Rows]:
    """As many at a time as a model of this shape takes with bounded memory."""
    return rows.chunks(chunk_size(rows, shape))
