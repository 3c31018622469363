"""Giving each example another as its donor, whatever the chunk size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from interp.tasks.data import Batch, last_positions


def ring(batch: Batch, size: int, seed: int) -> Iterator[Batch]:
    """The examples in a shuffled ring, in chunks that end with one example too many.

    That one is only the last example's donor: drop its result.
    """
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(batch)))
    closed = torch.cat([order, order[:1]])
    return (batch[closed[start : start + size + 1]] for start in range(0, len(batch), size))


def from_next(activation: Tensor, inputs: Tensor) -> Tensor:
    """Each example's activation is the next one's, aligned at the end if their lengths differ."""
    donors, ends = activation.roll(-1, 0), last_positions(inputs)
    if (ends == ends[0]).all():
        return donors
    theirs = ends.roll(-1)[:, None]
    positions = (
        (torch.arange(donors.shape[1]) + theirs - ends[:, None]).clamp(min=0).minimum(theirs)
    )
    return donors[torch.arange(len(donors))[:, None], positions]
