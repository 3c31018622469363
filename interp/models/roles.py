"""The ideal attention pattern of each head role. Probes score against these; clamps set them."""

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
TOKEN_DEPENDENT_ROLES = ("duplicate", "prefix")
"""The roles whose keys depend on the tokens, and not on positions alone."""


def visible(inputs: Tensor, shape: ModelShape) -> Bool[Tensor, "example query key"]:
    """Return which keys each query can attend to. Padding is neither a query nor a key."""
    real = present(inputs, shape.pad_token)
    both = real[:, :, None] & real[:, None]
    return both.tril() if shape.causal else both


def role_keys(role: str, inputs: Tensor, shape: ModelShape) -> Bool[Tensor, "example query key"]:
    """Return the keys that a head with this `role` attends to, for each query.

    `previous` is the previous token and `first` the first. `duplicate` is any earlier copy of the
    query's token, and `prefix` the token after such a copy, as in an induction head. A query may
    have no such key.
    """
    seen = visible(inputs, shape)
    keys = torch.arange(inputs.shape[1], device=inputs.device)
    if role == "previous":
        return seen & (keys == keys[:, None] - 1)
    if role == "first":
        return seen & (seen.cumsum(-1) == 1)
    if inputs.is_floating_point():
        return torch.zeros_like(seen)
    copies = (seen & (inputs[:, :, None] == inputs[:, None])).tril(-1)
    return copies if role == "duplicate" else seen & F.pad(copies, (1, -1))
