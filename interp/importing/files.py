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
from interp.errors import DamagedFile, InterpWarning, UsageError
from interp.models.weights import Weights

SUFFIXES = (".pt", ".pth", ".safetensors", ".bin", ".ckpt")
_LANDMARKS = ("embed.W_E", "embed.weight", "blocks.0.mlp.W_in")
_PREFERRED = ("model", "state_dict", "model_state_dict", "model_state", "net", "weights")
_CONFIG_MODULES = (
    "HookedTransformerConfig",
    "config.HookedTransformerConfig",
    "config.hooked_transformer_config",
)
_CONVERT = "If you trust it, load it yourself and save model.state_dict() with torch.save."


class NoWeights(UsageError):
    """A readable file with no model in it."""


class _InertConfig:
    """Stands in for a pickled `HookedTransformerConfig`: it only holds the attributes."""


@dataclass
class Saved:
    """What one file holds."""

    series: dict[int, Weights]
    config: dict[str, Any] = field(default_factory=dict)
    """A TransformerLens config's attributes."""
    spec: dict[str, Any] = field(default_factory=dict)
    """Our own settings, if `interp export` wrote the file."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    trained: Tensor | None = None
    examples: int = 0
    """Training and test indices together."""


def read_checkpoint(path: Path) -> Saved:
    content, about = _load(path)
    if isinstance(content, list | tuple):
        is_series = bool(content) and all(map(_state_dict, content))
        content = (
            {"checkpoints": content} if is_series else {str(i): x for i, x in enumerate(content)}
        )
    if not isinstance(content, Mapping):
        raise NoWeights(f"{path} holds a {type(content).__name__}, not a state dict. {_CONVERT}")
    saved = Saved(_series(content, path), spec=about.get("spec", {}))
    config = next(
        (content[key] for key in ("config", "cfg") if key in content), about.get("config")
    )
    saved.config = (
        dict(config) if isinstance(config, Mapping) else dict(getattr(config, "__dict__", {}))
    )
    try:
        for split in ("train", "test"):
            if f"{split}_losses" in content:
                saved.curves[f"{split}_loss"] = [float(loss) for loss in content[f"{split}_losses"]]
        if "train_indices" in content:
            saved.trained = torch.as_tensor(content["train_indices"]).long().flatten()
            saved.examples = len(saved.trained) + len(content.get("test_indices", ()))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"The losses or indices in {path} are not plain lists of numbers."
        ) from error
    return saved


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
    allowed: list[Any] = [
        (_InertConfig, f"transformer_lens.{m}.HookedTransformerConfig") for m in _CONFIG_MODULES
    ]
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


def _state_dict(content: Any) -> Weights | None:
    """The tensors, without any prefix that a wrapper such as DataParallel gave their names."""
    names = [key for key in content if isinstance(key, str)] if isinstance(content, Mapping) else []
    for landmark in _LANDMARKS:
        prefixes = [
            name.removesuffix(landmark) for name in names if f".{name}".endswith(f".{landmark}")
        ]
        if prefixes:
            prefix = min(prefixes, key=len)
            own = {
                name.removeprefix(prefix): content[name]
                for name in names
                if name.startswith(prefix)
            }
            return {
                name: torch.as_tensor(t).detach()
                for name, t in own.items()
                if isinstance(t, Tensor | np.ndarray)
            }
    return None


def _nested(content: Any, path: Path, depth: int = 3) -> Weights | None:
    if (found := _state_dict(content)) or not depth or not isinstance(content, Mapping):
        return found
    inside = {
        key: own for key, value in content.items() if (own := _nested(value, path, depth - 1))
    }
    preferred = [key for key in _PREFERRED if key in inside]
    if len(inside) > 1 and not preferred:
        raise UsageError(
            f"{path} holds several models ({', '.join(map(str, inside))}); save the one you want "
            "alone."
        )
    return inside[preferred[0]] if preferred else next(iter(inside.values()), None)


def _series(content: Mapping[Any, Any], path: Path) -> dict[int, Weights]:
    listed: Any = next(
        (
            content[k]
            for k in ("checkpoints", "state_dicts")
            if isinstance(content.get(k), list | tuple)
        ),
        [],
    )
    steps = next(
        (content[k] for k in ("checkpoint_epochs", "epochs") if listed and k in content),
        range(len(listed)),
    )
    if content and all(type(key) is int for key in content):
        steps, listed, content = list(content), list(content.values()), {}
    try:
        series = {
            int(step): own
            for step, state in zip(steps, listed, strict=True)
            if (own := _nested(state, path))
        }
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{path} doesn't give one epoch for each of its {len(listed)} checkpoints."
        ) from error
    if len(series) < len(listed) or min(series, default=0) < 0:
        raise UsageError(
            f"{path} has a checkpoint with no weights, or with a repeated or negative epoch."
        )
    if final := _nested(content, path):
        last = series[max(series)] if series else {}
        if not (
            last and all(name in last and torch.equal(t, last[name]) for name, t in final.items())
        ):
            stated = [
                content[k] for k in ("step", "global_step", "epoch") if type(content.get(k)) is int
            ]
            after = max(len(content.get("train_losses", ())), max(series, default=-1) + 1)
            series[after if series or not stated else max(stated[0], 0)] = final
    if not series:
        keys = ", ".join(map(str, list(content)[:4])) or "nothing"
        raise NoWeights(
            f"{path} holds no TransformerLens weights, such as embed.W_E; it has {keys}."
        )
    return dict(sorted(series.items()))


def numbered_files(folder: Path) -> dict[int, Path]:
    """A folder's checkpoints by step: the last number in their names that isn't the same in all."""
    files = [
        p for p in sorted(folder.iterdir()) if p.suffix.lower() in SUFFIXES and p.name[0] != "."
    ]
    files = [p for p in files if not re.match(r"optim|sched|rng|data\.", p.name, re.I)]
    numbers = {p: own for p in files if (own := re.findall(r"\d+", p.stem.replace(",", "")))}
    if not numbers and len(files) != 1:
        raise UsageError(f"{folder} holds no numbered checkpoints, such as step_100.pt.")
    places = range(-1, -min(map(len, numbers.values()), default=0) - 1, -1)
    varying = [i for i in places if len({int(own[i]) for own in numbers.values()}) == len(numbers)]
    if numbers and not varying:
        names = ", ".join(p.name for p in list(numbers)[:3])
        raise UsageError(
            f"No number tells the files in {folder} apart ({names}); keep one series to a folder."
        )
    stated = {p: re.search(r"(?:step|epoch|iter)\D?(\d+)", p.stem, re.I) for p in numbers}
    steps = {int(found[1]): p for p, found in stated.items() if found}
    if len(steps) < len(numbers):
        steps = {int(own[varying[0]]): p for p, own in numbers.items()}
    for path in (p for p in files if p not in numbers):
        if (re.search("init", path.stem, re.I) and 0 not in steps) or not numbers:
            steps[0] = path
        elif re.search("final|last", path.stem, re.I):
            steps[max(steps) + 1] = path
            warnings.warn(
                f"{path.name} has no number; it becomes step {max(steps)}.",
                InterpWarning,
                stacklevel=2,
            )
        else:
            warnings.warn(
                f"{path.name} has no number, so it is left out.", InterpWarning, stacklevel=2
            )
    return dict(sorted(steps.items()))
