"""Formats single values for tables."""

from __future__ import annotations

UNDEFINED = "n/a"


def readable(value: object) -> str:
    """Format a value: `n/a` for None, `yes` or `no` for a truth value, and a float rounded."""
    if value is None:
        return UNDEFINED
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if abs(value) >= 1000 or (abs(value) >= 20 and value.is_integer()):
        return f"{value:,.0f}" if abs(value) < 1e9 else f"{value:.2e}"
    return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value + 0.0:.3f}"


def is_matrix(cell: object) -> bool:
    """Whether a cell is a list of lists. Printed tables leave such columns out."""
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], list)
