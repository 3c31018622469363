"""The timers and the result type that all benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky

REPOSITORY = Path(__file__).parent.parent
CORES = loky.cpu_count()
ROUNDS = 5
"""How many ratios a comparison takes. The number is odd, so that one of them is the median."""
Timing = tuple[str, float, float, str]
"""A benchmark's result: its label, our figure, the figure to compare with, and their unit."""


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    """Call `work` with these arguments, and return the wall-clock seconds that it took."""
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def median_in_turn(ours: Callable[[], float], against: Callable[[], float]) -> tuple[float, float]:
    """Measure both sides in turn, `ROUNDS` times, and return the round with the median ratio.

    Each side is a function that measures once and returns its figure. A machine's speed drifts, so
    only the two figures of one round can be compared. The sides take turns to go first.

    A benchmark's row is `(label, *median_in_turn(ours, against), unit)`.
    """
    rounds = []
    for index in range(ROUNDS):
        direction = -1 if index % 2 else 1
        figures = [measure() for measure in (ours, against)[::direction]][::direction]
        rounds.append((figures[0], figures[1]))
    return sorted(rounds, key=lambda pair: pair[1] / pair[0])[ROUNDS // 2]
