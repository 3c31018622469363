"""What every benchmark uses."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky

REPOSITORY = Path(__file__).parent.parent
CORES = loky.cpu_count()
Row = tuple[str, float, float, str]
"""What is measured, our figure, the figure that it is held against, and their unit."""


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start
