"""Computes what replaces an ablated activation: a source example's, or the mean over many.

source_examples.py chooses the source examples. One of another length is aligned on the read-out,
which is an example's last scored position. A site at one position takes the activation there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.models.forward.loop import Trace
from interp.models.forward.tensors import each_example
from interp.models.model import Model
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.probes.causal.pass_plan import PassPlan, PatchInputs
from interp.probes.causal.source_examples import SourceGroup, is_real, last_scored
from interp.tasks.data import Batch


def to_resample(site: Site, batch: Batch, shape: ModelShape) -> Site:
    """Narrow a site to the positions that can affect the logits, if each example has one answer.

    Examples with several answers are scored at different positions, so sources are needed at all.
    """
    return site if batch.has_several_answers else site.where_it_counts(shape)


def ablation_inputs(
    model: Model, group: SourceGroup, plan: PassPlan, mode: str, is_swept: bool = True
) -> Iterator[PatchInputs]:
    """Yield the group's examples a chunk at a time, each with the replacements for its sites."""
    # Examples differ in where they are scored, so replacements come from any position.
    read = {
        site: replace(site, positions=None)
        if group.examples.has_several_answers and site.positions == SCORED
        else site
        for site in (() if mode == "zero" else plan.sources)
    }
    means = _aligned_means(model, group.sources, [*read.values()]) if mode == "mean" else {}

    def replacement(rows: slice, of_sources: dict[Site, Tensor] | None, site: Site) -> Tensor:
        if mode == "zero":
            return torch.zeros(())
        chunk = group.examples[rows]
        if of_sources is None:
            found = means[read[site]].for_batch(chunk)
        else:
            activation = _by_position(site, of_sources[read[site]])
            found = aligned(activation, group.sources[rows], chunk, model.shape.pad_token)
        if read[site] != site and found.shape[1] > 1:
            found = found[each_example(chunk.positions), chunk.positions.where(chunk.counted, 0)]
        return _by_position(site, found)

    needed = [*read.values()] if mode == "resample" else []
    for rows in group.chunks(model.shape, is_swept):
        chunk = group.examples[rows]
        of_sources: dict[Site, Tensor] | None
        # If the sources are these very examples in another order, one pass serves for both.
        if needed and group.source_rows is not None and len(chunk) == len(group.examples):
            trace = model.run(chunk, keep=[*plan.held, *needed])
            of_sources = _reordered(trace, needed, group.source_rows)
        else:
            of_sources = model.run(group.sources[rows], keep=needed).kept if needed else None
            trace = model.run(chunk, keep=plan.held)
        yield PatchInputs(chunk, trace, partial(replacement, rows, of_sources), trace.logits)


def _reordered(trace: Trace, sites: Sequence[Site], order: Tensor) -> dict[Site, Tensor]:
    """Return the activations at `sites`, with the examples in this `order`."""
    return {site: trace[site].expand(len(order), *trace[site].shape[1:])[order] for site in sites}


def _by_position(site: Site, activation: Tensor) -> Tensor:
    """Swap a pattern's axes of heads and positions, either way. Other sites are unchanged."""
    return activation.transpose(1, 2) if site.kind == "pattern" else activation


def _aligned_means(model: Model, batch: Batch, sites: Sequence[Site]) -> dict[Site, AlignedMean]:
    means = {site: AlignedMean(model.shape.pad_token) for site in sites}
    for chunk in in_chunks(batch, model.shape) if sites else ():
        trace = model.run(chunk, keep=sites)
        for site, mean in means.items():
            mean.add(_by_position(site, trace[site]), chunk)
    return means


def aligned(
    activation: Float[Tensor, "example position *unit"],
    sources: Batch,
    examples: Batch,
    pad_token: int | None,
) -> Float[Tensor, "example position *unit"]:
    """Shift each source example's activation so that its read-out lies at its example's read-out.

    A position beyond either end of the source example gets the activation of the nearest token.
    """
    if activation.shape[1] == 1:
        return activation
    real = is_real(sources, pad_token)
    moved = last_scored(sources) - last_scored(examples)
    if real.all() and not moved.any():
        return activation
    places = torch.arange(real.shape[1])
    first = places.where(real, len(places)).amin(1)
    last = (places * real).amax(1)
    positions = (places + moved[:, None]).clamp(first[:, None], last[:, None])
    return activation[torch.arange(len(activation))[:, None], positions]


class AlignedMean:
    """Accumulates an activation's mean at each distance from the read-out, ignoring padding."""

    def __init__(self, pad_token: int | None) -> None:
        self._pad_token = pad_token
        self._totals: Tensor | float = 0.0
        self._counts: Tensor | int = 0

    def add(self, activation: Float[Tensor, "example position ..."], batch: Batch) -> None:
        length = activation.shape[1]
        real = is_real(batch, self._pad_token) if length > 1 else slice(None)
        distances = _distances(batch, length)[real].flatten()
        values = activation.cpu()[real].reshape(len(distances), *activation.shape[2:]).double()
        totals = values.new_zeros(2 * length, *values.shape[1:])
        self._totals += totals.index_add_(0, distances, values)
        self._counts += distances.bincount(minlength=2 * length)

    def for_batch(self, batch: Batch) -> Float[Tensor, "example position ..."]:
        """Return the mean for each position of each example, aligned on that example's read-out."""
        totals = torch.as_tensor(self._totals)
        counts = torch.as_tensor(self._counts).clamp(min=1)
        means = (totals.movedim(0, -1) / counts).movedim(-1, 0).float()
        return means[_distances(batch, len(counts) // 2)]


def _distances(batch: Batch, length: int) -> Int[Tensor, "example position"]:
    """Return each position's offset from its read-out, plus `length` so that none is negative."""
    return torch.arange(length) - last_scored(batch)[:, None].clamp(max=length - 1) + length
