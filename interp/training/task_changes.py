"""Checks whether a user's task still behaves as it did when a run was stored.

We can't know all that a user's code depends on, and a class in a notebook has no file at all. So
the task's data and metrics are computed again, and compared with the stored ones.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from interp.errors import DamagedFile
from interp.models.weights.state_dict import flatten
from interp.plugins import is_plugin
from interp.runs.run import Run
from interp.tasks.base import evaluate, running
from interp.tasks.data import Dataset
from interp.tasks.dependencies import stored_digest
from interp.tasks.registry import TaskCode
from interp.training.engines import make_engine
from interp.training.examples import fresh_examples
from interp.training.plan import Plan

_RELATIVE_ROUNDING = 1e-3
_ABSOLUTE_ROUNDING = 1e-7


def draws_same_data(run: Run, plan: Plan, drawn: Dataset | None = None) -> bool | None:
    """Whether the plan's task draws the data that `run` has stored.

    The result is None for a task that draws other data at each call. For a run with a parent or
    donor, only the training split is compared. Its other splits lack the examples that the parent
    or donor trained on.

    Args:
        run: A stored run.
        plan: The task and the seed to compare the run with.
        drawn: The task's data, if that has just been drawn.
    """
    drawn = drawn or draw_data(plan)
    with suppress(DamagedFile):
        if stored := run.dataset:
            comparable = drawn
            if run.lineage:
                splits = stored.splits | {"train": drawn.splits["train"]}
                comparable = replace(drawn, splits=splits, pairs=stored.pairs)
            if stored_digest(comparable) == stored.digest():
                return True
    return False if drawn.digest() == draw_data(plan).digest() else None


def draw_data(plan: Plan) -> Dataset:
    """Load the plan's task afresh, and return the data that it draws for the plan's seed."""
    task = plan.task
    if is_plugin(plan.task_name):
        task = TaskCode.of(plan.task_name)(task.model_dump(mode="json"))
    with running(task):
        return task.build(plan.rng("task"))


def first_batch_digest(plan: Plan) -> str | None:
    """Return a digest of the batch at step 0, or None unless the task draws fresh batches."""
    if (examples_at := fresh_examples(plan, plan.task)) is None:
        return None
    examples, chosen = examples_at(0)
    return examples[chosen].digest()


def describe_task_change(run: Run, plan: Plan, may_log_more: bool = False) -> str | None:
    """Return a phrase such as "gives another test_loss" if the task has changed, and else None.

    The first fresh batch is compared with the run's, and so are the metrics of its first and last
    checkpoints. `plan` must have the run's data. A metric that differs at every call is ignored.
    With `may_log_more`, so is a metric that the run didn't log.
    """
    recorded = run.record.get("first_batch")
    drawn = first_batch_digest(plan)
    if recorded not in (None, drawn) and drawn == first_batch_digest(plan):
        return "draws other fresh batches"
    if run.scored_only_last_answers:
        return None
    logged = [row for row in run.history if row["step"] in run.steps]
    for row in logged[-1:] + logged[:-1][:1]:
        step = int(row["step"])
        now = _metrics(run, plan, step)
        names = {*row, *([] if may_log_more else now)} - {"step", "lr", "weight_norm"}
        if differing := [name for name in sorted(names) if _differ(now, row, name)]:
            again = _metrics(run, plan, step)
            if steady := [name for name in differing if not _differ(now, again, name)]:
                return f"gives another {steady[0]}"
    return None


def _metrics(run: Run, plan: Plan, step: int) -> dict[str, float]:
    """Evaluate the run's checkpoint at `step` with the plan's task, as training would have."""
    network = run.network(step)
    train = plan.train
    if run.record["engine"] != "cpu":
        train = train.model_copy(update={"engine": run.record["engine"]})
    engine = make_engine(train, plan.spec, flatten(plan.spec, network.weights), plan.data)
    engine.clamps = network.to(engine.weights.device).clamps
    return evaluate(plan.task, plan.data, engine.predict, train.eval_examples)


def _differ(first: dict[str, float], second: dict[str, float], name: str) -> bool:
    """Whether a metric differs by more than rounding. Missing and non-finite values all match."""
    one, other = first.get(name, math.nan), second.get(name, math.nan)
    if not (math.isfinite(one) or math.isfinite(other)):
        return False
    return not math.isclose(one, other, rel_tol=_RELATIVE_ROUNDING, abs_tol=_ABSOLUTE_ROUNDING)
