"""Draws the running contribution of each group of examples, under the run's training curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from interp.charts import style

_MOST_GROUPS = 8


def running_contributions(
    steps: Sequence[int],
    curve: Sequence[tuple[float, float]],
    curve_label: str,
    target: np.ndarray,
    target_name: str,
    groups: Mapping[str, np.ndarray],
    decay: np.ndarray,
) -> Figure:
    """Draw an accuracy, the target, and the running sums of the scores, on one axis of steps.

    `target` has a value for each of `steps`. Each of the `groups`, and `decay`, has a score for
    each update between two steps. The groups often nearly cancel, so their sum has its own panel.
    """
    figure, axes = style.panels(3 + (len(groups) > 1), columns=1, height=1.8)
    axes[0].plot(*zip(*curve, strict=True), color=style.GREY)
    axes[0].set_ylim(-0.04, 1.04)
    style.label(axes[0], "", curve_label)
    axes[1].plot(steps, target, color=style.GREY, linewidth=0.9)
    style.label(axes[1], "", "target", target_name.removeprefix("the "))
    if len(groups) > 1:
        for colour, (name, scores) in zip(style.PALETTE, _largest(groups).items(), strict=False):
            axes[2].plot(steps, _running(scores), color=colour, label=style.tick(name))
    total = np.sum(list(groups.values()), axis=0)
    axes[-1].plot(steps, _running(total), color="black", linewidth=0.9, label="all examples")
    axes[-1].plot(steps, _running(decay), "--", color=style.GREY, label="weight decay")
    for ax in axes[2:]:
        ax.axhline(0, color=style.GREY, linewidth=0.5, zorder=0)
        style.label(ax, "", "running score")
        style.legend(ax)
    for ax in axes:
        ax.set_xlim(steps[0], steps[-1])
        ax.locator_params(axis="x", integer=True)
    about = "step (a batch is credited at once with what momentum makes of it later)"
    axes[-1].set_xlabel(about, fontsize=style.LARGE)
    return figure


def _running(scores: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(scores))


def _largest(groups: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Keep the groups whose running sums reach furthest, and add the others into one line."""
    if len(groups) <= _MOST_GROUPS:
        return groups
    by_reach = sorted(groups, key=lambda name: -np.abs(_running(groups[name])).max())
    rest = by_reach[_MOST_GROUPS - 1 :]
    kept = {name: scores for name, scores in groups.items() if name not in rest}
    return kept | {f"the other {len(rest)}": np.sum([groups[name] for name in rest], axis=0)}
