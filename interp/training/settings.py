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
    """The number of optimiser steps to train for."""
    batch: int | None = Field(default=256, ge=1, le=limits.EXAMPLES)
    """The number of examples in each step's minibatch. `none` trains on the whole training set at
    every step."""
    fresh_seed: Literal["task", "train"] = "task"
    """For a task that draws new examples at every step, whether those are drawn with the `task`
    seed or the `train` seed. A fork that has its own seed uses `train`."""
    fresh_draws: Literal["auto", "single"] = "auto"
    """For a task that draws new examples at every step, how they are drawn. `auto` draws whole
    batches at once if the task can. `single` draws one example at a time, which is slower, and
    gives different examples from the same distribution."""
    optimiser: str = "adamw"
    """The optimiser: `adamw`, `adam`, `sgd`, `muon`, or your own as FILE.py:NAME. Your own is a
    function that takes the model's named parameters and returns a `torch.optim.Optimizer`."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate, or its peak if there is a schedule. If you bring your own optimiser and
    don't set this, that optimiser keeps its own rate."""
    warmup: int = Field(default=0, ge=0)
    """The number of steps over which the learning rate rises linearly from zero."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """How the learning rate changes after the warm-up. It stays `constant`, or falls to zero along
    a `cosine` or `linear` curve."""
    decay_steps: int | None = Field(default=None, ge=1)
    """The step at which a `cosine` or `linear` schedule reaches zero; by default `train.steps`."""
    clip: float | None = Field(default=None, gt=0)
    """The threshold for gradient clipping. If the norm of the whole gradient is larger, the
    gradient is scaled down to this norm."""
    momentum: float | None = Field(default=None, ge=0, lt=1)
    """The momentum of the optimisers `sgd` and `muon`. The default is 0.9 for `sgd`, and 0.95 for
    `muon`."""
    betas: NumberPair = (0.9, 0.999)
    """Adam's decay rates for its first and second moments."""
    weight_decay: float = Field(default=0.1, ge=0)
    """The strength of weight decay, which applies to every parameter. `adamw` and `muon` shrink the
    weights directly. `adam` and `sgd` add an L2 term to the gradient."""
    amsgrad: bool = False
    """Whether to use the AMSGrad variant of Adam, which divides by the largest second moment seen
    so far."""
    sam: float = Field(default=0, ge=0)
    """The radius of the weight perturbation in sharpness-aware minimisation (SAM). 0 turns SAM off.
    """
    prior_steps: int = Field(default=0, ge=0)
    """For this many steps at the start, train on only a part of the training set, whose size is
    `train.prior_share`.

    `interp bound` then uses the weights after those steps as its PAC-Bayes prior, which gives a
    tighter bound.
    """
    prior_share: float = Field(default=0.5, gt=0, lt=1)
    """The share of the training set that is used during the first `train.prior_steps` steps.
    `interp bound` computes its PAC-Bayes certificate on the remaining examples."""
    stop_at: Event | None = None
    """Stop training as soon as this event occurs. For example, `onset` is the first step with 90%
    held-out accuracy, and `generalisation` is the first with 100%."""
    eval_every: int = Field(default=32, ge=1)
    """The number of training steps between evaluations. Each evaluation logs the loss and accuracy
    on every split."""
    eval_examples: int = Field(default=1024, ge=1)
    """How many training examples are used to compute the logged training loss and accuracy. The
    held-out splits are always evaluated in full."""
    save_every: int | None = Field(default=None, ge=1)
    """The number of training steps between checkpoints.

    By default, checkpoints are saved most often early in training and whenever accuracy is
    changing.
    """
    keep: int | None = Field(default=None, ge=1)
    """How many checkpoints to keep once training ends. The default is all of them.

    The last, the first, and those at events such as onset are kept in preference to others.
    """
    keep_optimiser: bool = True
    """Whether to save the optimiser's state at the end of training and at events such as onset. A
    new run can then continue from those steps without retraining up to them."""
    engine: Literal["auto", "cpu", "torch", "lens"] = "auto"
    """The implementation that computes the gradients: `cpu` is interp's own C++ code, `torch` is
    PyTorch's autograd, and `lens` is TransformerLens. `auto` picks the fastest one that supports
    the model."""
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
    """Start from another run's checkpoint, given as RUN@STEP. The new run (a fork) continues
    exactly as that run (its parent) did, apart from the settings that you change."""
    optimiser: Literal["kept", "fresh"] = "kept"
    """Whether a run that is forked from another keeps that run's optimiser state (`kept`), or
    starts with a new optimiser (`fresh`)."""
    interventions: Literal["kept", "dropped"] = "kept"
    """Whether a run that is forked from another inherits that run's interventions, such as frozen
    weights (`kept`), or starts without them (`dropped`)."""
    data: Literal["kept", "redrawn"] | None = None
    """Whether a run that is forked from another reuses that run's stored data (`kept`), or
    generates the data again (`redrawn`). You need to choose only if your task no longer generates
    the same data as before."""
    noise: float = Field(default=0, ge=0)
    """The size of the Gaussian noise that is added to the weights when a run is forked from
    another. For example, 0.01 is 1% of each tensor's root mean square. Frozen weights get no noise.
    """
    donor: str | None = None
    """Another run's checkpoint, given as RUN@STEP, from which this run copies the weights named in
    `start.components`. It also supplies the activations for a clamp such as mlp0=donor."""
    components: Names = ()
    """The parts of the model whose initial weights are copied from the checkpoint `start.donor`,
    such as the embeddings E, the unembedding U, or head 1.0."""
    rescale: Names = ()
    """The parts of the model that keep their random initial weights, but have each tensor rescaled
    to the norm that it has in the checkpoint `start.donor`."""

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
    """When this change to training begins: a step, or an event such as `saturation`."""
    until: NonNegativeInt | Event | None = None
    """When this change to training ends, and training goes back to normal: a step or an event. By
    default it never ends."""
    freeze: Names = ()
    """The parts of the model whose weights stop being updated, such as head 1.0 or mlp0.

    `shortcut-heads` and `robust-heads` stand for the heads to which `interp heads` gives that
    verdict when the intervention begins.
    """
    pin: int | None = Field(default=None, ge=0)
    """Freeze the embeddings, the unembedding, and the first N transformer blocks, where N is this
    number."""
    remove_layer: int | None = Field(default=None, ge=0)
    """Remove this transformer block, counted from 0, by making it add nothing to the residual
    stream."""
    reweight: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Multiply the loss of a named group of training examples by a factor. For example,
    intervention.reweight.adversarial=5 gives five times the weight to the examples on which the
    shortcut is wrong."""
    project: str | None = None
    """Name a group of training examples, such as `adversarial`, to stop its gradient from opposing
    that of the other examples. The opposing component is projected out, and the rest is scaled back
    to the original norm."""
    lr: float | None = Field(default=None, gt=0)
    """The learning rate to use while the intervention lasts."""
    weight_decay: float | None = Field(default=None, ge=0)
    """The weight decay to use while the intervention lasts."""
    task: Settings = Field(default_factory=dict)
    """Task settings to change while the intervention lasts, as in intervention.task.ratio=0.5. They
    change the training data, but not the held-out data."""
    drop: str | tuple[NonNegativeInt, ...] | None = None
    """The training examples to leave out while the intervention lasts: a group such as
    `adversarial`, a list of indices, or a CSV file with the indices in a column `example`."""
    closed_loop: bool = False
    """Whether to multiply the learning rate by 1 minus the latest held-out accuracy, so that
    training slows down as the model generalises."""
    amsgrad: bool = False
    """Whether to switch to the AMSGrad variant of Adam while the intervention lasts."""
    clamp: Names = ()
    """Activations to hold fixed: at `zero`, at their `mean`, or at their value in the model
    `start.donor`. An example is mlp0=zero. Evaluations and analyses apply the clamp too.

    An attention pattern can also be fixed. For example, 0.1.pattern=previous makes head 1 of layer
    0 attend to the previous token.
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
