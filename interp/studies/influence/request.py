"""What `influence` was asked to do: which steps to split, how to show them, and what to check."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from interp.config import Config, Names
from interp.errors import NotApplicable, UsageError
from interp.runs import events
from interp.runs.series import Steps
from interp.studies.branches.parents import Parent
from interp.training.replay import first_step

_VIEWS = ("example", "component", "step", "part")
"""The values of `--by` that are not ways to group examples."""
_USUAL_SHARE = 0.05


class InfluenceRequest(Config):
    """The options of `influence` besides its target. `interp.influence` documents them."""

    by: Names
    component: Names
    stretches: int | None = Field(ge=1)
    top: int | None = Field(ge=1)
    check: bool
    branches: int | None = Field(ge=1)
    steps: int | None = Field(ge=1)
    seed: int = Field(ge=0)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        groupings = [name for name in self.by if name not in _VIEWS]
        if len(self.by) > 1 and not (len(self.by) == 2 and groupings and "step" in self.by):
            raise ValueError("Give --by one name, or step and one grouping, as in step,label")
        if self.stretches and "step" not in self.by:
            raise ValueError("--stretches goes with --by step")
        if self.component and "component" in self.by:
            raise ValueError("--by component shows every component, so leave --component out")
        if self.check and set(self.by) & {"component", "step", "part"}:
            raise ValueError(
                "--check has a table of its own. With it, --by can only say which groups the "
                "matched set follows"
            )
        return self

    @property
    def grouping_key(self) -> str:
        """What the examples are grouped by, in the plot and in any table of groups."""
        return next((name for name in self.by if name not in _VIEWS), "group")

    def view(self, has_indices: bool) -> str:
        """Return what a row is about: an `example`, `group`, `component`, `step` or `part`."""
        usual = "example" if has_indices and not self.by else "group"
        return next((name for name in self.by if name in _VIEWS), usual)

    def size_of_top(self, examples: int) -> int:
        """Return how many of so many examples count as the top, and as the bottom."""
        if self.top and 2 * self.top > examples:
            raise UsageError(
                f"--top is {self.top:,}, but these steps train on {examples:,} examples. Give at "
                "most half of that, so that the top and the bottom are different examples."
            )
        return self.top or max(1, round(_USUAL_SHARE * examples))


def read_stretch(wanted: Steps, parent: Parent) -> tuple[int, int]:
    """Parse `FROM,TO`. A single step is TO, and the default is the whole of training."""
    run = parent.run
    if isinstance(wanted, str):
        names = [name.strip() for name in re.split("[,:]", wanted)]
    elif isinstance(wanted, Iterable):
        names = [str(name) for name in wanted]
    else:
        names = ["last" if wanted is None else str(wanted)]
    if names == ["all"]:
        names = ["last"]
    if len(names) not in (1, 2):
        raise UsageError(
            f"Name two steps, as in {run.name}@100,1000 or {run.name}@saturation,onset. Write a "
            "number without commas."
        )
    first, last = ["first", *names][-2:]
    start = _step_called(first or "first", parent)
    end = _step_called(last or "last", parent)
    parent.check_reached(end)
    if start >= end:
        raise UsageError(
            f"The stretch would begin at step {start:,} and end at step {end:,}. Name an earlier "
            "step and then a later one."
        )
    return start, end


def _step_called(name: str, parent: Parent) -> int:
    run = parent.run
    if name in ("first", "last"):
        return first_step(run) if name == "first" else run.steps[-1]
    if not (name in events.EVENTS or re.fullmatch(r"\d{1,18}", name)):
        raise UsageError(
            f"Can't read the step {name!r}. Write a number, first, last, or one of "
            f"{', '.join(events.EVENTS)}."
        )
    if (step := parent.step_of(name if name in events.EVENTS else int(name))) is None:
        raise NotApplicable(f"{run.title} never reached {name}.")
    return step
