"""The timer and the result type that all benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky

REPOSITORY = Path(__file__).parent.parent
CORES = loky.cpu_count()
Timing = tuple[str, float, float, str]
"""A benchmark's result: its label, our figure, the figure to compare with, and their unit."""


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    """Call `work` with these arguments, and return the wall-clock seconds that it took."""
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start
