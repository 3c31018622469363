"""Small tensor operations of the forward pass: selecting positions, and checking logits."""

from __future__ import annotations

import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import NotApplicable


def is_readable(tensor: Tensor) -> bool:
    """Return whether Python code may branch on the tensor's values.

    That is false inside a transform such as `torch.func.vmap`.
    """
    return torch.func.debug_unwrap(tensor, recurse=False) is tensor


def are_constant(*tensors: Tensor) -> bool:
    """Return whether none of the tensors needs a gradient or is inside a `torch.func` transform."""
    return all(not tensor.requires_grad and is_readable(tensor) for tensor in tensors)


def pick(activation: Tensor, positions: Int[Tensor, "batch chosen"]) -> Tensor:
    """Gather each example's own `positions` from the second axis of `activation`."""
    is_one = positions.shape[1] == 1 and is_readable(positions)
    if is_one and bool((positions == activation.shape[1] - 1).all()):
        return activation[:, -1:]
    return activation[each_example(positions), positions]


def each_example(positions: Int[Tensor, "batch chosen"]) -> Int[Tensor, "batch 1"]:
    """Return a column of example indices, for indexing like `x[each_example(at), at]`."""
    return torch.arange(len(positions), device=positions.device)[:, None]


def remove_shift(logits: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Subtract the mean of each row of `expected` from both tensors, if there are several outputs.

    Shifting all logits changes no prediction, and GPT-2's shift is large enough to hide a real
    difference.
    """
    shift = expected.mean(-1, keepdim=True) if expected.shape[-1] > 1 else 0
    return logits - shift, expected - shift


def are_close(logits: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Return whether the logits differ by at most `tolerance` times the largest expected logit.

    Any shift that is common to a row of `expected` is removed first.
    """
    logits, expected = remove_shift(logits, expected)
    return bool((logits - expected).abs().max() <= tolerance * expected.abs().max())


def check_logits_finite(logits: Tensor) -> None:
    """Raise `NotApplicable` if any logit is NaN or plus infinity.

    The argmax of NaN logits is class 0, which would pass for an answer. Minus infinity is allowed,
    since a model may rule out a class that way.
    """
    if is_readable(logits) and logits.numel() and not logits.detach().max().isfinite():
        raise NotApplicable(
            "The model's logits are not numbers: its weights have diverged, or an edit overflows. "
            "In a series, name the other steps."
        )
