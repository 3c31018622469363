"""The explicit Boolean construction, saved as an ordinary run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from interp.config import merged
from interp.errors import NotApplicable, UsageError
from interp.models.construction import construction
from interp.runs import layout
from interp.runs.locate import Name, find_run
from interp.runs.run import Run
from interp.runs.writer import refuse_existing, staged, start_run
from interp.tasks.base import evaluate
from interp.tasks.boolean import terms_of
from interp.training.plan import resolve


def construct(
    name: str,
    settings: Mapping[str, Any] | None = None,
    *,
    like: Name | Run | None = None,
    logit: float = 8,
    seed: int = 0,
    overwrite: bool = False,
    root: layout.Folder = None,
) -> Run:
    """Build the function that `task.*` and `seed` describe, or that the run `like` learns."""
    path, given = layout.place_for(name, root), merged(settings or {})
    refuse_existing(path, overwrite)
    if stray := set(given) - (set() if like else {"task"}):
        raise UsageError(f"The construction takes no {min(stray)}.* settings here; drop them.")
    if like is not None:
        run = find_run(like, root)[0]
        given, seed = {"task": run.config["task"]}, run.record.get("seed", 0)
    plan = resolve(merged({"task.name": "boolean"}, given), seed)
    if "terms" not in plan.data.facts or plan.data.facts["chain"]:
        raise NotApplicable("The construction is for the boolean task, with no chain of thought.")
    network = construction(terms_of(plan.data), plan.data.facts["bits"], logit)
    config = {"task": plan.config()["task"], "model": network.spec.model_dump(mode="json")}
    record = {"status": "constructed", "seed": plan.seed, "config": config, "logit": logit}
    row = evaluate(plan.task, plan.data, lambda b: network.predict(b.inputs, b.positions), 1024)
    with staged(path, overwrite) as draft:
        writer = start_run(draft, record, plan.data)
        writer.checkpoint(0, network.weights)
        writer.metrics([{"step": 0} | row])
        writer.update()
    return Run(path)
