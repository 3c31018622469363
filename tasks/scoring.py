"""How right an output is, example by example. Float targets mean regression."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def losses(logits: Float[Tensor, "*example output"], targets: Tensor) -> Float[Tensor, " *example"]:
    """Cross-entropy or squared error."""
    if targets.is_floating_point():
        return (logits[..., 0] - targets) ** 2
    # log(1 + Σ_wrong e^(wrong - right)): log-softmax rounds a small loss, and its gradient, to 0.
    margins = logits - logits.gather(-1, targets[..., None])
    wrong = margins.scatter(-1, targets[..., None], -1e4)
    return F.softplus(wrong.logsumexp(-1))


def correct(
    logits: Float[Tensor, "*example output"], targets: Tensor
) -> Float[Tensor, " *example"]:
    """1 where the top class is the target, or where a regressed value is within 0.5 of it."""
    if targets.is_floating_point():
        return ((logits[..., 0] - targets).abs() < 0.5).double()
    return (logits.argmax(-1) == targets).double()


def margin_direction(outputs: int, answers: Tensor, wrong: Tensor | None) -> Tensor:
    """The linear function of the logits that `margins` takes, as (example, output)."""
    if answers.is_floating_point():
        return (answers if wrong is None else answers - wrong).sign()[:, None]
    right = torch.zeros(len(answers), outputs, device=answers.device)
    right.scatter_(1, answers[:, None], 1.0)
    if wrong is None:
        return right - (1 - right) / max(outputs - 1, 1)
    return right - torch.zeros_like(right).scatter_(1, wrong[:, None], 1.0)


def margins(logits: Tensor, answers: Tensor, wrong: Tensor | None) -> Float[Tensor, " *example"]:
    """The answer's logit minus that of `wrong`, or minus the mean of all other classes.

    For regression it is the output, signed so that moving towards the answer raises it.
    """
    return (logits * margin_direction(logits.shape[-1], answers, wrong).to(logits)).sum(-1)
