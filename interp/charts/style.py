"""One look for every figure."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

# Okabe and Ito's colours and Paul Tol's, both chosen for colour-blind readers.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9",
    "#332288", "#999933", "#882255", "#44AA99", "#000000", "#AA4499",
)  # fmt: skip
_TITLE_WIDTH, _NAME_WIDTH = 44, 28
GREY = "#8a8a8a"
DIVERGING = colormaps["RdBu"].with_extremes(bad=(0, 0, 0, 0))
SEQUENTIAL = colormaps["viridis"].with_extremes(bad=(0, 0, 0, 0))


def colour(name: str, index: int) -> str:
    """A head has its own colour in every figure. Anything else takes the next in turn."""
    if head := re.fullmatch(r"(\d+)\.(\d+)", name):
        layer, number = int(head[1]), int(head[2])
        index = 2 * layer + number % 2 + 6 * (number // 2) + layer // 3
    return PALETTE[index % len(PALETTE)]


def literal(text: object) -> str:
    """Text that matplotlib won't read as mathematics, or hide from a legend."""
    return re.sub(r"^_", " _", str(text).replace("$", r"\$"))


def tick(name: str) -> str:
    """A name cut short enough to leave its panel some room."""
    return literal(name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 1]}…")


def panels(
    count: int, columns: int = 3, height: float = 2.7, width: float = 3.7
) -> tuple[Figure, list[Axes]]:
    """A figure that belongs to no window, so that it needs no display and no closing."""
    across = 2 if count == 4 and columns == 3 else min(count, columns)
    down = math.ceil(count / across)
    figure = Figure(figsize=(max(width * across, 6.6), height * down), layout="constrained")
    axes = [figure.add_subplot(down, across, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8)
    return figure, axes


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(literal(x), fontsize=9)
    ax.set_ylabel(literal(y), fontsize=9)
    ax.set_title(literal(textwrap.fill(title, _TITLE_WIDTH)), fontsize=9, loc="left")


def step_axis(ax: Axes, first: float, last: float) -> None:
    """A square-root scale, which gives the quick early changes room without crushing the late."""
    if 0 <= first < last / 20 and last >= 200:
        ax.set_xscale("function", functions=(_signed_root, _signed_square))
        ticks = [float(f"{last * share:.1g}") for share in (0, 0.04, 0.2, 0.5)]
        ax.set_xticks([*ticks, last], [f"{tick:,.0f}" for tick in (*ticks, last)])
    if first < last:
        ax.set_xlim(first, last)


def signed_axis(ax: Axes, reach: float) -> None:
    """The same scale on both sides of a moment, which stands at 0."""
    ax.set_xscale("function", functions=(_signed_root, _signed_square))
    ticks = [float(f"{reach * share:.1g}") for share in (-0.7, -0.1, 0, 0.1, 0.7)]
    span = ax.get_xlim()
    ax.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    ax.set_xlim(span)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=0)


def mark(ax: Axes, moments: Mapping[str, float]) -> None:
    """A named vertical line at each moment."""
    for name, step in moments.items():
        ax.axvline(step, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        place: dict[str, Any] = {
            "xycoords": ("data", "axes fraction"),
            "textcoords": "offset points",
        }
        ax.annotate(
            literal(name),
            (step, 0.5),
            (-1, 0),
            rotation=90,
            ha="right",
            va="center",
            fontsize=6.5,
            color="#333333",
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            **place,
        )


def legend(ax: Axes, title: str | None = None) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            title=title,
            fontsize=7.5,
            title_fontsize=7.5,
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handlelength=1.4,
        )


def hatch(ax: Axes) -> None:
    """Behind a map, to show through its undefined cells."""
    ax.patch.set(hatch="////", edgecolor="#bbbbbb", linewidth=0)


def colour_bar(colours: ScalarMappable, beside: list[Axes], meaning: str) -> None:
    bar = beside[0].figure.colorbar(colours, ax=beside, pad=0.02)
    bar.set_label(literal(meaning), fontsize=8)
    bar.ax.tick_params(labelsize=7)


def undefined(ax: Axes) -> None:
    ax.text(0.5, 0.5, "undefined", transform=ax.transAxes, ha="center", color=GREY, style="italic")


def _signed_root(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.sign(x) * np.sqrt(np.abs(x)))


def _signed_square(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * np.abs(x))
