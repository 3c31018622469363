"""Untrained models, which are the null for what a trained one does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from interp.errors import NotApplicable
from interp.models.model import FastModel, Model


def untrained_models(
    model: Model, count: int, seed: int, side: int = 0, **settings: Any
) -> Iterator[Model]:
    """Fresh weights in the model's architecture, with its clamps, since those are not learned.

    Each `side` gives other weights for the same seed. There are no models if our own forward pass
    lacks the architecture.
    """
    for index in range(count):
        try:
            fresh = model.untrained(np.random.default_rng([seed, side, index, 1]), **settings)
        except NotApplicable:
            return
        yield FastModel(replace(fresh.network(), clamps=model.clamps))
