"""Benchmarks of training, against a plain loop over a `HookedTransformer` of TransformerLens 3."""

from __future__ import annotations

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import loky
import torch
from safetensors.torch import save_file
from timing import CORES, REPOSITORY, Timing, seconds
from torch import Tensor
from torch.nn.functional import cross_entropy

import interp
from interp.models.lens import to_lens
from interp.runs.run import Run
from interp.tasks.data import Batch

FIRST_RELEASE = "e15a43d"
ATTENTION_ONLY = {"model.d_mlp": 0, "model.heads": 4, "train.batch": 64}
TRAININGS: dict[str, tuple[str, dict[str, Any], int]] = {
    "max-parity": ("max-parity", {}, 960),
    "max-parity with GELU": ("max-parity", {"model.activation": "gelu"}, 480),
    "Z113": ("group", {}, 100),
    "attention only, 64 positions": (f"{Path(__file__).parent}/lag.py:Lag", ATTENTION_ONLY, 160),
}


def plain_training(like: Run, folder: Path) -> None:
    """Repeat the run `like` in a plain loop, with its data, optimiser, evaluations and saves."""
    settings = like.config["train"]
    data = like.dataset
    assert data is not None
    model = to_lens(like.network(0))
    examples = data.splits["train"]
    decay = {key: settings[key] for key in ("lr", "betas", "weight_decay")}
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, **decay)
    scored = data.splits | {"train": examples[: settings["eval_examples"]]}

    def answered(batch: Batch, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return the logits and targets at the scored positions, which in these tasks come last."""
        targets = batch.targets[rows]
        return model(batch.inputs[rows])[:, -targets.shape[1] :].flatten(0, 1), targets.flatten()

    for step in range(settings["steps"] + 1):
        if step % settings["eval_every"] == 0 or step == settings["steps"]:
            with torch.no_grad():
                for batch in scored.values():
                    logits, targets = answered(batch, slice(None))
                    cross_entropy(logits, targets).item()
                    (logits.argmax(-1) == targets).float().mean().item()
        if step in like.steps:
            weights = {k: w.detach().contiguous() for k, w in model.named_parameters()}
            save_file(weights, folder / f"{step}")
        if step < settings["steps"]:
            rows = torch.randperm(len(examples))[: settings["batch"]]
            optimiser.zero_grad()
            cross_entropy(*answered(examples, rows)).backward()
            optimiser.step()


def _train(side: str, name: str, threads: int, length: int = 1) -> float:
    """Return the seconds per step. A short run first keeps imports and compilation out of it."""
    torch.set_num_threads(threads)
    task, settings, steps = TRAININGS[name]
    steps *= length
    with tempfile.TemporaryDirectory() as root:
        settings = settings | {"train.device": "cpu"}
        warm = interp.train("warm", task, settings, steps=2, root=root)
        if side == "ours":
            return seconds(interp.train, "timed", task, settings, steps=steps, root=root) / steps
        like = interp.train("like", task, settings, steps=steps, root=root)
        plain_training(warm, Path(root))
        return seconds(plain_training, like, Path(root)) / steps


def _throughput(times: list[float]) -> float:
    """Return the combined milliseconds per step of processes that ran side by side."""
    return 1000 / sum(1 / time for time in times)


def training() -> list[Timing]:
    """Time each of `TRAININGS` on all cores, against the plain loop's faster use of them."""
    rows = []
    with loky.ProcessPoolExecutor(CORES, env={"OPENBLAS_NUM_THREADS": "1"}) as pool:

        def per_step(side: str, name: str, processes: int) -> float:
            jobs = [pool.submit(_train, side, name, CORES // processes) for _ in range(processes)]
            return _throughput([job.result() for job in jobs])

        for name in TRAININGS:
            theirs = min(per_step("theirs", name, processes) for processes in {1, CORES})
            rows.append((f"training {name}", per_step("ours", name, CORES), theirs, "ms per step"))
    return rows


def threads() -> list[Timing]:
    """Time one run on all cores against one core.

    The figures are medians of alternating runs, since the machine's speed may drift.
    """
    rows = []
    for name in ("Z113", "max-parity"):
        pairs = [[1000 * _train("ours", name, count, 3) for count in (CORES, 1)] for _ in range(3)]
        many, one = map(statistics.median, zip(*pairs, strict=True))
        rows.append((f"one {name} run on {CORES} cores, against on one", many, one, "ms per step"))
    return rows


_TIMED_RUN = """
import sys, tempfile, time, interp
with tempfile.TemporaryDirectory() as root:
    for steps in (2, int(sys.argv[2])):
        start = time.perf_counter()
        interp.train(f"run{steps}", sys.argv[1], {"train.device": "cpu"}, steps=steps, root=root)
    print((time.perf_counter() - start) / steps)
"""


def release() -> list[Timing]:
    """Time training against our first release, which must be in the Git history.

    The figures are medians of alternating runs.
    """

    def per_step(tree: Path, task: str, steps: int) -> float:
        command = [sys.executable, "-c", _TIMED_RUN, task, str(steps)]
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        runs = [
            subprocess.Popen(command, cwd=tree, env=env, stdout=subprocess.PIPE)
            for _ in range(CORES)
        ]
        return _throughput([float(run.communicate()[0]) for run in runs])

    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=REPOSITORY)
    rows = []
    with tempfile.TemporaryDirectory() as old, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(old, filter="data")
        for name, steps in (("max-parity", 2400), ("Z113", 150)):
            trees = (REPOSITORY, Path(old))
            task = TRAININGS[name][0]
            pairs = [[per_step(tree, task, steps) for tree in trees] for _ in range(5)]
            now, then = map(statistics.median, zip(*pairs, strict=True))
            rows.append((f"training {name}, against version 0.1.0", now, then, "ms per step"))
    return rows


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


PARTS = (training, threads, release, stacking)
