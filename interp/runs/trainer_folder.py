"""Finds the models in a folder that `save_pretrained` or a Hugging Face Trainer wrote."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interp.errors import InterpWarning, UsageError
from interp.runs.checkpoint_steps import names_by_step, stated_counts, step_in_name
from interp.runs.trainer_log import TRAINER_STATE, read_trainer_state

_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*")


def weight_files(folder: Path) -> list[Path]:
    """Return the folder's weight files, including shards, their index and any adapter."""
    if not os.path.isdir(folder):
        return []
    return sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern))


def holds_model(folder: Path) -> bool:
    """Whether the folder itself holds a model, with both a config and weights."""
    return any(os.path.isfile(folder / name) for name in _CONFIGS) and bool(weight_files(folder))


def holds_models(folder: Path) -> bool:
    """Whether the folder or one of its direct subfolders holds a model."""
    return holds_model(folder) or any(map(holds_model, _subfolders(folder)))


def has_trainer_state(folder: Path) -> bool:
    """Whether the folder or a direct subfolder has a `trainer_state.json`.

    Under FSDP or DeepSpeed, a Trainer may write that file without a whole model beside it.
    """
    return any(os.path.isfile(one / TRAINER_STATE) for one in (folder, *_subfolders(folder)))


def _subfolders(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        return []
    # A Trainer may write a checkpoint as tmp-checkpoint-N, and rename it when it is whole.
    return sorted(path for path in folder.glob("[!.]*/") if not path.name.startswith("tmp-"))


def checkpoints_in(folder: Path) -> Mapping[Any, Path]:
    """Return the folder's numbered checkpoint folders by step, or else the one model that it holds.

    A warning names the subfolders that are left out.
    """
    subfolders = _subfolders(folder)
    complete = [path.name for path in subfolders if holds_model(path)]
    if holds_model(folder) and all(step_in_name(name) is None for name in complete):
        return lone_checkpoint(folder)
    numbered = names_by_step(
        complete, folder, lambda name: stated_counts(read_trainer_state(folder / name))
    )
    if not numbered:
        raise UsageError(
            f"{folder} holds models whose folders' names give no step, such as {complete[0]}. "
            "Name one of them, or rename them as checkpoint-N."
        )
    reasons = {
        "their names give no step": [name for name in complete if name not in numbered.values()],
        "they lack a config or weights": [
            path.name
            for path in subfolders
            if path.name not in complete and step_in_name(path.name) is not None
        ],
    }
    for reason, left_out in reasons.items():
        if names := ", ".join(left_out):
            message = f"These folders of {folder.name} are left out, since {reason}: {names}."
            warnings.warn(message, InterpWarning, stacklevel=2)
    return {step: folder / name for step, name in numbered.items()}


def lone_checkpoint(folder: Path) -> Mapping[Any, Path]:
    """Return `{step: folder}` for a single model.

    The step is None unless the folder's name gives one.

    The step in `trainer_state.json` is not used, because a Trainer's final save may hold its best
    weights and not its last.
    """
    return {step_in_name(folder.resolve().name): folder}
