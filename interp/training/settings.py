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
    """Keep the optimiser's state at events and at the end, to fork or extend the run exactly."""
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
    """RUN@STEP to continue from, with its settings, its metrics so far and its optimiser."""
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
