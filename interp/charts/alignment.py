"""Draws the result of `align`, as a matrix over runs or as bars beside their null."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.charts import style
from interp.charts.draw import draw
from interp.charts.views import View
from interp.errors import NotApplicable

_MOST_TICKS = 24
_MOST_LABELLED = 30
"""A matrix with at most this many rows and columns has its figures written in its cells."""
_CELL = 0.33
"""The width of a cell in which a figure fits, in inches."""
_SHARE = View("share", "share of runs", x="", interval=("low", "high"), limits=(0, 1))
_BARS = {
    "consensus": replace(
        _SHARE, series=("sender", "receiver"), panels=("pairs",), reference="random"
    ),
    "irreps": replace(_SHARE, series=("irrep",), reference="chance"),
    "cells": View("between", "likeness between cells", ("a", "b"), x="", reference="within"),
}


def alignment_figure(view: str, rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the rows of one of `align`'s views."""
    if not rows:
        raise NotApplicable("This result has nothing to draw.")
    table = pd.DataFrame(rows)
    if view in _BARS:
        return draw(table, [_BARS[view]], columns=1 if view == "consensus" else 3)
    side = _side(table, view)
    if view == "transfer":
        kinds = list(table.groupby("pairs", sort=False))
        figure, axes = style.panels(len(kinds), 2, max(4.4, side - 1), max(5.4, side))
        for ax, (kind, own) in zip(axes, kinds, strict=True):
            _matrix(ax, _short(own), "a", "b", "faithfulness", (0, 1))
            style.label(ax, "in the model of", "the circuit of", f"{kind} pairs")
        return figure
    figure, (ax,) = style.panels(1, height=max(5.4, side - 1), width=side)
    if view == "layers":
        _matrix(ax, table, "layer_a", "layer_b", "cka", (0, 1))
        style.label(ax, "layer of another run", "layer of one run", "the mean over pairs of runs")
        return figure
    table = _short(table)
    if view == "kinds":
        _matrix(ax, table, "a", "b", "likeness", (0, 1))
        for edge in table.drop_duplicates("a").groupby("kind").size().cumsum()[:-1] - 0.5:
            for line in (ax.axhline, ax.axvline):
                line(edge, color="white", linewidth=1)
        null = table["null"].astype(float).max()
        title = "runs by likeness" if np.isnan(null) else f"runs by kind; the null is {null:.2f}"
        style.label(ax, "", "", title)
        return figure
    table = table.assign(
        down=table["a"] + "  " + table["head_a"], across=table["b"] + "  " + table["head_b"]
    )
    grid = _matrix(ax, table, "down", "across", "similarity", (-1, 1))
    null = table["null"].astype(float).max()
    if len(grid) <= 2 * _MOST_TICKS:
        matched = table[table["partners"] if np.isnan(null) else table["matched"].eq(True)]
        at = (
            grid.columns.get_indexer(pd.Index(matched["across"])),
            grid.index.get_indexer(pd.Index(matched["down"])),
        )
        ax.plot(*at, "o", color="white", markeredgecolor="black", markersize=3)
    dots = "partners" if np.isnan(null) else f"matches above the null of {null:.2f}"
    style.label(ax, "", "", f"dots: {dots}")
    return figure


def _side(table: pd.DataFrame, view: str) -> float:
    """Return the width of a panel, in inches, at which a map over runs has room for its figures."""
    count = table["b"].nunique() if view in ("kinds", "transfer") else 0
    return 2.2 + _CELL * (count if count <= _MOST_LABELLED else 0)


def _short(table: pd.DataFrame) -> pd.DataFrame:
    """Shorten the runs' names, by dropping the study and settings with which all of them begin."""
    shared = os.path.commonprefix(list(table["b"]) + [a for a in table["a"] if "=" in a])
    cut = shared[: max(shared.rfind("/"), shared.rfind(",")) + 1]
    return table.assign(a=table["a"].str.removeprefix(cut), b=table["b"].str.removeprefix(cut))


def _matrix(
    ax: Axes, table: pd.DataFrame, down: str, across: str, value: str, limits: tuple[int, int]
) -> pd.DataFrame:
    """Draw the mean of `value` as a heat map over the columns `down` and `across`. Return its
    cells.
    """
    grid = table[value].astype(float).groupby([table[down], table[across]]).mean().unstack()
    grid = grid.reindex(index=table[down].unique(), columns=table[across].unique())
    if set(grid.columns) <= set(grid.index):
        grid = grid.reindex([*grid.columns, *grid.index.difference(grid.columns)])
    colours = style.DIVERGING if limits[0] < 0 else style.SEQUENTIAL
    cells = np.ma.masked_invalid(grid.to_numpy())
    image = ax.imshow(
        cells, colours, vmin=limits[0], vmax=limits[1], aspect="auto", interpolation="nearest"
    )
    # Dots mark the matches in a map of heads, and would hide any figures.
    if max(grid.shape) <= _MOST_LABELLED and value != "similarity":
        defined = np.argwhere(np.isfinite(grid.to_numpy()))
        style.write_in_cells(image, {(x, y): f"{cells[y, x]:z.2f}" for y, x in defined})
    for axis, names in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        every = (len(names) - 1) // _MOST_TICKS + 1
        axis.set_ticks(range(0, len(names), every), [style.tick(name) for name in names[::every]])
    ax.tick_params(axis="x", rotation=90)
    style.colour_bar(image, [ax], value)
    return grid
