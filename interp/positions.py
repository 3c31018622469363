"""Positions within inputs. Negative tokens are padding, and vectors have none."""

from __future__ import annotations

import torch
from jaxtyping import Bool, Int
from torch import Tensor


def present(inputs: Tensor, pad_token: int | None = None) -> Bool[Tensor, "example position"]:
    """False where a row is only padded, or holds a model's own `pad_token`."""
    if inputs.is_floating_point():
        return torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)
    return inputs >= 0 if pad_token is None else (inputs >= 0) & (inputs != pad_token)


def from_the_start(
    positions: Int[Tensor, "example scored"], inputs: Tensor, mask: Tensor | None = None
) -> Int[Tensor, "example scored"]:
    """A negative position counts from the end of its own input, padding aside.

    One that reaches back past the start stays negative. One that the `mask` leaves out becomes 0.
    """
    ends = torch.arange(1, inputs.shape[1] + 1, device=positions.device)
    positions = positions + (positions < 0) * (ends * present(inputs)).amax(-1, keepdim=True)
    return positions if mask is None else positions.where(mask.bool(), 0)
