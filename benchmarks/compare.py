"""Time interp beside plain TransformerLens, and print the ratios. Run it on a quiet machine.

python benchmarks/compare.py [training] [startup] [series] [growth]
"""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baseline
import loky
import torch
from tabulate import tabulate

import interp
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.patching import Patching

REPOSITORY = Path(__file__).parent.parent
CORES = loky.cpu_count()
TRAININGS = {"max-parity": ("max-parity", 320), "Z113": ("group", 50)}
Row = tuple[str, float, float, str]


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def _train(side: str, task: str, steps: int, threads: int) -> float:
    """Imports and compilation are left out on both sides, by a short run first."""
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as root:
        settings = {"train.device": "cpu"}
        warm = interp.train("warm", task, settings, steps=2, root=root)
        if side == "ours":
            return seconds(interp.train, "timed", task, settings, steps=steps, root=root)
        like = interp.train("like", task, settings, steps=steps, root=root)
        baseline.train(warm, Path(root))
        return seconds(baseline.train, like, Path(root))


def training() -> list[Row]:
    rows = []
    with loky.ProcessPoolExecutor(CORES, env={"OPENBLAS_NUM_THREADS": "1"}) as pool:

        def per_step(side: str, task: str, steps: int, processes: int) -> float:
            jobs = [
                pool.submit(_train, side, task, steps, CORES // processes) for _ in range(processes)
            ]
            return 1000 / sum(steps / job.result() for job in jobs)

        for name, (task, steps) in TRAININGS.items():
            theirs = min(per_step("theirs", task, steps, processes) for processes in {1, CORES})
            rows.append(
                (f"training {name}", per_step("ours", task, steps, CORES), theirs, "ms per step")
            )
    return rows


def startup() -> list[Row]:
    def median(*arguments: str) -> float:
        options = {"cwd": REPOSITORY, "check": True, "capture_output": True}
        return statistics.median(
            seconds(subprocess.run, [sys.executable, *arguments], **options) for _ in range(3)
        )

    ours = median("-m", "interp", "patch", "--ckpt", "run42", "--layer", "1")
    return [
        (
            "interp patch, against importing TransformerLens",
            ours,
            median("-c", "import transformer_lens"),
            "s",
        )
    ]


def _analyse(side: str, path: Path, steps: list[int]) -> tuple[float, float]:
    torch.set_num_threads(1)
    run = interp.load(path)

    def work(chosen: list[int]) -> None:
        if side == "ours":
            interp.survey(run, Ablation(), Patching(), step=chosen)
        else:
            baseline.analyse(run, chosen)

    work(steps[:1])
    peak_unit = 2**20 if sys.platform == "darwin" else 2**10
    return seconds(work, steps), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / peak_unit


def _over_series(plan: list[tuple[str, int]]) -> list[tuple[float, float]]:
    """Time and peak memory for each side and number of checkpoints.

    Each gets one fresh process per core, with the checkpoints dealt out among them.
    """
    found, env = [], {"OPENBLAS_NUM_THREADS": "1", "INTERP_DEVICE": "cpu"}
    with tempfile.TemporaryDirectory() as root:
        settings = {"train.save_every": 1, "train.device": "cpu"}
        run = interp.train("series", None, settings, steps=499, root=root)
        for side, count in plan:
            with loky.ProcessPoolExecutor(CORES, env=env) as pool:
                shares = [run.steps[i:count:CORES] for i in range(CORES)]
                jobs = [pool.submit(_analyse, side, run.path, steps) for steps in shares]
                times, peaks = zip(*(job.result() for job in jobs), strict=True)
            found.append((max(times), max(peaks)))
    return found


def series() -> list[Row]:
    ours, theirs = _over_series([("ours", 50), ("theirs", 50)])
    return [("ablation and patching, 50 checkpoints", ours[0], theirs[0], "s")]


def growth() -> list[Row]:
    """The short series runs before and after the long one, in case the machine's speed drifts."""
    before, long, after = _over_series([("ours", 50), ("ours", 500), ("ours", 50)])
    return [
        ("ours on 50, against ours on 500: time", (before[0] + after[0]) / 2, long[0], "s"),
        ("ours on 50, against ours on 500: peak memory", before[1], long[1], "MB"),
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, startup, series, growth)}
    measures = [row for name in sys.argv[1:] or parts for row in parts[name]()]
    table = [(*row, row[2] / row[1]) for row in measures]
    print(tabulate(table, ("", "interp", "against", "unit", "ratio"), "github", floatfmt=".2f"))
