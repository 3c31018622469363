"""What stands in for an activation: another example's, or the mean.

Both align on the read-out, which is an example's last scored position. A site at one position
takes the other examples' activation at that same position.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.forward import Trace
from interp.models.model import Model
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.models.tensors import each_example
from interp.positions import present
from interp.probes.causal.trials import Scene, Trials
from interp.probes.data import in_chunks
from interp.tasks.data import Batch


def to_resample(site: Site, batch: Batch, shape: ModelShape) -> Site:
    """With one answer, only the positions that count. Several need donors from any position."""
    return site if batch.has_several_answers else site.where_it_counts(shape)


def ablation_scenes(
    model: Model, batch: Batch, trials: Trials, mode: str, seed: int, is_swept: bool = True
) -> Iterator[Scene]:
    """The chunks of `chunks_with_donor`, each with what stands in for its sites."""
    # Examples differ in where they are scored, so their stand-ins are found among all positions.
    read = {
        site: replace(site, positions=None)
        if batch.has_several_answers and site.positions == SCORED
        else site
        for site in (() if mode == "zero" else trials.sources)
    }
    means = _aligned_means(model, batch, [*read.values()]) if mode == "mean" else {}

    def stand_in(chunk: Batch, trace: Trace, site: Site) -> Tensor:
        if mode == "zero":
            return torch.zeros(())
        if mode == "mean":
            found = means[read[site]].for_batch(chunk)
        else:
            found = from_next(_by_position(site, trace[read[site]]), chunk, model.shape.pad_token)
        if read[site] != site and found.shape[1] > 1:
            found = found[each_example(chunk.positions), chunk.positions.where(chunk.counted, 0)]
        return _by_position(site, found)

    for chunk in chunks_with_donor(batch, model.shape, seed, is_swept):
        trace = model.run(chunk, keep=[*trials.held, *(() if means else read.values())])
        yield Scene(chunk, trace, partial(stand_in, chunk, trace), trace.logits)


def _by_position(site: Site, activation: Tensor) -> Tensor:
    """A pattern has its heads before its positions. This swaps them, or swaps them back."""
    return activation.transpose(1, 2) if site.kind == "pattern" else activation


def _aligned_means(model: Model, batch: Batch, sites: Sequence[Site]) -> dict[Site, AlignedMean]:
    means = {site: AlignedMean(model.shape.pad_token) for site in sites}
    for chunk in in_chunks(batch, model.shape) if sites else ():
        trace = model.run(chunk, keep=sites)
        for site, mean in means.items():
            mean.add(_by_position(site, trace[site]), chunk)
    return means


def by_layout(batch: Batch, pad_token: int | None) -> list[Int[Tensor, " example"]]:
    """The examples that have their padding and their read-out in the same places, in groups."""
    layouts = torch.cat([_is_real(batch, pad_token).long(), _readout(batch)[:, None]], dim=1)
    _, group, counts = layouts.unique(dim=0, return_inverse=True, return_counts=True)
    return list(group.argsort(stable=True).split(counts.tolist()))


def chunks_with_donor(
    batch: Batch, shape: ModelShape, seed: int, is_swept: bool = True
) -> Iterator[Batch]:
    """The examples in a shuffled ring, in chunks that end with one example too many.

    That one is only the last example's donor: drop its result.
    """
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(batch)))
    closed = torch.cat([order, order[:1]])
    most = shape.chunk(batch.length, batch.positions.shape[1], is_swept)
    # Chunks of one size spare a last pass over a few examples.
    size = math.ceil(len(batch) / math.ceil(len(batch) / most))
    return (batch[closed[start : start + size + 1]] for start in range(0, len(batch), size))


def from_next(
    activation: Float[Tensor, "example position *unit"], batch: Batch, pad_token: int | None
) -> Float[Tensor, "example position *unit"]:
    """Each example gets the next one's activation at the same distance from the read-out.

    Past either end of that donor, its nearest token stands in.
    """
    donors = activation.roll(-1, 0)
    if activation.shape[1] == 1:
        return donors
    real, readout = _is_real(batch, pad_token).roll(-1, 0), _readout(batch)
    moved = readout.roll(-1) - readout
    if real.all() and not moved.any():
        return donors
    places = torch.arange(real.shape[1])
    first, last = places.where(real, len(places)).amin(1), (places * real).amax(1)
    positions = (places + moved[:, None]).clamp(first[:, None], last[:, None])
    return donors[torch.arange(len(donors))[:, None], positions]


class AlignedMean:
    """An activation's mean at each distance from the read-out, over the examples that reach it."""

    def __init__(self, pad_token: int | None) -> None:
        self._pad_token = pad_token
        self._totals: Tensor | float = 0.0
        self._counts: Tensor | int = 0

    def add(self, activation: Float[Tensor, "example position ..."], batch: Batch) -> None:
        length = activation.shape[1]
        real = _is_real(batch, self._pad_token) if length > 1 else slice(None)
        distances = _distances(batch, length)[real].flatten()
        values = activation.cpu()[real].reshape(len(distances), *activation.shape[2:]).double()
        totals = values.new_zeros(2 * length, *values.shape[1:])
        self._totals += totals.index_add_(0, distances, values)
        self._counts += distances.bincount(minlength=2 * length)

    def for_batch(self, batch: Batch) -> Float[Tensor, "example position ..."]:
        totals, counts = torch.as_tensor(self._totals), torch.as_tensor(self._counts).clamp(min=1)
        means = (totals.movedim(0, -1) / counts).movedim(-1, 0).float()
        return means[_distances(batch, len(counts) // 2)]


def _readout(batch: Batch) -> Int[Tensor, " example"]:
    """Answers may be listed in any order, so it need not be the last one's position."""
    return batch.positions.where(batch.counted, 0).amax(1)


def _distances(batch: Batch, length: int) -> Int[Tensor, "example position"]:
    """From each example's read-out, with the length added so that none is negative."""
    return torch.arange(length) - _readout(batch)[:, None].clamp(max=length - 1) + length


def _is_real(batch: Batch, pad_token: int | None) -> Bool[Tensor, "example position"]:
    """False on padding, unless the model answers there."""
    real = present(batch.inputs, pad_token)
    return real.scatter(1, batch.positions.where(batch.counted, batch.readout[:, None]), True)
