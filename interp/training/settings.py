"""The `train.*`, `start.*` and `intervention.*` settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from interp import limits
from interp.config import Config, Names, NumberPair
from interp.models.clamps import Clamp
from interp.runs.events import EVENTS, Event


class Training(Config):
    steps: int = Field(default=4800, ge=0)
    """Optimiser steps."""
    batch: int | None = Field(default=256, ge=1, le=limits.EXAMPLES)
    """Examples per step; `none` takes the whole training split."""
    fresh_seed: Literal["task", "train"] = "task"
    """Which seed draws the batches of fresh data. A fork with a seed of its own takes `train`."""
    optimiser: Literal["adamw", "adam"] = "adamw"
    """`adamw` decays the weights apart from the gradient; `adam` adds an L2 term to it."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate."""
    warmup: int = Field(default=0, ge=0)
    """Steps over which the learning rate rises from zero."""
    betas: NumberPair = (0.9, 0.999)
    """Adam's two averaging rates."""
    weight_decay: float = Field(default=0.1, ge=0)
    """Applied to every parameter."""
    amsgrad: bool = False
    """Divide by the largest second moment so far."""
    sam: float = Field(default=0, ge=0)
    """The radius of sharpness-aware minimisation; 0 turns it off."""
    prior_steps: int = Field(default=0, ge=0)
    """Steps that see only `prior_share` of the examples, for a tighter certificate from `bound`."""
    prior_share: float = Field(default=0.5, gt=0, lt=1)
    """That share. The certificate rests on the other examples."""
    stop_at: Event | None = None
    """An event that ends training early."""
    eval_every: int = Field(default=32, ge=1)
    """Steps between rows of metrics."""
    eval_examples: int = Field(default=1024, ge=1)
    """How many training examples the `train_*` metrics cover. Other splits are scored whole."""
    save_every: int | None = Field(default=None, ge=1)
    """Steps between checkpoints. By default they are dense early and where accuracy moves."""
    keep: int | None = Field(default=None, ge=1)
    """How many checkpoints a finished run keeps, its ends and events first; by default all."""
    keep_optimiser: bool = True
    """Keep the optimiser's state at events and at the end, so that a fork there needs no replay."""
    engine: Literal["auto", "cpu", "torch", "lens"] = "auto"
    """What computes the gradients."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""

    @field_validator("betas")
    @classmethod
    def _are_rates(cls, betas: tuple[float, float]) -> tuple[float, float]:
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError("Both must be at least 0 and under 1")
        return betas


class Start(Config):
    fork: str | None = None
    """RUN@STEP to continue exactly, except in the settings that you change."""
    optimiser: Literal["kept", "fresh"] = "kept"
    """Whether a fork goes on with its parent's optimiser state, or starts a new optimiser."""
    interventions: Literal["kept", "dropped"] = "kept"
    """Whether a fork has its parent's interventions as well as its own."""
    donor: str | None = None
    """RUN@STEP to take weights from, or a clamp's values."""
    components: Names = ()
    """The components copied from the donor."""
    rescale: Names = ()
    """Components that stay fresh, with each tensor scaled to the norm of the donor's."""

    @property
    def needs_donor(self) -> bool:
        return bool(self.components or self.rescale)

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.fork and self.donor:
            raise ValueError("Give start.fork or start.donor, not both")
        if self.fork and self.needs_donor:
            raise ValueError(
                "A fork takes all of its parent's weights, so start.components and start.rescale "
                "can have no effect"
            )
        if not self.fork and (self.optimiser, self.interventions) != ("kept", "kept"):
            raise ValueError("start.optimiser and start.interventions need start.fork")
        return self


class Intervention(Config):
    at: NonNegativeInt | Event = 0
    """The step, or the event, from which it holds."""
    freeze: Names = ()
    """Components that stop changing. `shortcut-heads` and `robust-heads` are found at that step."""
    pin: int | None = Field(default=None, ge=0)
    """Freeze E, U and this many blocks from the first."""
    remove_layer: int | None = Field(default=None, ge=0)
    """A block whose output becomes zero."""
    reweight: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Factors on the loss of named groups of examples, such as `adversarial`."""
    project: str | None = None
    """A group whose gradient loses the part that opposes the others', and keeps its norm."""
    lr: float | None = Field(default=None, gt=0)
    """A new learning rate."""
    closed_loop: bool = False
    """Multiply the learning rate by 1 minus the latest held-out accuracy."""
    amsgrad: bool = False
    """Turn AMSGrad on."""
    clamp: Names = ()
    """Places held at `zero`, their `mean` or their value in the `donor`, as in mlp0=zero; or a
    pattern held at a role, as in 0.1.pattern=previous."""

    @field_validator("clamp")
    @classmethod
    def _are_clamps(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Clamp.parse(name)) for name in names)

    @field_validator("at", mode="wrap")
    @classmethod
    def _is_a_time(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"It must be a step, or one of {', '.join(EVENTS)}") from None

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if set(self.model_dump(exclude_defaults=True)) <= {"at"}:
            raise ValueError("An intervention needs something to do, such as intervention.freeze")
        return self


def read_interventions(given: object) -> tuple[Intervention, ...]:
    """The setting `intervention`, which holds one of them or a list."""
    listed = given if isinstance(given, list) else [given]
    return tuple(Intervention.parse(entry, "intervention") for entry in listed)
