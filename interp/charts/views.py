"""`View`, which describes a chart of a table without importing any plotting library."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class View:
    """A chart of one column. It has lines or a heat map if `x` varies, and bars otherwise."""

    value: str
    """The column to draw."""
    label: str
    """The name of that quantity on its axis."""
    series: tuple[str, ...] = ("layer", "head")
    """The columns that distinguish the lines, the bars, or the rows of a heat map."""
    panels: tuple[str, ...] = ()
    """The columns whose values each get a panel of their own."""
    where: dict[str, Any] = field(default_factory=dict)
    """Draw only the rows in which each of these columns has the given value, or one in a given
    list."""
    x: str = "step"
    """The column on the horizontal axis."""
    interval: tuple[str, str] | None = None
    """The two columns that hold the ends of the value's interval."""
    reference: str | None = None
    """A column to mark for comparison, such as a baseline or chance."""
    null: str | None = None
    """A column with the size that chance reaches. It is drawn as a band around zero."""
    style: Literal["lines", "map"] = "lines"
    log: bool = False
    """Whether the value's axis is logarithmic."""
    limits: tuple[float, float] | None = None
    """The range of the value's axis, or of a heat map's colours."""
    log_x: bool = False
    seeds: bool = False
    """Whether to write each seed's number at the end of its line."""


@dataclass(frozen=True)
class Span:
    """A stretch of steps to shade behind the lines of a chart."""

    name: str
    """Its entry in the legend. Spans with the same name have the same colour."""
    start: int
    end: int
