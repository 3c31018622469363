"""What stands in for an activation: another example's, or the mean. Both align on the read-out."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.tasks.data import Batch, present


def chunks_with_donor(batch: Batch, size: int, seed: int) -> Iterator[Batch]:
    """The examples in a shuffled ring, in chunks that end with one example too many.

    That one is only the last example's donor: drop its result.
    """
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(batch)))
    closed = torch.cat([order, order[:1]])
    return (batch[closed[start : start + size + 1]] for start in range(0, len(batch), size))


def from_next(activation: Tensor, batch: Batch, pad_token: int | None) -> Tensor:
    """Each example gets the next one's activation at the same distance from the read-out.

    Past either end of that donor, its nearest token stands in.
    """
    donors, real = activation.roll(-1, 0), _is_real(batch, pad_token).roll(-1, 0)
    moved = batch.readout.roll(-1) - batch.readout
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
        real, slots = _is_real(batch, self._pad_token), 2 * activation.shape[1]
        distances, values = _distances(batch)[real], activation.cpu()[real].double()
        self._totals += values.new_zeros(slots, *values.shape[1:]).index_add_(0, distances, values)
        self._counts += distances.bincount(minlength=slots)

    def for_batch(self, batch: Batch) -> Float[Tensor, "example position ..."]:
        totals, counts = torch.as_tensor(self._totals), torch.as_tensor(self._counts).clamp(min=1)
        return (totals.movedim(0, -1) / counts).movedim(-1, 0).float()[_distances(batch)]


def _distances(batch: Batch) -> Int[Tensor, "example position"]:
    """From each example's read-out, with the length added so that none is negative."""
    length = batch.inputs.shape[1]
    return torch.arange(length) - batch.readout[:, None] + length


def _is_real(batch: Batch, pad_token: int | None) -> Bool[Tensor, "example position"]:
    """False on padding, unless the model answers there."""
    real = present(batch.inputs)
    if pad_token is not None and not batch.inputs.is_floating_point():
        real = real & (batch.inputs != pad_token)
    return real.scatter(1, batch.readout[:, None], True)
