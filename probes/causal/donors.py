"""The examples whose activations stand in for an ablated one. These are called donors.

An example's layout is its length, its padding and its last scored position. Its donors have the
same layout wherever enough examples do. They come from its own split, unless most of that split
has one answer: such donors would hand that answer back, and ablation would cost nothing.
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
"""How many examples of one layout are needed for them to be each other's donors."""
_FEWEST_AVERAGED = 512
"""How many donors are drawn for a mean, where they come from outside the split."""
Indices = Int[Tensor, " example"]


@dataclass(frozen=True)
class DonorGroup:
    """Examples to ablate, with their donors."""

    examples: Batch
    donors: Batch
    """For resampling, one for each example, in the same order. For a mean, all that it averages."""

    def chunks(self, shape: ModelShape, is_swept: bool = True) -> Iterator[slice]:
        """The rows that go through the model at once."""
        count = len(self.examples)
        most = shape.chunk(self.examples.length, self.examples.positions.shape[1], is_swept)
        # Chunks of one size spare a last pass over a few examples.
        size = math.ceil(count / math.ceil(count / most))
        return (slice(start, start + size) for start in range(0, count, size))


def donor_groups(
    batch: Batch,
    mode: str,
    seed: int,
    pad_token: int | None,
    pool: Batch | None = None,
    needs_layout: bool = False,
) -> list[DonorGroup]:
    """The examples of `batch`, in some order, with their donors.

    Donors come from `pool` if that is given; see `balancing_pool`. With `needs_layout` every donor
    has its example's layout, and an example that has no such donor is left out.
    """
    if mode == "zero":
        shuffled = batch[_shuffled(torch.arange(len(batch)), seed)]
        return [DonorGroup(shuffled, shuffled)]
    if pool is None:
        chosen = _within(batch, mode, pad_token, needs_layout, seed)
    else:
        chosen = _from_pool(batch, pool, mode, pad_token, needs_layout, seed)
    if mode == "resample" and chosen:
        examples, donors = zip(*chosen, strict=True)
        chosen = [(torch.cat(examples), torch.cat(donors))]
    source = batch if pool is None else pool
    return [DonorGroup(batch[examples], source[donors]) for examples, donors in chosen]


def _shuffled(rows: Tensor, seed: int) -> Tensor:
    return rows[torch.from_numpy(np.random.default_rng(seed).permutation(len(rows)))]


def _within(
    batch: Batch, mode: str, pad_token: int | None, needs_layout: bool, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Each example's donor is the next of its layout, shuffled, or else the next of the batch."""
    layouts = by_layout(batch, pad_token)
    is_repeated = _is_repeated_across(layouts, batch)
    is_left = torch.ones(len(batch), dtype=torch.bool)
    chosen = []
    for rows in (_shuffled(rows, seed) for rows in layouts):
        is_enough = len(rows) >= _ENOUGH or needs_layout or bool(is_repeated[rows].all())
        if len(layouts) == 1 or (is_enough and len(rows) > 1):
            chosen.append((rows, rows.roll(-1) if mode == "resample" else rows))
            is_left[rows] = False
    if is_left.any() and not needs_layout:
        everyone = _shuffled(torch.arange(len(batch)), seed)
        donors = everyone.roll(-1)[is_left[everyone]] if mode == "resample" else everyone
        chosen.append((everyone[is_left[everyone]], donors))
    return chosen


def _is_repeated_across(layouts: list[Indices], batch: Batch) -> Bool[Tensor, " example"]:
    """Whether each input also comes under another layout, as when each answer has its own row.

    Such rows give what they would give as one row, however few they are.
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
    """Donors are drawn so that every answer is equally likely."""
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
        answers = pool.targets[candidates, 0]
        weights = (1 / answers.bincount()[answers].double()).numpy()
        count = len(rows) if mode == "resample" else max(len(rows), _FEWEST_AVERAGED)
        drawn = rng.choice(candidates.numpy(), count, p=weights / weights.sum())
        chosen.append((rows, torch.from_numpy(drawn)))
    return chosen


def balancing_pool(batch: Batch, others: Sequence[Batch]) -> Batch | None:
    """Donors with a variety of answers, from `others`, if most of `batch` has one answer.

    The pool's inputs are as wide as the batch's, and its targets only number the distinct answers.
    It is None if the batch needs no pool, or if `others` have one answer too.
    """
    if not others or len(batch) < 2 or with_dominant_answer(batch) is None:
        return None
    numbers: dict[tuple[float, ...], int] = {}
    inputs, answers, positions = [], [], []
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
    """The examples that have their padding and their read-out in the same places, in groups."""
    layouts = _layouts(batch, pad_token)
    if (layouts == layouts[:1]).all():
        return [torch.arange(len(batch))]
    _, group, counts = layouts.unique(dim=0, return_inverse=True, return_counts=True)
    return list(group.argsort(stable=True).split(counts.tolist()))


def _layouts(batch: Batch, pad_token: int | None) -> Int[Tensor, "example number"]:
    return torch.cat([is_real(batch, pad_token).long(), last_scored(batch)[:, None]], dim=1)


def last_scored(batch: Batch) -> Indices:
    """Each example's read-out. Answers may be listed in any order, so it is the largest one."""
    return batch.positions.where(batch.counted, 0).amax(1)


def is_real(batch: Batch, pad_token: int | None) -> Bool[Tensor, "example position"]:
    """False on padding, unless the model answers there."""
    real = present(batch.inputs, pad_token)
    return real.scatter(1, batch.positions.where(batch.counted, batch.readout[:, None]), True)
