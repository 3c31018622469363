"""Draws true and decoded beliefs about three states, as points in a triangle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.charts import style

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
_MOST_STEPS = 5


def belief_triangles(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the true beliefs, and beside them those that were decoded at up to five steps.

    `rows` are rows of `interp decode` that have `points`. A point's colour is its true belief.
    """
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_STEPS)).round().astype(int)
    figure, (first, *others) = style.panels(len(chosen) + 1, 3, height=2.9)
    true = np.array(rows[-1]["points"])[:, :3]
    _triangle(first, true, true, f"true {rows[-1]['feature']}")
    for ax, row in zip(others, (rows[index] for index in chosen), strict=True):
        true, decoded = np.hsplit(np.array(row["points"]), 2)
        when = "decoded" if row["step"] is None else f"step {row['step']:,}"
        untrained = "" if row["untrained"] is None else f" (untrained {row['untrained']:.2f})"
        _triangle(ax, decoded, true, f"{when}, {row['site']}: R² {row['score']:.3f}{untrained}")
    return figure


def _triangle(ax: Axes, beliefs: np.ndarray, true: np.ndarray, title: str) -> None:
    ax.fill(*_CORNERS.T, fill=False, edgecolor=style.GREY, linewidth=0.6)
    colours = 0.9 * true.clip(0, 1)
    across, up = (beliefs @ _CORNERS).T
    ax.scatter(across, up, c=colours, s=2, linewidths=0, rasterized=True)
    ax.set(xlim=(-0.12, 1.12), ylim=(-0.12, 1), aspect="equal")
    style.label(ax, "", "", title)
    ax.set_axis_off()
