"""A circuit as a graph, with the embedding at the bottom and the logits at the top."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from interp.charts import style

_MOST_PANELS, _MOST_EDGES = 12, 60
_NODE_WIDTH, _NODE_HEIGHT, _PAGE_WIDTH = 0.5, 0.3, 11.5
"""In inches, with the room around a node."""
_INPUTS: dict[str, tuple[str, str, Any]] = {
    "q": ("query", "#D55E00", "--"),
    "k": ("key", "#009E73", ":"),
    "": ("value or stream", "#444444", "-"),
}


def circuit_figure(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """One panel for each value of the columns that stand before `sender`."""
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
            _draw(ax, edges[:_MOST_EDGES])
        ax.set_title(style.literal(title), fontsize=style.LARGE)
    keys = [
        Line2D([], [], color=c, linestyle=dash, label=name) for name, c, dash in _INPUTS.values()
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=3, fontsize=style.SMALL, frameon=False
    )
    return figure


def _node(receiver: str) -> tuple[str, str]:
    return (receiver[:-2], receiver[-1].strip("v")) if receiver[-2] == "." else (receiver, "")


def _depth(name: str) -> float:
    if name.startswith("mlp"):
        return int(name[3:]) + 0.5
    return {"embed": -1, "logits": float("inf")}.get(name) or int(name.partition(".")[0])


def _levels(edges: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    return levels_of({name for x in edges for name in (x["sender"], _node(x["receiver"])[0])})


def levels_of(names: Iterable[str]) -> list[list[str]]:
    """The nodes from the embedding up, with a layer's heads in the order of their numbers."""
    ordered = sorted(names, key=lambda name: (_depth(name), len(name), name))
    return [list(peers) for _, peers in groupby(ordered, _depth)]


def _draw(ax: Axes, edges: Sequence[Mapping[str, Any]]) -> None:
    places: dict[str, tuple[float, int]] = {}
    for level, peers in enumerate(_levels(edges)):
        shift = 0.12 * (-1) ** (level // 2) * peers[0].startswith("mlp")
        places |= {
            name: ((i + 1) / (len(peers) + 1) + shift, level) for i, name in enumerate(peers)
        }
    for edge in edges:
        target, part = _node(edge["receiver"])
        start, end = places[edge["sender"]], places[target]
        bend = {"q": 0.2, "k": -0.2, "": 0.0}[part]
        if end[1] - start[1] > 1:
            # It passes a level, so it must go round the nodes there.
            bend += 0.3 if end[0] >= start[0] else -0.3
        size = abs(edge["attribution"] if edge["effect"] is None else edge["effect"])
        arrow = {"arrowstyle": "-|>", "color": _INPUTS[part][1], "linestyle": _INPUTS[part][2]}
        look = {"linewidth": 0.6 + 2.5 * min(size, 1), "connectionstyle": f"arc3,rad={bend}"}
        ax.annotate("", end, start, arrowprops=arrow | look | {"shrinkA": 10, "shrinkB": 12})
    for name, (x, y) in places.items():
        edge_colour = style.colour(name, 0) if "." in name else style.GREY
        box = {
            "boxstyle": "round",
            "facecolor": "white",
            "edgecolor": edge_colour,
            "linewidth": 1.8,
        }
        ax.text(x, y, name, ha="center", va="center", fontsize=style.LARGE, bbox=box)
    ax.set(xlim=(0, 1), ylim=(-0.4, level + 0.4))
