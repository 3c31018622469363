"""Which training examples a run may see during `train.prior_steps`."""

from __future__ import annotations

import torch
from jaxtyping import Bool
from torch import Tensor


def in_prior(examples: int, share: float) -> Bool[Tensor, " example"]:
    """An evenly spaced `share` of them, so that a file sorted by class is split within each.

    Stored runs record only the share, and their certificates rest on this never changing.
    """
    return (torch.arange(examples + 1) * int(share * examples) // examples).diff() > 0
