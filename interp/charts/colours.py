"""The colours of figures and reports. Importing this module doesn't import Matplotlib."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import cycle

from interp.charts.views import Span

# Okabe and Ito's colours and Paul Tol's, both chosen for colour-blind readers.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9",
    "#332288", "#999933", "#882255", "#44AA99", "#000000", "#AA4499",
)  # fmt: skip
GREY = "#8a8a8a"
WINDOW_TINTS = ("#DDCC77", "#B8B0D8", "#AAAAAA", "#E5A9A9")
"""Backgrounds for the steps over which interventions held. No line has these colours."""


def colour(name: str, index: int) -> str:
    """Return a head's fixed colour if `name` is a head, or else the palette's colour `index`."""
    if head := re.fullmatch(r"(\d+)\.(\d+)", name):
        layer, number = int(head[1]), int(head[2])
        index = 2 * layer + number % 2 + 6 * (number // 2) + layer // 3
    return PALETTE[index % len(PALETTE)]


def window_tints(spans: Sequence[Span]) -> dict[str, str]:
    """Choose a background colour for each name that the spans have."""
    return dict(zip(dict.fromkeys(span.name for span in spans), cycle(WINDOW_TINTS)))
