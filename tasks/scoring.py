"""Scoring a model's logits: loss, accuracy, logit difference and probabilities.

Float targets mean regression. `losses` and `correct` score each answer. The functions that take a
`Batch` give one figure for each example, averaged over its scored positions, and also score sets of
answers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from interp.errors import NotApplicable
from interp.tasks.data import PADDING, Batch

Logits = Float[Tensor, "example scored output"]
Scores = Float[Tensor, " example"]
ScoreFunction = Callable[[Tensor, Batch], Tensor]
_DOMINANT = 0.75
"""An answer dominates a split if more than this share of its examples have it."""


def losses(logits: Float[Tensor, "*answer output"], targets: Tensor) -> Float[Tensor, " *answer"]:
    """Return each answer's cross-entropy, or for regression its squared error."""
    if targets.is_floating_point():
        return (logits[..., 0] - targets) ** 2
    # This is log(1 + Σ_wrong e^(wrong - right)). Log-softmax would round a tiny loss and its
    # gradient to 0.
    margins = logits - logits.gather(-1, targets[..., None])
    wrong = margins.scatter(-1, targets[..., None], -1e4)
    return F.softplus(wrong.logsumexp(-1))


def correct(logits: Float[Tensor, "*answer output"], targets: Tensor) -> Float[Tensor, " *answer"]:
    """Return 1 where the top class is the target, or a regressed value is within 0.5 of it."""
    if targets.is_floating_point():
        return ((logits[..., 0] - targets).abs() < 0.5).double()
    return (logits.argmax(-1) == targets).double()


def over_scored(values: Shaped[Tensor, "example scored *rest"], batch: Batch) -> Tensor:
    """Return each example's mean over its scored positions, leaving out masked ones."""
    if batch.mask is None:
        return values.mean(1)
    mask = batch.counted.to(values.device).view(*batch.mask.shape, *[1] * (values.ndim - 2))
    return values.where(mask, 0).sum(1) / mask.sum(1)


def loss(logits: Logits, batch: Batch) -> Scores:
    """Return each example's loss.

    For a set of answers, it is minus the log of the set's probability. For a distribution, it is
    the cross-entropy.
    """
    if batch.answer_set is not None:
        is_right = _is_member(batch.answer_set, logits)
        right, rest = (logits.where(some, -1e30).logsumexp(-1) for some in (is_right, ~is_right))
        return F.softplus(rest - right)[:, 0]
    if batch.distribution is not None:
        wanted = batch.distribution.where(batch.counted[..., None], 0)
        return over_scored(-(wanted * logits.log_softmax(-1)).sum(-1), batch)
    return over_scored(losses(logits, batch.usable_targets), batch)


def excess_loss(logits: Logits, batch: Batch) -> Scores:
    """Return each example's loss minus that of the true distribution: KL(true ‖ model), in nats."""
    assert batch.distribution is not None
    true = batch.distribution.where(batch.counted[..., None], 0).double()
    terms = torch.xlogy(true, true) - true * logits.double().log_softmax(-1)
    return over_scored(terms.sum(-1), batch)


def blind_excess_loss(batch: Batch) -> float:
    """Return the mean excess loss of the best predictor that ignores the tokens.

    That predictor gives, at each position, the mean of the true distributions there.
    """
    assert batch.distribution is not None
    shares = batch.counted / batch.counted.sum(1, keepdim=True)
    true = batch.distribution.where(batch.counted[..., None], 0).double()
    positions = (batch.positions % batch.length).flatten()
    totals = true.new_zeros(batch.length, true.shape[2])
    totals.index_add_(0, positions, (true * shares[..., None]).flatten(0, 1))
    logits = totals.clamp(min=1e-300).log()[positions].view_as(true)
    return float(excess_loss(logits, batch).mean())


def _is_member(members: Int[Tensor, "example member"], logits: Logits) -> Tensor:
    """Return, for each logit, whether its class is in the example's set."""
    classes = members.where(members != PADDING, members.amax(1, keepdim=True))
    return torch.zeros_like(logits, dtype=torch.bool).scatter(-1, classes[:, None], True)


def token_accuracy(logits: Logits, batch: Batch) -> Scores:
    """Return the share of each example's answers that are right.

    Any member of a set is right. Of a distribution, any of the most likely classes is right.
    """
    if batch.distribution is not None:
        of_top_class = batch.distribution.gather(-1, logits.argmax(-1, keepdim=True))[..., 0]
        return over_scored((of_top_class >= batch.distribution.amax(-1) - 1e-6).double(), batch)
    if batch.answer_set is not None:
        return (logits.argmax(-1) == batch.answer_set).any(1).double()
    return over_scored(correct(logits, batch.usable_targets), batch)


def accuracy(logits: Logits, batch: Batch) -> Scores:
    """Return 1 for each example whose answers are all right, and otherwise 0."""
    right = token_accuracy(logits, batch)
    return (right == 1).double() if batch.has_several_answers else right


def with_dominant_answer(batch: Batch) -> Bool[Tensor, " example"] | None:
    """Return a mask of the examples with the commonest answer if over 3/4 have it, or else None.

    With such an answer, a model that ignores its input scores well, so accuracy alone says little.
    """
    if not len(batch):
        return None
    answers = answer_rows(batch)
    # An answer that most examples have is also the median of each column.
    has_it = (answers == np.sort(answers, 0)[len(answers) // 2]).all(1)
    return torch.from_numpy(has_it) if np.count_nonzero(has_it) > _DOMINANT * len(batch) else None


def answer_rows(batch: Batch) -> Shaped[np.ndarray, "example scored"]:
    """Return each example's answers as a NumPy array, with `PADDING` for those that are masked."""
    targets = batch.targets if batch.mask is None else batch.targets.where(batch.counted, PADDING)
    return targets.numpy(force=True)


def logit_diff(logits: Logits, batch: Batch) -> Scores:
    """Return the answer's logit minus that of `wrong`, or minus the mean of all other classes.

    A set's logit is the mean of its members', so that the difference stays linear in the logits.
    For regression the result is the output, signed so that moving towards the answer raises it.
    """
    margins = _margins(
        partial(_picked, logits), lambda: logits.sum(-1, keepdim=True), logits.shape[-1], batch
    )
    return over_scored(margins[..., 0], batch)


def prob(logits: Logits, batch: Batch) -> Scores:
    """Return the probability of the answer. A set's is the sum of its members'."""
    right, _ = _total(_probability_of(logits, batch), batch.usable_targets, batch.answer_set)
    return over_scored(right[..., 0], batch)


def prob_diff(logits: Logits, batch: Batch) -> Scores:
    """Return the answer's probability minus that of `wrong`, or minus that of all other classes.

    A set's probability is the sum of its members'.
    """
    of_class = _probability_of(logits, batch)
    wrong = batch.usable_wrong
    right, _ = _total(of_class, batch.usable_targets, batch.answer_set)
    against = 1 - right if wrong is None else _total(of_class, wrong, batch.wrong_set)[0]
    return over_scored((right - against)[..., 0], batch)


def _probability_of(logits: Logits, batch: Batch) -> Callable[[Tensor], Tensor]:
    if batch.targets.is_floating_point():
        raise NotApplicable("A regression has no probabilities; use --metric logit-diff or loss.")
    return partial(_picked, logits.softmax(-1))


def _picked(values: Logits, classes: Tensor) -> Tensor:
    """Gather the values of `classes`, in the shape of `classes` with a last axis of length one."""
    return values.gather(-1, classes.reshape(*values.shape[:2], -1)).view(*classes.shape, 1)


def _total(
    of_class: Callable[[Tensor], Tensor], classes: Tensor, members: Tensor | None
) -> tuple[Tensor, Tensor | int]:
    """Return the sum of `of_class` over each example's set, and the set's size.

    Without sets, return `of_class(classes)` and 1.
    """
    if members is None:
        return of_class(classes), 1
    is_member = (members != PADDING)[..., None]
    values = of_class(members.clamp(min=0)).where(is_member, 0)
    return values.sum(1, keepdim=True), is_member.sum(1, keepdim=True)


def margin_weights(
    table: Float[Tensor, "output width"], batch: Batch
) -> Float[Tensor, "example scored width"]:
    """Return the direction in which each answer's logit difference is read.

    Row c of `table` is the direction of class c's logit, as in a transposed unembedding.
    """
    return _margins(table.__getitem__, lambda: table.sum(0), len(table), batch.to(table.device))


def _margins(
    of_class: Callable[[Tensor], Tensor], of_all: Callable[[], Tensor], outputs: int, batch: Batch
) -> Tensor:
    """Compute logit differences from `of_class`, which looks up classes, and their sum `of_all`."""
    targets = batch.usable_targets
    wrong = batch.usable_wrong
    if targets.is_floating_point():
        return (targets if wrong is None else targets - wrong).sign()[..., None] * of_all()
    right, size = _total(of_class, targets, batch.answer_set)
    if wrong is None:
        return right / size - (of_all() - right) / (outputs - size + (size == outputs))
    against, wrong_size = _total(of_class, wrong, batch.wrong_set)
    return right / size - against / wrong_size


def divergence(logits: Logits, reference: Logits, batch: Batch) -> Scores:
    """Return each example's KL divergence, KL(reference ‖ logits), in nats."""
    before, after = (x.double().log_softmax(-1) for x in (reference, logits))
    return over_scored((before.exp() * (before - after)).sum(-1), batch)


def at_readout(values: Shaped[Tensor, "example scored *rest"], batch: Batch) -> Tensor:
    """Return the value at each example's last scored position."""
    if batch.mask is None:
        return values[:, -1].clone(memory_format=torch.contiguous_format)
    return values[torch.arange(len(batch)), batch.last_slot]


METRICS: dict[str, ScoreFunction] = {
    "logit-diff": logit_diff,
    "prob": prob,
    "prob-diff": prob_diff,
    "loss": loss,
    "accuracy": accuracy,
    "token-accuracy": token_accuracy,
}
