"""Positions within padded inputs. Negative tokens are padding, and vector inputs have none."""

from __future__ import annotations

import torch
from jaxtyping import Bool, Int
from torch import Tensor


def present(inputs: Tensor, pad_token: int | None = None) -> Bool[Tensor, "example position"]:
    """Return a mask that is false at padding, which is a negative token or the `pad_token`."""
    if inputs.is_floating_point():
        return torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)
    return inputs >= 0 if pad_token is None else (inputs >= 0) & (inputs != pad_token)


def from_the_start(
    positions: Int[Tensor, "example scored"], inputs: Tensor, mask: Tensor | None = None
) -> Int[Tensor, "example scored"]:
    """Convert negative positions, which count from each input's unpadded end, to count from 0.

    A position that reaches back past the start stays negative. One that `mask` leaves out becomes
    0.
    """
    ends = torch.arange(1, inputs.shape[1] + 1, device=positions.device)
    positions = positions + (positions < 0) * (ends * present(inputs)).amax(-1, keepdim=True)
    return positions if mask is None else positions.where(mask.bool(), 0)
