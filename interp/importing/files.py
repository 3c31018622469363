"""Reading checkpoint files in the forms that people save them, without running code in them."""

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
from interp.importing.losses import LoggedLosses
from interp.importing.pickles import CONVERT_ADVICE, PickledObject, load_plain
from interp.models.weights.parametrisation import Parametrisation
from interp.models.weights.state_dict import Weights
from interp.runs.checkpoint_steps import Counts
from interp.text.decoding import read_text


@dataclass
class CheckpointFile:
    """The contents of one checkpoint file: weights, configs, and anything logged with them."""

    series: dict[int, Weights]
    """The weights at each step, under the file's own names."""
    counts: Counts | None
    """The step and epoch that a single model states, or None if the file holds a series."""
    configs: list[FoundConfig]
    spec: dict[str, Any] = field(default_factory=dict)
    """The `model.*` settings, if `interp export` wrote the file."""
    parametrisation: Parametrisation | None = None
    """The model's own parameters, if `interp export` wrote the file."""
    curves: dict[str, LoggedLosses] = field(default_factory=dict)
    """The logged losses, as `train_loss` and `test_loss`."""
    trained: Tensor | None = None
    """The file's `train_indices`, if it has them."""
    examples: int = 0
    """The number of training and test indices together."""
    has_own_config: bool = False
    """Whether the file itself has a config. `configs` may also hold those of files beside it."""

    @property
    def last(self) -> Weights:
        """The weights at the last step."""
        return self.series[max(self.series)]


def read_checkpoint(path: Path, given: FileSettings | None = None) -> CheckpointFile:
    """Read a PyTorch or safetensors checkpoint, following the `file.*` settings `given`."""
    given = given or FileSettings()
    content, spec = _load(path)
    content = given.with_loss_steps(content, path)
    saved = CheckpointFile(*checkpoints_in(content, path, given.steps), configs_in(content), spec)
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
    """Return the contents of a config file, which is JSON or in a checkpoint's format."""
    if path.suffix.lower() != ".json":
        return _load(path)[0]
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is not JSON: {error}.") from error


def _logged(losses: Any) -> LoggedLosses:
    if isinstance(losses, PickledObject):
        raise TypeError(losses)
    if isinstance(losses, Mapping):
        return {int(step): float(loss) for step, loss in losses.items()}
    return [float(loss) for loss in losses]


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return a file's contents, and the `model.*` settings if `interp export` wrote it."""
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
            notes = dict(tensors.metadata() or {})
            names = tensors.keys()
            spec = json.loads(notes["spec"]) if notes.get("spec", "").startswith('{"') else {}
            if spec and "parameters" in notes:
                spec["parameters"] = json.loads(notes.pop("parameters"))
            weights = {name: tensors.get_tensor(name) for name in names}
        return weights | {"metadata": {k: notes[k] for k in notes if k != "spec"}}, spec
    except Exception as error:
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        raise DamagedFile(
            f"{path} is cut off, or is no checkpoint of plain tensors. {CONVERT_ADVICE}"
        ) from error
