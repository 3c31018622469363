"""Draws one column of a study's summary as a heat map over two of the study's keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from interp.charts import style
from interp.charts.phases import add_legend, leader_colours
from interp.statistics.leader_names import LEADS

_MOST_PANELS = 24
_MOST_LABELLED = 144
Placed = Mapping[tuple[int, int], Mapping[str, Any]]
"""The rows of one panel, by their column and line in it."""


def grid_map(
    rows: Sequence[Mapping[str, Any]], keys: Sequence[str], across: str, down: str, measure: str
) -> Figure:
    """Draw `measure` as a heat map over the keys `across` and `down`.

    Each combination of the other `keys` gets a panel, and all panels share one colour scale. A
    panel's sides have only its own values, since each arm may have its own grid. A cell with no
    value is hatched.
    """
    others = [key for key in keys if key not in (across, down)]
    panels: dict[tuple[Any, ...], list[Mapping[str, Any]]] = {}
    for row in rows:
        panels.setdefault(tuple(row[key] for key in others), []).append(row)
    # The algorithms come first, in the task's order, so that each has the colour of its line.
    algorithms = [key.removesuffix(LEADS) for key in rows[0] if key.endswith(LEADS)]
    colours = leader_colours([*algorithms, *(row["leader"] for row in rows if row.get("leader"))])
    columns = min(len(_values(rows, others[-1])), 4) if len(others) > 1 else 3
    figure, axes = style.panels(min(len(panels), _MOST_PANELS), columns)
    if len(panels) > _MOST_PANELS:
        figure.suptitle(f"The first {_MOST_PANELS} of {len(panels)} panels", fontsize=style.LARGE)
    for ax, (values, own) in zip(axes, panels.items(), strict=False):
        xs = _values(own, across)
        ys = _values(own, down)
        placed = {(xs.index(row[across]), ys.index(row[down])): row for row in own}
        style.hatch(ax)
        if measure == "leader":
            _draw_leaders(ax, placed, (len(ys), len(xs)), colours)
        else:
            image = _draw_numbers(ax, placed, (len(ys), len(xs)), measure, rows)
        style.name_places(ax, [_name(x) for x in xs])
        ax.set_yticks(range(len(ys)), [style.tick(_name(y)) for y in ys])
        labels = zip(others, values, strict=True)
        title = ", ".join(f"{key} {value}" for key, value in labels if value is not None)
        style.label(ax, across, down, title)
    style.make_room(figure)
    if measure == "leader":
        add_legend(axes[-1], colours, set(colours) & {row["leader"] for row in rows})
    elif f"{measure}_rate" in rows[0]:
        style.colour_bar(image, axes, f"share of seeds: {measure}")
    else:
        style.colour_bar(image, axes, measure.replace("_", " "))
    return figure


def _draw_numbers(
    ax: Axes,
    placed: Placed,
    shape: tuple[int, int],
    measure: str,
    rows: Sequence[Mapping[str, Any]],
) -> AxesImage:
    """Shade one panel's cells by a number or a rate, on the scale of all the `rows`."""
    is_count = f"{measure}_rate" in rows[0]
    shaded = f"{measure}_rate" if is_count else measure
    known = [row[shaded] for row in rows if row[shaded] is not None] or [0]
    low, high = (0, 1) if is_count else (min(known), max(known))
    cells = np.full(shape, np.nan)
    texts = {}
    for (x, y), row in placed.items():
        if row[shaded] is None:
            continue
        cells[y, x] = row[shaded]
        texts[x, y] = f"{row[measure]}/{row[f'{measure}_of']}" if is_count else _short(cells[y, x])
    image = ax.imshow(cells, style.SEQUENTIAL, vmin=low, vmax=high, aspect="auto")
    style.write_in_cells(image, texts if cells.size <= _MOST_LABELLED else {})
    return image


def _draw_leaders(
    ax: Axes, placed: Placed, shape: tuple[int, int], colours: dict[str, str]
) -> None:
    """Colour one panel's cells by their commonest leader, and write how many seeds have it."""
    cells = np.zeros((*shape, 4))
    for (x, y), row in placed.items():
        if row["leader"]:
            cells[y, x] = to_rgba(colours[row["leader"]])
            if shape[0] * shape[1] <= _MOST_LABELLED:
                text = f"{row['leader_seeds']}/{row['seeds']}"
                ax.text(x, y, text, ha="center", va="center", fontsize=style.SMALL)
    ax.imshow(cells, aspect="auto")


def _values(rows: Sequence[Mapping[str, Any]], key: str) -> list[Any]:
    """List a key's distinct values: numbers in rising order, and anything else in the study's
    order.
    """
    values = list(dict.fromkeys(row[key] for row in rows))
    given = [value for value in values if value is not None]
    if not all(isinstance(value, int | float) for value in given):
        return values
    return [None] * (None in values) + sorted(given)


def _name(value: Any) -> str:
    """Name a key's value on an axis. It is None in an arm that doesn't set the key."""
    return "not set" if value is None else str(value)


def _short(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.2g}"
