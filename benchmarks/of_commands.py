"""Benchmarks of whole commands, including the start of Python."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CORES, REPOSITORY, Timing, seconds


def _python(*arguments: str, **variables: str) -> float:
    """Return the seconds that Python takes with these arguments and environment variables."""
    options = {"cwd": REPOSITORY, "check": True, "capture_output": True}
    command = [sys.executable, *arguments]
    return seconds(subprocess.run, command, env=os.environ | variables, **options)


def startup() -> list[Timing]:
    """Time a short `interp patch` against merely importing TransformerLens."""

    def median(*arguments: str) -> float:
        return statistics.median(_python(*arguments) for _ in range(3))

    ours = median("-m", "interp", "patch", "--ckpt", "run42", "--layer", "1", "--no-cache")
    return [
        (
            "interp patch, against importing TransformerLens",
            ours,
            median("-c", "import transformer_lens"),
            "s",
        )
    ]


def reports() -> list[Timing]:
    """Time a report with workers against one process, and from the cache against its first time."""
    with tempfile.TemporaryDirectory() as folder:

        def report(*options: str) -> float:
            out = str(Path(folder, "report.html"))
            command = ("-m", "interp", "report", "--ckpt", "run42", "--out", out, *options)
            return _python(*command, INTERP_CACHE=str(Path(folder, "cache")), INTERP_CACHE_GB="1")

        alone = report("--no-cache", "--workers", "1")
        first = report()
        again = report()
    return [
        (f"a first report of run42 on {CORES} cores, against one process", first, alone, "s"),
        ("that report made again, against its first time", again, first, "s"),
    ]


PARTS = (startup, reports)
