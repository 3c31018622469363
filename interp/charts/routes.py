"""Lays out a circuit's graph: where its nodes stand, and how its edges bend around them.

The static figures and the report's explorer both use this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np

NodePosition = tuple[float, int]
"""A node's place: a share of the figure's width, and a level counted up from the embedding."""

_BENDS = np.array(sorted(np.arange(-100, 101) / 100, key=abs))
_APART = 0.06
"""The least difference between the bends of two edges that join the same nodes."""
_HALF_HEIGHT = 0.25
"""Half of a node's height, measured in levels."""


def ends_of(sender: str, receiver: str) -> tuple[str, str]:
    """Return the two nodes that an edge joins. A head's query, key and value are all one node."""
    return sender, receiver[:-2] if receiver[-2] == "." else receiver


def levels_of(names: Iterable[str]) -> list[list[str]]:
    """Group nodes into levels from the embedding up, with a layer's heads in numerical order."""
    ordered = sorted(names, key=lambda name: (_depth(name), len(name), name))
    return [list(peers) for _, peers in groupby(ordered, _depth)]


def _depth(name: str) -> float:
    if name.startswith("mlp"):
        return int(name[3:]) + 0.5
    return {"embed": -1, "logits": float("inf")}.get(name) or int(name.partition(".")[0])


def places_of(levels: Sequence[Sequence[str]]) -> dict[str, NodePosition]:
    """Space each level's nodes evenly across the width."""
    return {
        name: ((index + 1) / (len(peers) + 1), level)
        for level, peers in enumerate(levels)
        for index, name in enumerate(peers)
    }


def curve(
    start: NodePosition, end: NodePosition, bend: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a quadratic Bézier curve whose control point is `bend` beside the middle."""
    t = np.linspace(0, 1, 20 * (end[1] - start[1]) + 1)
    x = start[0] + t * (end[0] - start[0]) + np.multiply.outer(bend, 2 * t * (1 - t))
    return x, start[1] + t * (end[1] - start[1])


def bends(
    places: Mapping[str, NodePosition], edges: Iterable[tuple[str, str]], clearance: float
) -> list[float]:
    """Find for each edge the least bend that keeps it `clearance` away from other nodes' centres.

    An edge that passed behind a node would seem to belong to that node.
    """
    taken: dict[tuple[str, str], list[float]] = defaultdict(list)
    chosen = []
    for ends in edges:
        x, y = curve(places[ends[0]], places[ends[1]], _BENDS)
        room = np.where((x.min(1) > 0.01) & (x.max(1) < 0.99), clearance, -1.0)
        for name, (across, level) in places.items():
            if name not in ends and (beside := abs(y - level) <= _HALF_HEIGHT).any():
                room = np.minimum(room, abs(x[:, beside] - across).min(1))
        for bend in taken[ends]:
            room[abs(_BENDS - bend) < _APART] = -1
        chosen.append(float(_BENDS[room.argmax()]))
        taken[ends].append(chosen[-1])
    return chosen
