"""Choosing positions, and knowing when a pass may look at a tensor's values."""

from __future__ import annotations

import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import NotApplicable


def is_readable(tensor: Tensor) -> bool:
    """False within a transform such as `torch.func.vmap`, where no branch may depend on it."""
    return torch.func.debug_unwrap(tensor, recurse=False) is tensor


def are_constant(*tensors: Tensor) -> bool:
    """Whether no gradient flows through these, so that only their values matter."""
    return all(not tensor.requires_grad and is_readable(tensor) for tensor in tensors)


def pick(activation: Tensor, positions: Int[Tensor, "batch chosen"]) -> Tensor:
    """Each example's own `positions`, out of the second axis."""
    is_one = positions.shape[1] == 1 and is_readable(positions)
    if is_one and bool((positions == activation.shape[1] - 1).all()):
        return activation[:, -1:]
    return activation[each_example(positions), positions]


def each_example(positions: Int[Tensor, "batch chosen"]) -> Int[Tensor, "batch 1"]:
    """The index of the first axis that goes with `positions` as that of the second."""
    return torch.arange(len(positions), device=positions.device)[:, None]


def unshifted(logits: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Both, less the mean of each expected row, if it has several outputs.

    A shift of all logits means nothing, and GPT-2's is large enough to hide a real difference.
    """
    shift = expected.mean(-1, keepdim=True) if expected.shape[-1] > 1 else 0
    return logits - shift, expected - shift


def are_close(logits: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether they differ by at most this share of the largest, once that shift is taken out."""
    logits, expected = unshifted(logits, expected)
    return bool((logits - expected).abs().max() <= tolerance * expected.abs().max())


def refuse_if_not_numbers(logits: Tensor) -> None:
    """The top class of NaN logits is class 0, which would pass for an answer.

    Minus infinity is allowed, since a model may rule out a class that way.
    """
    if is_readable(logits) and logits.numel() and not logits.detach().max().isfinite():
        raise NotApplicable(
            "The model's logits are not numbers: its weights have diverged, or an edit overflows. "
            "In a series, name the other steps."
        )
