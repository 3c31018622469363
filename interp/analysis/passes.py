"""Runs a model with edits on any number of examples, in chunks. Probes use it through `Subject`."""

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
    """Run the model in chunks, and yield each chunk with its trace, which has the sites in `keep`.

    If an edit's value has one row for each example, each chunk gets its own rows.
    """
    edits = [edits] if isinstance(edits, Edit) else list(edits)
    start = 0
    if wrong := [edit for edit in edits if not isinstance(edit, Edit)]:
        raise UsageError(f"An edit is an interp.Edit(place, value), not {wrong[0]!r:.60}.")
    for site in (*keep, *(edit.site for edit in edits)):
        Place(site).check(model.shape, batch.inputs)
    for chunk in in_chunks(batch, model.shape):
        rows = slice(start, start + len(chunk))
        start = start + len(chunk)
        yield (
            chunk,
            model.run(chunk, [_edit_for_chunk(edit, rows, len(batch)) for edit in edits], keep),
        )


def _edit_for_chunk(edit: Edit, rows: slice, examples: int) -> Edit:
    """Return the edit for the chunk `rows` of a batch that has `examples` examples in all."""
    value = edit.value
    if callable(value) or getattr(value, "ndim", 0) < 3 + edit.site.has_heads:
        return edit
    value = torch.as_tensor(value)
    if len(value) not in (1, examples):
        raise UsageError(f"The value for {edit.site} is of {len(value)} examples, not {examples}.")
    return edit if len(value) == 1 else Edit(edit.site, value[rows], edit.basis)


def read(model: Model, batch: Batch, places: Sequence[Place], edits: Edits = ()) -> list[Tensor]:
    """Return the activations at each place after any edits, as float32 tensors on the CPU."""
    parts = [
        [
            place.coordinates(trace[place.site]).to("cpu", torch.float32, copy=True)
            for place in places
        ]
        for _, trace in traces(model, batch, edits, [place.site for place in places])
    ]
    return [torch.cat(own) for own in zip(*parts, strict=True)]


def scores(model: Model, batch: Batch, edits: Edits, scorer: Scorer) -> Tensor:
    """Return each example's score after the edits.

    A scorer such as KL divergence compares with the unedited model, which takes a second pass.
    """
    parts = [
        scorer(trace.logits, chunk, model.run(chunk).logits if scorer.compares else trace.logits)
        for chunk, trace in traces(model, batch, edits)
    ]
    return torch.cat(parts)
