"""What a table's column means, and how a table should treat it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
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
    """Whether this is the table's main figure. A main column is always shown. When a long
    table is cut, the rows with its largest values are kept."""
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
    sorts: bool = False
    """Whether a long table is printed in order of this column's absolute value, largest first."""
    out_of: str | None = None
    """For a count, the column that holds its denominator. The count is then printed as `3/8`."""
    only_drawn: bool = False
    """Whether the column holds a plot's many points. CSV leaves it out, and JSON has it."""
    shown_with: str | None = None
    """Another column. Where that has a value, this one is shown even if it is undefined."""


Columns = Mapping[str, Column]
"""A table's columns, by name. A column that needs no special treatment may be missing."""


def label_columns(keys: Iterable[str] = ()) -> dict[str, Column]:
    """Define the columns that say which checkpoint a row is about. `keys` are a study's."""
    varied = Column("A setting that the study varies. `interp settings` explains each setting.")
    return dict.fromkeys(keys, varied) | {
        "arm": Column("The name that the study's file gives to this group of settings."),
        "seed": Column("The random seed with which the run was trained."),
        "step": Column("The training step of the checkpoint."),
    }
