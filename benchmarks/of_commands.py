"""Benchmarks of whole commands, including the start of Python."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import CORES, REPOSITORY, Timing, median_in_turn, seconds

RELEASE = "8a5a0b4"


def _python(*arguments: str, source: Path = REPOSITORY, **variables: str) -> float:
    """Return the seconds that Python takes with these arguments and environment variables.

    It runs in the folder `source`, and so imports the interp that is there.
    """
    options = {"cwd": source, "check": True, "capture_output": True}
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


def first_report() -> list[Timing]:
    """Time run42's report with an empty cache, against the same at the commit `RELEASE`.

    Both use all cores, and compile their kernel. The repository must have its Git history.
    """

    def report(source: Path) -> float:
        with tempfile.TemporaryDirectory() as folder:
            command = ("-m", "interp", "report", "--ckpt", "run42", "--out", f"{folder}/run42.html")
            variables = {"INTERP_CACHE": f"{folder}/cache", "PYTHONPATH": str(source)}
            return _python(*command, source=source, **variables)

    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/release.tar"
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=REPOSITORY, check=True)
        subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
        sources = (REPOSITORY, Path(folder))
        for source in sources:
            _python("-m", "compileall", "interp", "cli", "probes", "tasks", source=source)
        times = median_in_turn(*(partial(report, source) for source in sources))
    return [(f"a first report of run42 on {CORES} cores, against commit {RELEASE}", *times, "s")]


PARTS = (startup, reports, first_report)
