"""A task that is scored at every one of 64 positions."""

from __future__ import annotations

import numpy as np
import torch

import interp


class Lag(interp.Task):
    """Predict the previous token at every position."""

    def build(self, rng: np.random.Generator) -> interp.Dataset:
        def drawn(count: int) -> interp.Batch:
            tokens = torch.from_numpy(rng.integers(64, size=(count, 65)))
            return interp.Batch(tokens[:, 1:], tokens[:, :-1], torch.arange(64).repeat(count, 1))

        splits = {"train": drawn(4096), "test": drawn(256)}
        return interp.Dataset(splits=splits, vocabulary=64, outputs=64, goal="test")
