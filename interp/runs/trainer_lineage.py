"""Whether two checkpoints in a Trainer's folder come from one training.

A Trainer writes into a folder whatever it already holds, so a second training may leave its
checkpoints among those of the first.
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
from interp.runs.trainer_log import STATE, History, logged, state_in

_SETTINGS = ("max_steps", "logging_steps", "eval_steps", "save_steps", "train_batch_size")
"""The fields of a Trainer's state that stay the same throughout one training."""
_UNRELATED = 0.1
"""Two draws of initial weights have a cosine near 0, and neighbouring checkpoints one near 1."""


def why_not_one_training(earlier: Path, later: Path) -> str | None:
    """The evidence that two checkpoints come from different trainings, as a clause, or None."""
    if not (state_in(earlier) and state_in(later)):
        return None
    ours, theirs = _losses(logged(earlier)), _losses(logged(later))
    if shared := ours.keys() & theirs.keys():
        is_same = all(ours[key] == theirs[key] for key in shared)
        return None if is_same else "they logged other losses at the same steps"
    # A resumed training may have other settings too, but it writes its later steps later.
    is_rewritten = (earlier / STATE).stat().st_mtime_ns > (later / STATE).stat().st_mtime_ns
    if is_rewritten and not _have_same_settings(earlier, later):
        return "they have other training arguments, and the earlier step was written last"
    if (cosine := _cosine(earlier, later)) is not None and cosine < _UNRELATED:
        return "their weights are unrelated"
    return None


def _losses(history: History) -> dict[tuple[float, str], str]:
    """Each logged loss by its step and name. The values are text, so that NaN equals itself."""
    return {
        (row["step"], name): repr(value)
        for row in history
        for name, value in row.items()
        if name.endswith("_loss")
    }


def _have_same_settings(first: Path, second: Path) -> bool:
    states = state_in(first), state_in(second)
    if any(states[0].get(name) != states[1].get(name) for name in _SETTINGS):
        return False
    # The arguments are a pickle, so they are compared as bytes and never loaded.
    files = [folder / "training_args.bin" for folder in (first, second)]
    return not all(map(Path.is_file, files)) or filecmp.cmp(files[0], files[1], shallow=False)


def _cosine(first: Path, second: Path) -> float | None:
    """The cosine between two checkpoints, over the matrices in the first weight file of each."""
    ours, theirs = _matrices(first), _matrices(second)
    products = torch.zeros(3, dtype=torch.float64)
    for name in ours.keys() & theirs.keys():
        if ours[name].shape == theirs[name].shape:
            a, b = ours[name].float(), theirs[name].float()
            products += torch.stack([(a * b).sum(), a.square().sum(), b.square().sum()])
    cosine = products[0] / (products[1] * products[2]).sqrt()
    return float(cosine) if cosine.isfinite() else None


def _matrices(folder: Path) -> dict[str, Tensor]:
    """The matrices in the first weight file that can be read. Loading reports a damaged one."""
    for file in (file for file in weight_files(folder) if file.suffix != ".json"):
        with suppress(SafetensorError, pickle.UnpicklingError, RuntimeError, OSError, EOFError):
            if file.suffix == ".safetensors":
                tensors = load_file(file)
            else:
                tensors = torch.load(file, map_location="cpu", weights_only=True)
            return {k: t for k, t in tensors.items() if isinstance(t, Tensor) and t.ndim == 2}
    return {}
