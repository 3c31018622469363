"""Checks that two checkpoints in a Hugging Face Trainer's folder come from the same training.

A Trainer doesn't clear its output folder, so a second training may leave its checkpoints among
those of the first.
"""

from __future__ import annotations

import filecmp
import pickle
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from interp.runs.trainer_folder import weight_files
from interp.runs.trainer_log import TRAINER_STATE, TrainerHistory, read_history, read_trainer_state

_SETTINGS = ("max_steps", "logging_steps", "eval_steps", "save_steps", "train_batch_size")
"""The fields of a Trainer's state that stay the same throughout one training."""
_UNRELATED_COSINE = 0.1
"""The cosine below which two checkpoints are unrelated. Independent initial weights have a cosine
near 0, and neighbouring checkpoints have one near 1."""


def why_not_one_training(earlier: Path, later: Path) -> str | None:
    """Return a clause that says why two checkpoints are from different trainings, or None."""
    if not (read_trainer_state(earlier) and read_trainer_state(later)):
        return None
    ours = _losses(read_history(earlier))
    theirs = _losses(read_history(later))
    if shared := ours.keys() & theirs.keys():
        is_same = all(ours[key] == theirs[key] for key in shared)
        return None if is_same else "they logged other losses at the same steps"
    # A resumed training may have other settings too, but it writes its later steps later.
    written = [(folder / TRAINER_STATE).stat().st_mtime_ns for folder in (earlier, later)]
    is_rewritten = written[0] > written[1]
    if is_rewritten and not _have_same_settings(earlier, later):
        return "they have other training arguments, and the earlier step was written last"
    if (cosine := _cosine(earlier, later)) is not None and cosine < _UNRELATED_COSINE:
        return "their weights are unrelated"
    return None


def _losses(history: TrainerHistory) -> dict[tuple[float, str], str]:
    """Return each logged loss by its step and name, as text so that NaN equals itself."""
    return {
        (row["step"], name): repr(value)
        for row in history
        for name, value in row.items()
        if name.endswith("_loss")
    }


def _have_same_settings(first: Path, second: Path) -> bool:
    states = read_trainer_state(first), read_trainer_state(second)
    if any(states[0].get(name) != states[1].get(name) for name in _SETTINGS):
        return False
    # The arguments are a pickle, so they are compared as bytes and never loaded.
    files = [folder / "training_args.bin" for folder in (first, second)]
    return not all(map(Path.is_file, files)) or filecmp.cmp(files[0], files[1], shallow=False)


def _cosine(first: Path, second: Path) -> float | None:
    """Return the cosine similarity of two checkpoints' matrices, or None if it is undefined.

    Only the first weight file of each checkpoint is read.
    """
    ours = _matrices(first)
    theirs = _matrices(second)
    products = torch.zeros(3, dtype=torch.float64)
    for name in ours.keys() & theirs.keys():
        if ours[name].shape == theirs[name].shape:
            a = ours[name].float()
            b = theirs[name].float()
            products += torch.stack([(a * b).sum(), a.square().sum(), b.square().sum()])
    cosine = products[0] / (products[1] * products[2]).sqrt()
    return float(cosine) if cosine.isfinite() else None


def _matrices(folder: Path) -> dict[str, Tensor]:
    """Return the matrices in the first readable weight file.

    Damage is reported later, on loading.
    """
    for file in (file for file in weight_files(folder) if file.suffix != ".json"):
        with suppress(SafetensorError, pickle.UnpicklingError, RuntimeError, OSError, EOFError):
            if file.suffix == ".safetensors":
                tensors = load_file(file)
            else:
                tensors = torch.load(file, map_location="cpu", weights_only=True)
            return {k: t for k, t in tensors.items() if isinstance(t, Tensor) and t.ndim == 2}
    return {}
