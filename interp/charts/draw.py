"""Draws any result's table as a figure, as its views describe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from interp.charts import style
from interp.charts.views import Span, View
from interp.errors import NotApplicable
from interp.text.cells import title_of

_MOST_PANELS = 18
_MOST_LINES = 10
_MOST_BARS = 32
_MOST_NAMED_ROWS = 16
_BETWEEN_HEADS = ["layer", "head", "sender"]
_EDGES = ("sender", "receiver")
_MOST_IN_A_MAP: dict[tuple[str, ...], int] = {
    ("layer", "head"): _MOST_BARS,
    _EDGES: _MOST_NAMED_ROWS,
}
"""For these kinds of series, a heat map with more rows than this shows only the largest."""


def draw(
    table: pd.DataFrame,
    views: Sequence[View],
    keys: Sequence[str] = (),
    moments: Mapping[str, float] | None = None,
    columns: int = 3,
    spans: Sequence[Span] = (),
) -> Figure:
    """Draw a figure with a panel for each view, each value of its `panels`, and each study cell.

    `keys` are the columns that name a study's cells. `moments` are named steps to mark with
    vertical lines. `columns` is the number of panels side by side. `spans` are shaded.
    """
    plans = [plan for view in views for plan in _panels_of(table, view, keys)]
    if not plans:
        raise NotApplicable("This result has nothing to draw.")
    figure, axes = style.panels(min(len(plans), _MOST_PANELS), columns)
    if len(plans) > _MOST_PANELS:
        figure.suptitle(f"The first {_MOST_PANELS} of {len(plans)} panels", fontsize=style.LARGE)
    legend_titles = []
    maps: list[tuple[View, Axes, QuadMesh]] = []
    for ax, (view, title, rows) in zip(axes, plans, strict=False):
        varies = view.x in rows and rows[view.x].nunique() > 1
        same_view = pd.concat([own for other, _, own in plans if other is view])
        if varies and (view.style == "map" or view.x == "position"):
            among = rows if view.series == _EDGES else same_view
            if (total := len(_names(among))) > _MOST_IN_A_MAP.get(view.series, total):
                rows = rows[rows["_series"].isin(_strongest(view, among, _MOST_NAMED_ROWS))]
                title += f"{', ' if title else ''}the largest {_MOST_NAMED_ROWS} of {total}"
            maps.append((view, ax, _map(ax, view, rows, rows[view.x], rows["_series"], title)))
        elif varies:
            same_series = pd.concat([own for other, _, own in plans if other.series == view.series])
            _lines(ax, view, rows, title, _colours(view, same_view, _names(same_series)))
        elif view.series == ("layer", "head") and rows["_series"].nunique() > _MOST_BARS:
            maps.append((view, ax, _map(ax, view, rows, rows["head"], rows["layer"], title)))
        else:
            _bars(ax, view, rows, title)
        if varies and view.log_x:
            ax.set_xscale("log")
        if varies and view.x == "since_onset":
            style.signed_axis(ax, rows[view.x].abs().max())
        if varies and view.x == "step":
            style.step_axis(ax, rows["step"].min(), rows["step"].max())
            style.mark(ax, moments or {})
            style.shade(ax, spans)
        if rows[view.value].isna().all():
            style.undefined(ax)
        legend_titles.append(_series_title(view, rows) if varies else None)
    _add_legends(axes, legend_titles)
    _add_colour_bars(maps)
    style.make_room(figure)
    return figure


def _add_colour_bars(maps: list[tuple[View, Axes, QuadMesh]]) -> None:
    """Give each heat map a colour bar. Adjacent maps of one view, on one scale, share theirs."""

    def scale_and_row(one: tuple[View, Axes, QuadMesh]) -> tuple[Any, ...]:
        view, ax, mesh = one
        return view.label, mesh.get_clim(), ax.get_position().y0

    for _, adjacent in groupby(maps, scale_and_row):
        *_, (view, ax, mesh) = adjacent
        style.colour_bar(mesh, [ax], view.label)


def _add_legends(axes: Sequence[Axes], titles: list[str | None]) -> None:
    """Give each panel a legend. Adjacent panels with equal legends share the last one's."""
    entries = [ax.get_legend_handles_labels()[1] for ax in axes]
    legends = list(zip(titles, entries, strict=True))
    for ax, legend, following in zip_longest(axes, legends, legends[1:]):
        if legend != following:
            style.legend(ax, legend[0])


def _panels_of(
    table: pd.DataFrame, view: View, keys: Sequence[str]
) -> list[tuple[View, str, pd.DataFrame]]:
    """Split the table into one view's panels, each with its title and its rows.

    The rows gain a column `_series`, with the name of their line or bar.
    """
    if view.value not in table or not set(view.where) <= set(table):
        return []
    for column, wanted in view.where.items():
        table = table[table[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    # In a table joined from several, rows of another kind lack this view's series.
    series = [c for c in view.series if c in table and table[c].notna().any()]
    # A study's key is blank for another reason: only other arms vary it.
    table = table.dropna(subset=[column for column in series if column not in keys])
    names = [
        _joined(series, [_name(value) for value in row if not pd.isna(value)])
        for row in table[series].to_numpy(object)
    ]
    table = table.assign(_series=names, **{view.value: table[view.value].astype(float)})
    split = [c for c in (*keys, *view.panels) if c in table and c not in (*series, view.x)]
    if not split or table.empty:
        return [] if table.empty else [(view, "", table)]
    planned = []
    for values, rows in table.groupby(split, sort=False, dropna=False):
        labels = dict(zip(split, values, strict=True))
        if "position" in labels and not pd.isna(name := rows.iloc[0].get("position_name")):
            labels["position"] = f"at {name}"
        parts = [
            _name(v) if isinstance(v, str) else f"{c} {_name(v)}"
            for c, v in labels.items()
            if not pd.isna(v)
        ]
        planned.append((view, ", ".join(parts), rows))
    return planned


def _joined(series: list[str], parts: list[str]) -> str:
    """Join the values of the columns `series` into one name, such as `1.0` or `0.1→1.0.k`."""
    if series == _BETWEEN_HEADS:
        layer, head, sender = parts
        return f"{sender}→{layer}.{head}"
    if tuple(series) == _EDGES:
        return "→".join(parts)
    return ("." if series[:2] == ["layer", "head"] else ", ").join(parts)


def _name(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _names(rows: pd.DataFrame) -> list[str]:
    """List the names of the lines or bars in `rows`."""
    return list(rows["_series"].unique())


def _series_title(view: View, rows: pd.DataFrame) -> str:
    """Return the word for what the lines or bars are, such as `head` or `edge`."""
    named = [c for c in view.series if c in rows and rows[c].notna().any()]
    if named == _BETWEEN_HEADS:
        return "sender→head"
    if tuple(named) == _EDGES:
        return "edge"
    return "head" if named == ["layer", "head"] else ", ".join(map(title_of, named))


def _strongest(view: View, rows: pd.DataFrame, count: int) -> set[str]:
    """Return the names of the `count` series that get furthest from the reference, or from 0."""
    origin = rows[view.reference].astype(float).fillna(0) if view.reference in rows else 0
    size = (rows[view.value] - origin).abs().groupby(rows["_series"]).max()
    return set(size.nlargest(count).index) if len(size) > count else set(size.index)


def _colours(view: View, rows: pd.DataFrame, in_figure: list[str]) -> dict[str, str]:
    """Choose each line's colour, which is the same in all of a view's panels.

    If the whole figure has few names, their colours agree across views too. If a view has many
    lines, only the strongest get a colour.
    """
    if len(in_figure) <= _MOST_LINES:
        return {name: style.colour(name, index) for index, name in enumerate(in_figure)}
    named = _strongest(view, rows, _MOST_LINES if len(_names(rows)) <= _MOST_LINES else 8)
    return {n: style.colour(n, i) for i, n in enumerate(n for n in _names(rows) if n in named)}


def _lines(ax: Axes, view: View, rows: pd.DataFrame, title: str, named: dict[str, str]) -> None:
    """Draw a line for each series and seed. Series without a colour in `named` are pale grey."""
    seeds = "seed" in rows and rows["seed"].nunique() > 1
    for name, own in rows.groupby("_series", sort=False):
        shade = named.get(str(name), "#cccccc")
        look: dict[str, Any] = {"color": shade, "zorder": 2 + (name in named)}
        look |= {"linewidth": 0.7, "alpha": 0.6} if seeds else {"linewidth": 1.4}
        look["label"] = style.literal(name) if name in named and name else None
        for _, line in own.groupby("seed") if seeds else [(0, own)]:
            line = line.sort_values(view.x)
            # A point between two that are undefined has no line to show it.
            is_broken = line[view.value].isna().any()
            marker = "." if len(line) < 40 and name in named and (is_broken or not seeds) else ""
            ax.plot(line[view.x], line[view.value], marker=marker, markersize=4, **look)
            look["label"] = None
            if view.seeds and len(known := line.dropna(subset=[view.value])):
                end = known.iloc[-1]
                at = (end[view.x], end[view.value])
                ax.text(*at, f" {end['seed']}", color=shade, fontsize=style.SMALL, va="center")
        if view.interval and not seeds and name in named:
            low, high = (line[column].astype(float) for column in view.interval)
            ax.fill_between(line[view.x], low, high, color=shade, alpha=0.15, linewidth=0)
        if view.reference and not seeds and name in named:
            ax.plot(line[view.x], line[view.reference], "--", color=style.GREY, linewidth=0.8)
    if not seeds:
        _name_the_reference(ax, view, rows, "--", style.GREY)
    _finish(ax, view, rows)
    style.label(ax, view.x.replace("_", " "), view.label, title)


def _bars(ax: Axes, view: View, rows: pd.DataFrame, title: str) -> None:
    """Draw a bar for each series, with its interval, or with a dot for each of several rows."""
    total = len(_names(rows))
    rows = rows[rows["_series"].isin(_strongest(view, rows, _MOST_BARS))]
    names = _names(rows)
    for place, (name, own) in enumerate(rows.groupby("_series", sort=False)):
        value = own[view.value].mean()
        if np.isnan(value):
            ax.annotate(
                "n/a", (place, 0), ha="center", va="bottom", fontsize=style.SMALL, color=style.GREY
            )
            continue
        ax.bar(place, value, color=style.colour(str(name), 5))
        if len(own) > 1:
            ax.plot([place] * len(own), own[view.value], "k.", markersize=3, alpha=0.5)
        elif view.interval:
            ax.plot([place] * 2, own[list(view.interval)].astype(float).iloc[0], "k", linewidth=1)
        if view.reference:
            ax.hlines(own[view.reference].astype(float).mean(), place - 0.5, place + 0.5, "k", ":")
    _name_the_reference(ax, view, rows, ":", "k")
    style.name_places(ax, names)
    if len(names) > _MOST_NAMED_ROWS:
        # So many names fit under one panel only in type that is smaller than all the rest.
        ax.tick_params(axis="x", labelsize=6)
    ax.set_xlim(-0.7, len(names) - 0.3)
    _finish(ax, view, rows)
    shown = f" (the largest {len(names)} of {total})" if total > len(names) else ""
    style.label(ax, _series_title(view, rows) + shown, view.label, title)


def _name_the_reference(ax: Axes, view: View, rows: pd.DataFrame, dashes: str, shade: str) -> None:
    """Add one legend entry that stands for all the marks of the view's reference."""
    if view.reference in rows and rows[view.reference].notna().any():
        ax.plot([], [], linestyle=dashes, color=shade, label=str(view.reference).replace("_", " "))


def _finish(ax: Axes, view: View, rows: pd.DataFrame) -> None:
    """Add the band of chance, and apply the view's scale and limits."""
    if view.null and rows[view.null].notna().any():
        edge = rows[view.null].max()
        ax.axhspan(-edge, edge, color="#eeeeee", zorder=0, label="chance")
    if view.log and (rows[view.value] > 0).any():
        ax.set_yscale("log")
        positive = rows[view.value][rows[view.value] > 0]
        # Over several decades, minor ticks are a blur, and take as long to draw as all the rest.
        if positive.max() > 100 * positive.min():
            ax.minorticks_off()
    if view.limits:
        margin = 0.04 * (view.limits[1] - view.limits[0])
        ax.set_ylim(view.limits[0] - margin, view.limits[1] + margin)


def _map(
    ax: Axes, view: View, rows: pd.DataFrame, across: pd.Series, down: pd.Series, title: str
) -> QuadMesh:
    """Draw a heat map. Undefined cells are transparent, and show the hatching behind them."""
    grid = rows[view.value].groupby([down, across], sort=False).mean().unstack()
    grid = grid.reindex(down.unique()).sort_index(axis=1)
    x = grid.columns.to_numpy(float)
    edges = np.concatenate([x[:1] - 0.5, (x[1:] + x[:-1]) / 2, x[-1:] + 0.5])
    reach = float(np.nan_to_num(grid.abs().max().max())) or 1
    low, high = view.limits or (-reach, reach)
    colours = style.DIVERGING if low < 0 else style.SEQUENTIAL
    style.hatch(ax)
    cells = np.ma.masked_invalid(grid.to_numpy())
    mesh = ax.pcolormesh(
        edges, np.arange(len(grid) + 1) - 0.5, cells, cmap=colours, vmin=low, vmax=high
    )
    mesh.set_rasterized(cells.size > 400)
    every = (len(grid) - 1) // _MOST_NAMED_ROWS + 1
    ax.set_yticks(range(0, len(grid), every), map(style.literal, grid.index[::every]))
    ax.invert_yaxis()
    if across.name == "position" and "position_name" in rows:
        names = rows.groupby("position")["position_name"].first()
        ax.set_xticks(x, [style.tick(names.get(at) or f"{at:g}") for at in x], rotation=90)
    elif across.name != "step":
        ax.locator_params(axis="x", integer=True)
    rows_are = _series_title(view, rows) if down.name == "_series" else str(down.name)
    style.label(ax, str(across.name), rows_are, title)
    return mesh
