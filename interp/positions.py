"""Positions within inputs. Negative tokens are padding, and vectors have none."""

from __future__ import annotations

import torch
from jaxtyping import Int
from torch import Tensor


def from_the_start(
    positions: Int[Tensor, "example scored"], inputs: Tensor, mask: Tensor | None = None
) -> Int[Tensor, "example scored"]:
    """A negative position counts from the end of its own input, padding aside.

    One that reaches back past the start stays negative. One that the `mask` leaves out becomes 0.
    """
    ends = torch.arange(1, inputs.shape[1] + 1, device=positions.device)
    is_real = True if inputs.is_floating_point() else inputs >= 0
    positions = positions + (positions < 0) * (ends * is_real).amax(-1, keepdim=True)
    return positions if mask is None else positions.where(mask.bool(), 0)
