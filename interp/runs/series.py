"""`Series`, the interface to a model's checkpoints over training, which every analysis takes."""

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
from interp.runs.windows import Window
from interp.tasks.data import Dataset

Steps = int | str | Iterable[int] | None
"""A choice of checkpoints, in any form that `Series.select` takes. None means the last step."""

Backend = Literal["auto", "fast", "lens"]
"""What runs a model. `fast` is interp's own forward pass, and `lens` is TransformerLens. `auto` is
interp's pass for the models that it supports, and otherwise TransformerLens."""

_STEP_OR_RANGE = re.compile(r"\d{1,100}|\d{0,100}(:\d{0,100}){1,2}")
"""Matches `STEP`, `A:B` or `A:B:STRIDE`. The length is bounded, since `int` refuses long text."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One step of a series: a model that is ready to run, with the task's data."""

    model: Model
    """The model. Its `run(batch, edits, keep)` does a forward pass."""
    data: Dataset | None
    """The task's splits and pairs, or None if the series has no data."""
    step: int | None
    """The training step, or None for a single model whose step is unknown."""
    digest: str
    """A hash of the weights."""


class Series(ABC):
    """A model's checkpoints over training.

    A stored `Run`, an `InMemory` series and the result of `interp.pretrained` are all series. To
    analyse checkpoints that are kept in another way, subclass this and define `name`, `steps`,
    `load` and `model`. The other members have defaults.
    """

    name: str
    """The name of the run or model."""
    status = "complete"
    """The state of training, such as `complete`, `unfinished` or `diverged`."""
    config: Mapping[str, Any] = MappingProxyType({})
    """The settings that the model was trained with, as far as they are known."""
    record: Mapping[str, Any] = MappingProxyType({})
    """Other facts about the training. For a run, this is the content of `run.json`."""
    default_steps: Steps = None
    """The steps that an analysis measures when it is given none. None means the last step."""
    learns_a_rule = True
    """Whether held-out accuracy is expected to approach 100%. For a language model it is not."""

    @cached_property
    def labels(self) -> dict[str, Any]:
        """For a run in a study, its cell's settings and its seed. Other series have none."""
        return {}

    @property
    def title(self) -> str:
        """The name by which users refer to the series, for messages and results."""
        return self.name

    @cached_property
    @abstractmethod
    def steps(self) -> list[Any]:
        """The steps that have a checkpoint, in order. A single model with no step has `[None]`."""

    @abstractmethod
    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        """Return the checkpoint at one step, ready to run on `backend`."""

    @abstractmethod
    def model(self, step: Steps = None) -> Any:
        """Return the checkpoint at one step as a TransformerLens model."""

    @cached_property
    def shape(self) -> ModelShape:
        """The model's sizes, such as its numbers of layers and heads, which all steps share."""
        return self.load().model.shape

    def digest(self, step: Steps = None) -> str:
        """Return a hash that identifies the checkpoint at one step."""
        return self.load(step).digest

    @cached_property
    def dataset(self) -> Dataset | None:
        """The task's splits and pairs, or None if the series has no data of its own."""
        return None

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The metrics logged during training, as one dictionary for each evaluation."""
        return []

    @property
    def goal(self) -> str:
        """The name of the held-out split whose accuracy shows that the rule is learned."""
        return self.dataset.goal if self.dataset else "test"

    @property
    def lineage(self) -> dict[str, Any]:
        """The `fork` parent or `donor` that training started from, if any, and its `step`."""
        return {}

    @property
    def starts_untrained(self) -> bool:
        """Whether the first checkpoint is known to be independent of the training examples."""
        return False

    @property
    def scored_only_last_answers(self) -> bool:
        """Whether the logged accuracy counts only each example's last answer, as 0.1.0 did."""
        return False

    @cached_property
    def events(self) -> dict[str, int | None]:
        """The step at which each event first occurred, or None for an event that never did.

        The events are `memorisation`, `saturation`, `onset`, `confirmation` and `generalisation`.
        """
        return {
            event: events.first_occurrence(event, self.history, self.goal)
            for event in events.EVENTS
        }

    def windows(self) -> list[Window]:
        """Return the stretch of steps over which each intervention held, in order of beginning."""
        return []

    def interventions(self, step: Steps = None) -> list[Window]:
        """Return the interventions that were in force in one checkpoint, by default the last.

        A checkpoint is saved just before any intervention begins or ends at its step. So it is the
        model that the metrics of that step describe.
        """
        chosen = self.one_step(step)
        return [window for window in self.windows() if window.holds_at(chosen)]

    def about(self) -> dict[str, Any]:
        """Return the description of the models that goes into a result's `method`."""
        return {"series": self.title}

    def nearest(self, step: int) -> int:
        """Return the saved step that is closest to `step`."""
        return int(min(self.steps, key=lambda saved: abs(saved - step)))

    def one_step(self, step: Steps = None) -> Any:
        """Return the saved step that `step` selects. Raise `UsageError` if it selects several."""
        chosen = self.select(step)
        if len(chosen) > 1:
            raise UsageError(f"{self.title}@{step} is {len(chosen)} checkpoints; name one step.")
        return chosen[0]

    def select(self, wanted: Steps = None) -> list[Any]:
        """Return the saved steps that `wanted` selects.

        `wanted` is a step, a list of steps, None for the last step, or text. Text has one or more
        of these forms, separated by commas:

        - a number, `first`, `last` or `all`;
        - an event such as `onset`, which selects the first checkpoint at or after that event;
        - `A:B`, which selects every checkpoint from step A to step B inclusive;
        - `A:B:STRIDE`, which selects the first of those in each stretch of STRIDE steps.

        A step that was not saved raises `UsageError`, and an event that never occurred raises
        `NotApplicable`.
        """
        if not self.steps:
            raise UsageError(f"{self.title} has no checkpoints yet.")
        if self.steps == [None]:
            if wanted is None or str(wanted) in ("first", "last", "all", "[None]"):
                return [None]
            raise UsageError("A lone model has no steps; leave `step` out, or give {step: model}.")
        if isinstance(wanted, str):
            refuse_unclear_commas(wanted, lambda step: step in self.steps)
            return sorted(
                {s for part in wanted.split(",") for s in self._steps_in_text(part.strip())}
            )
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

    def _steps_in_text(self, text: str) -> list[int]:
        """Return the saved steps that one item of a comma-separated selection stands for."""
        fixed = {"first": self.steps[:1], "last": self.steps[-1:], "all": self.steps}
        if text in fixed:
            return fixed[text]
        if text in events.EVENTS:
            if (step := self.events[text]) is None:
                raise NotApplicable(f"{self.title} never reached {text}.")
            return [next((saved for saved in self.steps if saved >= step), self.steps[-1])]
        if not _STEP_OR_RANGE.fullmatch(text):
            raise UsageError(
                f"Can't read the step {text!r}. Write a number, first, last, all, A:B:STRIDE, "
                f"or one of {', '.join(events.EVENTS)}."
            )
        parts = text.split(":")
        if len(parts) == 1:
            return self.select(int(text))
        given = [*parts, ""][:3]
        defaults = (0, self.steps[-1], 1)
        low, high, stride = (int(p or d) for p, d in zip(given, defaults, strict=True))
        chosen: list[int] = []
        for step in self.steps if stride else ():
            # Checkpoints may be unevenly spaced, so take the first in each stretch of `stride`
            # steps.
            starts_stretch = not chosen or (step - low) // stride > (chosen[-1] - low) // stride
            if low <= step <= high and starts_stretch:
                chosen.append(step)
        if not chosen:
            span = f"{self.steps[0]} to {self.steps[-1]}"
            raise UsageError(f"{self.title} has no step in {text}; its steps run from {span}.")
        return chosen
