"""Draws training curves with the steps of grokking marked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from interp.charts import style

_MOST_PANELS = 24


def grokking_figure(
    titles: Sequence[str],
    lines: Sequence[Mapping[str, tuple[np.ndarray, np.ndarray]]],
    verdicts: Sequence[Mapping[str, Any]],
) -> Figure:
    """Draw a panel for each run, from its title, its curves by name, and its row of `grok`."""
    figure, axes = style.panels(max(1, min(len(titles), _MOST_PANELS)))
    for ax, title, curves, row in zip(axes, titles, lines, verdicts, strict=False):
        for index, (name, (steps, values)) in enumerate(curves.items()):
            ax.plot(steps, values, color=style.PALETTE[index], label=style.literal(name))
        style.step_axis(ax, steps[0], steps[-1])
        moments = {"α₀": row["alpha0"], "α₁": row["alpha1"], "early stop": row["early_stop"]}
        style.mark(ax, {name: step for name, step in moments.items() if step is not None})
        style.label(ax, "step", "performance", ": ".join(filter(None, (title, row["verdict"]))))
    if len(titles) > _MOST_PANELS:
        figure.suptitle(f"The first {_MOST_PANELS} of {len(titles)} runs")
    style.legend(axes[-1])
    return figure
