"""Draws a report's figures, or takes them from the cache."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import matplotlib

from interp.analysis import environment
from interp.analysis.provenance import NoDigest, value_digest
from interp.analysis.resources import resources
from interp.charts.export import picture_address

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing = Callable[[], "Figure"]
"""A function that draws one figure. It must carry all of its data, as a `partial`, a closure or a
result's `plot` does, since the cache's key is made from that."""


def picture(drawing: Drawing) -> tuple[str, float]:
    """Return the figure as a data URL, with its width in pixels."""
    with resources() as shared:
        cache = shared.cache
    key = _key(drawing) if cache else None
    if cache and key and (kept := cache.get(key)):
        return kept
    figure = drawing()
    drawn = picture_address(figure), figure.get_figwidth() * 96
    if cache and key:
        cache.put(key, drawn)
    return drawn


def _key(drawing: Drawing) -> str | None:
    """Return the figure's cache key, or None if the data that it draws has no digest."""
    # Reading the backend would choose one, and a figure that is saved doesn't use it.
    style = {name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"}
    with suppress(NoDigest):
        around = [repr(style), environment.program(), environment.machine()]
        return value_digest([drawing, around])
    return None
