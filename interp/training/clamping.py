"""The clamps of a run in training: which hold now, and the tensors that they need."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

from interp.errors import InterpWarning, UsageError
from interp.models.clamps import DONOR, STORED, Clamp, mean_activation, with_clamps
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights
from interp.tasks.data import Batch
from interp.training.engines import device_for
from interp.training.settings import Intervention, Training

_DRAWN_ONLY = {"init", "init_scale"}


def clamps_of(interventions: Iterable[Intervention]) -> list[Clamp]:
    return [Clamp.parse(name) for change in interventions for name in change.clamp]


def with_an_engine_for(clamps: Sequence[Clamp], train: Training) -> Training:
    """Only the torch engine applies edits, and a run keeps one engine throughout."""
    if not clamps or train.engine == "torch":
        return train
    if train.engine != "auto":
        raise UsageError(f"The {train.engine} engine can't clamp; use --engine torch.")
    if device_for(train).type == "cpu":
        message = "intervention.clamp needs the slower torch engine, which is used from step 0."
        warnings.warn(message, InterpWarning, stacklevel=1)
    return train.model_copy(update={"engine": "torch"})


def check_donor(spec: ModelSpec, donor: ModelSpec) -> None:
    theirs = donor.model_dump()
    for key, value in spec.model_dump(exclude=_DRAWN_ONLY).items():
        if theirs[key] != value:
            raise UsageError(
                f"A clamp's donor must be the same kind of model, but model.{key} is {value} here "
                f"and {theirs[key]} in the donor."
            )


def donor_tensors(spec: ModelSpec, donor: Network) -> Weights:
    check_donor(spec, donor.spec)
    if donor.clamps:
        raise UsageError("A clamp's donor can't be clamped itself; choose another start.donor.")
    return {DONOR + name: tensor for name, tensor in donor.weights.items()}


def clamped(network: Network, names: list[str], tensors: Weights, examples: Batch) -> Network:
    """A mean that `tensors` lacks is taken now, under the clamps before it, and added to them."""
    for count, clamp in enumerate(map(Clamp.parse, names)):
        if clamp.value == "mean" and (name := f"{STORED}{clamp}") not in tensors:
            so_far = with_clamps(network.spec, network.weights | tensors, names[:count])
            tensors[name] = mean_activation(
                clamp.site, so_far, examples.inputs, examples.positions, examples.counted
            )
    return with_clamps(network.spec, network.weights | tensors, names)
