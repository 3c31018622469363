"""A stored run, for reading."""

from __future__ import annotations

import csv
import warnings
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.config import refuse_unclear_commas
from interp.errors import DamagedFile, InterpWarning, NotApplicable, UsageError, one_of
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import Weights, checked
from interp.runs import events, layout
from interp.storage import read_record, read_tensors
from interp.tasks.data import Batch, Dataset, Pairs
from interp.text.tables import numbers_from_csv

if TYPE_CHECKING:
    import pandas as pd

Steps = int | str | Iterable[int] | None
"""A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. None is the last."""


class Thinned(UsageError):
    """A checkpoint that training removed after the run was opened."""


class Run:
    """A series of checkpoints, with the data and metrics that go with them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        needed = ("config", "status", "steps")
        self.record = read_record(path / layout.RECORD, layout.FORMAT, needed)
        try:
            self.config: dict[str, Any] = self.record["config"]
            self.status: str = self.record["status"]
            self.task_name: str = self.config["task"]["name"]
            # A pinned `model.seed` says how the weights were drawn, not what the model is.
            model = {key: value for key, value in self.config["model"].items() if key != "seed"}
            self.spec = ModelSpec.parse(model, "model")
            self._recorded_steps = {int(step) for step in self.record["steps"]}
        except (AttributeError, KeyError, TypeError, ValueError, UsageError) as error:
            raise DamagedFile(f"{path / layout.RECORD} is damaged: {error}") from error

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.task_name}, {len(self.steps)} checkpoints, {self.status}>"

    @cached_property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint."""
        steps = layout.steps_in(self.path)
        missing = sorted(self._recorded_steps - set(steps))
        if missing and (missing := self._still_recorded(missing)):
            files = ", ".join(map(layout.checkpoint, missing[:3]))
            message = f"{self.name} is missing {len(missing)} of its checkpoints ({files})."
            warnings.warn(message, InterpWarning, stacklevel=2)
        return steps

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The metrics as plain rows, without their blank cells."""
        path = self.path / layout.METRICS
        try:
            rows = numbers_from_csv(path.read_bytes().decode("utf-8"))
            return [row | {"step": int(row["step"])} for row in rows]
        except (OSError, ValueError, TypeError, KeyError, csv.Error) as error:
            raise DamagedFile(f"{path} is missing or damaged; restore it from a copy.") from error

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per evaluation."""
        import pandas as pd

        return pd.DataFrame(self.history, columns=None if self.history else ["step"])

    @cached_property
    def dataset(self) -> Dataset | None:
        """The task's data. A model imported without a task has none."""
        return Dataset.load(self.path / layout.DATA) if self.record.get("data", True) else None

    @property
    def goal(self) -> str:
        """The split whose accuracy says that the rule is learned."""
        return str(self.record.get("goal", "test"))

    @property
    def lineage(self) -> dict[str, Any]:
        """The `fork` or `donor` that it began from, and at which `step`. Empty for a fresh run."""
        return dict(self.record.get("lineage") or {})

    @cached_property
    def events(self) -> dict[str, int | None]:
        return {event: events.first(event, self.history, self.goal) for event in events.EVENTS}

    def data(self, split: str) -> Batch:
        splits = self._needed_dataset().splits
        return splits[one_of("split", split, splits)]

    def pairs(self, kind: str = "rule") -> Pairs:
        pairs = self._needed_dataset().pairs
        return pairs[one_of("kind of pairs", kind, pairs)]

    def weights(self, step: Steps = None) -> Weights:
        """A checkpoint as a `HookedTransformer` state dict."""
        chosen = self.one_step(step)
        path = self.path / layout.checkpoint(chosen)
        try:
            return checked(self.spec, read_tensors(path)[0], path)
        except DamagedFile as error:
            if not path.exists() and not self._still_recorded([chosen]):
                raise Thinned(
                    f"Training thinned {self.name} while it was being read, and step {chosen} is "
                    "gone. Nothing is damaged: run the command again, or load the run again."
                ) from error
            raise DamagedFile(f"{error} If you remove it, the other steps still work.") from error

    def network(self, step: Steps = None) -> Network:
        return Network(self.spec, self.weights(step))

    def model(self, step: Steps = None) -> Any:
        """A `HookedTransformer`, or on TransformerLens 4 a `TransformerBridge`."""
        from interp.models.lens import to_lens

        return to_lens(self.network(step))

    def nearest(self, step: int) -> int:
        return min(self.steps, key=lambda saved: abs(saved - step))

    def one_step(self, step: Steps = None) -> int:
        chosen = self.select(step)
        if len(chosen) > 1:
            raise UsageError(f"{self.name}@{step} is {len(chosen)} checkpoints; name one step.")
        return chosen[0]

    def select(self, wanted: Steps = None) -> list[int]:
        """The saved steps that `wanted` names."""
        if not self.steps:
            raise UsageError(f"{self.name} has no checkpoints yet.")
        if isinstance(wanted, str):
            refuse_unclear_commas(wanted, lambda step: step in self.steps)
            return sorted({s for part in wanted.split(",") for s in self._named(part.strip())})
        if wanted is None:
            return self.steps[-1:]
        chosen = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        for step in chosen:
            if not isinstance(step, Integral | float):
                raise UsageError(f"A step is a number, not {step!r}.")
            if step not in self.steps:
                nearest = self.nearest(int(step))
                raise UsageError(f"{self.name} has no step {step}; the nearest is {nearest}.")
        return [int(step) for step in chosen]

    def _still_recorded(self, steps: list[int]) -> list[int]:
        """Training takes a step out of the record before it removes the file."""
        recorded = Run(self.path)._recorded_steps
        return [step for step in steps if step in recorded]

    def _named(self, text: str) -> list[int]:
        fixed = {"first": self.steps[:1], "last": self.steps[-1:], "all": self.steps}
        if text in fixed:
            return fixed[text]
        if text in events.EVENTS:
            if (step := self.events[text]) is None:
                raise NotApplicable(f"{self.name} never reached {text}.")
            return [next((saved for saved in self.steps if saved >= step), self.steps[-1])]
        parts = text.split(":")
        if not text or len(parts) > 3 or not all(part.isdecimal() for part in parts if part):
            raise UsageError(
                f"Can't read the step {text!r}. Write a number, first, last, all, A:B:STRIDE, "
                f"or one of {', '.join(events.EVENTS)}."
            )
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
            raise UsageError(f"{self.name} has no step in {text}; its steps run from {span}.")
        return chosen

    def _needed_dataset(self) -> Dataset:
        if self.dataset is None:
            raise NotApplicable(f"{self.name} was imported without a task, so it has no data.")
        return self.dataset
