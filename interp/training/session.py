"""Open a run for training, new or resumed, and hand it to the loop."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interp.config import Settings, flattened, merged
from interp.errors import Diverged, UsageError
from interp.runs import layout
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.runs.writer import RunWriter, locked, refuse_existing, staged, start_run
from interp.training.engines import make_engine
from interp.training.loop import FindHeads, Trainer, Watch
from interp.training.origin import beginning, resumed
from interp.training.plan import Plan, resolve

_MAY_CHANGE = ("train.steps", "train.stop_at", "train.device", "start.donor", "start.fork")


def train_new(
    path: Path,
    settings: Mapping[str, Any],
    seed: int | None,
    find_heads: FindHeads,
    watch: Watch | None = None,
    overwrite: bool = False,
) -> Run:
    refuse_existing(path, overwrite)
    plan = planned(settings, seed, path.parent)
    origin = beginning(plan, path.parent)
    engine = make_engine(plan.train, plan.spec, origin.weights, plan.data)
    record = {"status": "unfinished", "seed": plan.seed, "seeds": plan.seeds}
    record |= {"config": plan.config(), "checksums": plan.checksums(), "lineage": origin.lineage}
    record |= {"engine": engine.name, "device": engine.weights.device.type}
    with staged(path, overwrite) as draft:
        record = start_run(draft, record, plan.data).record
    with locked(path):
        Trainer(plan, origin, engine, RunWriter(path, record), find_heads).run(watch)
    return Run(path)


def planned(settings: Mapping[str, Any], seed: int | None, root: Path) -> Plan:
    """The plan for a new run. A fork takes its parent's settings and seed as its defaults."""
    given = merged(settings)
    if not (fork := flattened(given).get("start.fork")):
        return resolve(given, seed or 0)
    parent = find_run(str(fork), root)[0]
    inherited = {key: value for key, value in parent.config.items() if key != "start"}
    inherited["train"] = inherited.get("train", {}) | {"stop_at": None, "keep": None}
    if given.get("task", {}).get("name", parent.task_name) != parent.task_name:
        del inherited["task"]
    return resolve(merged(inherited, given), parent.record.get("seed", 0) if seed is None else seed)


def train_on(
    path: Path,
    settings: Mapping[str, Any],
    seed: int | None,
    find_heads: FindHeads,
    watch: Watch | None = None,
) -> Run:
    """Continue a run to the same bits as if it had never stopped."""
    with locked(path):
        run = Run(path)
        plan = _continuation(run, merged(settings), seed)
        origin = resumed(run)
        if run.status == "complete" and plan.config()["train"] == run.config["train"]:
            return run
        if origin is None and run.status == "complete":
            raise UsageError(
                f"{run.name} kept no optimiser state, so it can't go further. "
                f"Fork it: --set start.fork={run.name} --name NEW."
            )
        origin = origin or beginning(plan, path.parent)
        if plan.train.steps < origin.step:
            raise UsageError(f"{run.name} is already at step {origin.step}; raise --steps.")
        same_engine = plan.train.model_copy(update={"engine": run.record["engine"]})
        engine = make_engine(same_engine, plan.spec, origin.weights, plan.data)
        writer = RunWriter(path, run.record | {"status": "unfinished", "config": plan.config()})
        writer.keep_only({step for step in layout.steps_in(path) if step <= origin.step})
        (path / layout.OUTCOMES).unlink(missing_ok=True)
        Trainer(plan, origin, engine, writer, find_heads).run(watch)
    return Run(path)


def _continuation(run: Run, settings: Settings, seed: int | None) -> Plan:
    if "engine" not in run.record:
        raise UsageError(f"{run.name} was not trained here. Fork it: --set start.fork={run.name}.")
    if run.status == "diverged":
        raise Diverged(run.record["error"])
    if seed not in (None, run.record["seed"]):
        raise UsageError(f"{run.name} has seed {run.record['seed']}, not {seed}; drop --seed.")
    if (name := settings.get("task", {}).get("name", run.task_name)) != run.task_name and (
        str(name).rpartition(":")[2] != run.task_name.rpartition(":")[2]
    ):
        raise UsageError(f"{run.name} trains on {run.task_name}, not {name}; drop --task.")
    plan = resolve(merged(run.config, settings), run.record["seed"], run.dataset)
    checksums = plan.checksums()
    for key, checksum in run.record["checksums"].items():
        if checksums.get(key) != checksum:
            raise UsageError(
                f"The file of {key} has changed since {run.name} began, so it can't resume. "
                "Restore the file, or train under a new name."
            )
    before = flattened(run.config)
    for key, value in flattened(plan.config()).items():
        fixed = key not in (*_MAY_CHANGE, *checksums) and (key in before or key.endswith(".seed"))
        if fixed and value != before.get(key):
            raise UsageError(
                f"{run.name} has {key}={before.get(key)}, not {value}. "
                f"To change a setting, fork it: --set start.fork={run.name} --name NEW."
            )
    return plan
