"""Where a run begins: fresh weights, a donor's parts, or its own saved state."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from interp.errors import UsageError
from interp.models.clamps import own_tensors
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import components
from interp.models.weights.state_dict import Weights, flatten, initial_weights, views
from interp.runs import layout
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.storage import content_digest, read_tensors
from interp.training.clamping import check_donor, donor_tensors
from interp.training.plan import RECIPIENT, Plan
from interp.training.settings import Intervention, Start, read_interventions


@dataclass
class Origin:
    weights: Tensor
    step: int = 0
    optimiser: dict[str, Tensor] | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    begun: list[dict[str, Any]] = field(default_factory=list)
    """The interventions under way: each one's index, step, frozen components and clamps."""
    clamp_tensors: Weights = field(default_factory=dict)
    lineage: dict[str, Any] | None = None
    saved: bool = False
    """Whether this step is already in the run."""
    is_evaluated: bool = True
    """Whether this step gets a row of metrics."""
    source_weights: str | None = None
    """Identifies the weights of the donor or parent, by which it is known again."""
    source_digest: str | None = None
    """Identifies all that is taken from it: for a fork, its optimiser and metrics too."""


def start_source(plan: Plan, root: Path) -> tuple[Run, int]:
    """The run and step that `start.fork` or `start.donor` names."""
    if not (name := plan.start.fork or plan.start.donor):
        raise UsageError(
            "start.components, start.rescale and a clamp to `donor` need start.donor=RUN@STEP."
        )
    source, wanted = find_run(name, root)
    return source, source.one_step(wanted)


def first_weights(plan: Plan, root: Path) -> Origin:
    """Where a run that is no fork begins: at fresh weights, with any parts of a donor's."""
    if not plan.needs_donor:
        return Origin(flatten(plan.spec, initial_weights(plan.spec, plan.rng("model"))))
    donor, step = start_source(plan, root)
    network = donor.network(step)
    weights = initial_weights(plan.spec, plan.rng("model", RECIPIENT))
    transplant(Network(plan.spec, weights), network, plan.start)
    origin = Origin(flatten(plan.spec, weights), lineage={"donor": donor.name, "step": step})
    origin.clamp_tensors = donor_tensors(plan.spec, network) if plan.clamps_to_donor else {}
    origin.source_weights = origin.source_digest = content_digest(network.weights)
    return origin


def donor_digest(plan: Plan, root: Path) -> str | None:
    """The `source_digest` of a run with a donor, with the same checks but no weights drawn."""
    if not plan.needs_donor:
        return None
    donor, step = start_source(plan, root)
    check_donor_fits(plan, donor.spec)
    return content_digest(donor.weights(step))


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


def check_donor_fits(plan: Plan, donor: ModelSpec) -> None:
    check_fit(plan.spec, donor, plan.start)
    if plan.clamps_to_donor:
        check_donor(plan.spec, donor)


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


def stored_interventions(run: Run) -> tuple[Intervention, ...]:
    """Parsed, since a run from an earlier release lacks the settings that came later."""
    return read_interventions(run.config.get("intervention", []))


def saved_state(run: Run) -> Origin | None:
    """The state in which `run` last saved itself, if it has one."""
    if not (run.path / layout.STATE).exists():
        return None
    tensors, note = read_tensors(run.path / layout.STATE)
    weights = tensors.pop("weights")
    of_clamps = {name: tensors.pop(name) for name in own_tensors(tensors)}
    history = [row for row in run.history if row["step"] <= note["step"]]
    return Origin(weights, note["step"], tensors, history, note["begun"], of_clamps, saved=True)
