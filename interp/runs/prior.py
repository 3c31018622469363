"""Selects the training examples that a run may see during `train.prior_steps`."""

from __future__ import annotations

import torch
from jaxtyping import Bool
from torch import Tensor


def in_prior(examples: int, share: float) -> Bool[Tensor, " example"]:
    """Return a mask of the `share` of the training examples on which the prior is trained.

    They are evenly spaced, so that data sorted by class is split within each class. This rule must
    never change: a stored run records only the share, and its certificate depends on the mask.
    """
    return (torch.arange(examples + 1) * int(share * examples) // examples).diff() > 0
