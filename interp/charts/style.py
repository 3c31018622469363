"""The colours, type sizes and axis helpers that give every figure one look."""

from __future__ import annotations

import io
import math
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from interp.charts.colours import GREY as GREY, PALETTE as PALETTE, colour as colour, window_tints
from interp.charts.export import origin_metadata
from interp.charts.views import Span
from interp.errors import UsageError
from interp.text.terminal import printable

_TITLE_WIDTH = 44
_NAME_WIDTH = 28
_LETTER = 0.075
"""The approximate width of a letter of small type, in inches."""
_WINDOW_OPACITY = 0.35
DIVERGING = colormaps["RdBu"].with_extremes(bad=(0, 0, 0, 0))
SEQUENTIAL = colormaps["viridis"].with_extremes(bad=(0, 0, 0, 0))


SAVING: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "interp",
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
}
"""Matplotlib settings under which saved text stays text, so that it can be edited for a paper."""
LARGE = 9
"""The type size of titles and axis labels."""
SMALL = 8
"""The type size of everything else."""

_given_axes: ContextVar[list[Axes] | None] = ContextVar("given_axes", default=None)


class Chart(Figure):
    """A figure that shows itself in a notebook without pyplot, and saves as our commands do."""

    origin: Mapping[str, str] | None = None
    """What made the figure. It goes into the metadata of any PNG, SVG or PDF file that is saved."""

    def savefig(self, fname: Any, **named: Any) -> None:
        suffix = os.path.splitext(fname)[1][1:] if isinstance(fname, str | os.PathLike) else ""
        kind = (named.get("format") or suffix or rcParams["savefig.format"]).lower()
        if metadata := origin_metadata(self.origin, kind):
            named["metadata"] = metadata | (named.get("metadata") or {})
        with rc_context(SAVING):
            super().savefig(fname, **named)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


@contextmanager
def drawing_into(axes: Any) -> Iterator[None]:
    """Make `panels` return the user's own axes within this block, unless `axes` is None."""
    given = None if axes is None else list(np.ravel(np.array(axes, dtype=object)))
    if given is not None and not all(isinstance(one, Axes) for one in given):
        raise UsageError(f"`ax` takes Matplotlib axes, not {axes!r:.60}.")
    token = _given_axes.set(given)
    try:
        yield
    finally:
        _given_axes.reset(token)


def literal(text: object) -> str:
    """Escape text so that Matplotlib neither reads it as maths nor hides it from a legend."""
    return re.sub(r"^_", " _", printable(str(text)).replace("$", r"\$"))


def tick(name: str) -> str:
    """Escape a tick label, and shorten it if it would crowd its panel."""
    return literal(name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 1]}…")


def name_places(ax: Axes, names: Sequence[str]) -> None:
    """Label the x positions 0, 1, 2, ... with `names`, rotated if they don't fit side by side."""
    upright = sum(map(len, names)) > _NAME_WIDTH
    ax.set_xticks(range(len(names)), map(tick, names), rotation=90 * upright)


def make_room(figure: Figure) -> None:
    """Make a figure taller to fit its rotated tick labels, unless its axes are the user's own."""
    if _given_axes.get() is None:
        longest: dict[float, int] = {}
        for ax in figure.axes:
            row = ax.get_position().y0
            upright = [len(name.get_text()) for name in ax.get_xticklabels() if name.get_rotation()]
            longest[row] = max([longest.get(row, 0), *upright])
        figure.set_figheight(figure.get_figheight() + _LETTER * sum(longest.values()))


def panels(
    count: int, columns: int = 3, height: float = 2.7, width: float = 3.7
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` panels, or take the axes that `drawing_into` was given.

    The figure belongs to no window, so it needs no display and no closing. Sizes are of one panel,
    in inches.
    """
    if (axes := _given_axes.get()) is None:
        across = 2 if count == 4 and columns == 3 else min(count, columns)
        down = math.ceil(count / across)
        figure: Any = Chart(figsize=(max(width * across, 6.6), height * down), layout="constrained")
        axes = [figure.add_subplot(down, across, index + 1) for index in range(count)]
    elif len(axes) == count:
        figure = axes[0].get_figure(root=True)
    else:
        raise UsageError(
            f"This figure has {count} panels, and `ax` has {len(axes)} axes. Give as many, as in "
            f"ax=plt.subplots(1, {count})[1]."
        )
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=SMALL)
    return figure, axes


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    """Set a panel's axis labels and its title."""
    ax.set_xlabel(literal(x), fontsize=LARGE)
    ax.set_ylabel(literal(y), fontsize=LARGE)
    ax.set_title(literal(textwrap.fill(title, _TITLE_WIDTH)), fontsize=LARGE, loc="left")


def step_axis(ax: Axes, first: float, last: float) -> None:
    """Set up an axis of training steps.

    A long run gets a square-root scale, which gives the quick early changes room without crushing
    the late ones.
    """
    if 0 <= first < last / 20 and last >= 200:
        ax.set_xscale("function", functions=(_signed_root, _signed_square))
        ticks = [float(f"{last * share:.1g}") for share in (0, 0.04, 0.2, 0.5)]
        ax.set_xticks([*ticks, last], [f"{tick:,.0f}" for tick in (*ticks, last)])
        _say_the_scale(ax)
    if first < last:
        ax.set_xlim(first, last)


def _say_the_scale(ax: Axes) -> None:
    ax.set_xlabel(f"{ax.get_xlabel()} (square-root scale)")


def signed_axis(ax: Axes, reach: float) -> None:
    """Set up an axis of steps before and after an event at 0, with a square-root scale each way."""
    ax.set_xscale("function", functions=(_signed_root, _signed_square))
    ticks = [float(f"{reach * share:.1g}") for share in (-0.7, -0.1, 0, 0.1, 0.7)]
    span = ax.get_xlim()
    ax.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    ax.set_xlim(span)
    _say_the_scale(ax)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=0)


def shade(ax: Axes, spans: Sequence[Span]) -> None:
    """Shade stretches of steps, and name them in the legend."""
    tints = window_tints(spans)
    for span in spans:
        tint = tints[span.name]
        ax.axvspan(span.start, span.end, color=tint, alpha=_WINDOW_OPACITY, linewidth=0, zorder=0)
    for name, tint in tints.items():
        entry = literal(textwrap.shorten(name, 3 * _NAME_WIDTH, placeholder="…"))
        ax.fill([], [], color=tint, alpha=_WINDOW_OPACITY, label=textwrap.fill(entry, _NAME_WIDTH))


def mark(ax: Axes, moments: Mapping[str, float]) -> None:
    """Draw a labelled vertical line at each named step. Labels that would overlap are stacked."""
    low, high = ax.get_xlim()
    ends: list[float] = []
    for name, step in sorted(moments.items(), key=lambda moment: moment[1]):
        if not low <= step <= high:
            continue
        ax.axvline(step, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        middle = (ax.transScale + ax.transLimits).transform((step, ax.get_ylim()[1]))[0]
        reach = (
            len(name)
            * _LETTER
            / (2 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi)
        )
        row = next((row for row, end in enumerate(ends) if end < middle - reach), len(ends))
        ends[row : row + 1] = [middle + reach]
        place: dict[str, Any] = {
            "xycoords": ("data", "axes fraction"),
            "textcoords": "offset points",
        }
        look: dict[str, Any] = {
            "ha": "center",
            "va": "bottom",
            "fontsize": SMALL,
            "color": "#555555",
        }
        ax.annotate(literal(name), (step, 1), (0, 1 + (SMALL + 1) * row), **place, **look)
    if ends:
        ax.set_title(
            ax.get_title("left"), fontsize=LARGE, loc="left", pad=5 + (SMALL + 1) * len(ends)
        )


def legend(ax: Axes, title: str | None = None) -> None:
    """Add a legend to the right of a panel, if anything in it has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            title=title,
            fontsize=SMALL,
            title_fontsize=SMALL,
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handlelength=1.4,
        )


def hatch(ax: Axes) -> None:
    """Hatch a panel's background, which then shows through a heat map's undefined cells."""
    ax.patch.set(hatch="////", edgecolor="#bbbbbb", linewidth=0)


def colour_bar(colours: ScalarMappable, beside: list[Axes], meaning: str) -> None:
    """Add a colour bar beside these panels, labelled with what the colours mean."""
    bar = beside[0].figure.colorbar(colours, ax=beside, pad=0.02)
    bar.set_label(literal(meaning), fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)


def write_in_cells(image: AxesImage, texts: Mapping[tuple[int, int], str]) -> None:
    """Write on a heat map's cells, by column and row, in whichever of black and white shows."""
    colours = image.to_rgba(np.asarray(image.get_array()))
    for (x, y), text in texts.items():
        is_light = colours[y, x, :3] @ (0.3, 0.59, 0.11) > 0.5
        ink = "black" if is_light else "white"
        image.axes.text(x, y, text, ha="center", va="center", fontsize=SMALL, color=ink)


def undefined(ax: Axes) -> None:
    """Write `undefined` across a panel."""
    ax.text(0.5, 0.5, "undefined", transform=ax.transAxes, ha="center", color=GREY, style="italic")


def _signed_root(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.sign(x) * np.sqrt(np.abs(x)))


def _signed_square(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * np.abs(x))
