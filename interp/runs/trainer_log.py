"""The curves that a Trainer logs in trainer_state.json."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from interp.errors import DamagedFile

History = list[dict[str, float]]

STATE = "trainer_state.json"
_TIMINGS = ("_runtime", "_per_second", "_time")
_WRAPPED = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^,\]]+)\]?(?:, \w+=.*)?\)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+\.\d+")
_FULL = 1.001
"""A mean of ones may pass 1 by rounding."""
_TRAINED_ON = re.compile(r"(?<![a-z])(train|trn|tr(?![a-z])|seen|memori[sz]ed)", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(val|dev(?!i)|test|held|hold|unseen|not_?seen)", re.IGNORECASE)


def state_in(folder: Path) -> dict[str, Any]:
    """The folder's trainer_state.json, which is empty if it has none."""
    if not (file := folder / STATE).exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(folder) from error


def logged(folder: Path) -> History:
    """The curves in the folder's trainer_state.json, with a row for each step."""
    if not (state := state_in(folder)):
        return []
    rows: dict[int, dict[str, float]] = {}
    try:
        for entry in _of_training(state):
            row = rows.setdefault(int(float(entry["step"])), {})
            # A second evaluation at one step is of other data, or of the best model.
            row |= {name: value for name, value in _metrics(entry).items() if name not in row}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise _damaged(folder) from error
    return [{"step": step} | rows[step] for step in sorted(rows)]


def _damaged(folder: Path) -> DamagedFile:
    return DamagedFile(
        f"Can't read the curves in {folder / STATE}; restore it, or remove it to do without them."
    )


def _of_training(state: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The log's entries that describe the model as it was at their step.

    When training ends, a Trainer logs a summary, and may then load its best checkpoint. An
    evaluation that follows is of those weights, though it is logged at the last step.
    """
    entries = list(state["log_history"])
    averaged = [entry for entry in entries if _has_mean_loss(entry)]
    summaries = [entry for entry in entries if "total_flos" in entry and "loss" not in entry]
    summaries = summaries or (averaged if len(averaged) == 1 else [])
    best = PurePath(str(state.get("best_model_checkpoint") or "").replace("\\", "/")).name
    kept = []
    ended_at = None
    for entry in entries:
        if any(entry is summary for summary in summaries):
            ended_at = entry["step"]
        elif entry["step"] != ended_at or best in ("", f"checkpoint-{ended_at}"):
            kept.append(entry)
    return kept


def _has_mean_loss(entry: Mapping[str, Any]) -> bool:
    """Whether its `train_loss` is a mean over all of training, or over the whole training set."""
    return "train_loss" in entry and "train_runtime" in entry


def _metrics(entry: Mapping[str, Any]) -> dict[str, float]:
    skipped = {"step", "train_loss"} if _has_mean_loss(entry) else {"step"}
    metrics = {}
    for name, value in entry.items():
        if name in skipped or name.endswith(_TIMINGS):
            continue
        if (number := _number(value)) is not None:
            metrics["train_loss" if name == "loss" else name] = number
    return metrics


def _number(value: Any) -> float | None:
    """The one number that a logged value holds, or None.

    Callbacks log text such as `93.5%`, `1,234.5` or `tensor(0.5)`. A metric of the `evaluate`
    library returns a dictionary with one entry, which is often logged as it is.
    """
    if isinstance(value, Mapping | list) and len(value) == 1:
        return _number(next(iter(value.values() if isinstance(value, Mapping) else value)))
    scale = 1
    if isinstance(value, str):
        value = value.strip()
        if wrapped := _WRAPPED.fullmatch(value):
            value = wrapped[1]
        if _GROUPED.fullmatch(value):
            value = value.replace(",", "")
        if value.endswith("%"):
            value, scale = value[:-1], 100
    with suppress(ValueError, TypeError):
        return float(value) / scale
    return None


def with_shares(history: History) -> History:
    """The history with accuracies as shares. One that ever passes 1 was logged in percent."""
    entries = (item for row in history for item in row.items())
    percent = {name for name, value in entries if name.endswith("accuracy") and value > _FULL}
    return [{k: v / 100 if k in percent else v for k, v in row.items()} for row in history]


def held_out_set(history: History) -> str:
    """The evaluation set that dates the events, such as `eval` or `eval_validation`.

    A set whose name says that it is held out comes first. One of training data never counts.
    """
    columns = dict.fromkeys(column for row in history for column in row)
    found = (re.fullmatch(r"(eval(?:_.+?)??)_(?:token_)?(?:loss|accuracy)", c) for c in columns)
    names = [match[1] for match in found if match]
    names = [name for name in names if f"{name}_loss" in columns] or names
    held_out = [name for name in names if _HELD_OUT.search(name) and "train" not in name.lower()]
    others = [name for name in names if not _TRAINED_ON.search(name)]
    return [*held_out, *others, "eval"][0]
