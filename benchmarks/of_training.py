"""Benchmarks of training, against loops in TransformerLens and in JAX, and against itself.

Our time is that of a whole run, with its data, evaluations and checkpoints. A baseline's is that of
its steps and evaluations alone. Neither includes imports or compilation.
"""

from __future__ import annotations

import importlib
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import loky
import torch
from timing import CORES, Timing, median_in_turn, seconds

import interp
from interp.runs.run import Run

UNIT = "ms per step"


@dataclass(frozen=True)
class Training:
    """What is trained, and for how many steps each side is timed."""

    name: str
    task: str
    steps: int
    baseline_steps: int = 0
    settings: dict[str, Any] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.name)

    def run(self, steps: int, root: str) -> Run:
        settings = self.settings | {"train.device": "cpu"}
        return interp.train("run", self.task, settings, steps=steps, root=root)


DEFAULT = Training("max-parity", "max-parity", 1280, 64)
GELU = Training("max-parity with GELU", "max-parity", 960, 32, {"model.activation": "gelu"})
LLAMA = Training(
    "max-parity with Llama blocks",
    "max-parity",
    1280,
    64,
    {
        "model.positions": "rotary",
        "model.gated": True,
        "model.activation": "silu",
        "model.norm": "RMS",
    },
)
Z113 = Training("Z113", "group", 100, 8)
ATTENTION_ONLY = Training(
    "attention only, 64 positions",
    f"{Path(__file__).parent}/lag.py:Lag",
    160,
    32,
    {"model.d_mlp": 0, "model.heads": 4, "train.batch": 64},
)

Timer = Callable[[Training], float]
"""A function that trains once, and returns the milliseconds per step."""


@cache
def _warmed_up(loop: str, training: Training) -> tuple[Run, tempfile.TemporaryDirectory[str]]:
    """Train briefly, once in each process, to keep imports and compilation out of the times.

    Return a short run for a baseline to imitate, and the folder that holds it.
    """
    folder = tempfile.TemporaryDirectory()
    run = training.run(16, folder.name)
    if loop == "jax_loop":
        importlib.import_module(loop).check_loss(run)
    if loop != "interp":
        steps = run.config["train"]["eval_every"] if loop == "jax_loop" else 2
        importlib.import_module(loop).train(run, steps, Path(folder.name))
    return run, folder


def _time_here(loop: str, training: Training, threads: int, is_warm_up: bool = False) -> float:
    """Return the milliseconds per step of `interp`, or of the baseline in the module `loop`."""
    torch.set_num_threads(threads)
    warnings.filterwarnings("ignore", "There is no C", interp.InterpWarning)
    like, _ = _warmed_up(loop, training)
    if is_warm_up:
        return 0
    with tempfile.TemporaryDirectory() as root:
        if loop == "interp":
            return 1000 * seconds(training.run, training.steps, root) / training.steps
        steps = training.baseline_steps
        return 1000 * seconds(importlib.import_module(loop).train, like, steps, Path(root)) / steps


@contextmanager
def _timer(loop: str, processes: int, threads: int, **variables: str) -> Iterator[Timer]:
    """Yield a throughput timer for `processes` runs side by side, on `threads` threads each.

    The processes are new, have the environment `variables`, and run nothing but `loop`.
    """
    # XLA takes the size of its thread pool from NPROC.
    env = {"OPENBLAS_NUM_THREADS": "1", "NPROC": str(threads), "JAX_PLATFORMS": "cpu", **variables}
    pools = [loky.ProcessPoolExecutor(1, env=env) for _ in range(processes)]

    def in_each(training: Training, is_warm_up: bool) -> list[float]:
        jobs = [pool.submit(_time_here, loop, training, threads, is_warm_up) for pool in pools]
        return [job.result() for job in jobs]

    def timer(training: Training) -> float:
        in_each(training, is_warm_up=True)
        return 1 / sum(1 / time for time in in_each(training, is_warm_up=False))

    try:
        yield timer
    finally:
        for pool in pools:
            pool.shutdown()


def _against(loop: str, label: str, trainings: list[Training], **variables: str) -> list[Timing]:
    """Time one of our runs on each core, against a baseline's faster use of all the cores."""
    rows = []
    with (
        _timer("interp", CORES, 1, **variables) as ours,
        _timer(loop, CORES, 1) as apart,
        _timer(loop, 1, CORES) as threaded,
    ):
        for one in trainings:
            theirs = min((apart, threaded), key=lambda timer: timer(one))
            figures = median_in_turn(partial(ours, one), partial(theirs, one))
            rows.append((f"training {one.name}, {label}", *figures, UNIT))
    return rows


def training() -> list[Timing]:
    """Time training against the TransformerLens loop."""
    trainings = [DEFAULT, GELU, LLAMA, Z113, ATTENTION_ONLY]
    return _against("lens_loop", "against TransformerLens", trainings)


def jax() -> list[Timing]:
    """Time training against the JAX loop, after checking that its loss equals ours."""
    trainings = [
        replace(DEFAULT, baseline_steps=128),
        replace(LLAMA, steps=2400, baseline_steps=256),
    ]
    return _against("jax_loop", "against JAX", trainings)


def no_compiler() -> list[Timing]:
    """Time training on a machine that has no C++ compiler, against the TransformerLens loop."""
    trainings = [replace(one, steps=160) for one in (DEFAULT, LLAMA)]
    label = "with no compiler, against TransformerLens"
    return _against("lens_loop", label, trainings, CXX="no-such-compiler")


def threads() -> list[Timing]:
    """Time one run on all cores against one core."""
    with _timer("interp", 1, CORES) as many, _timer("interp", 1, 1) as one:
        return [
            (
                f"one {each.name} run on {CORES} cores, against on one",
                *median_in_turn(partial(many, each), partial(one, each)),
                UNIT,
            )
            for each in (Z113, DEFAULT)
        ]


def stacking() -> list[Timing]:
    """Time stacked seeds against separate processes on a GPU. Without a GPU there are no rows."""
    if not torch.cuda.is_available():
        return []
    with tempfile.TemporaryDirectory() as root:
        file = Path(root) / "seeds.toml"
        seeds = 32
        steps = 320
        file.write_text(f"seeds = {seeds}\ntrain.steps = {steps}\ntrain.device = 'cuda'\n")
        stacked, apart = (
            seconds(interp.run_study, file, {"name": f"stack-{stack}"}, stack=stack, root=root)
            for stack in (True, False)
        )
    return [(f"{seeds} seeds on a GPU, stacked against in processes", stacked, apart, "s")]


PARTS = (training, jax, no_compiler, threads, stacking)
