"""Options as a result's `method` records them, and their digests as the cache uses them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Real
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from interp.analysis.metrics import OwnMetric
from interp.digests import file_digest, tensor_digest
from interp.models.places import Place
from interp.outputs import files_among
from interp.plugins import is_ours
from interp.results import Record
from interp.runs.pretrained import FolderSeries, HubSeries
from interp.runs.run import Run
from interp.runs.series import Series
from interp.runs.study import Study
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.registry import TaskCode


class NoDigest(Exception):
    """Raised for a value of which we can't tell whether it is the same as before."""


def described_options(options: Mapping[str, Any]) -> Record:
    """Return the options as plain values. A file or function gets a digest beside its name."""
    record: Record = {}
    for key, value in options.items():
        record[key] = _described(value)
        for file in files_among([value]) if key.endswith(("data", "pairs")) else ():
            record[f"{key}_digest"] = file_digest(file)
        if isinstance(value, OwnMetric):
            record |= {key: value.name, f"{key}_digest": source_digest(value.function)}
        if isinstance(value, TaskCode):
            record |= {key: value.name, f"{key}_digest": source_digest(value.kind)}
    return record


def source_digest(function: Any) -> str | None:
    """A digest of a function's own text, for the record only. None if Python has no source."""
    with suppress(OSError, TypeError):
        return tensor_digest({}, inspect.getsource(function))
    return None


def holds_own_code(value: Any) -> bool:
    """Whether an option is, or has within it, a function or a task of the user's."""
    if isinstance(value, tuple):
        return any(map(holds_own_code, value))
    return callable(value.value if isinstance(value, Place) else value)


def value_digest(value: Any) -> str:
    """Identify nested data by its content. Raise `NoDigest` for the user's code or objects."""
    return tensor_digest({}, _as_json(value))


def _as_json(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    return [type(value).__qualname__, *map(_as_json, _parts(value))]


def _parts(value: Any) -> Any:
    """The values that together make up `value`."""
    if isinstance(value, list | tuple | range):
        return value
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, Set):
        return sorted(map(value_digest, value))
    if isinstance(value, PurePath):
        return [str(value)]
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), list(value.shape), tensor_digest({"": value})]
    if isinstance(value, np.ndarray | np.generic):
        return [str(value.dtype), value.tolist()]
    if isinstance(value, Batch | Pairs | Dataset):
        return [value.digest()]
    if type(value) in (Run, FolderSeries, HubSeries):
        weights = [value.digest(step) for step in value.steps]
        return [value.title, value.record, value.history, value.dataset, weights]
    if type(value).__module__.startswith("pandas") and hasattr(value, "columns"):
        return [value.to_dict("split")]
    if is_dataclass(value) and is_ours(type(value)):
        return [getattr(value, field.name) for field in fields(value)]
    # The last three are how our own reports describe a figure.
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType) and is_ours(value):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__module__, value.__qualname__, value.__code__.co_firstlineno, held]
    raise NoDigest(f"an option holds a {type(value).__name__}, whose content can't be compared")


def _described(value: Any) -> Any:
    if _is_plain(value):
        return value
    if isinstance(value, Series | Study):
        return value.title
    kind = type(value).__name__
    with suppress(NoDigest):
        is_data = isinstance(value, Batch | Pairs | Dataset)
        return f"<{kind} {value.digest() if is_data else value_digest(_without_code(value))}>"
    return f"<{kind}>"


def _without_code(value: Any) -> Any:
    """Return the places with each function that gives a value replaced by its source's digest."""
    if isinstance(value, tuple):
        return tuple(map(_without_code, value))
    if isinstance(value, Place) and callable(value.value):
        return [value.site, value.label, value.basis, source_digest(value.value), value.add]
    return value


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | Real | os.PathLike)
