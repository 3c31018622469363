"""Scoring an intervention on pairs, in both directions. All kinds of patching share this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float

from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics import intervals
from interp.tasks.data import Pairs

SMALLEST_GAP = 0.5
DISAGREEMENT = 0.2
DIRECTIONS = ("denoise", "noise")


def pair_effects(
    subject: Subject,
    pairs: Pairs,
    labels: Sequence[Record],
    margins: Callable[[Pairs], Float[torch.Tensor, "side run example"]],
    smallest_gap: float,
    seed: int,
) -> list[Record]:
    """`effects`, with the pairs taken a chunk at a time.

    `margins` gives, for the corrupt side and then the clean, its own metric followed by that under
    each label's patch.
    """
    chunks = pairs.chunks(subject.outline.chunk(pairs.clean.shape[1]))
    corrupt, clean = torch.cat([margins(chunk) for chunk in chunks], dim=-1).double().numpy()
    runs = (clean[0], corrupt[0], corrupt[1:], clean[1:])
    return effects(subject, labels, *runs, smallest_gap, seed)


def effects(
    subject: Subject,
    labels: Sequence[Record],
    clean: Float[np.ndarray, " example"],
    corrupt: Float[np.ndarray, " example"],
    denoised: Float[np.ndarray, "label example"],
    noised: Float[np.ndarray, "label example"],
    smallest_gap: float = SMALLEST_GAP,
    seed: int = 0,
    either_sign: bool = False,
) -> list[Record]:
    """Two rows per label.

    An effect is a ratio of means, unclipped: 0 is nothing, 1 the whole gap.
    """
    gaps, raw = clean - corrupt, np.stack([denoised - corrupt, clean - noised])
    (gap,) = intervals.means(gaps[None], seed)
    subject.note_if_few(len(gaps))
    compared = np.concatenate([*raw, raw[0] - raw[1]])
    if problem := _why_undefined(gap, gaps, smallest_gap, either_sign):
        subject.note(f"An effect is undefined where {problem}. `raw` still holds.")
        shares = [intervals.Estimate(np.nan)] * len(compared)
    else:
        shares = intervals.ratios(compared, gaps, seed)
    rows = []
    for index, label in enumerate(labels):
        *both, apart = shares[index :: len(labels)]
        # With too few pairs for an interval, the flag says only that the figures differ.
        differ = abs(apart.value) > DISAGREEMENT and not apart.low <= 0 <= apart.high
        for direction, own, share in zip(DIRECTIONS, raw[:, index], both, strict=True):
            rows.append(
                label
                | {"direction": direction, "raw": own.mean(dtype=float), "gap": gap.value}
                | {"effect": share.value, "low": share.low, "high": share.high}
                | {"gap_low": gap.low, "gap_high": gap.high}
                | {"disagree": None if problem else differ}
            )
    return rows


def _why_undefined(
    gap: intervals.Estimate, gaps: Float[np.ndarray, " example"], smallest: float, either_sign: bool
) -> str | None:
    if not np.isfinite(gap.value):
        return "the model's logits are not numbers"
    if abs(gap.value) < smallest or not gap.value:
        return f"its gap is within {smallest:g} of 0: on average the model treats both sides alike"
    # Without an interval, two standard errors serve as a rule of thumb.
    error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else 0
    if not (gap.excludes_zero if np.isfinite(gap.low) else abs(gap.value) > 2 * error):
        return "its gap varies too much between examples to be told from 0"
    if gap.value < 0 and not either_sign:
        return (
            "its gap is negative: the model prefers `wrong` more on the clean input than on the "
            "corrupt one. If the pairs are your own, check that no columns are swapped"
        )
    return None
