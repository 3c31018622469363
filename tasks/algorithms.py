"""Lines up a model's predictions with those of a task's rival algorithms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from interp.statistics.leader_names import LEADS
from interp.statistics.mixture import Predictions, fit_mixture
from interp.tasks.data import NO_ANSWER, Batch

_EXAMPLE_NUMBER = "example number"
"""The feature in which `numbered` identifies each example."""


def with_algorithms(batch: Batch) -> Batch:
    """Return the batch with its algorithms, which for a task with a shortcut may be implicit.

    If such a task names no others, its algorithms are `rule` and `shortcut`. The data holds the
    shortcut's answer only for each example's last answer.
    """
    shortcut = batch.features.get("shortcut")
    if batch.algorithms or shortcut is None or shortcut.shape != (len(batch),):
        return batch
    if shortcut.is_floating_point() or batch.targets.is_floating_point():
        return batch
    blank = torch.full_like(batch.targets, NO_ANSWER)
    last = {"rule": batch.answers, "shortcut": shortcut.long()}
    slots = batch.last_slot[:, None]
    answers = {name: blank.scatter(1, slots, classes[:, None]) for name, classes in last.items()}
    return replace(batch, algorithms=answers)


def numbered(batches: Iterable[Batch]) -> list[Batch]:
    """Give every example of the batches its own number, which stays with it if it is shuffled."""
    found = []
    start = 0
    for batch in batches:
        numbers = torch.arange(start, start + len(batch))
        found.append(replace(batch, features={_EXAMPLE_NUMBER: numbers}))
        start += len(batch)
    return found


def predictions_of(logits: Float[Tensor, "example scored output"], batch: Batch) -> Predictions:
    """Return the predictions on a `numbered` batch, at the answers that every algorithm gives."""
    is_compared = batch.counted.clone()
    for answers in batch.algorithms.values():
        is_compared &= (answers[..., 0] if answers.ndim > 2 else answers) != NO_ANSWER
    model = logits.detach().cpu()[is_compared].double().softmax(-1)
    outputs = model.shape[1]
    given = [answers[is_compared] for answers in batch.algorithms.values()]
    from_guess = torch.xlogy(model, model * outputs).sum(1)
    if outputs > len(given) and not any(one.is_floating_point() for one in given):
        model, algorithms, guess = _binned(model, torch.stack(given, 1))
    else:
        rows = [one if one.is_floating_point() else F.one_hot(one, outputs) for one in given]
        algorithms = torch.stack([one.double() for one in rows])
        algorithms /= algorithms.sum(-1, keepdim=True)
        guess = torch.full_like(model, 1 / outputs)
    example = batch.features[_EXAMPLE_NUMBER][:, None].expand_as(is_compared)[is_compared]
    best = torch.ones(len(example))
    if batch.distribution is not None:
        best = (outputs * batch.distribution[is_compared].amax(1) - 1) / (outputs - 1)
    arrays = (model, algorithms, guess, from_guess, example, best)
    return Predictions(*(one.numpy() for one in arrays))


def _binned(
    model: Float[Tensor, "answer output"], classes: Int[Tensor, "answer algorithm"]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the probabilities of the model, the algorithms and a guess, in a few bins.

    Each algorithm's class gets a bin, which stays empty if an earlier algorithm has that class.
    The last bin holds all other classes.
    """
    count = classes.shape[1]
    bins = (classes[:, :, None] == classes[:, None, :]).int().argmax(2)
    is_used = (bins == torch.arange(count)).double()

    def with_rest(named: Tensor) -> Tensor:
        return torch.cat([named, (1 - named.sum(1, keepdim=True)).clamp(min=0)], 1)

    algorithms = F.one_hot(bins.T, count + 1).double()
    guess = with_rest(is_used / model.shape[1])
    return with_rest(model.gather(1, classes) * is_used), algorithms, guess


def mixture_metrics(
    splits: Mapping[str, Batch], predict: Callable[[Batch], Tensor], at_once: int
) -> dict[str, float]:
    """Return the columns that training logs for a task that names its algorithms.

    They are each algorithm's `NAME_weight`, where that is defined, and `NAME_is_leader`. `at_once`
    is the number of answers that may be predicted at a time.
    """
    batches = numbered(b for name, b in splits.items() if name != "train" and b.algorithms)
    if not batches:
        return {}
    chunks = (c for b in batches for c in b.chunks(max(1, at_once // b.positions.shape[1])))
    predictions = Predictions.joined([predictions_of(predict(chunk), chunk) for chunk in chunks])
    if not predictions.can_be_fitted():
        return {}
    mixture = fit_mixture(predictions)
    row = {}
    for index, name in enumerate(batches[0].algorithms):
        if not math.isnan(weight := mixture.weight(index)):
            row[f"{name}_weight"] = weight
        row[name + LEADS] = float(index in mixture.leaders)
    return row
