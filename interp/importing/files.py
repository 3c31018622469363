"""Checkpoint files as people save them. Nothing in them is ever run."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from interp import limits
from interp.errors import DamagedFile, UsageError
from interp.importing.contents import series_in, state_dict
from interp.importing.losses import Logged
from interp.models.weights import Weights

_CONFIG_CLASSES = (
    "HookedTransformerConfig.HookedTransformerConfig",
    "config.HookedTransformerConfig.HookedTransformerConfig",
    "config.hooked_transformer_config.HookedTransformerConfig",
    "config.transformer_bridge_config.TransformerBridgeConfig",
)
_CONVERT = "If you trust it, load it yourself and save model.state_dict() with torch.save."


class _InertConfig:
    """Stands in for a pickled TransformerLens config: it only holds the attributes."""


@dataclass
class Saved:
    """What one file holds."""

    series: dict[int, Weights]
    config: dict[str, Any] = field(default_factory=dict)
    """A TransformerLens config's attributes."""
    spec: dict[str, Any] = field(default_factory=dict)
    """Our own settings, if `interp export` wrote the file."""
    curves: dict[str, Logged] = field(default_factory=dict)
    trained: Tensor | None = None
    examples: int = 0
    """Training and test indices together."""


def read_checkpoint(path: Path) -> Saved:
    content, about = _load(path)
    if isinstance(content, list | tuple):
        is_series = bool(content) and all(map(state_dict, content))
        content = (
            {"checkpoints": content} if is_series else {str(i): x for i, x in enumerate(content)}
        )
    if not isinstance(content, Mapping):
        raise UsageError(f"{path} holds a {type(content).__name__}, not a state dict. {_CONVERT}")
    saved = Saved(series_in(content, path), spec=about.get("spec", {}))
    config = next(
        (content[key] for key in ("config", "cfg") if key in content), about.get("config")
    )
    saved.config = (
        dict(config) if isinstance(config, Mapping) else dict(getattr(config, "__dict__", {}))
    )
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


def _logged(losses: Any) -> Logged:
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
        if start[8:9] == b"{":
            with safe_open(path, "pt") as tensors:
                notes = tensors.metadata() or {}
                about = {
                    k: json.loads(notes[k])
                    for k in ("spec", "config")
                    if notes.get(k, "").startswith('{"')
                }
                names = tensors.keys()
                return {name: tensors.get_tensor(name) for name in names}, about
        with (
            torch.serialization.safe_globals(_harmless()),
            warnings.catch_warnings(),
            open(path, "rb") as file,
        ):
            warnings.simplefilter("ignore")
            return torch.load(file, map_location="cpu", weights_only=True), {}
    except Exception as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise UsageError(
                f"{path} holds pickled code ({found[1]}), which is never run. {_CONVERT}"
            ) from None
        raise DamagedFile(
            f"{path} is cut off, or is no checkpoint of plain tensors. {_CONVERT}"
        ) from error


def _harmless() -> list[Any]:
    """Beside tensors, a file may hold a TransformerLens config, and NumPy's numbers and arrays."""
    allowed: list[Any] = [(_InertConfig, f"transformer_lens.{name}") for name in _CONFIG_CLASSES]
    builders = {
        "scalar": np.float64(0).__reduce__()[0],
        "_reconstruct": np.zeros(0).__reduce__()[0],
    }
    allowed += [
        (f, f"numpy.{core}.multiarray.{name}")
        for name, f in builders.items()
        for core in ("core", "_core")
    ]
    return [*allowed, np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bBhilqefd")]
