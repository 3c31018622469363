"""From a user's settings to everything a run needs, checked before anything is written."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from interp import limits
from interp.config import Settings, flattened, merged
from interp.errors import UsageError, unknown
from interp.models.spec import ModelSpec
from interp.plugins import blaming
from interp.tasks.base import Task
from interp.tasks.data import Dataset
from interp.tasks.registry import make_task, task_files
from interp.tasks.seeds import STREAMS, check_seed, stream
from interp.training.engines import check_engine
from interp.training.interventions import check_intervention
from interp.training.settings import Intervention, Start, Training

SECTIONS = ("task", "model", "train", "start", "intervention")
RECIPIENT = 1
"""The sub-stream of a recipient's fresh weights.

A trained model stays near its initial weights, so under the donor's seed they would not be fresh.
"""


@dataclass(frozen=True)
class Plan:
    task_name: str
    task: Task
    data: Dataset
    spec: ModelSpec
    train: Training
    start: Start
    interventions: tuple[Intervention, ...]
    seed: int
    pinned: dict[str, int]

    @property
    def seeds(self) -> dict[str, int]:
        return dict.fromkeys(STREAMS, self.seed) | self.pinned

    def rng(self, section: str, *more: int) -> np.random.Generator:
        return stream(section, self.seeds[section], *more)

    def config(self, **options: Any) -> Settings:
        """The resolved settings, which `resolve` turns back into this plan."""
        parts = {"task": self.task, "model": self.spec, "train": self.train, "start": self.start}
        config: Settings = {k: p.model_dump(mode="json", **options) for k, p in parts.items()}
        config["task"] = {"name": self.task_name} | config["task"]
        config["intervention"] = [i.model_dump(mode="json", **options) for i in self.interventions]
        return merged(config, {f"{section}.seed": seed for section, seed in self.pinned.items()})

    def checksums(self) -> dict[str, str]:
        """The content of each file that the task reads, its own code included."""
        files = task_files(self.config()["task"])
        return {f"task.{key}": _checksum(path) for key, path in files.items()}

    def identity(self) -> Settings:
        """What decides the run, apart from its seed: no paths, and no settings at their default."""
        flat = flattened(self.config(exclude_defaults=True))
        for key in {"start.donor", "start.fork"} & set(flat):
            flat[key] = Path(flat[key]).name
        if self.start.needs_donor:
            flat["start.stream"] = RECIPIENT
        member = {"task.class": self.task_name.rpartition(":")[2]}
        return flat | member | self.checksums()


def resolve(settings: Mapping[str, Any], seed: int, data: Dataset | None = None) -> Plan:
    """Fill in defaults, draw the data unless it is given, and refuse what can't be trained."""
    given = merged(settings)
    for key, value in given.items():
        if key not in SECTIONS:
            raise _stray(key, value)
        if key != "intervention" and not isinstance(value, dict):
            raise UsageError(f"{key} is a group of settings: write {key}.KEY=VALUE.")
    pins = {key: given[key].pop("seed") for key in STREAMS if "seed" in given.get(key, {})}
    pinned = {key: check_seed(value) for key, value in pins.items()}
    seed = check_seed(seed)

    name, task = make_task(given.get("task", {}))
    with blaming(name):
        given = merged(task.defaults(given.get("model", {}).get("kind")), given)
        train = Training.parse(given.get("train", {}), "train")
        data = data or task.build(stream("task", pinned.get("task", seed)))
    spec = fitted_spec(given.get("model", {}), data)
    if spec.readout != -1:
        raise UsageError("model.readout is for imported models; a task sets its own positions.")
    listed = given.get("intervention", [])
    interventions = tuple(
        Intervention.parse(entry, "intervention")
        for entry in (listed if isinstance(listed, list) else [listed])
    )
    for intervention in interventions:
        check_intervention(intervention, spec, data)
    check_engine(train, spec, data)
    rows = (train.batch or len(data.splits["train"])) * spec.context * spec.layers
    width = spec.d_model + spec.d_mlp + spec.heads * spec.context
    limits.check("The number of activations in a batch", rows * width, limits.ACTIVATIONS_PER_BATCH)
    start = Start.parse(given.get("start", {}), "start")
    return Plan(name, task, data, spec, train, start, interventions, seed, pinned)


def fitted_spec(settings: Mapping[str, Any], data: Dataset) -> ModelSpec:
    sizes = {"vocabulary": data.vocabulary, "context": data.context, "outputs": data.outputs}
    kind = "vectors" if data.has_vectors else "tokens"
    spec = ModelSpec.parse({**sizes, "input": kind, **settings}, "model")
    for key, size in sizes.items():
        # Spare tokens and positions do no harm, and let a donor fit a task with longer inputs.
        spare = spec.kind == "transformer" and kind == "tokens" and not data.is_regression
        if getattr(spec, key) < size or (getattr(spec, key) > size and not spare):
            raise UsageError(f"model.{key} is {getattr(spec, key)}, but the task needs {size}.")
    if spec.input != kind:
        raise UsageError(f"model.input is {spec.input}, but the task's inputs are {kind}.")
    if data.splits["train"].positions.shape[1] > 1 and (
        spec.kind == "mlp" or spec.attention != "causal"
    ):
        raise UsageError("A task scored at several positions needs a causal transformer.")
    return spec


def _stray(key: str, value: object) -> UsageError:
    for section, kind in (("train", Training), ("model", ModelSpec)):
        if key in kind.model_fields:
            return UsageError(f"Unknown setting {key!r}. Did you mean {section}.{key}?")
    dotted = next(iter(flattened({key: value})), key)
    return unknown("setting", dotted, [f"{section}.*" for section in SECTIONS])


def _checksum(path: Path) -> str:
    total = 0
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        total = zlib.crc32(file.read_bytes(), total) if file.is_file() else total
    return f"{total:08x}"
