"""Whole commands, as a user waits for them."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CORES, REPOSITORY, Row, seconds


def _python(*arguments: str, **variables: str) -> float:
    options = {"cwd": REPOSITORY, "check": True, "capture_output": True}
    command = [sys.executable, *arguments]
    return seconds(subprocess.run, command, env=os.environ | variables, **options)


def startup() -> list[Row]:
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


def reports() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def report(*options: str) -> float:
            out = str(Path(folder, "report.html"))
            command = ("-m", "interp", "report", "--ckpt", "run42", "--out", out, *options)
            return _python(*command, INTERP_CACHE=str(Path(folder, "cache")), INTERP_CACHE_GB="1")

        alone, first, again = report("--no-cache", "--workers", "1"), report(), report()
    return [
        (f"a first report of run42 on {CORES} cores, against one process", first, alone, "s"),
        ("that report made again, against its first time", again, first, "s"),
    ]


PARTS = (startup, reports)
