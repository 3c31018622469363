"""The `train.*`, `start.*` and `intervention.*` settings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from interp import limits
from interp.config import Config, Names, NumberPair, Settings, listed
from interp.errors import UsageError
from interp.models.clamps import Clamp
from interp.plugins import is_plugin
from interp.runs.events import EVENTS, Event
from interp.tables.indices import read_example_indices

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class Training(Config):
    """The `train.*` settings: the optimiser, the batches, and when to evaluate and save."""

    steps: int = Field(default=4800, ge=0)
    """The number of optimiser steps."""
    batch: int | None = Field(default=256, ge=1, le=limits.EXAMPLES)
    """The number of examples in a step; `none` takes the whole training split."""
    fresh_seed: Literal["task", "train"] = "task"
    """Which seed draws the batches of fresh data. A fork with its own seed uses `train`."""
    fresh_draws: Literal["auto", "single"] = "auto"
    """How fresh data is drawn. `auto` uses the task's batch methods if it has them. `single` draws
    one example at a time, which is slower, and gives other examples from the same distribution."""
    optimiser: str = "adamw"
    """`adamw`, `adam`, `sgd`, `muon`, or your own as FILE.py:NAME. That names a function from the
    model's named parameters to a `torch.optim.Optimizer`."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate, at the peak of any schedule. Your own optimiser's default is its own."""
    warmup: int = Field(default=0, ge=0)
    """The number of steps over which the learning rate rises linearly from zero."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """How the learning rate changes after any warm-up. `cosine` and `linear` fall to zero."""
    decay_steps: int | None = Field(default=None, ge=1)
    """The step at which a `cosine` or `linear` schedule reaches zero; by default `train.steps`."""
    clip: float | None = Field(default=None, gt=0)
    """The largest norm of the whole gradient. A larger gradient is scaled down to it."""
    momentum: float | None = Field(default=None, ge=0, lt=1)
    """The momentum of `sgd`, by default 0.9, or of `muon`, by default 0.95."""
    betas: NumberPair = (0.9, 0.999)
    """Adam's decay rates for its first and second moments."""
    weight_decay: float = Field(default=0.1, ge=0)
    """The weight decay of every parameter. `adamw` and `muon` shrink the weights directly, and
    `adam` and `sgd` add an L2 term to the gradient."""
    amsgrad: bool = False
    """Use AMSGrad, which divides by the largest second moment so far."""
    sam: float = Field(default=0, ge=0)
    """The radius of sharpness-aware minimisation; 0 turns it off."""
    prior_steps: int = Field(default=0, ge=0)
    """The number of first steps that train on only `prior_share` of the examples.

    The weights after them are the prior, which gives `bound` a tighter certificate.
    """
    prior_share: float = Field(default=0.5, gt=0, lt=1)
    """The share of the examples that the prior trains on. The certificate uses the rest."""
    stop_at: Event | None = None
    """An event that ends training early."""
    eval_every: int = Field(default=32, ge=1)
    """The number of steps between evaluations, each of which logs a row of metrics."""
    eval_examples: int = Field(default=1024, ge=1)
    """How many training examples the `train_*` metrics cover. Other splits are scored whole."""
    save_every: int | None = Field(default=None, ge=1)
    """The number of steps between checkpoints.

    By default they are dense early in training and wherever accuracy changes.
    """
    keep: int | None = Field(default=None, ge=1)
    """How many checkpoints a finished run keeps; by default all.

    The last, the first and those at events have priority.
    """
    keep_optimiser: bool = True
    """Keep the optimiser's state at events and at the end, so that a fork there needs no replay."""
    engine: Literal["auto", "cpu", "torch", "lens"] = "auto"
    """The engine that computes gradients: `cpu` is our C++ kernel, `torch` is autograd, and `lens`
    is TransformerLens. `auto` takes the fastest that applies."""
    device: str = "auto"
    """The device to train on: auto, cpu, cuda, cuda:N or mps."""

    @field_validator("betas")
    @classmethod
    def _are_rates(cls, betas: tuple[float, float]) -> tuple[float, float]:
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError("Both must be at least 0 and under 1")
        return betas

    @field_validator("optimiser", mode="before")
    @classmethod
    def _is_a_name(cls, name: object) -> object:
        if callable(name):
            raise ValueError("Put the function in a file, and name it as FILE.py:NAME")
        return name.strip().lower() if isinstance(name, str) and not is_plugin(name) else name

    def with_decay_end(self) -> Training:
        """Check the schedule, and return the settings with the step at which its decay ends.

        That step is stored, so that the same rates hold for a fork or a resume with other `steps`.
        """
        if self.schedule == "constant":
            if self.decay_steps is not None:
                raise UsageError("train.decay_steps needs train.schedule=cosine or linear.")
            return self
        end = self.decay_steps or self.steps
        if end <= self.warmup:
            raise UsageError(
                f"train.schedule={self.schedule} would reach zero at step {end}, but train.warmup "
                f"lasts until step {self.warmup}. Shorten the warm-up, or train for longer."
            )
        return self.model_copy(update={"decay_steps": end})


class Start(Config):
    """The `start.*` settings: whether a run starts as a fork, or with a donor's weights."""

    fork: str | None = None
    """A checkpoint, as RUN@STEP, to continue exactly, except in the settings that you change."""
    optimiser: Literal["kept", "fresh"] = "kept"
    """Whether a fork keeps its parent's optimiser state, or starts a new optimiser."""
    interventions: Literal["kept", "dropped"] = "kept"
    """Whether a fork keeps its parent's interventions in addition to its own."""
    data: Literal["kept", "redrawn"] | None = None
    """Whether a fork keeps its parent's stored data or draws it again. This is needed only where
    your task, with unchanged code and settings, no longer draws the parent's data."""
    noise: float = Field(default=0, ge=0)
    """The size of Gaussian noise that a fork adds to its parent's weights, as a share of each
    tensor's root mean square. The seed draws it, and frozen weights get none."""
    donor: str | None = None
    """A checkpoint, as RUN@STEP, that supplies `components`, or the values of a clamp."""
    components: Names = ()
    """The components copied from the donor."""
    rescale: Names = ()
    """Components that keep their new weights, with each tensor scaled to the donor's norm."""

    @property
    def needs_donor(self) -> bool:
        return bool(self.components or self.rescale)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.fork and self.donor:
            raise ValueError("Give start.fork or start.donor, not both")
        if self.fork and self.needs_donor:
            raise ValueError(
                "A fork takes all of its parent's weights, so start.components and start.rescale "
                "can have no effect"
            )
        if not self.fork and (self.optimiser, self.interventions) != ("kept", "kept"):
            raise ValueError("start.optimiser and start.interventions need start.fork")
        if (self.data or self.noise) and not self.fork:
            raise ValueError(f"start.{'data' if self.data else 'noise'} needs start.fork")
        return self


class Intervention(Config):
    """The `intervention.*` settings: a change to training that holds from some step or event."""

    at: NonNegativeInt | Event = 0
    """The step or event at which the intervention begins."""
    until: NonNegativeInt | Event | None = None
    """The step or event at which it ends, and all is as before. By default it never ends."""
    freeze: Names = ()
    """Components whose weights stop changing.

    `shortcut-heads` and `robust-heads` stand for the heads that are found at that step.
    """
    pin: int | None = Field(default=None, ge=0)
    """Freeze the embeddings, the unembedding, and this many blocks from the first."""
    remove_layer: int | None = Field(default=None, ge=0)
    """The index of a block whose output is set to zero."""
    reweight: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Factors on the loss of named groups of examples, such as `adversarial`."""
    project: str | None = None
    """A group of examples whose gradient loses the part that opposes the other examples' gradient,
    and is then scaled back to its norm."""
    lr: float | None = Field(default=None, gt=0)
    """A new learning rate."""
    weight_decay: float | None = Field(default=None, ge=0)
    """A new weight decay."""
    task: Settings = Field(default_factory=dict)
    """Other settings of the task, for the training data only, as in intervention.task.ratio=0.5."""
    drop: str | tuple[NonNegativeInt, ...] | None = None
    """Training examples to leave out: a group such as `adversarial`, a CSV file with their indices
    in a column `example`, or a list of indices."""
    closed_loop: bool = False
    """Multiply the learning rate by 1 minus the latest held-out accuracy."""
    amsgrad: bool = False
    """Turn AMSGrad on."""
    clamp: Names = ()
    """Places to hold at `zero`, at their `mean` or at their value in the `donor`, as in mlp0=zero.

    An attention pattern can also be held at a role, as in 0.1.pattern=previous.
    """

    @field_validator("clamp")
    @classmethod
    def _are_clamps(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Clamp.parse(name)) for name in names)

    @field_validator("drop", mode="before")
    @classmethod
    def _group_or_indices(cls, given: Any) -> Any:
        """Read any file now, so that the run stores the indices themselves and stands alone."""
        if isinstance(given, PathLike) or str(given).lower().endswith(_TABLE_SUFFIXES):
            given = read_example_indices(Path(given).expanduser())
        elif isinstance(given, str) and re.fullmatch(r"[-\d\s,\[\]()]+", given):
            given = listed(given)
        if given is None or isinstance(given, str):
            return given
        given = given.tolist() if hasattr(given, "tolist") else given
        indices = list(given) if isinstance(given, Iterable) else [given]
        if not indices or not all(str(index).isdecimal() for index in indices):
            raise ValueError("Give a group, a CSV file, or at least one index, counted from 0")
        return tuple(sorted(set(map(int, indices))))

    @field_validator("at", "until", mode="wrap")
    @classmethod
    def _is_a_time(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"It must be a step, or one of {', '.join(EVENTS)}") from None

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if set(self.model_dump(exclude_defaults=True)) <= {"at", "until"}:
            raise ValueError("An intervention needs something to do, such as intervention.freeze")
        if _is_no_later(self.until, self.at):
            raise ValueError(
                f"intervention.until={self.until} must come after intervention.at={self.at}"
            )
        return self

    def may_overlap(self, other: Intervention) -> bool:
        """False if one of the two is known to end before the other begins."""
        return not (_is_no_later(self.until, other.at) or _is_no_later(other.until, self.at))


def _is_no_later(first: int | Event | None, second: int | Event) -> bool:
    """Whether the time `first` is sure to have come when `second` has."""
    are_steps = isinstance(first, int) and isinstance(second, int)
    return first in (0, second) or (are_steps and first <= second)  # type: ignore[operator]


def read_interventions(given: object) -> tuple[Intervention, ...]:
    """Parse the setting `intervention`, which holds one intervention or a list of them."""
    entries = given if isinstance(given, list) else [given]
    return tuple(Intervention.parse(entry, "intervention") for entry in entries)
