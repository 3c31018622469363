"""Draws what branches or forecasts show at each step, under the curves of the runs themselves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from interp.charts import style
from interp.charts.views import View

Row = Mapping[str, Any]
_MOST_PANELS = 6
_MOST_NAMED = 8


def under_curves(
    curves: Sequence[Sequence[tuple[int, float]]],
    label: str,
    rows: Sequence[Row],
    views: Sequence[View],
) -> Figure:
    """Draw training curves, and under them a panel for each view, all on one axis of steps.

    A view's `reference` is drawn as a dashed line, and its `null` as a dotted one.
    """
    panels = [
        (view, title, own)
        for view in views
        for title, own in _split(rows, view.panels, always_named=True).items()
        if any(row[view.value] is not None for row in own)
    ][:_MOST_PANELS]
    figure, axes = style.panels(1 + len(panels), columns=1, height=1.9)
    last = max(*(step for curve in curves for step, _ in curve), *(row["step"] for row in rows))
    for curve in curves:
        width = 1.4 if len(curves) == 1 else 0.5
        axes[0].plot(*zip(*curve, strict=True), color=style.GREY, linewidth=width)
    axes[0].set_ylim(-0.04, 1.04)
    style.label(axes[0], "", label)
    for ax, (view, title, own) in zip(axes[1:], panels, strict=True):
        _draw_points(ax, view, own)
        style.label(ax, "", view.label, title)
        style.legend(ax)
    for ax in axes:
        style.step_axis(ax, 0, last)
        ax.spines["left"].set_position(("outward", 12))
        if ax is not axes[-1]:
            ax.set_xlabel("")
    axes[-1].set_xlabel(f"step{axes[-1].get_xlabel()}", fontsize=style.LARGE)
    return figure


def _split(rows: Sequence[Row], keys: Sequence[str], always_named: bool) -> dict[str, list[Row]]:
    """Group rows by some columns, under names made of the values that tell the groups apart."""
    present = [key for key in keys if key in rows[0]]
    named = [key for key in present if always_named or len({row[key] for row in rows}) > 1]
    groups = defaultdict(list)
    for row in rows:
        parts = (row[key] if isinstance(row[key], str) else f"{key} {row[key]}" for key in named)
        groups[", ".join(parts)].append(row)
    return groups


def _draw_points(ax: Axes, view: View, rows: Sequence[Row]) -> None:
    lines = _split(rows, view.series, always_named=False)
    is_crowded = len(lines) > _MOST_NAMED
    for index, (name, own) in enumerate(lines.items()):
        own = sorted(own, key=lambda row: row["step"])
        steps = [row["step"] for row in own]

        def values(column: str, own: Sequence[Row] = own) -> np.ndarray:
            return np.array([row[column] for row in own], dtype=float)

        look: dict[str, Any] = {"color": style.PALETTE[0 if is_crowded else index]}
        look |= {"alpha": 0.4 if is_crowded else 1, "clip_on": False}
        # Lines stand a little apart, so that their intervals at one step don't hide each other.
        points = 0 if is_crowded else 4 * (index - (len(lines) - 1) / 2)
        look["transform"] = ax.transData + ScaledTranslation(
            points / 72, 0, ax.figure.dpi_scale_trans
        )
        shown = None if is_crowded else name or ("changed" if view.reference == "control" else None)
        ax.plot(
            steps,
            values(view.value),
            "o-",
            markersize=4,
            label=shown and style.literal(shown),
            **look,
        )
        if view.interval and not is_crowded:
            ax.vlines(
                steps, values(view.interval[0]), values(view.interval[1]), linewidth=1, **look
            )
        for column, dashes in ((view.reference, "--"), (view.null, ":")):
            if column:
                shown = column if index == 0 else None
                ax.plot(
                    steps, values(column), dashes, marker=".", linewidth=0.9, label=shown, **look
                )
    columns = filter(None, (view.value, *(view.interval or ()), view.reference, view.null))
    drawn = [row[column] for column in columns for row in rows if row[column] is not None]
    low, high = view.limits or (min(*drawn, 0), max(*drawn, 0))
    margin = 0.04 * (high - low or 1)
    ax.set_ylim(low - margin, high + margin)
