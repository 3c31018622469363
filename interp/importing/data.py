"""Building and checking the data that is stored with an imported model."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from interp.config import Settings
from interp.errors import UsageError
from interp.importing.setting_search import readout_positions
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.runs.inputs import portable_task_settings
from interp.tables.examples import InputFormat, Table, read_examples, read_pairs
from interp.tasks.base import Task, evaluate
from interp.tasks.data import Dataset
from interp.tasks.dependencies import built_with_dependencies
from interp.tasks.registry import make_task

_MOST_EXAMPLES_SCORED = 2048
"""The most examples of each split that a checkpoint's metrics are computed on."""


def task_data(
    settings: Settings, spec: ModelSpec, trained: Tensor | None, run: Path | None = None
) -> tuple[Settings, Task, Dataset | None]:
    """Build the task of an import.

    Return the `task.*` settings as the folder `run` stores them, the task and its data. With no
    settings there is no data. `trained` holds the indices of the training examples, if the
    checkpoint lists them.
    """
    if not settings:
        return {"name": "imported"}, Task(), None
    if "name" not in settings:
        if not {"group", "table"} & set(settings):
            raise UsageError(f"task.{min(settings)} needs a task; name one with --task.")
        settings = settings | {"name": "group"}
    name, task = make_task(settings)
    rng = np.random.default_rng(0)
    data, files = built_with_dependencies(task, lambda: task.build_for_import(rng, trained))
    if spec.readout != -1:
        if _has_several_answers(data):
            raise UsageError(
                "model.readout is one position, and this task has several answers; leave it out."
            )
        splits = {
            k: replace(b, positions=readout_positions(spec, b.inputs)[:, None])
            for k, b in data.splits.items()
        }
        pairs = {
            k: replace(p, positions=readout_positions(spec, p.clean)) for k, p in data.pairs.items()
        }
        data = replace(data, splits=splits, pairs=pairs)
    config = {"name": name} | task.model_dump(mode="json")
    return portable_task_settings(config, files.settings, run), task, data


def own_data(
    spec: ModelSpec, of_task: Dataset | None, examples: Table | None, pairs: Table | None
) -> Dataset | None:
    """Return the user's examples, or else the task's, with any `pairs` as the `rule` pairs."""
    form = InputFormat.of(spec, of_task.readout_token if of_task else None)
    data = of_task
    if examples is not None:
        if of_task is not None:
            raise UsageError("Give --task or --data, not both. Analyses still take --data later.")
        splits = read_examples(examples, form)
        goal = next(
            name
            for name in ("adversarial", "test", "validation", *reversed(splits))
            if name in splits
        )
        data = Dataset(splits, spec.vocabulary, spec.outputs, goal)
    if pairs is None:
        return data
    rule = read_pairs(pairs, form)
    if data is None:
        data = Dataset({"data": rule.sides[0]}, spec.vocabulary, spec.outputs, "data")
    return replace(data, pairs=data.pairs | {"rule": rule})


def _has_several_answers(data: Dataset) -> bool:
    batches = [*data.splits.values(), *(pairs.sides[0] for pairs in data.pairs.values())]
    return any(batch.has_several_answers for batch in batches)


def check_data_fits(spec: ModelSpec, data: Dataset) -> None:
    """Raise `UsageError` if the model can't take the data's inputs or give its answers."""
    if data.has_vectors != (spec.input == "vectors"):
        raise UsageError(
            f"The model is read as taking {spec.input}, unlike the task; set model.input."
        )
    if spec.kind == "mlp" and _has_several_answers(data):
        raise UsageError("An MLP gives one answer for each input, and this data has several.")
    needs = {"vocabulary": data.vocabulary, "outputs": data.outputs, "context": data.context}
    if not data.has_vectors:
        needs["vocabulary"] = 1 + max(int(batch.inputs.max()) for batch in data.splits.values())
    for size, needed in needs.items():
        if getattr(spec, size) < needed:
            raise UsageError(
                f"The task needs model.{size}={needed}, and this model has {getattr(spec, size)}. "
                + _advice_to_fit(spec, data, size, needed)
            )


def _advice_to_fit(spec: ModelSpec, data: Dataset, size: str, needed: int) -> str:
    if size == "context" and spec.rotary_width:
        return f"No weight depends on it, so an import may --set model.context={needed}."
    advice = "The weights fix that size, so check the task's settings"
    if data.family == "group":
        return f"{advice}: task.group, task.form and task.offset."
    return f"{advice}, such as task.length." if size == "context" else f"{advice}."


def history_row(task: Task, data: Dataset | None, network: Network) -> dict[str, float]:
    """Return one checkpoint's row of metrics, which is empty if there is no data."""
    if data is None:
        return {}
    # The sample is spread over each whole split, since a user's file may be sorted.
    splits = {
        name: b[:: math.ceil(len(b) / _MOST_EXAMPLES_SCORED)] for name, b in data.splits.items()
    }
    sampled = replace(data, splits=splits)
    return evaluate(
        task, sampled, lambda b: network.predict(b.inputs, b.positions), _MOST_EXAMPLES_SCORED
    )
