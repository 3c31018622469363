"""Draws which algorithm leads, over a study's cells and over training or another setting."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from interp.charts import style
from interp.statistics.leader_names import NO_LEADER

_MOST_ROWS = 48
_NO_LEADER_SHADE = "#dddddd"


def phase_diagram(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> Figure:
    """Draw a band for each cell, or for each seed if there is one cell, coloured by its leader.

    `rows` are those of `interp algorithms`. Each step that any seed saved gets a column, which
    reaches halfway to its neighbours. A seed that didn't save it keeps its earlier leader there. A
    colour is as strong as the share of the cell's seeds that have that leader.
    """
    keys = [key for key in keys if len({str(row[key]) for row in rows}) > 1] or ["seed"]
    bands: dict[tuple[Any, ...], dict[int, dict[int, str]]] = {}
    for row in rows:
        seeds = bands.setdefault(tuple(row[key] for key in keys), {})
        seeds.setdefault(row["seed"], {})[row["step"]] = row["leader"]
    shown = list(bands.items())[:_MOST_ROWS]
    steps = sorted({row["step"] for row in rows})
    shades = leader_colours([*(row["algorithm"] for row in rows), *(row["leader"] for row in rows)])
    cells = [[_shade(_leaders_at(seeds, step), shades) for step in steps] for _, seeds in shown]

    figure, (ax,) = style.panels(1, 1, height=1.2 + 0.22 * max(6, len(shown)))
    edges = [steps[0], *np.add(steps[:-1], steps[1:]) / 2, steps[-1]]
    ax.pcolormesh(edges, np.arange(len(shown) + 1) - 0.5, np.array(cells), rasterized=True)
    names = [", ".join(str(one) for one in values if one is not None) for values, _ in shown]
    ax.set_yticks(range(len(shown)), map(style.tick, names))
    ax.invert_yaxis()
    title = f"the first {len(shown)} of {len(bands)}" if len(bands) > len(shown) else ""
    style.label(ax, "step", ", ".join(keys), title)
    style.step_axis(ax, steps[0], steps[-1])
    add_legend(ax, shades, {row["leader"] for row in rows})
    return figure


def leader_colours(names: Sequence[str]) -> dict[str, str]:
    """Give each leader the colour that its algorithm's line has, and grey to `none`."""
    leaders = [name for name in dict.fromkeys(names) if name != NO_LEADER]
    colours = {name: style.colour("", index) for index, name in enumerate(leaders)}
    return colours | {NO_LEADER: _NO_LEADER_SHADE}


def add_legend(ax: Axes, colours: Mapping[str, str], present: set[str]) -> None:
    """Add a legend that has a patch of colour for each leader that is `present`."""
    for name in (name for name in colours if name in present):
        ax.fill([], [], color=colours[name], label=style.literal(name))
    style.legend(ax, "leader")


def _leaders_at(seeds: Mapping[int, Mapping[int, str]], step: int) -> list[str]:
    """List the leader at this step of each seed whose checkpoints span it."""
    spanning = (own for own in seeds.values() if min(own) <= step <= max(own))
    return [own[max(saved for saved in own if saved <= step)] for own in spanning]


def _shade(leaders: list[str], colours: Mapping[str, str]) -> tuple[float, ...]:
    if not leaders:
        return 0, 0, 0, 0
    ((name, count),) = Counter(leaders).most_common(1)
    return to_rgba(colours[name], count / len(leaders))
