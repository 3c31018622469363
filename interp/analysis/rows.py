"""A probe's rows are frozen dataclasses. This is where they become a table's records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any

from interp.results import Record


def optional() -> Any:
    """A field that makes a column only where it is given."""
    return field(default=None, metadata={"optional": True})


def as_record(row: Any) -> Record:
    """A dataclass within a row gives its own columns. A name such as `class_` loses its `_`."""
    if isinstance(row, Mapping):
        return dict(row)
    record: Record = {}
    for column in fields(row):
        value = getattr(row, column.name)
        if is_dataclass(value):
            record |= as_record(value)
        elif value is not None or not column.metadata.get("optional"):
            record[column.name.removesuffix("_")] = value
    return record
