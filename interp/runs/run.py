"""A stored run, for reading."""

from __future__ import annotations

import csv
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.digests import tensor_digest
from interp.errors import (
    DamagedFile,
    InterpWarning,
    NotApplicable,
    UsageError,
    hide_traceback,
    one_of,
)
from interp.models.clamps import STORED, own_tensors, with_clamps
from interp.models.devices import choose_device
from interp.models.lens import to_lens
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.models.weights.parametrisation import Parametrisation
from interp.models.weights.state_dict import Weights, checked
from interp.runs import format1, layout
from interp.runs.in_memory import model_of
from interp.runs.labels import title_in
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.storage import read_record, read_tensors, stamp
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.pairing import visible_to_causal_model
from interp.text.delimited import numbers_from_csv

if TYPE_CHECKING:
    import pandas as pd


class Thinned(UsageError):
    """A checkpoint that training removed after the run was opened."""

    run_now: Run


class Run(Series):
    """A series of checkpoints, with the data and metrics that go with them."""

    def __init__(self, path: Path, labels: Mapping[str, Any] | None = None) -> None:
        self.path, self.labels = path, dict(labels or {})
        self.name = path.resolve().name
        self._record_stamp = stamp(path / layout.RECORD)
        needed = ("config", "status", "steps")
        stored = read_record(path / layout.RECORD, layout.FORMAT, needed)
        try:
            self.record: dict[str, Any] = format1.run_record(stored)
            self.config: dict[str, Any] = self.record["config"]
            self.status = self.record["status"]
            self.task_name: str = self.config["task"]["name"]
            # A pinned `model.seed` says how the weights were drawn, not what the model is.
            model = {key: value for key, value in self.config["model"].items() if key != "seed"}
            self.spec = ModelSpec.parse(model, "model")
            self.shape = ModelShape.of(self.spec)
            self._recorded_steps = {int(step) for step in self.record["steps"]}
        except (AttributeError, KeyError, TypeError, ValueError, UsageError) as error:
            raise DamagedFile(f"{path / layout.RECORD} is damaged: {error}") from error
        self._stamps = self._lasting_stamps()

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.task_name}, {len(self.steps)} checkpoints, {self.status}>"

    @property
    def title(self) -> str:
        """Its name, or for a study's run one such as `STUDY/task.ratio=0.9,seed=3`."""
        if not self.labels:
            return self.name
        return title_in(self.path.resolve().parent.parent.name, self.labels)

    @cached_property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint."""
        with self._reading():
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
            with self._reading():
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
        if not self.record.get("data", True):
            return None
        with self._reading():
            return format1.dataset(self.path / layout.DATA)

    @property
    def goal(self) -> str:
        """The split whose accuracy says that the rule is learned."""
        return str(self.record.get("goal", "test"))

    @property
    def lineage(self) -> dict[str, Any]:
        """The `fork` or `donor` that it began from, and at which `step`. Empty for a fresh run."""
        return dict(self.record.get("lineage") or {})

    @property
    def seeds(self) -> dict[str, int]:
        """The seeds of the data (`task`), the first weights (`model`) and the batches (`train`)."""
        return dict(self.record["seeds"])

    @property
    def starts_untrained(self) -> bool:
        is_ours = "engine" in self.record or self.status == "constructed"
        return is_ours and self.steps[0] == 0 and not self.lineage

    @property
    def scored_only_last_answers(self) -> bool:
        first_row = self.history[0] if self.history else {}
        return format1.scored_only_last_answers(first_row, self.goal, lambda: self.dataset)

    @hide_traceback
    def data(self, split: str) -> Batch:
        splits = self._needed_dataset().splits
        return splits[one_of("split", split, splits)]

    @hide_traceback
    def pairs(self, kind: str = "rule") -> Pairs:
        """Of a task that names its kinds, `rule` stands for the first."""
        data = self._needed_dataset()
        pairs, kind = data.pairs, (data.kinds_of(kind) or [kind])[0]
        chosen = one_of("kind of pairs", kind, pairs)
        if self.shape.causal and self.shape.heads:
            return visible_to_causal_model(chosen, pairs[chosen])
        return pairs[chosen]

    @hide_traceback
    def weights(self, step: Steps = None) -> Weights:
        """A checkpoint as a `HookedTransformer` state dict."""
        stored = self.stored(step)
        return {name: tensor for name, tensor in stored.items() if not name.startswith(STORED)}

    def stored(self, step: Steps = None) -> Weights:
        """A checkpoint's weights, and any tensors that the run's clamps need."""
        chosen = self.one_step(step)
        path = self.path / layout.checkpoint(chosen)
        try:
            with self._reading():
                stored = read_tensors(path)[0]
            of_clamps = own_tensors(stored)
            weights = {name: tensor for name, tensor in stored.items() if name not in of_clamps}
            return checked(self.spec, weights, path) | of_clamps
        except DamagedFile as error:
            if not path.exists() and not self._still_recorded([chosen]):
                thinned = Thinned(
                    f"Training thinned {self.name} while it was being read, and step {chosen} is "
                    "gone. Nothing is damaged: run the command again, or load the run again."
                )
                thinned.run_now = Run(self.path, self.labels)
                raise thinned from error
            raise DamagedFile(f"{error} If you remove it, the other steps still work.") from error

    def clamps(self, step: Steps = None) -> list[str]:
        """Those that hold at a checkpoint. The one saved as a clamp begins is still without it."""
        chosen, begun = self.one_step(step), self.record.get("begun", [])
        return [name for one in begun if one["step"] < chosen for name in one.get("clamps", ())]

    @hide_traceback
    def network(self, step: Steps = None) -> Network:
        return self._network(self.stored(step), self.clamps(step))

    def _network(self, stored: Weights, clamps: list[str]) -> Network:
        stated = self.record.get("parameters")
        own = Parametrisation() if stated is None else Parametrisation.from_record(stated)
        return replace(with_clamps(self.spec, stored, clamps), parametrisation=own)

    def warn_if_clamped(self, step: Steps, what: str) -> None:
        """Warn, if clamps hold at this step, that `what` has the weights but not the clamps."""
        if clamps := ", ".join(self.clamps(step)):
            message = (
                f"{self.title} was trained with the clamp {clamps}, which {what} doesn't keep."
            )
            warnings.warn(message, InterpWarning, stacklevel=4)

    @hide_traceback
    def model(self, step: Steps = None) -> Any:
        """A `HookedTransformer`, or on TransformerLens 4 a `TransformerBridge`.

        The run's clamps are permanent hooks on it.
        """
        return to_lens(self.network(step))

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        stored, clamps = self.stored(step), self.clamps(step)
        model = model_of(self._network(stored, clamps).to(choose_device()), backend)
        digest = tensor_digest(stored, clamps or None)
        return Checkpoint(model, self.dataset, self.one_step(step), digest)

    def digest(self, step: Steps = None) -> str:
        return tensor_digest(self.stored(step), self.clamps(step) or None)

    def about(self) -> dict[str, Any]:
        return {"run": self.title, "weights": "as stored", "model": self.spec.model_dump()}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Refuse what is read here if another run has taken this one's place since it was opened.

        A run that only goes on training rewrites its record too, but keeps its folder and its
        first checkpoint.
        """
        try:
            yield
        finally:
            if stamp(self.path / layout.RECORD) not in (None, self._record_stamp):
                stamps = zip(self._stamps, self._lasting_stamps(), strict=True)
                if any(then and now and then != now for then, now in stamps):
                    raise UsageError(
                        f"The run {self.name} was replaced after you loaded it. Load it again."
                    )

    def _lasting_stamps(self) -> list[tuple[int, ...] | None]:
        """The folder's inode, and the inode, size and time of writing of the first checkpoint."""
        folder = stamp(self.path)
        first = stamp(self.path / layout.checkpoint(min(self._recorded_steps, default=0)))
        return [folder and folder[:1], first and first[:3]]

    def _still_recorded(self, steps: list[int]) -> list[int]:
        """Training takes a step out of the record before it removes the file."""
        recorded = Run(self.path)._recorded_steps
        return [step for step in steps if step in recorded]

    def _needed_dataset(self) -> Dataset:
        if self.dataset is None:
            raise NotApplicable(f"{self.name} was imported without a task, so it has no data.")
        return self.dataset
