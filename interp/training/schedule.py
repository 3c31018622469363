"""Each training step's examples and learning rate, and which steps are evaluated and saved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from interp.runs.events import SCORE_ENDINGS
from interp.runs.prior import in_prior
from interp.statistics.leader_names import LEADS
from interp.training.settings import Training

_MOVEMENT = 0.1
"""A change in any accuracy since the last checkpoint that is large enough to save another."""


def examples_by_step(
    examples: int, train: Training, rng: Callable[[int], np.random.Generator]
) -> Callable[[int], Tensor]:
    """Return a function from a step to the indices of its training examples.

    Steps before `train.prior_steps` use only the prior's share of the examples.
    """
    of_all = batches(examples, train.batch, rng)
    if not train.prior_steps:
        return of_all
    part = in_prior(examples, train.prior_share).nonzero()[:, 0]
    of_part = batches(len(part), train.batch, rng)
    return lambda step: part[of_part(step)] if step < train.prior_steps else of_all(step)


def batches(
    examples: int, size: int | None, rng: Callable[[int], np.random.Generator]
) -> Callable[[int], Tensor]:
    """Return a function from a step to its batch, out of an endless chain of shuffled epochs.

    `rng(n)` shuffles epoch n. A batch depends on the step alone, so resuming needs no generator
    state.
    """
    if size is None or size >= examples:
        everyone = torch.arange(examples)
        return lambda step: everyone

    @lru_cache(maxsize=2)
    def epoch(number: int) -> Tensor:
        return torch.from_numpy(rng(number).permutation(examples))

    steps_at_once = min(examples // size, 256)

    @lru_cache(maxsize=1)
    def stretch(first_step: int) -> tuple[Tensor, ...]:
        """Return the next `steps_at_once` batches. Cutting many at once is faster."""
        number, start = divmod(first_step * size, examples)
        chosen = epoch(number)[start : start + steps_at_once * size]
        rest = epoch(number + 1)[: steps_at_once * size - len(chosen)]
        return torch.cat([chosen, rest]).split(size)

    def batch(step: int) -> Tensor:
        index = step % steps_at_once
        return stretch(step - index)[index]

    return batch


def share_of_peak_rate(step: int, train: Training) -> float:
    """Return the factor that the warm-up and the schedule put on the learning rate at `step`."""
    if step < train.warmup:
        return (step + 1) / train.warmup
    if train.decay_steps is None:
        return 1
    progress = min(1, (step - train.warmup) / (train.decay_steps - train.warmup))
    return 1 - progress if train.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2


def is_evaluated(step: int, train: Training) -> bool:
    return step % train.eval_every == 0 or step == train.steps


def is_saved(
    step: int, train: Training, now: Mapping[str, float], then: Mapping[str, float]
) -> bool:
    """Return whether to save `step`, given the metrics `now` and at the last checkpoint, `then`."""
    if step == train.prior_steps:
        return True
    if train.save_every:
        return step % train.save_every == 0
    if not is_evaluated(step, train):
        return step < train.eval_every and step in (4, 16, 64)
    waited = step - then["step"]
    if waited >= min(then["step"] / 2, max(train.steps / 12, then["step"] / 8)):
        return True
    watched = [key for key in then if key.endswith(SCORE_ENDINGS) and key.count("_") == 1]
    watched += [key for key in then if key.endswith(LEADS) and key in now]
    return waited >= step / 50 and any(abs(now[key] - then[key]) >= _MOVEMENT for key in watched)


def thinned(steps: list[int], keep: int, important: Iterable[int]) -> set[int]:
    """Choose at most `keep` steps: first the ends and the `important`, then to fill the widest
    gaps.

    Gaps are counted in checkpoints, so the series stays dense where it was dense.
    """
    wanted = dict.fromkeys([steps[-1], steps[0], *(step for step in important if step in steps)])
    kept = [steps.index(step) for step in wanted][:keep]
    while len(kept) < min(keep, len(steps)):
        kept.append(max(range(len(steps)), key=lambda i: min(abs(i - j) for j in kept)))
    return {steps[index] for index in kept}
