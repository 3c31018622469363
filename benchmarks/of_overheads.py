"""Benchmarks of what training pays for fresh data, a clamp, Muon, and setting up short runs."""

from __future__ import annotations

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import loky
from timing import CORES, Timing, median_in_turn, seconds

import interp
from interp.parallel import KEEP_MEMORY
from interp.tasks.registry import TASKS, load_task_class
from interp.training.coroutine import TrainingCoroutine, run_to_end
from interp.training.engines import make_engine
from interp.training.forks import plan_new
from interp.training.session import new_run_state
from interp.training.stepper import Stepper

RUNS = 200
STEPS = 200
_RUNS_TIMED_ALONE = 20
"""Steps alone take equally long in every run, so each core times this many runs' and scales up."""


def _stepper(settings: dict[str, Any], seed: int = 0) -> Stepper:
    """Return what takes a new run's steps on one core, and never evaluates or saves."""
    plan = plan_new(settings | {"train.device": "cpu"}, seed, Path())
    origin = new_run_state(plan, Path())
    return Stepper(plan, origin, make_engine(plan.train, plan.spec, origin.weights, plan.data))


def _seconds_of_steps(stepper: Stepper, count: int) -> float:
    def steps() -> TrainingCoroutine[None]:
        for _ in range(count):
            yield from stepper.advance()
            stepper.step += 1

    return seconds(run_to_end, steps())


def fresh() -> list[Timing]:
    """Time a step on 4,096 stored examples against one on fresh data, for each task that has both.

    The steps of a round take about half a second, and so span many draws of fresh examples.
    """
    rows = []
    for task in TASKS:
        if not issubclass(load_task_class(task)[0], interp.SequenceTask):
            continue
        sides = [_stepper({"task.name": task, "task.examples": kind}) for kind in (4096, "fresh")]
        count = round(0.5 * 50 / min(_seconds_of_steps(side, 50) for side in sides))

        def milliseconds(side: Stepper, count: int = count) -> float:
            return 1000 * _seconds_of_steps(side, count) / count

        times = median_in_turn(*(partial(milliseconds, side) for side in sides))
        rows.append((f"a step of {task} on stored data, against fresh data", *times, "ms"))
    return rows


def _cost_of(label: str, plain: dict[str, Any], more: dict[str, Any]) -> list[Timing]:
    """Time a step on one core without and with `more` settings, so that the ratio is their cost."""
    sides = [_stepper(plain), _stepper(plain | more)]
    if any(key.startswith("intervention") for key in more):
        sides[1].begin(
            {"index": 0, "step": 0, "frozen": [], "clamps": [more["intervention.clamp"]]}
        )
    for side in sides:
        _seconds_of_steps(side, 50)
    times = median_in_turn(*(partial(_seconds_of_steps, side, 500) for side in sides))
    return [(label, *(1000 * time / 500 for time in times), "ms")]


def clamp() -> list[Timing]:
    """Time what a clamped attention pattern adds to a step."""
    label = "a step of recall, against one with a clamped pattern"
    return _cost_of(label, {"task.name": "recall"}, {"intervention.clamp": "0.0.pattern=previous"})


def muon() -> list[Timing]:
    """Time a step with Muon against one with AdamW."""
    return _cost_of("a step with AdamW, against one with Muon", {}, {"train.optimiser": "muon"})


def _steps_of_runs(count: int) -> float:
    """Return the seconds that the steps of `count` runs take, without setting the runs up."""
    return sum(_seconds_of_steps(_stepper({}, seed), STEPS) for seed in range(count))


def _study() -> float:
    with tempfile.TemporaryDirectory() as root:
        file = Path(root, "short.toml")
        file.write_text(f'seeds = {RUNS}\n[train]\nsteps = {STEPS}\ndevice = "cpu"\n')
        start = time.perf_counter()
        study = interp.run_study(file, root=root, workers=CORES)
        taken = time.perf_counter() - start
        assert len(study.finished) == RUNS
        return taken


def short_runs() -> list[Timing]:
    """Time the steps of many short runs alone, against a whole study of them, both on all cores.

    The steps alone are choosing each batch, its gradient and the update. The study also starts its
    workers, and for each run builds the data and the engine, evaluates, and writes the files.
    """
    with loky.ProcessPoolExecutor(CORES, env={"OMP_NUM_THREADS": "1"} | KEEP_MEMORY) as pool:

        def steps_alone() -> float:
            times = pool.map(_steps_of_runs, [_RUNS_TIMED_ALONE] * CORES)
            return RUNS / sum(_RUNS_TIMED_ALONE / one for one in times)

        _steps_of_runs(1)  # This compiles the kernel, if the cache lacks it.
        times = median_in_turn(steps_alone, _study)
    return [(f"the steps of {RUNS} runs of {STEPS} steps, against their study", *times, "s")]


PARTS = (fresh, clamp, muon, short_runs)
