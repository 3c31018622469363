"""Finds which runs began from the same weights, and so would be alike even without training."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Int

from interp.digests import tensor_digest
from interp.runs.inputs import find_start
from interp.runs.run import Run
from interp.runs.series import Series


def number_starts(runs: Sequence[Series]) -> Int[np.ndarray, " run"]:
    """Give each run a number, which is equal for runs that share any of their initial weights.

    Steps of one run share a start. So do runs with one `model.seed`, a run and its forks, and runs
    that copied components from one donor. Models with no record count as independent.
    """
    numbers = np.arange(len(runs))
    first_with: dict[Hashable, int] = {}
    known: dict[Hashable, set[Hashable]] = {}
    for index, run in enumerate(runs):
        for origin in _origins(run, known):
            other = first_with.setdefault(origin, index)
            numbers[numbers == numbers[index]] = numbers[other]
    return numbers


def _origins(run: Series, known: dict[Hashable, set[Hashable]]) -> set[Hashable]:
    """Return keys for every source of a run's initial weights, including its ancestors' sources."""
    if not isinstance(run, Run):
        return {("series", id(run))}
    if (path := run.path.resolve()) in known:
        return known[path]
    origins: set[Hashable] = {path}
    known[path] = origins
    origins.add(("weights", tensor_digest(run.weights(run.steps[0]))))
    # An imported run's seed did not draw its weights.
    if "engine" not in run.record:
        return origins
    is_fork = "fork" in run.lineage
    components = run.config.get("start", {}).get("components") or ()
    source = None
    if is_fork or components:
        name = run.lineage.get("fork") or run.lineage.get("donor")
        origins.add(("weights", run.record.get("start_weights") or name))
        if (source := find_start(run)) is not None:
            origins |= _origins(source, known)
    # With the same seed, a run that has a donor draws other fresh weights than a run without one.
    has_fresh_weights = source is None if is_fork else "all" not in components
    if has_fresh_weights:
        origins.add(("seed", run.seeds["model"], "donor" in run.lineage))
    return origins
