"""What transformers leaves on disk: a saved model, a Trainer's checkpoints, and their curves."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from interp.errors import DamagedFile, InterpWarning, UsageError

T = TypeVar("T")

STATE = "trainer_state.json"
_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*")
_STEP = re.compile(
    r"(?<![a-z])(?:step|checkpoint|ckpt|iter|iteration)s?[-_=]?(\d+)(?![a-z\d]|\.\d)", re.IGNORECASE
)
_TIMINGS = ("_runtime", "_per_second", "_time")


def step_named(name: str) -> int | None:
    """As in `checkpoint-500`, `step1000` and `step1000-tokens4B`."""
    steps = set(map(int, _STEP.findall(name)))
    return steps.pop() if len(steps) == 1 else None


def by_step(named: Iterable[tuple[int, T]]) -> dict[int, T]:
    found: dict[int, T] = {}
    for step, one in named:
        if found.setdefault(step, one) != one:
            raise UsageError(f"{found[step]} and {one} are both step {step}; keep one of them.")
    return dict(sorted(found.items()))


def weight_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern))


def holds_model(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _CONFIGS) and bool(weight_files(folder))


def holds_models(folder: Path) -> bool:
    return holds_model(folder) or any(map(holds_model, _subfolders(folder)))


def was_begun(folder: Path) -> bool:
    """Whether a Trainer wrote there, if only its state, as it may under FSDP or DeepSpeed."""
    return any(os.path.isfile(one / STATE) for one in (folder, *_subfolders(folder)))


def _subfolders(folder: Path) -> list[Path]:
    # A Trainer may write a checkpoint as tmp-checkpoint-N, and rename it when it is whole.
    return sorted(path for path in folder.glob("[!.]*/") if not path.name.startswith("tmp-"))


def checkpoints_in(folder: Path) -> Mapping[Any, Path]:
    """Its numbered checkpoints by step, or else the one model that it holds."""
    inner = {path: step_named(path.name) for path in _subfolders(folder)}
    whole = list(filter(holds_model, inner))
    numbered = by_step((step, path) for path in whole if (step := inner[path]) is not None)
    if not numbered and holds_model(folder):
        return lone_checkpoint(folder)
    if not numbered:
        raise UsageError(
            f"{folder} holds models whose folders' names give no step, such as {whole[0].name}. "
            "Name one of them, or rename them as checkpoint-N."
        )
    reasons = {
        "their names give no step": [path for path in whole if inner[path] is None],
        "they lack a config or weights": [
            path for path, step in inner.items() if step is not None and path not in whole
        ],
    }
    for reason, paths in reasons.items():
        if names := ", ".join(path.name for path in paths):
            message = f"These folders of {folder.name} are left out, since {reason}: {names}."
            warnings.warn(message, InterpWarning, stacklevel=2)
    return numbered


def lone_checkpoint(folder: Path) -> Mapping[Any, Path]:
    """Only its name gives a step: a Trainer's last save may hold its best weights, not its last."""
    return {step_named(folder.resolve().name): folder}


def logged(folder: Path) -> list[dict[str, float]]:
    """The curves in a checkpoint's trainer_state.json, if it has one, with a row for each step."""
    if not (file := folder / STATE).exists():
        return []
    rows: dict[int, dict[str, float]] = {}
    try:
        for entry in json.loads(file.read_bytes())["log_history"]:
            # This last entry's `train_loss` is the mean over all of training.
            if "train_runtime" not in entry:
                rows.setdefault(int(entry["step"]), {}).update(_metrics(entry))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFile(
            f"Can't read the curves in {file}; restore it, or remove it to do without them."
        ) from error
    return [{"step": step} | rows[step] for step in sorted(rows)]


def _metrics(entry: Mapping[str, Any]) -> dict[str, float]:
    return {
        "train_loss" if name == "loss" else name: value
        for name, value in entry.items()
        if isinstance(value, int | float) and name != "step" and not name.endswith(_TIMINGS)
    }


def with_shares(history: list[dict[str, float]]) -> list[dict[str, float]]:
    """An accuracy that ever passes 1 was logged in percent."""
    percent = {k for row in history for k, v in row.items() if k.endswith("accuracy") and v > 1}
    return [{k: v / 100 if k in percent else v for k, v in row.items()} for row in history]


def is_beginning_of(earlier: list[dict[str, float]], history: list[dict[str, float]]) -> bool:
    """Whether the losses of `earlier` are those of `history`, as far as both have them."""
    later = {row["step"]: row for row in history}
    # As text, since a loss may be NaN.
    return all(
        repr(later.get(row["step"], row).get(name, value)) == repr(value)
        for row in earlier
        for name, value in row.items()
        if name.endswith("_loss")
    )
