"""Reads the metrics that a Hugging Face Trainer logs in `trainer_state.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from interp.errors import DamagedFile

TrainerHistory = list[dict[str, float]]

TRAINER_STATE = "trainer_state.json"
_TIMINGS = ("_runtime", "_per_second", "_time")
_WRAPPED = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^,\]]+)\]?(?:, \w+=.*)?\)")
"""Matches a number that was logged as text such as `tensor(0.5)`."""
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+\.\d+")
"""Matches a number with thousands separators, such as `1,234.5`."""
_LARGEST_FRACTION = 1.001
"""The largest accuracy that is read as a fraction. Rounding may take a mean slightly past 1."""
_TRAINED_ON = re.compile(r"(?<![a-z])(train|trn|tr(?![a-z])|seen|memori[sz]ed)", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(val|dev(?!i)|test|held|hold|unseen|not_?seen)", re.IGNORECASE)


def read_trainer_state(folder: Path) -> dict[str, Any]:
    """Return the content of the folder's `trainer_state.json`, or `{}` if there is no such file."""
    if not (file := folder / TRAINER_STATE).exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(folder) from error


def read_history(folder: Path) -> TrainerHistory:
    """Return the metrics in the folder's `trainer_state.json`, with one row for each step."""
    if not (state := read_trainer_state(folder)):
        return []
    rows: dict[int, dict[str, float]] = {}
    try:
        for entry in _entries_during_training(state):
            row = rows.setdefault(int(float(entry["step"])), {})
            # A second evaluation at one step is of other data, or of the best model.
            row |= {name: value for name, value in _metrics(entry).items() if name not in row}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise _damaged(folder) from error
    return [{"step": step} | rows[step] for step in sorted(rows)]


def _damaged(folder: Path) -> DamagedFile:
    return DamagedFile(
        f"Can't read the curves in {folder / TRAINER_STATE}; restore it, or remove it to do "
        "without them."
    )


def _entries_during_training(state: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the log's entries that describe the model as it was at their step.

    When training ends, a Trainer logs a summary, and may then load its best checkpoint. A later
    evaluation is of those weights, although it is logged at the last step. Both are left out.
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
    """Whether the entry's `train_loss` is a mean over all of training or the whole training set."""
    return "train_loss" in entry and "train_runtime" in entry


def _metrics(entry: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric metrics of a log entry, without timings. `loss` becomes `train_loss`."""
    skipped = {"step", "train_loss"} if _has_mean_loss(entry) else {"step"}
    metrics = {}
    for name, value in entry.items():
        if name in skipped or name.endswith(_TIMINGS):
            continue
        if (number := _number(value)) is not None:
            metrics["train_loss" if name == "loss" else name] = number
    return metrics


def _number(value: Any) -> float | None:
    """Return the single number in a logged value, or None if there is none.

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
            value = value[:-1]
            scale = 100
    with suppress(ValueError, TypeError):
        return float(value) / scale
    return None


def with_accuracies_as_fractions(history: TrainerHistory) -> TrainerHistory:
    """Return the history with accuracies from 0 to 1.

    One that ever exceeds 1 is read as percent.
    """
    entries = (item for row in history for item in row.items())
    percent = {
        name for name, value in entries if name.endswith("accuracy") and value > _LARGEST_FRACTION
    }
    return [{k: v / 100 if k in percent else v for k, v in row.items()} for row in history]


def held_out_set(history: TrainerHistory) -> str:
    """Return the name of the evaluation set that dates the events, such as `eval_validation`.

    A set whose name says that it is held out is preferred. A set whose name suggests training data
    is never chosen. The fallback is `eval`.
    """
    columns = dict.fromkeys(column for row in history for column in row)
    found = (re.fullmatch(r"(eval(?:_.+?)??)_(?:token_)?(?:loss|accuracy)", c) for c in columns)
    names = [match[1] for match in found if match]
    names = [name for name in names if f"{name}_loss" in columns] or names
    held_out = [name for name in names if _HELD_OUT.search(name) and "train" not in name.lower()]
    others = [name for name in names if not _TRAINED_ON.search(name)]
    return [*held_out, *others, "eval"][0]
