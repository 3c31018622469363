"""Checkpoint files as people save them. Nothing in them is ever run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from interp import limits
from interp.errors import DamagedFile, UsageError, is_out_of_memory
from interp.importing.configs import FoundConfig, configs_in
from interp.importing.contents import checkpoints_in
from interp.importing.file_settings import FileSettings
from interp.importing.losses import Logged
from interp.importing.pickles import CONVERT, Skipped, load_plain
from interp.models.weights.parametrisation import Parametrisation
from interp.models.weights.state_dict import Weights
from interp.runs.checkpoint_steps import Counts
from interp.text.decoding import read_text


@dataclass
class Saved:
    """What one file holds."""

    series: dict[int, Weights]
    counts: Counts | None
    """What a lone model states of its step. It is None for a series, whose steps are its own."""
    configs: list[FoundConfig]
    spec: dict[str, Any] = field(default_factory=dict)
    """Our own settings, if `interp export` wrote the file."""
    parametrisation: Parametrisation | None = None
    """The model's own parameters, if `interp export` wrote the file."""
    curves: dict[str, Logged] = field(default_factory=dict)
    trained: Tensor | None = None
    examples: int = 0
    """Training and test indices together."""
    has_own_config: bool = False
    """Whether the file itself has a config. `configs` may gain those of the files beside it."""

    @property
    def last(self) -> Weights:
        return self.series[max(self.series)]


def read_checkpoint(path: Path, given: FileSettings | None = None) -> Saved:
    given = given or FileSettings()
    content, spec = _load(path)
    content = given.with_loss_steps(content, path)
    saved = Saved(*checkpoints_in(content, path, given.steps), configs_in(content), spec)
    saved.has_own_config = bool(saved.configs)
    if spec:
        stated = spec.pop("parameters", None)
        saved.parametrisation = Parametrisation.from_record(stated) if stated else Parametrisation()
    if not isinstance(content, Mapping):
        return saved
    try:
        for split in ("train", "test"):
            if losses := _logged(content.get(f"{split}_losses", ())):
                saved.curves[f"{split}_loss"] = losses
        if "train_indices" in content:
            saved.trained = torch.as_tensor(content["train_indices"]).long().flatten()
            saved.examples = len(saved.trained) + len(content.get("test_indices", ()))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"The losses or indices in {path} are not plain lists of numbers."
        ) from error
    return saved


def read_config(path: Path) -> Any:
    """What a file holds that has a config and no weights."""
    if path.suffix.lower() != ".json":
        return _load(path)[0]
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is not JSON: {error}.") from error


def _logged(losses: Any) -> Logged:
    if isinstance(losses, Skipped):
        raise TypeError(losses)
    if isinstance(losses, Mapping):
        return {int(step): float(loss) for step, loss in losses.items()}
    return [float(loss) for loss in losses]


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    if not path.is_file():
        raise UsageError(f"There is no file or folder {path}.")
    limits.check(f"The size of {path} in bytes", path.stat().st_size, limits.CHECKPOINT_BYTES)
    with open(path, "rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`.")
    try:
        if start[8:9] != b"{":
            return load_plain(path), {}
        with safe_open(path, "pt") as tensors:
            notes, names = dict(tensors.metadata() or {}), tensors.keys()
            spec = json.loads(notes["spec"]) if notes.get("spec", "").startswith('{"') else {}
            if spec and "parameters" in notes:
                spec["parameters"] = json.loads(notes.pop("parameters"))
            weights = {name: tensors.get_tensor(name) for name in names}
        return weights | {"metadata": {k: notes[k] for k in notes if k != "spec"}}, spec
    except Exception as error:
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        raise DamagedFile(
            f"{path} is cut off, or is no checkpoint of plain tensors. {CONVERT}"
        ) from error
