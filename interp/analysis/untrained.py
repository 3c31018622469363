"""Makes untrained models, which are the baseline for measurements of a trained one."""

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
    """Yield `count` models with the architecture of `model` and newly initialised weights.

    They keep the model's clamps, since those are not learned. Another `side` gives independent
    weights for the same seed, as for the two sides of a comparison. `settings` are passed to
    `Model.untrained`. Nothing is yielded if interp's own forward pass lacks the architecture.
    """
    for index in range(count):
        try:
            fresh = model.untrained(np.random.default_rng([seed, side, index, 1]), **settings)
        except NotApplicable:
            return
        yield FastModel(replace(fresh.network(), clamps=model.clamps))
