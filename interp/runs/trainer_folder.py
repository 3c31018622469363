"""What transformers leaves on disk: a saved model, or a Trainer's checkpoints."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interp.errors import InterpWarning, UsageError
from interp.runs.checkpoint_steps import stated_counts, step_named, steps_named
from interp.runs.trainer_log import STATE, state_in

_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*")


def weight_files(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        return []
    return sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern))


def holds_model(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _CONFIGS) and bool(weight_files(folder))


def holds_models(folder: Path) -> bool:
    return holds_model(folder) or any(map(holds_model, _subfolders(folder)))


def was_begun(folder: Path) -> bool:
    """Whether a Trainer wrote there, if only its state, as it may under FSDP or DeepSpeed."""
    return any(os.path.isfile(one / STATE) for one in (folder, *_subfolders(folder)))


def _subfolders(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        return []
    # A Trainer may write a checkpoint as tmp-checkpoint-N, and rename it when it is whole.
    return sorted(path for path in folder.glob("[!.]*/") if not path.name.startswith("tmp-"))


def checkpoints_in(folder: Path) -> Mapping[Any, Path]:
    """Its numbered checkpoints by step, or else the one model that it holds."""
    inner = _subfolders(folder)
    whole = [path.name for path in inner if holds_model(path)]
    if holds_model(folder) and all(step_named(name) is None for name in whole):
        return lone_checkpoint(folder)
    numbered = steps_named(whole, folder, lambda name: stated_counts(state_in(folder / name)))
    if not numbered:
        raise UsageError(
            f"{folder} holds models whose folders' names give no step, such as {whole[0]}. "
            "Name one of them, or rename them as checkpoint-N."
        )
    reasons = {
        "their names give no step": [name for name in whole if name not in numbered.values()],
        "they lack a config or weights": [
            path.name
            for path in inner
            if path.name not in whole and step_named(path.name) is not None
        ],
    }
    for reason, left_out in reasons.items():
        if names := ", ".join(left_out):
            message = f"These folders of {folder.name} are left out, since {reason}: {names}."
            warnings.warn(message, InterpWarning, stacklevel=2)
    return {step: folder / name for step, name in numbered.items()}


def lone_checkpoint(folder: Path) -> Mapping[Any, Path]:
    """Only its name gives a step: a Trainer's last save may hold its best weights, not its last."""
    return {step_named(folder.resolve().name): folder}
