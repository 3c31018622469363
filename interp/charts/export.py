"""Figures as files, and as addresses that a page can hold."""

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

_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def figure_format(path: Path) -> str:
    if (kind := path.suffix.lower().removeprefix(".")) not in _UNDATED:
        raise UsageError(f"Can't draw to {path.name}: end its name in .png, .svg or .pdf.")
    return kind


def rendered(figure: Figure, kind: str) -> bytes:
    from matplotlib import rc_context

    from interp.charts.style import SAVING

    buffer = io.BytesIO()
    with rc_context(SAVING):
        figure.savefig(buffer, format=kind, dpi=130, metadata=_UNDATED[kind])
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path, inputs: Iterable[Path] = ()) -> None:
    write_output(path, rendered(figure, figure_format(path)), inputs)


def address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture_address(figure: Figure) -> str:
    return address(rendered(figure, "svg"), "image/svg+xml")
