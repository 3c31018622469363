"""Chooses source examples, whose activations replace those of an ablated example.

An example's layout is its length, its padding and its last scored position. Its source examples
have the same layout wherever enough examples do, and they come from its own split. If most of them
had one answer, they would hand that answer back, and ablation would cost nothing. So where one
answer dominates a split or a layout, they are drawn with every answer equally likely.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Int
from torch import Tensor

from interp.models.shape import ModelShape
from interp.positions import present
from interp.tasks.data import PADDING, Batch
from interp.tasks.scoring import with_dominant_answer

_ENOUGH = 8
"""How many examples of one layout are needed for them to be each other's source examples."""
_FEWEST_AVERAGED = 512
"""How many source examples are drawn for a mean, where their answers must be balanced."""
Indices = Int[Tensor, " example"]
RowIndices = Int[Tensor, " row"]
"""The indices of some of a batch's examples."""


@dataclass(frozen=True)
class SourceGroup:
    """Examples to ablate, with their source examples."""

    examples: Batch
    sources: Batch
    """For resampling, one source for each example, in the same order. For mean ablation, all the
    examples that are averaged."""
    source_rows: Indices | None = None
    """Each source's index among `examples`, or None if some of the sources are not among them."""

    def chunks(self, shape: ModelShape, is_swept: bool = True) -> Iterator[slice]:
        """Split the examples into slices that each go through the model at once."""
        count = len(self.examples)
        most = shape.chunk(self.examples.length, self.examples.positions.shape[1], is_swept)
        # Equal chunks avoid a last pass over only a few examples.
        size = math.ceil(count / math.ceil(count / most))
        return (slice(start, start + size) for start in range(0, count, size))


def source_groups(
    batch: Batch,
    mode: str,
    seed: int,
    pad_token: int | None,
    pool: Batch | None = None,
    needs_layout: bool = False,
) -> list[SourceGroup]:
    """Assign source examples to the examples of `batch`, which come back in another order.

    Source examples come from `pool` if that is given; see `balancing_pool`. With `needs_layout`
    each has its example's layout, and an example that has no such source is left out.
    """
    if mode == "zero":
        shuffled = batch[_shuffled(torch.arange(len(batch)), seed)]
        return [SourceGroup(shuffled, shuffled)]
    if pool is None:
        chosen = _within(batch, mode, pad_token, needs_layout, seed)
    else:
        chosen = _from_pool(batch, pool, mode, pad_token, needs_layout, seed)
    if mode == "resample" and chosen:
        examples, sources = zip(*chosen, strict=True)
        chosen = [(torch.cat(examples), torch.cat(sources))]
    if pool is not None:
        return [SourceGroup(batch[examples], pool[sources]) for examples, sources in chosen]
    return [
        SourceGroup(batch[examples], batch[sources], _rows_among(sources, examples, len(batch)))
        for examples, sources in chosen
    ]


def _rows_among(sources: Tensor, examples: Tensor, count: int) -> Tensor | None:
    """Return the position of each source in `examples`, or None if some source is not there.

    Both tensors hold indices into a batch of `count` examples.
    """
    rows = torch.full((count,), -1).index_put_((examples,), torch.arange(len(examples)))[sources]
    return rows if (rows >= 0).all() else None


def _shuffled(rows: Tensor, seed: int) -> Tensor:
    return rows[torch.from_numpy(np.random.default_rng(seed).permutation(len(rows)))]


def _within(
    batch: Batch, mode: str, pad_token: int | None, needs_layout: bool, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Choose source examples from the batch itself, as pairs of (example indices, source indices).

    The examples of one layout are shuffled, and each takes the next as its source. Examples with a
    rare layout take the next of the whole shuffled batch.
    """
    layouts = by_layout(batch, pad_token)
    is_repeated = _is_repeated_across(layouts, batch)
    is_left = torch.ones(len(batch), dtype=torch.bool)
    rng = np.random.default_rng(seed)
    chosen = []
    for rows in (_shuffled(rows, seed) for rows in layouts):
        is_enough = len(rows) >= _ENOUGH or needs_layout or bool(is_repeated[rows].all())
        if len(layouts) == 1 or (is_enough and len(rows) > 1):
            sources = rows.roll(-1) if mode == "resample" else rows
            if _with_layouts_answer(batch, rows, is_repeated) is not None:
                answers = _numbered_answers(batch)
                is_varied = len(answers[rows].unique()) > 1
                candidates = rows if is_varied or needs_layout else torch.arange(len(batch))
                if len(answers[candidates].unique()) > 1:
                    sources = _balanced(candidates, answers, len(rows), mode, rng)
            chosen.append((rows, sources))
            is_left[rows] = False
    if is_left.any() and not needs_layout:
        everyone = _shuffled(torch.arange(len(batch)), seed)
        sources = everyone.roll(-1)[is_left[everyone]] if mode == "resample" else everyone
        chosen.append((everyone[is_left[everyone]], sources))
    return chosen


def _with_layouts_answer(
    batch: Batch, rows: RowIndices, is_repeated: Bool[Tensor, " example"]
) -> Bool[Tensor, " row"] | None:
    """Mark the `rows` of one layout that have its dominant answer. Return None if it has none."""
    if len(rows) < _ENOUGH or is_repeated[rows].all():
        return None
    return with_dominant_answer(batch[rows])


def exceptions_to_layout(batch: Batch, pad_token: int | None) -> Batch | None:
    """Return the examples that lack their layout's dominant answer.

    The result is None unless most of `batch` lies in layouts that one answer dominates.
    """
    layouts = by_layout(batch, pad_token)
    is_repeated = _is_repeated_across(layouts, batch)
    exceptions = []
    dominated = 0
    for rows in layouts:
        if (has_it := _with_layouts_answer(batch, rows, is_repeated)) is not None:
            exceptions.append(rows[~has_it])
            dominated += len(rows)
    return batch[torch.cat(exceptions)] if 2 * dominated > len(batch) else None


def _numbered_answers(batch: Batch) -> Indices:
    """Give each example a number, which is equal for examples that have the same answers."""
    return batch.targets.where(batch.counted, PADDING).unique(dim=0, return_inverse=True)[1]


def _balanced(
    candidates: RowIndices, answers: Indices, examples: int, mode: str, rng: np.random.Generator
) -> Int[Tensor, " source"]:
    """Draw source examples from `candidates`, with every answer equally likely."""
    own = answers[candidates]
    weights = (1 / own.bincount()[own].double()).numpy()
    count = examples if mode == "resample" else max(examples, _FEWEST_AVERAGED)
    return torch.from_numpy(rng.choice(candidates.numpy(), count, p=weights / weights.sum()))


def _is_repeated_across(layouts: list[Indices], batch: Batch) -> Bool[Tensor, " example"]:
    """Whether each input also comes under another layout, as when each answer has its own row.

    Rows like these take their source examples from their own layout, even if it has few rows.
    Writing an input's answers in separate rows then gives the same figures as one row does.
    """
    if len(layouts) == 1:
        return torch.zeros(len(batch), dtype=torch.bool)
    inputs = batch.inputs.flatten(1).unique(dim=0, return_inverse=True)[1]
    layouts_of_input = torch.cat([inputs[rows].unique() for rows in layouts]).bincount()
    return layouts_of_input[inputs] > 1


def _from_pool(
    batch: Batch,
    pool: Batch,
    mode: str,
    pad_token: int | None,
    needs_layout: bool,
    seed: int,
) -> list[tuple[Tensor, Tensor]]:
    """Choose source examples from a balancing pool, in the form that `_within` returns."""
    rng = np.random.default_rng(seed)
    ours = _layouts(batch, pad_token)
    theirs = _layouts(pool, pad_token)
    chosen = []
    for rows in by_layout(batch, pad_token):
        candidates = (theirs == ours[rows[0]]).all(1).nonzero()[:, 0]
        is_enough = len(candidates) >= _ENOUGH and len(pool.targets[candidates].unique()) > 1
        if not (is_enough or needs_layout):
            candidates = torch.arange(len(pool))
        if not len(candidates):
            continue
        chosen.append((rows, _balanced(candidates, pool.targets[:, 0], len(rows), mode, rng)))
    return chosen


def balancing_pool(batch: Batch, others: Sequence[Batch]) -> Batch | None:
    """Gather source examples with varied answers from `others`, if most of `batch` has one answer.

    The pool's inputs are as wide as the batch's, and its targets only number the distinct answers.
    The result is None if the batch needs no pool, or if `others` have one answer too.
    """
    if not others or len(batch) < 2 or with_dominant_answer(batch) is None:
        return None
    numbers: dict[tuple[float, ...], int] = {}
    inputs = []
    answers = []
    positions = []
    for other in others:
        fitting = other[~present(other.inputs)[:, batch.length :].any(1)]
        is_vectors = other.inputs.is_floating_point()
        if not len(fitting) or (is_vectors and other.length != batch.length):
            continue
        padding = (0, 0 if is_vectors else batch.length - other.length)
        inputs.append(F.pad(fitting.inputs, padding, value=PADDING))
        positions.append(last_scored(fitting))
        for targets, counted in zip(
            fitting.targets.tolist(), fitting.counted.tolist(), strict=True
        ):
            answers.append(numbers.setdefault(tuple(compress(targets, counted)), len(numbers)))
    if len(numbers) < 2:
        return None
    return Batch(torch.cat(inputs), torch.tensor(answers)[:, None], torch.cat(positions)[:, None])


def by_layout(batch: Batch, pad_token: int | None) -> list[Indices]:
    """Group the examples that have their padding and their read-out at the same positions."""
    layouts = _layouts(batch, pad_token)
    if (layouts == layouts[:1]).all():
        return [torch.arange(len(batch))]
    _, group, counts = layouts.unique(dim=0, return_inverse=True, return_counts=True)
    return list(group.argsort(stable=True).split(counts.tolist()))


def _layouts(batch: Batch, pad_token: int | None) -> Int[Tensor, "example number"]:
    """Describe each example's layout as a row: its mask of real tokens, and then its read-out."""
    return torch.cat([is_real(batch, pad_token).long(), last_scored(batch)[:, None]], dim=1)


def last_scored(batch: Batch) -> Indices:
    """Return each example's read-out, which is the largest of its scored positions."""
    return batch.positions.where(batch.counted, 0).amax(1)


def is_real(batch: Batch, pad_token: int | None) -> Bool[Tensor, "example position"]:
    """Mark the positions that are not padding. A scored position always counts as real."""
    real = present(batch.inputs, pad_token)
    return real.scatter(1, batch.positions.where(batch.counted, batch.readout[:, None]), True)
