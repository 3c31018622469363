"""Benchmarks of `interp influence`: its time against training, and its memory over many steps."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial

from timing import Timing, median_in_turn, seconds

import interp

STEPS = 200
_PEAK_MEMORY = """
import resource, sys, interp
interp.influence("cpu", step=int(sys.argv[2]), root=sys.argv[1])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""


def _train(engine: str, root: str, steps: int = STEPS, name: str | None = None) -> interp.Run:
    settings = {"train.engine": engine, "train.device": "cpu"}
    return interp.train(name or engine, settings=settings, steps=steps, root=root, overwrite=True)


def influence() -> list[Timing]:
    """Time training the default model on the torch engine, against scoring the same steps.

    The ratio is the cost of `influence`. A run is replayed on the engine that trained it.
    """
    cases = {"a loss": "cpu", "a loss, in a run of the torch engine": "torch"}
    rows = []
    with tempfile.TemporaryDirectory() as root:
        training = partial(seconds, _train, "torch", root, name="timed")
        for label, engine in cases.items():
            run = _train(engine, root)
            interp.influence(run, step=2)  # This does the imports and any compiling.
            times = median_in_turn(training, partial(seconds, interp.influence, run))
            rows.append(
                (f"{STEPS} steps on torch, against their influence on {label}", *times, "s")
            )
    return rows


def influence_memory() -> list[Timing]:
    """Measure the peak memory of a process that scores some steps, and five times as many."""
    with tempfile.TemporaryDirectory() as root:
        _train("cpu", root, 5 * STEPS)
        few, many = (
            float(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, root, str(steps)]))
            for steps in (STEPS, 5 * STEPS)
        )
    return [(f"influence's peak memory over {STEPS} steps, and {5 * STEPS}", few, many, "MB")]


PARTS = (influence, influence_memory)
