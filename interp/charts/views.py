"""How a table wants to be drawn, said without any plotting library."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class View:
    """One quantity: lines or a map where `x` varies, and bars where it doesn't."""

    value: str
    label: str
    series: tuple[str, ...] = ("layer", "head")
    """The columns that tell lines, bars or a map's rows apart."""
    panels: tuple[str, ...] = ()
    where: dict[str, Any] = field(default_factory=dict)
    x: str = "step"
    interval: tuple[str, str] | None = None
    reference: str | None = None
    """A column to mark for comparison, such as a baseline or chance."""
    null: str | None = None
    """A column whose band around zero holds what chance gives."""
    style: Literal["lines", "map"] = "lines"
    log: bool = False
    limits: tuple[float, float] | None = None
    log_x: bool = False
