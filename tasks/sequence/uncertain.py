"""Sequence tasks whose answers are uncertain, so that the best prediction is a distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch

from interp import limits
from interp.errors import UsageError
from interp.plugins import is_ours
from interp.tasks.base import FreshBatches
from interp.tasks.data import PADDING, Batch, Dataset
from interp.tasks.sequence import arrays, fresh
from interp.tasks.sequence.additions import warn_if_few
from interp.tasks.sequence.answers import by_position, checked_probabilities
from interp.tasks.sequence.batch_calls import BatchCalls, matches_single_methods
from interp.tasks.sequence.calls import CheckedCalls
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import Examples, LabelLike, SequenceTask

Distribution = Sequence[float] | Mapping[int, Sequence[float]]
"""A probability for each class, or a dictionary that has such a list for some positions."""
_ROWS_COMPARED = 2
"""How many rows of each result of a user's `distribution_batch` are checked."""


class DistributionTask(SequenceTask):
    """A task whose answers are random. Subclass it and write `distribution` in place of `label`.

    A model is scored by its excess loss over the true distribution, and not by accuracy.
    """

    _may_lack_pairs: ClassVar[bool] = True

    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""
    targets: Literal["sampled", "distribution"] = "sampled"
    """What the model is trained to predict: one answer `sampled` from the true distribution, or
    that whole `distribution` as a soft label."""

    def distribution(self, x: Tokens) -> Distribution:
        """Return the true probability of each class, given the input `x`.

        A dictionary gives such a list for each of some positions. The list at a position may depend
        only on the tokens up to it, since the model has seen no others.
        """
        raise UsageError(f"{type(self).__name__} needs a method distribution(self, x).")

    def distribution_batch(self, x: np.ndarray) -> np.ndarray:
        """Return `distribution` for each row of `x`, using array operations.

        The shape is (example, class), or (example, position, class) for an answer at every
        position. With `sample_batch`, this makes fresh data nearly as fast as stored data. All
        inputs must then be equally long.
        """
        raise UsageError(f"{type(self).__name__} has no method distribution_batch(self, x).")

    def label(self, x: Tokens) -> LabelLike:
        """Return the most likely class of each answer. Pairs and logit differences use it."""
        positions, probabilities = self._checked_distribution(x)
        likeliest = probabilities.argmax(1).tolist()
        return likeliest[0] if positions is None else dict(zip(positions, likeliest, strict=True))

    def build(self, rng: np.random.Generator) -> Dataset:
        for method in ("label", "label_batch", "shortcut"):
            if getattr(type(self), method) is not getattr(DistributionTask, method):
                raise UsageError(
                    f"{type(self).__name__} is a DistributionTask, so it can't have a method "
                    f"{method}. Its answers come from `distribution`, and any rivals from "
                    "`algorithms`."
                )
        data = super().build(rng)
        warn_if_few(len(data.splits[data.goal]), "its excess loss")
        splits = {name: self._with_distribution(batch) for name, batch in data.splits.items()}
        classes = {_classes_of(batch) for batch in splits.values()}
        if len(classes) > 1 or min(classes) < data.outputs:
            raise self._unequal_classes(min(classes), max(*classes, data.outputs))
        splits["train"] = self._for_training(splits["train"], rng)
        return replace(data, splits=splits, outputs=min(classes))

    def fresh_batches(self, data: Dataset) -> FreshBatches | None:
        if (draw := super().fresh_batches(data)) is None:
            return None
        return lambda rng, count: self._for_training(self._with_distribution(draw(rng, count)), rng)

    def _fresh_in_bulk(self, data: Dataset) -> FreshBatches | None:
        methods = ("sample_batch", "distribution_batch")
        has_both = all(matches_single_methods(self, method) for method in methods)
        is_written = type(self).distribution_batch is not DistributionTask.distribution_batch
        if not (data.facts.get("fresh") and has_both and is_written):
            return None
        calls = BatchCalls(CheckedCalls(self))
        end = (data.vocabulary - 1,) * self.readout
        held_out = arrays.RowSet([inputs.numpy() for inputs in fresh.held_out_inputs(data)])
        return partial(self._draw_in_bulk, calls, held_out, end)

    def _has_batch_labels(self) -> bool:
        return False

    def _checked_distribution(self, x: Tokens) -> tuple[list[int] | None, np.ndarray]:
        """Return the scored positions of `x`, or None for its end, and a row for each answer."""
        given = CheckedCalls(self).call("distribution", x)
        source = f"For {x}, {type(self).__name__}.distribution"
        answers = by_position(given, x) if isinstance(given, Mapping) else {0: given}
        probabilities = checked_probabilities([answers[at] for at in sorted(answers)], source)
        if probabilities.ndim != 2:
            raise UsageError(
                f"{source} gave {given!r:.80}. It must give a list of probabilities, or a "
                "dictionary from positions to such lists."
            )
        return (sorted(answers) if isinstance(given, Mapping) else None), probabilities

    def _with_distribution(self, batch: Batch) -> Batch:
        """Add the true distribution to a batch of the task's examples."""
        rows = [[token for token in row if token != PADDING] for row in batch.inputs.tolist()]
        inputs = [tuple(row[: len(row) - self.readout]) for row in rows]
        found = [self._checked_distribution(x)[1] for x in inputs]
        classes = {own.shape[1] for own in found}
        if len(classes) > 1:
            raise self._unequal_classes(min(classes), max(classes))
        shape = (*batch.positions.shape, min(classes))
        limits.check("The number of probabilities", float(np.prod(shape)), limits.DATA_NUMBERS)
        table = torch.full(shape, 1 / min(classes))
        table[batch.counted] = torch.from_numpy(np.concatenate(found))
        return replace(batch, distribution=table)

    def _unequal_classes(self, fewer: int, more: int) -> UsageError:
        return UsageError(
            f"{type(self).__name__}.distribution gave {fewer} probabilities, and the task has "
            f"{more} classes. Give one for every class."
        )

    def _for_training(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Replace a batch's distribution by answers drawn from it, if `targets` says so."""
        if self.targets == "distribution" or batch.distribution is None:
            return batch
        probabilities = batch.distribution.numpy()
        left = rng.random(probabilities.shape[:2], np.float32)
        drawn = np.zeros(left.shape, np.int64)
        for index in range(probabilities.shape[2] - 1):
            left -= probabilities[..., index]
            drawn += left >= 0
        return replace(batch, targets=torch.from_numpy(drawn), distribution=None)

    def _draw_in_bulk(
        self,
        calls: BatchCalls,
        held_out: arrays.RowSet,
        end: Tokens,
        rng: np.random.Generator,
        count: int,
    ) -> Batch:
        x = fresh.inputs_in_bulk(calls, held_out, end, rng, count)
        probabilities = self._checked_distribution_batch(x)
        tokens = arrays.token_rows(x, x, int, end)
        first = tokens.shape[1] - 1 if probabilities.ndim == 2 else 0
        table = arrays.as_tensor(probabilities.reshape(count, -1, probabilities.shape[-1]))
        positions = torch.arange(first, first + table.shape[1]).repeat(count, 1)
        # The loss of a batch with a distribution doesn't read its targets.
        batch = Batch(arrays.as_tensor(tokens), positions * 0, positions, distribution=table)
        return self._for_training(batch, rng)

    def _checked_distribution_batch(self, x: np.ndarray) -> np.ndarray:
        source = f"{type(self).__name__}.distribution_batch"
        if x.min() < 0:
            raise UsageError(f"{source} needs inputs of one length. For others, leave it out.")
        given = checked_probabilities(self.distribution_batch(x.copy(order="F")), source)
        if given.shape[:-1] not in (x.shape, x.shape[:1]):
            raise UsageError(
                f"{source} gave an array of shape {given.shape} for inputs of shape {x.shape}. It "
                "must be (example, class), or (example, position, class)."
            )
        for row in range(0 if is_ours(type(self)) else min(_ROWS_COMPARED, len(x))):
            tokens = tuple(x[row].tolist())
            positions, expected = self._checked_distribution(tokens)
            own = given[row].reshape(-1, given.shape[-1])
            is_same = own.shape == expected.shape and np.allclose(own, expected, atol=1e-4)
            if not is_same or (positions is None) != (given.ndim == 2):
                raise UsageError(f"For {tokens}, {source} and distribution don't agree.")
        return given


def _classes_of(batch: Batch) -> int:
    assert batch.distribution is not None
    return batch.distribution.shape[2]
