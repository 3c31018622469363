"""The separate random streams that one seed gives for a run's data, weights and batches."""

from __future__ import annotations

import numpy as np

from interp.errors import UsageError

STREAMS = {"task": 0, "model": 1, "train": 2}
"""The streams of the data, the initial weights and the batch order.

The settings `task.seed`, `model.seed` and `train.seed` each give one of them its own seed.
"""


def stream(section: str, seed: int, *more: int) -> np.random.Generator:
    """Return the generator for one of `STREAMS`. Further numbers select independent sub-streams."""
    return np.random.default_rng([seed, STREAMS[section], *more])


def check_seed(seed: object) -> int:
    """Return `seed` as an integer, or raise `UsageError` if it is no whole number from 0."""
    if not str(seed).isdecimal() or int(str(seed)) >= 2**63:
        raise UsageError(f"A seed is a whole number from 0, not {seed}.")
    return int(str(seed))
