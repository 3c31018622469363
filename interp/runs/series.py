"""Models over training time, wherever they are kept. Every analysis takes any series."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from types import MappingProxyType
from typing import Any, Literal

from interp.config import refuse_unclear_commas
from interp.errors import NotApplicable, UsageError
from interp.models.model import Model
from interp.models.shape import ModelShape
from interp.runs import events
from interp.tasks.data import Dataset

Steps = int | str | Iterable[int] | None
"""A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. None is the last."""

Backend = Literal["auto", "fast", "lens"]
"""What runs a model: our own forward pass, TransformerLens, or ours wherever it applies."""

_STEP_OR_RANGE = re.compile(r"\d{1,100}|\d{0,100}(:\d{0,100}){1,2}")
"""Matches `STEP`, `A:B` or `A:B:STRIDE`. The length is bounded, since `int` refuses long text."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One step of a series: its model, ready to run, and its data."""

    model: Model
    data: Dataset | None
    step: int | None
    """None for a lone model."""
    digest: str
    """Identifies the weights by their content."""


class Series(ABC):
    """A subclass gives `name`, `steps`, `load` and `model`. The rest is what it may also know."""

    name: str
    status = "complete"
    config: Mapping[str, Any] = MappingProxyType({})
    """The settings that it was trained with."""
    record: Mapping[str, Any] = MappingProxyType({})
    """What else is known of its training."""
    default_steps: Steps = None
    """Those that an analysis takes unless it is told which."""
    learns_a_rule = True
    """Whether held-out accuracy should come near 100%, as it never does in a language model."""

    @cached_property
    def labels(self) -> dict[str, Any]:
        """For a study's run, its cell's keys and its seed."""
        return {}

    @property
    def title(self) -> str:
        """How a user names it."""
        return self.name

    @cached_property
    @abstractmethod
    def steps(self) -> list[Any]:
        """Those that have a checkpoint, in order. A lone model's only step is None."""

    @abstractmethod
    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        """One checkpoint, ready to run."""

    @abstractmethod
    def model(self, step: Steps = None) -> Any:
        """One checkpoint as a TransformerLens model."""

    @cached_property
    def shape(self) -> ModelShape:
        return self.load().model.shape

    def digest(self, step: Steps = None) -> str:
        return self.load(step).digest

    @cached_property
    def dataset(self) -> Dataset | None:
        return None

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The metrics logged in training, one row for each evaluation."""
        return []

    @property
    def goal(self) -> str:
        """The split whose accuracy says that the rule is learned."""
        return self.dataset.goal if self.dataset else "test"

    @property
    def lineage(self) -> dict[str, Any]:
        """The `fork` or `donor` that it began from, and at which `step`. Empty for a fresh run."""
        return {}

    @property
    def starts_untrained(self) -> bool:
        """Whether the first checkpoint is known to owe nothing to the training examples."""
        return False

    @property
    def scored_only_last_answers(self) -> bool:
        """Whether an old run logged the accuracy of each example's last answer, and not of all."""
        return False

    @cached_property
    def events(self) -> dict[str, int | None]:
        return {event: events.first(event, self.history, self.goal) for event in events.EVENTS}

    def about(self) -> dict[str, Any]:
        """What a result's `method` says of where its models came from."""
        return {"series": self.title}

    def nearest(self, step: int) -> int:
        return int(min(self.steps, key=lambda saved: abs(saved - step)))

    def one_step(self, step: Steps = None) -> Any:
        chosen = self.select(step)
        if len(chosen) > 1:
            raise UsageError(f"{self.title}@{step} is {len(chosen)} checkpoints; name one step.")
        return chosen[0]

    def select(self, wanted: Steps = None) -> list[Any]:
        """The saved steps that `wanted` names."""
        if not self.steps:
            raise UsageError(f"{self.title} has no checkpoints yet.")
        if self.steps == [None]:
            if wanted is None or str(wanted) in ("first", "last", "all", "[None]"):
                return [None]
            raise UsageError("A lone model has no steps; leave `step` out, or give {step: model}.")
        if isinstance(wanted, str):
            refuse_unclear_commas(wanted, lambda step: step in self.steps)
            return sorted({s for part in wanted.split(",") for s in self._named(part.strip())})
        if wanted is None:
            return self.steps[-1:]
        chosen = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if not chosen:
            raise UsageError("Name at least one step, or leave `step` out for the last.")
        for step in chosen:
            if not (
                isinstance(step, Integral) or (isinstance(step, float) and math.isfinite(step))
            ):
                raise UsageError(f"A step is a number, not {step!r}.")
            if step not in self.steps:
                nearest = self.nearest(int(step))
                raise UsageError(f"{self.title} has no step {step}; the nearest is {nearest}.")
        return list(dict.fromkeys(map(int, chosen)))

    def _named(self, text: str) -> list[int]:
        fixed = {"first": self.steps[:1], "last": self.steps[-1:], "all": self.steps}
        if text in fixed:
            return fixed[text]
        if text in events.EVENTS:
            if (step := self.events[text]) is None:
                raise NotApplicable(f"{self.title} never reached {text}.")
            return [next((saved for saved in self.steps if saved >= step), self.steps[-1])]
        if not _STEP_OR_RANGE.fullmatch(text):
            raise UsageError(
                f"Can't read the step {text[:100]!r}. Write a number, first, last, all, A:B:STRIDE, "
                f"or one of {', '.join(events.EVENTS)}."
            )
        parts = text.split(":")
        if len(parts) == 1:
            return self.select(int(text))
        given, defaults = [*parts, ""][:3], (0, self.steps[-1], 1)
        low, high, stride = (int(p or d) for p, d in zip(given, defaults, strict=True))
        chosen: list[int] = []
        for step in self.steps if stride else ():
            # The first checkpoint in each stretch of `stride` steps, since a series may be uneven.
            fresh = not chosen or (step - low) // stride > (chosen[-1] - low) // stride
            if low <= step <= high and fresh:
                chosen.append(step)
        if not chosen:
            span = f"{self.steps[0]} to {self.steps[-1]}"
            raise UsageError(f"{self.title} has no step in {text}; its steps run from {span}.")
        return chosen
