"""Draws a circuit as a graph, with the embedding at the bottom and the logits at the top."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from interp.charts import routes, style

_MOST_PANELS = 12
_MOST_EDGES = 60
_NODE_WIDTH = 0.5
"""The width of a node and the space around it, in inches."""
_NODE_HEIGHT = 0.3
"""The height of a node and the space around it, in inches."""
_PAGE_WIDTH = 11.5
_INPUTS: dict[str, tuple[str, str, Any]] = {
    "q": ("query", "#D55E00", "--"),
    "k": ("key", "#009E73", ":"),
    "": ("value or stream", "#444444", "-"),
}
"""The legend's name, the colour and the dashes of an edge, by the input that it goes to."""


def circuit_figure(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the rows of `circuit`, with a panel for each step and each kind of pairs."""
    circuits: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        labels = list(row)[: list(row).index("sender")]
        title = ", ".join(
            f"{row[k]} pairs" if k == "pairs" else f"{k} {row[k]}"
            for k in labels
            if row[k] is not None
        )
        circuits.setdefault(title, []).append(row)
    chosen = list(circuits.items())[:: -(-len(circuits) // _MOST_PANELS)]
    drawn = [_levels(edges[:_MOST_EDGES]) for _, edges in chosen if edges[0]["sender"]]
    width = max([3.7, *(_NODE_WIDTH * (len(peers) + 1) for levels in drawn for peers in levels)])
    height = max([4.2, *(_NODE_HEIGHT * (len(levels) + 3) for levels in drawn)])
    figure, axes = style.panels(len(chosen), int(_PAGE_WIDTH // width) or 1, height, width)
    for ax, (title, edges) in zip(axes, chosen, strict=True):
        ax.axis("off")
        if edges[0]["sender"] is None:
            style.undefined(ax)
        else:
            title += f"\n{len(edges)} edges keep {edges[0]['faithfulness']:.0%}"
            if len(edges) > _MOST_EDGES:
                title += f"; the top {_MOST_EDGES} are drawn"
            _draw(ax, edges[:_MOST_EDGES], width, height)
        ax.set_title(style.literal(title), fontsize=style.LARGE)
    keys = [
        Line2D([], [], color=c, linestyle=dash, label=name) for name, c, dash in _INPUTS.values()
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=3, fontsize=style.SMALL, frameon=False
    )
    return figure


def _levels(edges: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    ends = (routes.ends_of(edge["sender"], edge["receiver"]) for edge in edges)
    return routes.levels_of({name for both in ends for name in both})


def _draw(ax: Axes, edges: Sequence[Mapping[str, Any]], width: float, height: float) -> None:
    """Draw one circuit in a panel that is `width` by `height` inches."""
    places = routes.places_of(levels := _levels(edges))
    ends = [routes.ends_of(edge["sender"], edge["receiver"]) for edge in edges]
    half_width, half_height = 0.25 / width, 0.16 * len(levels) / height
    found = routes.bends(places, ends, 1.25 * half_width)
    for edge, (sender, target), bend in zip(edges, ends, found, strict=True):
        x, y = routes.curve(places[sender], places[target], bend)
        is_outside = (abs(x - x[-1]) > half_width) | (y[-1] - y > half_height)
        effect = edge.get("attribution", 0) if edge["effect"] is None else edge["effect"]
        part = edge["receiver"].removeprefix(target).strip(".v")
        arrow = FancyArrowPatch(
            path=Path(np.column_stack([x, y])[is_outside]), arrowstyle="-|>", mutation_scale=9,
            color=_INPUTS[part][1], linestyle=_INPUTS[part][2], alpha=0.3 if effect < 0 else 1,
            linewidth=0.6 + 2.5 * min(abs(effect), 1),
        )  # fmt: skip
        ax.add_patch(arrow)
    for name, place in places.items():
        edge_colour = style.colour(name, 0) if "." in name else style.GREY
        box = {
            "boxstyle": "round",
            "facecolor": "white",
            "edgecolor": edge_colour,
            "linewidth": 1.8,
        }
        ax.text(*place, name, ha="center", va="center", fontsize=style.LARGE, bbox=box)
    ax.set(xlim=(0, 1), ylim=(-0.4, len(levels) - 0.6))
