"""Draws a report's figures, sharing them among the workers, or takes them from the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from interp.analysis import environment
from interp.analysis.provenance import NoDigest, value_digest
from interp.analysis.resources import Resources, resources
from interp.charts.export import picture_address
from interp.errors import NotApplicable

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
    drawn = []
    with resources() as shared:
        # A cluster's workers may have other fonts, and a local worker imports the code anew.
        may_leave = not shared.workers.cluster and environment.is_as_imported()
        jobs = (_PictureJob(drawing, style, shared, may_leave) for drawing in drawings)
        for job, picture in shared.workers.map(jobs, len(drawings)):
            if shared.cache and job.key and picture and not job.cached:
                shared.cache.put(job.key, tuple(picture))
            drawn.append(picture)
    return drawn


class _PictureJob:
    """One figure, as a `parallel.Job`. It is looked up in the cache when the job is made."""

    def __init__(
        self, drawing: Drawing, style: dict[str, Any], shared: Resources, may_leave: bool
    ) -> None:
        self._drawing = drawing
        self._style = style
        self.key = _key(drawing, style) if shared.cache else None
        self.cached = shared.cache.get(self.key) if shared.cache and self.key else None
        self.may_leave = may_leave and not self.cached

    def run(self) -> Picture | None:
        return Picture(*self.cached) if self.cached else _draw(self._drawing)

    def pack(self) -> tuple[Callable[[bytes], Picture | None], bytes]:
        return _draw_in_worker, cloudpickle.dumps((self._drawing, self._style))

    def receive(self, returned: Picture | None) -> Picture | None:
        return returned

    def recover(self, error: Exception) -> Picture | None:
        return self.run()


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


def _draw_in_worker(content: bytes) -> Picture | None:
    from matplotlib import rc_context

    drawing, style = cloudpickle.loads(content)
    with rc_context(style):
        return _draw(drawing)


def _key(drawing: Drawing, style: dict[str, Any]) -> str | None:
    """Return the figure's cache key, or None if the data that it draws has no digest."""
    with suppress(NoDigest):
        around = [repr(style), environment.program(), environment.machine()]
        return value_digest([drawing, around])
    return None
