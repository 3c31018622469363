"""Turns a probe's rows, which are frozen dataclasses, into records and column descriptions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, get_args, get_type_hints

from interp.results import Record
from interp.text.column import Column
from interp.text.docstrings import declared_fields


def optional() -> Any:
    """Declare a field of a row that becomes a column only if it is not None."""
    return field(default=None, metadata={"optional": True})


def as_record(row: Any) -> Record:
    """Convert a row to a dictionary from column names to values.

    A field that holds a dataclass contributes that dataclass's own columns. A trailing underscore
    is dropped, so the field `class_` becomes the column `class`.
    """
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


def row_type_of(probe_class: type) -> Any:
    """Return the return annotation of a probe's `measure`, or None if it has none to be read."""
    try:
        return get_type_hints(probe_class.measure).get("return")  # type: ignore[attr-defined]
    except (NameError, TypeError):
        # An annotation that is kept as text can't be resolved if its class is local to a function.
        return None


def row_classes(annotation: Any) -> list[type]:
    """List the dataclasses that an annotation such as `list[A | B]` names."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        return [annotation]
    return [found for inner in get_args(annotation) for found in row_classes(inner)]


@lru_cache(maxsize=128)
def declared_columns(row_class: type) -> dict[str, Column]:
    """Describe each column of a row's dataclass, from its fields' docstrings and annotations."""
    try:
        annotations = get_type_hints(row_class, include_extras=True)
    except (NameError, TypeError):
        annotations = {}
    declared = declared_fields(row_class)
    columns: dict[str, Column] = {}
    for name in (one.name for one in fields(row_class)):
        annotation = annotations.get(name)
        if nested := row_classes(annotation):
            columns |= declared_columns(nested[0])
            continue
        column = next((one for one in get_args(annotation) if isinstance(one, Column)), Column())
        docstring = declared[name].doc if name in declared else ""
        columns[name.removesuffix("_")] = replace(column, meaning=column.meaning or docstring)
    return columns


def columns_of(row_type: Any, rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    """Describe the columns of `rows`, which were made from the dataclasses in `row_type`.

    Rows are plain records by now, and may have come from the cache. If `row_type` is a union, the
    dataclasses that they came from are recognised by their column names.
    """
    names = {name for row in rows for name in row}
    missing = {one: len(set(_required(one)) - names) for one in row_classes(row_type)}
    columns: dict[str, Column] = {}
    for row_class, count in missing.items():
        if count == min(missing.values()):
            columns = declared_columns(row_class) | columns
    return {name: column for name, column in columns.items() if name in names}


def _required(row_class: type) -> Iterator[str]:
    """Yield the columns that every row of this dataclass has, apart from nested ones."""
    for one in fields(row_class):
        name = one.name.removesuffix("_")
        if name in declared_columns(row_class) and not one.metadata.get("optional"):
            yield name
