"""Running a model on any number of examples, with edits. `Subject` offers these to probes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.metrics import Scorer
from interp.errors import UsageError
from interp.models.edits import Edit
from interp.models.forward.loop import Trace
from interp.models.model import Model
from interp.models.places import Place
from interp.models.sites import Site
from interp.tasks.data import Batch

Edits = Edit | Sequence[Edit]


def traces(
    model: Model, batch: Batch, edits: Edits = (), keep: Sequence[Site] = ()
) -> Iterator[tuple[Batch, Trace]]:
    """A chunk at a time. A value that has a row for each example is cut to fit."""
    edits, start = [edits] if isinstance(edits, Edit) else list(edits), 0
    if wrong := [edit for edit in edits if not isinstance(edit, Edit)]:
        raise UsageError(f"An edit is an interp.Edit(place, value), not {wrong[0]!r:.60}.")
    for site in (*keep, *(edit.site for edit in edits)):
        Place(site).check(model.shape, batch.inputs)
    for chunk in in_chunks(batch, model.shape):
        rows, start = slice(start, start + len(chunk)), start + len(chunk)
        yield chunk, model.run(chunk, [_cut(edit, rows, len(batch)) for edit in edits], keep)


def _cut(edit: Edit, rows: slice, examples: int) -> Edit:
    value = edit.value
    if callable(value) or getattr(value, "ndim", 0) < 3 + edit.site.has_heads:
        return edit
    value = torch.as_tensor(value)
    if len(value) not in (1, examples):
        raise UsageError(f"The value for {edit.site} is of {len(value)} examples, not {examples}.")
    return edit if len(value) == 1 else Edit(edit.site, value[rows], edit.basis)


def read(model: Model, batch: Batch, places: Sequence[Place], edits: Edits = ()) -> list[Tensor]:
    """What is at each place, on the CPU."""
    parts = [
        [
            place.coordinates(trace[place.site]).to("cpu", torch.float32, copy=True)
            for place in places
        ]
        for _, trace in traces(model, batch, edits, [place.site for place in places])
    ]
    return [torch.cat(own) for own in zip(*parts, strict=True)]


def scores(model: Model, batch: Batch, edits: Edits, scorer: Scorer) -> Tensor:
    parts = [
        scorer(trace.logits, chunk, model.run(chunk).logits if scorer.compares else trace.logits)
        for chunk, trace in traces(model, batch, edits)
    ]
    return torch.cat(parts)
