"""How right a model's logits are. Float targets mean regression.

The first functions score each answer. Those that take a `Batch` give one figure an example, over
its scored positions.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float, Shaped
from torch import Tensor

from interp.tasks.data import Batch

Logits = Float[Tensor, "example scored output"]
Scores = Float[Tensor, " example"]


def losses(logits: Float[Tensor, "*answer output"], targets: Tensor) -> Float[Tensor, " *answer"]:
    """Cross-entropy or squared error."""
    if targets.is_floating_point():
        return (logits[..., 0] - targets) ** 2
    # log(1 + Σ_wrong e^(wrong - right)): log-softmax rounds a small loss, and its gradient, to 0.
    margins = logits - logits.gather(-1, targets[..., None])
    wrong = margins.scatter(-1, targets[..., None], -1e4)
    return F.softplus(wrong.logsumexp(-1))


def correct(logits: Float[Tensor, "*answer output"], targets: Tensor) -> Float[Tensor, " *answer"]:
    """1 where the top class is the target, or where a regressed value is within 0.5 of it."""
    if targets.is_floating_point():
        return ((logits[..., 0] - targets).abs() < 0.5).double()
    return (logits.argmax(-1) == targets).double()


def over_scored(values: Shaped[Tensor, "example scored *rest"], batch: Batch) -> Tensor:
    """Each example's mean over its scored positions."""
    if batch.mask is None:
        return values.mean(1)
    mask = batch.counted.to(values.device).view(*batch.mask.shape, *[1] * (values.ndim - 2))
    return values.where(mask, 0).sum(1) / mask.sum(1)


def loss(logits: Logits, batch: Batch) -> Scores:
    return over_scored(losses(logits, batch.usable_targets), batch)


def token_accuracy(logits: Logits, batch: Batch) -> Scores:
    """The share of an example's answers that are right."""
    return over_scored(correct(logits, batch.usable_targets), batch)


def accuracy(logits: Logits, batch: Batch) -> Scores:
    """1 where all of an example's answers are right."""
    return (token_accuracy(logits, batch) == 1).double()


def logit_diff(logits: Logits, batch: Batch) -> Scores:
    """The answer's logit minus that of `wrong`, or minus the mean of all other classes.

    For regression it is the output, signed so that moving towards the answer raises it.
    """

    def logit_of(classes: Tensor) -> Tensor:
        return logits.gather(-1, classes[..., None])

    margins = _margins(logit_of, lambda: logits.sum(-1, keepdim=True), logits.shape[-1], batch)
    return over_scored(margins[..., 0], batch)


def margin_weights(
    table: Float[Tensor, "output width"], batch: Batch
) -> Float[Tensor, "example scored width"]:
    """What gives each answer's logit difference, where the rows of `table` give the logits."""
    return _margins(table.__getitem__, lambda: table.sum(0), len(table), batch.to(table.device))


def _margins(
    of_class: Callable[[Tensor], Tensor], of_all: Callable[[], Tensor], outputs: int, batch: Batch
) -> Tensor:
    targets, wrong = batch.usable_targets, batch.usable_wrong
    if targets.is_floating_point():
        return (targets if wrong is None else targets - wrong).sign()[..., None] * of_all()
    right = of_class(targets)
    return right - ((of_all() - right) / max(outputs - 1, 1) if wrong is None else of_class(wrong))


def divergence(logits: Logits, reference: Logits, batch: Batch) -> Scores:
    """KL, from the distribution of `reference`."""
    before, after = (x.double().log_softmax(-1) for x in (reference, logits))
    return over_scored((before.exp() * (before - after)).sum(-1), batch)


def at_readout(values: Shaped[Tensor, "example scored *rest"], batch: Batch) -> Tensor:
    """The value at each example's last scored position."""
    return values[torch.arange(len(batch)), batch.last_slot]


METRICS: dict[str, Callable[[Tensor, Batch], Tensor]] = {
    "logit-diff": logit_diff,
    "loss": loss,
    "accuracy": accuracy,
    "token-accuracy": token_accuracy,
}
