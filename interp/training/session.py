"""Sets up a new or resumed run for training, and hands it to the training loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from interp.config import Settings, flattened, merged
from interp.errors import InterpWarning, UsageError
from interp.plugins import is_ours
from interp.runs import layout
from interp.runs.inputs import portable_optimiser, portable_task_settings
from interp.runs.locate import find_run
from interp.runs.paths import portable_path
from interp.runs.run import Run
from interp.runs.writer import RunWriter, locked, refuse_existing, staged_folder, start_run
from interp.text.docstrings import summary_of
from interp.training.coroutine import TrainingCoroutine
from interp.training.engines import make_engine, stored_engine_version
from interp.training.forks import fork_starting_state, parents_optimiser, plan_new
from interp.training.loop import HeadFinder, MetricsCallback, Trainer
from interp.training.origin import StartingState, initial_state, saved_state, start_source
from interp.training.plan import Plan
from interp.training.resume import plan_resume
from interp.training.task_changes import first_batch_digest
from interp.training.update_rules import OptimiserState


def train_new(
    path: Path,
    settings: Mapping[str, Any],
    seed: int | None,
    find_heads: HeadFinder,
    watch: MetricsCallback | None = None,
    overwrite: bool = False,
    check_plan: Callable[[Plan, StartingState], None] | None = None,
    threads: int = 1,
    optimiser: OptimiserState | None = None,
) -> TrainingCoroutine[Run]:
    """Create a run at `path` and train it.

    The coroutine returns the stored run.

    Args:
        path: The run's folder.
        settings: The user's settings, with dotted or nested keys.
        seed: The run's seed, or None for the default.
        find_heads: The analysis that finds heads for interventions that name them by role.
        watch: Called with each row of metrics, and the step at which training will end.
        overwrite: Whether to replace an existing run.
        check_plan: Called with the plan and the starting state before anything is stored. It may
            raise an error to prevent the run.
        threads: How many threads the engine may use.
        optimiser: For a fork, the parent's optimiser state if it is already known.
    """
    flat = flattened(merged(settings))
    starts = [str(flat[key]) for key in ("start.fork", "start.donor") if flat.get(key)]
    refuse_existing(path, overwrite, (find_run(name, path.parent)[0].path for name in starts))
    plan = plan_new(settings, seed, path.parent)
    refuse_existing(path, overwrite, plan.files.paths.values())
    origin = new_run_state(plan, path.parent, optimiser)
    if check_plan:
        check_plan(plan, origin)
    engine = make_engine(
        plan.train, plan.spec, origin.weights, plan.data, threads, plan.engine_version
    )
    record = {"status": "unfinished", "seed": plan.seed, "seeds": plan.seeds}
    record |= {"config": _stored_config(plan, path), "checksums": plan.files.checksums}
    record |= {"lineage": origin.lineage, "engine": engine.name}
    record |= {"engine_version": plan.engine_version, "device": engine.weights.device.type}
    if not is_ours(type(plan.task)):
        record["task_description"] = summary_of(type(plan.task).__doc__)
        if first_batch := first_batch_digest(plan):
            record["first_batch"] = first_batch
    if origin.source_weights:
        record["start_weights"] = origin.source_weights
    with staged_folder(path, overwrite) as draft:
        record = start_run(draft, record, plan.data).record
    with locked(path):
        yield from Trainer(plan, origin, engine, RunWriter(path, record), find_heads).steps(watch)
    return Run(path)


def new_run_state(plan: Plan, root: Path, optimiser: OptimiserState | None = None) -> StartingState:
    """Return the state from which a new run starts training.

    `root` is the run folder.

    For a fork, give the parent's `optimiser` state if it is known. Otherwise the parent's training
    may have to be replayed to recover it.
    """
    if plan.start.fork:
        return fork_starting_state(plan, root, optimiser or parents_optimiser(plan, root))
    return initial_state(plan, root)


def resume_training(
    path: Path,
    settings: Mapping[str, Any],
    seed: int | None,
    find_heads: HeadFinder,
    watch: MetricsCallback | None = None,
    threads: int = 1,
) -> TrainingCoroutine[Run]:
    """Resume the run at `path`.

    The result is bit for bit as if training had never stopped. The arguments are those of
    `train_new`. A complete run is returned as it is, unless `settings` change how it trains, as
    more steps do.
    """
    with locked(path):
        run = Run(path)
        plan = plan_resume(run, merged(settings), seed)
        config = _stored_config(plan, path)
        before = run.config["train"]
        is_same = all(config["train"][key] == before[key] for key in before if key != "optimiser")
        if run.status == "complete" and is_same:
            if "start_weights" in run.record and config["start"] != run.config["start"]:
                RunWriter(path, run.record).update(config=config)
            return Run(path)
        if run.scored_only_last_answers:
            message = (
                f"{run.name} logged the accuracy of each example's last answer. From here on "
                "accuracy needs all answers to be right, so it may fall though the model is no "
                "worse."
            )
            warnings.warn(message, InterpWarning, stacklevel=2)
        origin = saved_state(run)
        if origin is None and run.status == "complete":
            raise UsageError(
                f"{run.name} kept no optimiser state, so it can't go further. "
                f"Fork it: --set start.fork={run.name} --name NEW."
            )
        origin = origin or new_run_state(plan, path.parent)
        if plan.train.steps < origin.step:
            raise UsageError(f"{run.name} is already at step {origin.step}; raise --steps.")
        same_engine = plan.train.model_copy(update={"engine": run.record["engine"]})
        version = stored_engine_version(run.record)
        engine = make_engine(same_engine, plan.spec, origin.weights, plan.data, threads, version)
        changes = {"status": "unfinished", "config": config, "checksums": plan.files.checksums}
        writer = RunWriter(path, run.record | changes)
        writer.keep_only({step for step in layout.steps_in(path) if step <= origin.step})
        (path / layout.OUTCOMES).unlink(missing_ok=True)
        yield from Trainer(plan, origin, engine, writer, find_heads).steps(watch)
    return Run(path)


def _stored_config(plan: Plan, path: Path) -> Settings:
    """Return the plan's settings for `run.json`, with relative paths so that the run can move."""
    config = plan.config()
    config["task"] = portable_task_settings(config["task"], plan.files.settings, path)
    config["train"]["optimiser"] = portable_optimiser(plan.train.optimiser, path)
    for key in ("fork", "donor"):
        if (text := config["start"][key]) and Path(text).expanduser().is_absolute():
            try:
                source, step = start_source(plan, path.parent)
                config["start"][key] = f"{portable_path(source.path.resolve(), path)}@{step}"
            except UsageError:
                config["start"][key] = Path(text).name
    return config
