"""Setting up a run's clamps for training: their engine, their means and their donor."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

from interp.errors import InterpWarning, UsageError
from interp.models.clamps import (
    CLAMP_PREFIX,
    DONOR_PREFIX,
    Clamp,
    mean_activation,
    network_with_clamps,
)
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights
from interp.tasks.data import Batch, Dataset
from interp.training.cpu_clamps import why_unsupported_clamp
from interp.training.engines import device_for
from interp.training.settings import Intervention, Training

_INITIALISATION_SETTINGS = {"init", "init_scale"}


def clamps_of(interventions: Iterable[Intervention]) -> list[Clamp]:
    """Return the clamps of all the interventions, in order."""
    return [Clamp.parse(name) for change in interventions for name in change.clamp]


def with_engine_for_clamps(
    clamps: Sequence[Clamp], train: Training, spec: ModelSpec, data: Dataset
) -> Training:
    """Return the settings, with the torch engine selected if only that can apply the clamps.

    A run keeps one engine throughout, even if its clamps begin later.
    """
    if not clamps or train.engine == "torch":
        return train
    if train.engine == "lens":
        raise UsageError("The lens engine can't clamp; use --engine auto.")
    refusals = (
        f"The cpu engine can't clamp {clamp}, {reason}"
        for clamp in clamps
        for batch in data.splits.values()
        if (reason := why_unsupported_clamp(spec, clamp, batch))
    )
    if not (refusal := next(refusals, None)):
        return train
    if train.engine == "cpu":
        raise UsageError(f"{refusal}; use --engine auto.")
    if device_for(train).type == "cpu":
        message = f"{refusal}. Training with the slower torch engine from step 0."
        warnings.warn(message, InterpWarning, stacklevel=1)
    return train.model_copy(update={"engine": "torch"})


def check_donor(spec: ModelSpec, donor: ModelSpec) -> None:
    """Raise `UsageError` unless a clamp's donor has the same architecture as the model."""
    theirs = donor.model_dump()
    for key, value in spec.model_dump(exclude=_INITIALISATION_SETTINGS).items():
        if theirs[key] != value:
            raise UsageError(
                f"A clamp's donor must be the same kind of model, but model.{key} is {value} here "
                f"and {theirs[key]} in the donor."
            )


def donor_tensors(spec: ModelSpec, donor: Network) -> Weights:
    """Check a clamp's donor, and return its weights under the names that a checkpoint uses."""
    check_donor(spec, donor.spec)
    if donor.clamps:
        raise UsageError("A clamp's donor can't be clamped itself; choose another start.donor.")
    return {DONOR_PREFIX + name: tensor for name, tensor in donor.weights.items()}


def clamped(network: Network, names: list[str], tensors: Weights, examples: Batch) -> Network:
    """Return `network` with the clamps `names`, whose means and donor are in `tensors`.

    A mean that `tensors` lacks is computed now on `examples`, with the earlier clamps in force, and
    is added to `tensors`.
    """
    for count, clamp in enumerate(map(Clamp.parse, names)):
        if clamp.value == "mean" and (name := f"{CLAMP_PREFIX}{clamp}") not in tensors:
            so_far = network_with_clamps(network.spec, network.weights | tensors, names[:count])
            tensors[name] = mean_activation(
                clamp.site, so_far, examples.inputs, examples.positions, examples.counted
            )
    return network_with_clamps(network.spec, network.weights | tensors, names)
