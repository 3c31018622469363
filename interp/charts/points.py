"""Draws scatter plots of points in a plane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from interp.charts import style


def point_clouds(
    rows: Sequence[Mapping[str, Any]], colour: str, panels: Sequence[str], columns: int = 3
) -> Figure:
    """Plot the columns `x` and `y`, coloured by the column `colour`, in one panel for each value of
    the columns `panels`. A column `group`, if there is one, chooses the marker.
    """
    table = pd.DataFrame(list(rows))
    clouds = list(table.groupby(list(panels), sort=False))
    figure, axes = style.panels(len(clouds), columns, height=3.3)
    for ax, (values, cloud) in zip(axes, clouds, strict=True):
        if "group" not in cloud:
            drawn = ax.scatter(cloud["x"], cloud["y"], c=cloud[colour], s=12, cmap=style.SEQUENTIAL)
            ax.set_aspect("equal", "datalim")
        for (value, group), own in cloud.groupby([colour, "group"]) if "group" in cloud else ():
            marker = "x" if group == table["group"].max() else "o"
            shade = style.colour("", int(str(value)))
            ax.scatter(
                own["x"],
                own["y"],
                color=shade,
                marker=marker,
                s=12,
                linewidths=0.8,
                label=f"{value}, {group}",
            )
        title = ", ".join(f"{key} {value}" for key, value in zip(panels, values, strict=True))
        style.label(ax, "first direction", "second direction", title)
    if "group" in table:
        style.legend(axes[-1], colour)
    else:
        figure.colorbar(drawn, ax=axes[-1], label=colour)
    return figure
