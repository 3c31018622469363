"""Draws a report's figures, sharing them among the workers, or takes them from the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from interp.analysis import environment
from interp.analysis.provenance import NoDigest, value_digest
from interp.analysis.resources import resources
from interp.charts.export import picture_address
from interp.errors import NotApplicable
from interp.parallel import Job

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing = Callable[[], "Figure"]
"""A function that draws one figure. It must carry all of its data, as a `partial`, a closure or a
result's `plot` does, since the cache's key is made from that, and a worker is sent nothing else."""


class Picture(NamedTuple):
    """A figure that is ready for a page."""

    address: str
    """The figure as an SVG data URL."""
    width: float
    """The figure's width in pixels."""


def pictures(drawings: Sequence[Drawing]) -> list[Picture | None]:
    """Draw each figure. One that turns out to have nothing to show gives None."""
    style = _style()
    with resources() as shared:
        cache = shared.cache
        # A cluster's workers may have other fonts, and a local worker imports the code anew.
        may_leave = not shared.workers.cluster and environment.is_as_imported()
        remote = partial(_draw_in_style, style) if may_leave else None
        keys = [_key(drawing, style) if cache else None for drawing in drawings]
        kept = [cache.get(key) if cache and key else None for key in keys]
        jobs = [
            Job(partial(Picture, *found))
            if found
            else Job(partial(_draw, one), remote, arguments=partial(tuple, [one]))
            for one, found in zip(drawings, kept, strict=True)
        ]
        drawn = list(shared.workers.map(jobs, len(jobs)))
        for key, found, picture in zip(keys, kept, drawn, strict=True):
            if cache and key and picture and not found:
                cache.put(key, tuple(picture))
    return drawn


def _style() -> dict[str, Any]:
    """Return Matplotlib's settings, which a caller may have changed."""
    from matplotlib import rcParams

    # Reading the backend would choose one, and a figure that is saved doesn't use it.
    return {name: rcParams[name] for name in rcParams if name != "backend"}


def _draw(drawing: Drawing) -> Picture | None:
    try:
        figure = drawing()
    except NotApplicable:
        return None
    return Picture(picture_address(figure), figure.get_figwidth() * 96)


def _draw_in_style(style: dict[Any, Any], drawing: Drawing) -> Picture | None:
    from matplotlib import rc_context

    with rc_context(style):
        return _draw(drawing)


def _key(drawing: Drawing, style: dict[str, Any]) -> str | None:
    """Return the figure's cache key, or None if the data that it draws has no digest."""
    with suppress(NoDigest):
        around = [repr(style), environment.program(), environment.machine()]
        return value_digest([drawing, around])
    return None
