"""One seed, and the separate random streams that it gives."""

from __future__ import annotations

import numpy as np

from interp.errors import UsageError

STREAMS = {"task": 0, "model": 1, "train": 2}
"""The data, the initial weights and the batch order. `task.seed` and so on pin one."""


def stream(section: str, seed: int, *more: int) -> np.random.Generator:
    return np.random.default_rng([seed, STREAMS[section], *more])


def check_seed(seed: object) -> int:
    if not str(seed).isdecimal() or int(str(seed)) >= 2**63:
        raise UsageError(f"A seed is a whole number from 0, not {seed}.")
    return int(str(seed))
