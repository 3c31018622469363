"""Saves figures as files, or encodes them as data URLs for an HTML page."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from interp.errors import UsageError
from interp.outputs import write_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METADATA_WITHOUT_DATE = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_ORIGIN_FIELD = {"png": "Description", "svg": "Description", "pdf": "Subject"}
"""The field of each format's metadata that says what made the figure."""


def origin_metadata(origin: Mapping[str, str] | None, kind: str) -> dict[str, str]:
    """Return the metadata that records, as JSON, what made a figure of this format."""
    return {_ORIGIN_FIELD[kind]: json.dumps(origin)} if origin and kind in _ORIGIN_FIELD else {}


def figure_format(path: Path) -> str:
    """Return the image format that a file's name asks for, or refuse an unknown one."""
    if (kind := path.suffix.lower().removeprefix(".")) not in _METADATA_WITHOUT_DATE:
        raise UsageError(f"Can't draw to {path.name}: end its name in .png, .svg or .pdf.")
    return kind


def rendered(figure: Figure, kind: str, origin: Mapping[str, str] | None = None) -> bytes:
    """Return a figure as the bytes of a file of this format. Equal figures give equal bytes."""
    from matplotlib import rc_context

    from interp.charts.style import SAVING

    buffer = io.BytesIO()
    metadata = {**_METADATA_WITHOUT_DATE[kind], **origin_metadata(origin, kind)}
    with rc_context(SAVING):
        figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)
    return buffer.getvalue()


def save_figure(
    figure: Figure, path: Path, inputs: Iterable[Path] = (), origin: Mapping[str, str] | None = None
) -> None:
    """Save a figure, unless that would overwrite one of the `inputs` or a run's file.

    `origin` says what made the figure, as `Result.origin` does, and goes into its metadata.
    """
    write_output(path, rendered(figure, figure_format(path), origin), inputs)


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
