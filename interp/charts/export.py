"""Saves figures as files, or encodes them as data URLs for an HTML page."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from interp.errors import UsageError
from interp.outputs import write_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METADATA_WITHOUT_DATE = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def figure_format(path: Path) -> str:
    """Return the image format that a file's name asks for, or refuse an unknown one."""
    if (kind := path.suffix.lower().removeprefix(".")) not in _METADATA_WITHOUT_DATE:
        raise UsageError(f"Can't draw to {path.name}: end its name in .png, .svg or .pdf.")
    return kind


def rendered(figure: Figure, kind: str) -> bytes:
    """Return a figure as the bytes of a file of this format. Equal figures give equal bytes."""
    from matplotlib import rc_context

    from interp.charts.style import SAVING

    buffer = io.BytesIO()
    with rc_context(SAVING):
        figure.savefig(buffer, format=kind, dpi=130, metadata=_METADATA_WITHOUT_DATE[kind])
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path, inputs: Iterable[Path] = ()) -> None:
    """Save a figure, unless that would overwrite one of the `inputs` or a run's file."""
    write_output(path, rendered(figure, figure_format(path)), inputs)


def address(content: bytes, media_type: str) -> str:
    """Encode bytes as a data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture_address(figure: Figure) -> str:
    """Encode a figure as an SVG data URL. The figure's layout is fixed from then on."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    from interp.charts.style import SAVING

    # To lay a figure out, `savefig` draws it one more time, which takes a fifth longer.
    if engine := figure.get_layout_engine():
        FigureCanvasSVG(figure)
        figure.set_dpi(72)
        with rc_context(SAVING):
            engine.execute(figure)
        figure.set_layout_engine(None)
    return address(rendered(figure, "svg"), "image/svg+xml")
