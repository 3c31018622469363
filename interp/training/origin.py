"""Where a run begins: fresh weights, a donor's parts, a fork, or its own saved state."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from interp.errors import UsageError
from interp.models import components
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import Weights, checked, flatten, initial_weights, views
from interp.runs import layout
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.storage import read_tensors
from interp.training.plan import RECIPIENT, Plan
from interp.training.settings import Start


@dataclass
class Origin:
    weights: Tensor
    step: int = 0
    optimiser: dict[str, Tensor] | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    begun: list[dict[str, Any]] = field(default_factory=list)
    """The interventions under way: each one's index, step and frozen components."""
    lineage: dict[str, Any] | None = None
    saved: bool = False
    """Whether this step is already in the run."""


def beginning(plan: Plan, root: Path) -> Origin:
    if plan.start.fork:
        return _forked(plan, *find_run(plan.start.fork, root))
    if not plan.start.needs_donor:
        return Origin(flatten(plan.spec, initial_weights(plan.spec, plan.rng("model"))))
    if not plan.start.donor:
        raise UsageError("start.components and start.rescale need start.donor=RUN@STEP.")
    donor, wanted = find_run(plan.start.donor, root)
    step = donor.one_step(wanted)
    weights = initial_weights(plan.spec, plan.rng("model", RECIPIENT))
    transplant(Network(plan.spec, weights), donor.network(step), plan.start)
    return Origin(flatten(plan.spec, weights), lineage={"donor": donor.name, "step": step})


def transplant(recipient: Network, donor: Network, start: Start) -> None:
    """Rescale, then copy, the recipient's components in place."""
    check_fit(recipient.spec, donor.spec, start)
    for name, where in _masks(recipient.spec, start.rescale).items():
        fresh = recipient.weights[name][where]
        # A fresh bias is zero: it has no direction to scale along.
        if fresh.norm() > 0:
            recipient.weights[name][where] = (
                fresh * donor.weights[name][where].norm() / fresh.norm()
            )
    for name, where in _masks(recipient.spec, start.components).items():
        recipient.weights[name][where] = donor.weights[name][where]


def check_fit(recipient: ModelSpec, donor: ModelSpec, start: Start) -> None:
    mine, theirs = recipient.shapes(), donor.shapes()
    for component in (*start.components, *start.rescale):
        for name in _masks(recipient, (component,)):
            if mine[name] != theirs.get(name):
                raise UsageError(
                    f"Component {component} doesn't fit: {name} is {mine[name]} here and "
                    f"{theirs.get(name, 'absent')} in the donor. Match the models, or leave it out."
                )


def _masks(spec: ModelSpec, names: tuple[str, ...]) -> Weights:
    masks = views(spec, components.mask(spec, names))
    return {name: where for name, where in masks.items() if where.any()}


def _forked(plan: Plan, parent: Run, wanted: str | None) -> Origin:
    step = parent.one_step(wanted)
    if plan.train.steps <= step:
        raise UsageError(f"The fork starts at step {step}, so --steps must be more than that.")
    weights = flatten(plan.spec, checked(plan.spec, parent.weights(step), parent.name))
    origin = Origin(weights, step, history=[row for row in parent.history if row["step"] < step])
    if (state := resumed(parent)) and state.step == step:
        origin.optimiser = state.optimiser
    elif (path := parent.path / layout.optimiser(step)).exists():
        origin.optimiser = read_tensors(path)[0]
    inherited = plan.config()["intervention"] == parent.config.get("intervention")
    if inherited:
        origin.begun = [b for b in parent.record.get("begun", []) if b["step"] <= step]
    kept = "fresh" if origin.optimiser is None else "kept"
    origin.lineage = {"fork": parent.name, "step": step, "optimiser": kept}
    return origin


def resumed(run: Run) -> Origin | None:
    """The state in which `run` last saved itself, if it has one."""
    if not (run.path / layout.STATE).exists():
        return None
    tensors, note = read_tensors(run.path / layout.STATE)
    weights = tensors.pop("weights")
    history = [row for row in run.history if row["step"] <= note["step"]]
    return Origin(weights, note["step"], tensors, history, note["begun"], saved=True)
