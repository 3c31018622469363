"""What a table's column means, and how a table should treat it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """Says how tables show one field of a probe's rows. Attach it with `typing.Annotated`.

    For example, a row's dataclass may have the field `lost: Annotated[float, Column(main=True)]`.
    The probe's `measure` must name that dataclass in its return annotation.
    """

    meaning: str = ""
    """The column's definition, which is printed under the table. The default is the docstring of
    the field. Only the first paragraph is printed, and the reference page has the rest."""
    main: bool = False
    """Whether this is the table's main figure. A main column is always shown and is defined first.
    When a long table is cut, the rows with its largest values are kept."""
    spare: bool = False
    """Whether a table that is too wide may leave the column out. CSV and JSON always have it."""
    kept_if_blank: bool = False
    """Whether to show the column even if it is undefined in every row."""
    claim: bool = False
    """Whether the column holds a verdict. When a long table is cut, rows are kept first if their
    verdict is anything but None, False or `none`."""
    implied_by: str | None = None
    """Another column that makes this one redundant. Where that has a value, this one is hidden."""
    ranks: bool = False
    """Whether the rows are sorted by this main column. A long table is then cut to its two ends."""


Columns = Mapping[str, Column]
"""A table's columns, by name. A column that needs no special treatment may be missing."""
