"""Which keys a head attends to, if it has a given role. Probes score these, and clamps set them."""

from __future__ import annotations

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from interp.models.shape import ModelShape
from interp.positions import present

Role = Literal["previous", "duplicate", "prefix", "first"]
ROLES: tuple[Role, ...] = get_args(Role)
OF_TOKENS = ("duplicate", "prefix")
"""The roles whose keys depend on the tokens, and not on positions alone."""


def visible(inputs: Tensor, shape: ModelShape) -> Bool[Tensor, "example query key"]:
    """Padding neither asks nor is read."""
    real = present(inputs, shape.pad_token)
    both = real[:, :, None] & real[:, None]
    return both.tril() if shape.causal else both


def keys_of(role: str, inputs: Tensor, shape: ModelShape) -> Bool[Tensor, "example query key"]:
    """A query may have none: the first has no previous token, and a new token no earlier copy."""
    seen, keys = visible(inputs, shape), torch.arange(inputs.shape[1], device=inputs.device)
    if role == "previous":
        return seen & (keys == keys[:, None] - 1)
    if role == "first":
        return seen & (seen.cumsum(-1) == 1)
    if inputs.is_floating_point():
        return torch.zeros_like(seen)
    copies = (seen & (inputs[:, :, None] == inputs[:, None])).tril(-1)
    return copies if role == "duplicate" else seen & F.pad(copies, (1, -1))
