"""Options as a result records them: plain values as they are, and data by its content."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Set
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from interp.analysis.metrics import OwnMetric
from interp.models.places import Place
from interp.outputs import files_among
from interp.results import Record, plain
from interp.runs.series import Series
from interp.runs.study import Study
from interp.storage import content_digest
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.registry import TaskCode


def described_options(options: Mapping[str, Any]) -> Record:
    """A file is named, with its digest beside it, as in `data` and `data_digest`."""
    record: Record = {}
    for key, value in options.items():
        record[key] = _described(value)
        for file in files_among([value]) if names_data(key) else ():
            record[f"{key}_digest"] = file_digest(file)
        if isinstance(value, OwnMetric):
            record |= {key: value.name, f"{key}_digest": source_digest(value.function)}
        if isinstance(value, TaskCode):
            record |= {key: value.name, f"{key}_digest": source_digest(value.kind)}
    return record


def source_digest(function: Any) -> str | None:
    with suppress(OSError, TypeError):
        return content_digest({}, inspect.getsource(function))
    return None


def holds_own_code(value: Any) -> bool:
    """Whether an option is, or has within it, a function or a task of the user's."""
    if isinstance(value, tuple):
        return any(map(holds_own_code, value))
    return callable(value.value if isinstance(value, Place) else value)


def names_data(option: str) -> bool:
    """Whether an option of this name takes examples or pairs, which may lie in a file."""
    return option.endswith(("data", "pairs"))


def file_digest(path: Path) -> str:
    return content_digest({}, path.read_bytes().decode("latin-1"))


def _described(value: Any) -> Any:
    if _is_plain(value):
        return value
    if isinstance(value, Series | Study):
        return value.title
    digest = _digest(value)
    return f"<{type(value).__name__} {digest}>" if digest else f"<{type(value).__name__}>"


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | Real | os.PathLike)


def _digest(value: Any) -> str | None:
    """None for an object that is not data."""
    if isinstance(value, Batch | Pairs | Dataset):
        return value.digest()
    if isinstance(value, torch.Tensor):
        return content_digest({"": value}, list(value.shape))
    if isinstance(value, Place):
        own = source_digest(value.value) if callable(value.value) else value.value
        return _digest([str(value.site), value.label, value.basis, own, value.add])
    if isinstance(value, Mapping):
        return content_digest({}, [[str(key), plain(_described(v))] for key, v in value.items()])
    if isinstance(value, Set):
        return content_digest({}, sorted(map(repr, value)))
    if isinstance(value, list | tuple):
        return content_digest({}, [plain(_described(item)) for item in value])
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return _digest(value.to_dict("records"))
    return content_digest({}, plain(value)) if hasattr(value, "tolist") else None
