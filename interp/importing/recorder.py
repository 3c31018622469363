"""Saving a run from your own training loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from interp.config import merged
from interp.errors import UsageError
from interp.importing.data import check_data_fits, history_row
from interp.models.lens import LensModel, is_lens_model
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.runs import layout
from interp.runs.inputs import portable_task_settings
from interp.runs.run import Run
from interp.runs.writer import RunWriter, locked, refuse_existing, staged_folder, start_run
from interp.tasks.base import Task
from interp.tasks.data import Dataset
from interp.tasks.dependencies import Dependencies, built_with_dependencies
from interp.tasks.registry import make_task, with_task_names
from interp.tasks.seeds import check_seed, stream


class Recorder:
    """Saves checkpoints from your own training loop as a run. Call `save` at each one.

    If you give a `task`, train on the recorder's `dataset`. The task's metrics are then logged at
    each checkpoint.

    Args:
        name: The new run's name.
        task: A built-in task's name, `FILE.py:Name` or a class. Leave it out if the data is your
            own.
        settings: The task's `task.*` settings.
        seed: Draws the task's data, as it does in `train`.
        overwrite: Whether to replace a run of that name, at the first `save`.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """

    def __init__(
        self,
        name: str,
        task: str | type[Task] | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        overwrite: bool = False,
        root: layout.Folder = None,
    ) -> None:
        self.path = layout.path_for_name(name, root)
        self._overwrite = overwrite
        refuse_existing(self.path, overwrite)
        given = merged({"task": {}}, settings or {})
        if stray := set(given) - {"task"}:
            raise UsageError(f"A Recorder takes only task.* settings, not {min(stray)}.")
        self.dataset: Dataset | None = None
        self._task = Task()
        self._config = {"name": "recorded"}
        self._files = Dependencies()
        rng = stream("task", check_seed(seed))
        if task:
            task_name, self._task = make_task(given["task"] | {"name": with_task_names(task)})
            self.dataset, self._files = built_with_dependencies(
                self._task, lambda: self._task.build(rng)
            )
            config = {"name": task_name} | self._task.model_dump(mode="json")
            self._config = portable_task_settings(config, self._files.settings, self.path)
        self._seed = seed
        self._history: list[dict[str, float]] = []
        self._writer: RunWriter | None = None
        self._spec: ModelSpec | None = None

    @torch.no_grad()
    def save(self, step: int, model: torch.nn.Module, **metrics: float) -> None:
        """Add a checkpoint of a TransformerLens model, and any numbers of your own.

        The weights are stored in float32. First, our forward pass is checked against the model's
        logits, on inputs as long as the task's, or with no task as long as the model's context.

        Args:
            step: The checkpoint's step. Each is greater than the one before.
            model: The model, in any precision and on any device, compiled or not.
            metrics: Numbers to log at this step, by name.
        """
        if not is_lens_model(model):
            raise UsageError(f"save takes a TransformerLens model, not a {type(model).__name__}.")
        if step < (least := self._history[-1]["step"] + 1 if self._history else 0):
            raise UsageError(f"Steps must rise: the next is {least} or more, not {step}.")
        wrapped = LensModel(model)
        # The caller's mixed precision would round both the check and the metrics.
        with torch.autocast(wrapped.device.type, enabled=False):
            length = self.dataset.context if self.dataset else wrapped.shape.context
            self._add(int(step), wrapped.network(length), metrics)

    def _add(self, step: int, network: Network, metrics: Mapping[str, float]) -> None:
        if self._spec is not None and network.spec != self._spec:
            key = next(k for k, value in network.spec if value != getattr(self._spec, k))
            raise UsageError(
                f"This model has model.{key}={getattr(network.spec, key)}, and the run's has "
                f"{getattr(self._spec, key)}. Use a Recorder for each architecture."
            )
        if self._writer is None:
            if self.dataset is not None:
                check_data_fits(network.spec, self.dataset)
            config = {"task": self._config, "model": network.spec.model_dump(mode="json")}
            record = {"status": "recorded", "seed": self._seed, "config": config}
            record |= {"checksums": self._files.checksums}
            record |= network.parametrisation.as_record()
            with staged_folder(self.path, self._overwrite) as draft:
                started = start_run(draft, record, self.dataset)
            self._writer = RunWriter(self.path, started.record)
            self._spec = network.spec
        row = history_row(self._task, self.dataset, network) | {
            k: float(v) for k, v in metrics.items()
        }
        self._history.append({"step": step} | row)
        with locked(self.path):
            self._writer.checkpoint(step, network.weights)
            self._writer.metrics(self._history)
            self._writer.update()

    @property
    def run(self) -> Run:
        """The run that has been recorded so far."""
        return Run(self.path)
