"""Scoring an intervention on pairs, in both directions. All kinds of patching share this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float

from interp.analysis.data import in_chunks
from interp.analysis.metrics import Scorer
from interp.analysis.subject import Subject
from interp.statistics import intervals
from interp.tasks.data import Pairs

SMALLEST_GAP = 0.5
DISAGREEMENT = 0.2
DIRECTIONS = ("denoise", "noise")


@dataclass(frozen=True)
class Effect:
    direction: str
    """`denoise` puts a clean activation into the corrupt run, and `noise` the reverse."""
    raw: float
    """The logit difference, or other `metric`, that is restored or lost."""
    gap: float
    """The same of the clean run, minus that of the corrupt run."""
    effect: float
    """`raw` over `gap`, unclipped: 0 is nothing, and 1 the whole gap."""
    low: float
    high: float
    """`low` and `high` are the ends of the 95% interval of `effect`."""
    gap_low: float
    gap_high: float
    disagree: bool | None
    """Whether the two directions differ by more than 0.2, beyond their noise."""


def pair_effects(
    subject: Subject,
    pairs: Pairs,
    margins: Callable[[Pairs], Float[torch.Tensor, "side run example"]],
    scorer: Scorer,
    smallest_gap: float,
    seed: int,
    combined: Callable[[np.ndarray], np.ndarray] = lambda scores: scores,
) -> list[list[Effect]]:
    """`effects`, with the pairs taken a chunk at a time.

    `margins` gives, for the corrupt side and then the clean, its own score followed by that under
    each patch. `combined` may make other rows of each side's.
    """
    parts = [margins(chunk) for chunk in in_chunks(pairs, subject.shape)]
    corrupt, clean = map(combined, torch.cat(parts, dim=-1).double().numpy())
    runs = (clean[0], corrupt[0], corrupt[1:], clean[1:])
    return effects(subject.note, *runs, smallest_gap * scorer.scale, seed, scorer.sense)


def effects(
    note: Callable[[str], None],
    clean: Float[np.ndarray, " example"],
    corrupt: Float[np.ndarray, " example"],
    denoised: Float[np.ndarray, "patch example"],
    noised: Float[np.ndarray, "patch example"],
    smallest_gap: float = SMALLEST_GAP,
    seed: int = 0,
    sense: int = 1,
) -> list[list[Effect]]:
    """For each patch, its effect in each of the two directions.

    The gap must have the sign of `sense`, unless that is 0.
    """
    gaps = clean - corrupt
    raw = np.stack([denoised - corrupt, clean - noised])
    (gap,) = intervals.means(gaps[None], seed)
    if len(gaps) < intervals.FEWEST_EXAMPLES:
        note(intervals.TOO_FEW)
    compared = np.concatenate([*raw, raw[0] - raw[1]])
    if problem := _why_undefined(gap, gaps, smallest_gap, sense):
        note(f"An effect is undefined where {problem}.")
        shares = [intervals.Estimate(np.nan)] * len(compared)
    else:
        shares = intervals.ratios(compared, gaps, seed)

    def both_ways(patch: int) -> list[Effect]:
        *both, apart = shares[patch :: len(denoised)]
        # With too few pairs for an interval, the flag says only that the figures differ.
        differ = abs(apart.value) > DISAGREEMENT and not apart.low <= 0 <= apart.high
        disagree = None if problem else bool(differ)
        moved = raw[:, patch].mean(1, dtype=float)
        return [
            Effect(direction, mean, gap.value, *share, gap.low, gap.high, disagree)
            for direction, mean, share in zip(DIRECTIONS, moved, both, strict=True)
        ]

    return [both_ways(patch) for patch in range(len(denoised))]


def _why_undefined(
    gap: intervals.Estimate, gaps: Float[np.ndarray, " example"], smallest: float, sense: int
) -> str | None:
    if not np.isfinite(gap.value):
        return "the model's logits, or their scores, are not numbers"
    if abs(gap.value) < smallest or not gap.value:
        return f"its gap is within {smallest:g} of 0: on average the model treats both sides alike"
    # Without an interval, two standard errors serve as a rule of thumb.
    error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else 0
    if not (gap.excludes_zero if np.isfinite(gap.low) else abs(gap.value) > 2 * error):
        return "its gap varies too much between examples to be told from 0"
    if gap.value * sense < 0:
        return (
            f"its gap is {'negative' if sense > 0 else 'positive'}: the model prefers `wrong` more "
            "on the clean input than on the corrupt one. If the pairs are your own, check that no "
            "columns are swapped"
        )
    return None
