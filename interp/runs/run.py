"""Reads a stored run: its checkpoints, data, metrics and settings."""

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
from interp.models.clamps import CLAMP_PREFIX, network_with_clamps, tensors_of_clamps
from interp.models.devices import choose_device
from interp.models.lens import to_lens
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.models.weights.parametrisation import Parametrisation
from interp.models.weights.state_dict import Weights, checked
from interp.runs import format1, layout
from interp.runs.in_memory import model_on_backend
from interp.runs.labels import study_run_title
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.runs.windows import Window, windows_in
from interp.storage import file_stamp, read_record, read_tensors
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.pairing import visible_to_causal_model
from interp.text.delimited import numbers_from_csv

if TYPE_CHECKING:
    import pandas as pd


class CheckpointDeleted(UsageError):
    """Raised for a checkpoint that training deleted, to save space, after the run was opened."""

    reopened: Run
    """The run opened afresh, which lists the checkpoints that remain."""


class Run(Series):
    """One training run on disk: its checkpoints, with the task's data and the logged metrics.

    `interp.load` and `interp.train` return a run. A method's `step` may be a saved step, `first`,
    `last`, or an event's name such as `onset`. The default is the last step.

    ```python
    run = interp.load("run42")
    run.metrics                  # a DataFrame with one row for each evaluation
    model = run.model(step=256)  # a TransformerLens model
    batch = run.data("iid")
    ```
    """

    def __init__(self, path: Path, labels: Mapping[str, Any] | None = None) -> None:
        self.path = path
        """The run's folder."""
        self.labels = dict(labels or {})
        self.name = path.resolve().name
        self._record_stamp = file_stamp(path / layout.RECORD)
        needed = ("config", "status", "steps")
        stored = read_record(path / layout.RECORD, layout.FORMAT, needed)
        try:
            self.record: dict[str, Any] = format1.run_record(stored)
            self.config: dict[str, Any] = self.record["config"]
            self.status = self.record["status"]
            self.task_name: str = self.config["task"]["name"]
            # `model.seed` says how the weights were drawn, and is no part of the architecture.
            model = {key: value for key, value in self.config["model"].items() if key != "seed"}
            self.spec = ModelSpec.parse(model, "model")
            """The model's architecture."""
            self.shape = ModelShape.of(self.spec)
            self._recorded_steps = {int(step) for step in self.record["steps"]}
        except (AttributeError, KeyError, TypeError, ValueError, UsageError) as error:
            raise DamagedFile(f"{path / layout.RECORD} is damaged: {error}") from error
        self._stamps = self._identity_stamps()

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.task_name}, {len(self.steps)} checkpoints, {self.status}>"

    @property
    def title(self) -> str:
        """The run's name, or for a run in a study a name such as `STUDY/task.ratio=0.9,seed=3`."""
        if not self.labels:
            return self.name
        return study_run_title(self.path.resolve().parent.parent.name, self.labels)

    @cached_property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint, in order. A warning names any missing files."""
        with self._checking_not_replaced():
            steps = layout.steps_in(self.path)
        missing = sorted(self._recorded_steps - set(steps))
        if missing and (missing := self._still_recorded(missing)):
            files = ", ".join(map(layout.checkpoint, missing[:3]))
            message = f"{self.name} is missing {len(missing)} of its checkpoints ({files})."
            warnings.warn(message, InterpWarning, stacklevel=2)
        return steps

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The logged metrics, as one dictionary for each evaluation. Blank cells are left out."""
        path = self.path / layout.METRICS
        try:
            with self._checking_not_replaced():
                rows = numbers_from_csv(path.read_bytes().decode("utf-8"))
            return [row | {"step": int(row["step"])} for row in rows]
        except (OSError, ValueError, TypeError, KeyError, csv.Error) as error:
            raise DamagedFile(f"{path} is missing or damaged; restore it from a copy.") from error

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The logged metrics as a DataFrame, with one row for each evaluation."""
        import pandas as pd

        return pd.DataFrame(self.history, columns=None if self.history else ["step"])

    @cached_property
    def dataset(self) -> Dataset | None:
        """The task's splits and pairs, or None for a run that was imported without a task."""
        if not self.record["data"]:
            return None
        with self._checking_not_replaced():
            return format1.dataset(self.path / layout.DATA)

    @property
    def goal(self) -> str:
        """The name of the held-out split whose accuracy shows that the rule is learned."""
        return str(self.record.get("goal", "test"))

    @property
    def lineage(self) -> dict[str, Any]:
        """The run that this one started from, as in `{"fork": "run42", "step": 256}`.

        The key is `donor` if it took components from a donor. A fresh run has an empty dictionary.
        """
        return dict(self.record.get("lineage") or {})

    @property
    def seeds(self) -> dict[str, int]:
        """The seeds of the data (`task`), initial weights (`model`) and batch order (`train`)."""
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
        """Return the examples of one split, such as `train` or `adversarial`."""
        splits = self._required_dataset().splits
        return splits[one_of("split", split, splits)]

    @hide_traceback
    def pairs(self, kind: str = "rule") -> Pairs:
        """Return the task's clean and corrupted inputs of one kind, for activation patching.

        If the task has no kind called `rule`, that name selects its first kind other than
        `shortcut`. For a causal transformer, answers given before the two inputs differ are left
        out.
        """
        data = self._required_dataset()
        pairs = data.pairs
        kind = (data.kinds_of(kind) or [kind])[0]
        chosen = one_of("kind of pairs", kind, pairs)
        if self.shape.causal and self.shape.heads:
            return visible_to_causal_model(chosen, pairs[chosen])
        return pairs[chosen]

    @hide_traceback
    def weights(self, step: Steps = None) -> Weights:
        """Return one checkpoint's weights, under the names of a `HookedTransformer` state dict."""
        stored = self.stored(step)
        return {
            name: tensor for name, tensor in stored.items() if not name.startswith(CLAMP_PREFIX)
        }

    def stored(self, step: Steps = None) -> Weights:
        """Return all the tensors in a checkpoint's file: the weights, and any that clamps need."""
        chosen = self.one_step(step)
        path = self.path / layout.checkpoint(chosen)
        try:
            with self._checking_not_replaced():
                stored = read_tensors(path)[0]
            clamp_tensors = tensors_of_clamps(stored)
            weights = {name: tensor for name, tensor in stored.items() if name not in clamp_tensors}
            return checked(self.spec, weights, path) | clamp_tensors
        except DamagedFile as error:
            if not path.exists() and not self._still_recorded([chosen]):
                removed = CheckpointDeleted(
                    f"Training thinned {self.name} while it was being read, and step {chosen} is "
                    "gone. Nothing is damaged: run the command again, or load the run again."
                )
                removed.reopened = Run(self.path, self.labels)
                raise removed from error
            raise DamagedFile(f"{error} If you remove it, the other steps still work.") from error

    def windows(self) -> list[Window]:
        return windows_in(self.record)

    def clamps(self, step: Steps = None) -> list[str]:
        """Return the names of the clamps among the `interventions` in force in one checkpoint."""
        return [name for window in self.interventions(step) for name in window.clamps]

    @hide_traceback
    def network(self, step: Steps = None) -> Network:
        """Return one checkpoint as a `Network`, which runs on interp's own forward pass.

        The network applies the run's clamps.
        """
        return self._network(self.stored(step), self.clamps(step))

    def _network(self, stored: Weights, clamps: list[str]) -> Network:
        stated = self.record.get("parameters")
        parametrisation = (
            Parametrisation() if stated is None else Parametrisation.from_record(stated)
        )
        return replace(
            network_with_clamps(self.spec, stored, clamps), parametrisation=parametrisation
        )

    def warn_if_clamped(self, step: Steps, what: str) -> None:
        """Warn that `what`, such as "the exported file", lacks the clamps active at this step."""
        if clamps := ", ".join(self.clamps(step)):
            message = (
                f"{self.title} was trained with the clamp {clamps}, which {what} doesn't keep."
            )
            warnings.warn(message, InterpWarning, stacklevel=4)

    @hide_traceback
    def model(self, step: Steps = None) -> Any:
        """Return one checkpoint as a TransformerLens model.

        That is a `HookedTransformer`, or a `TransformerBridge` on TransformerLens 4. The run's
        clamps are permanent hooks on it.
        """
        return to_lens(self.network(step))

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        stored = self.stored(step)
        clamps = self.clamps(step)
        model = model_on_backend(self._network(stored, clamps).to(choose_device()), backend)
        digest = tensor_digest(stored, clamps or None)
        return Checkpoint(model, self.dataset, self.one_step(step), digest)

    def digest(self, step: Steps = None) -> str:
        return tensor_digest(self.stored(step), self.clamps(step) or None)

    def about(self) -> dict[str, Any]:
        return {"run": self.title, "weights": "as stored", "model": self.spec.model_dump()}

    @contextmanager
    def _checking_not_replaced(self) -> Iterator[None]:
        """Raise `UsageError` after the block if another run has replaced this one on disk.

        A changed `run.json` is not enough to tell, since training rewrites it. A run that continues
        training keeps its folder and its first checkpoint, so those are compared.
        """
        try:
            yield
        finally:
            if file_stamp(self.path / layout.RECORD) not in (None, self._record_stamp):
                stamps = zip(self._stamps, self._identity_stamps(), strict=True)
                if any(then and now and then != now for then, now in stamps):
                    raise UsageError(
                        f"The run {self.name} was replaced after you loaded it. Load it again."
                    )

    def _identity_stamps(self) -> list[tuple[int, ...] | None]:
        """Return the folder's inode, and the inode, size and mtime of the first checkpoint."""
        folder = file_stamp(self.path)
        first = file_stamp(self.path / layout.checkpoint(min(self._recorded_steps, default=0)))
        return [folder and folder[:1], first and first[:3]]

    def _still_recorded(self, steps: list[int]) -> list[int]:
        """Return those `steps` that `run.json` lists now.

        Training unlists a step before it deletes the file, so a missing file that is still listed
        is damage.
        """
        recorded = Run(self.path)._recorded_steps
        return [step for step in steps if step in recorded]

    def _required_dataset(self) -> Dataset:
        if self.dataset is None:
            raise NotApplicable(f"{self.name} was imported without a task, so it has no data.")
        return self.dataset
