"""The state from which training starts: new weights, a donor's components, or a saved state."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from interp.digests import tensor_digest
from interp.errors import UsageError
from interp.models.clamps import tensors_of_clamps
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import components
from interp.models.weights.state_dict import Weights, flatten, initial_weights, views
from interp.runs import layout
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.storage import read_tensors
from interp.training.clamping import check_donor, donor_tensors
from interp.training.plan import RECIPIENT_STREAM, Plan
from interp.training.settings import Intervention, Start, read_interventions


@dataclass
class StartingState:
    """The state from which training starts or resumes. `weights` is the flat buffer."""

    weights: Tensor
    step: int = 0
    optimiser: dict[str, Tensor] | None = None
    """The optimiser's state, or None for a new optimiser."""
    history: list[dict[str, float]] = field(default_factory=list)
    """The rows of metrics so far."""
    begun: list[dict[str, Any]] = field(default_factory=list)
    """The interventions that have begun: their index, step, frozen components, clamps and end."""
    clamp_tensors: Weights = field(default_factory=dict)
    """What interventions store beside the weights: means, a donor, and removed layers' weights."""
    lineage: dict[str, Any] | None = None
    """The parent or donor and its step, as the run's record lists them."""
    saved: bool = False
    """Whether the run has already stored this step."""
    is_evaluated: bool = True
    """Whether this step gets a row of metrics."""
    source_weights: str | None = None
    """A digest of the donor's or parent's weights, by which that run is recognised later."""
    source_digest: str | None = None
    """A digest of all that is taken from the source, with a fork's optimiser and metrics."""


def start_source(plan: Plan, root: Path) -> tuple[Run, int]:
    """Return the run and step that `start.fork` or `start.donor` names."""
    if not (name := plan.start.fork or plan.start.donor):
        raise UsageError(
            "start.components, start.rescale and a clamp to `donor` need start.donor=RUN@STEP."
        )
    source, wanted = find_run(name, root)
    return source, source.one_step(wanted)


def initial_state(plan: Plan, root: Path) -> StartingState:
    """Return the starting state of a run that is no fork: new weights, with any donor's parts."""
    if not plan.needs_donor:
        return StartingState(flatten(plan.spec, initial_weights(plan.spec, plan.rng("model"))))
    donor, step = start_source(plan, root)
    network = donor.network(step)
    weights = initial_weights(plan.spec, plan.rng("model", RECIPIENT_STREAM))
    transplant(Network(plan.spec, weights), network, plan.start)
    origin = StartingState(flatten(plan.spec, weights), lineage={"donor": donor.name, "step": step})
    origin.clamp_tensors = donor_tensors(plan.spec, network) if plan.clamps_to_donor else {}
    origin.source_weights = origin.source_digest = tensor_digest(network.weights)
    return origin


def donor_digest(plan: Plan, root: Path) -> str | None:
    """Return the `source_digest` that `initial_state` would give, without drawing any weights.

    The donor is checked in the same way. A run with no donor gives None.
    """
    if not plan.needs_donor:
        return None
    donor, step = start_source(plan, root)
    check_donor_fits(plan, donor.spec)
    return tensor_digest(donor.weights(step))


def transplant(recipient: Network, donor: Network, start: Start) -> None:
    """Change the recipient in place: rescale `start.rescale`, then copy `start.components`."""
    check_fit(recipient.spec, donor.spec, start)
    for name, where in _masks(recipient.spec, start.rescale).items():
        fresh = recipient.weights[name][where]
        # A newly initialised bias is zero, so it can't be rescaled.
        if fresh.norm() > 0:
            recipient.weights[name][where] = (
                fresh * donor.weights[name][where].norm() / fresh.norm()
            )
    for name, where in _masks(recipient.spec, start.components).items():
        recipient.weights[name][where] = donor.weights[name][where]


def check_donor_fits(plan: Plan, donor: ModelSpec) -> None:
    """Raise `UsageError` unless the donor fits both the transplanted components and any clamps."""
    check_fit(plan.spec, donor, plan.start)
    if plan.clamps_to_donor:
        check_donor(plan.spec, donor)


def check_fit(recipient: ModelSpec, donor: ModelSpec, start: Start) -> None:
    """Raise `UsageError` unless the components in `start` have the same shapes in both models."""
    mine = recipient.shapes()
    theirs = donor.shapes()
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
    """Return a stored run's interventions, with defaults for any settings that it predates."""
    return read_interventions(run.config.get("intervention", []))


def saved_state(run: Run) -> StartingState | None:
    """Return the state that `run` last saved for resuming, or None if it has none."""
    if not (run.path / layout.STATE).exists():
        return None
    tensors, note = read_tensors(run.path / layout.STATE)
    weights = tensors.pop("weights")
    of_clamps = {name: tensors.pop(name) for name in tensors_of_clamps(tensors)}
    history = [row for row in run.history if row["step"] <= note["step"]]
    return StartingState(
        weights, note["step"], tensors, history, note["begun"], of_clamps, saved=True
    )
