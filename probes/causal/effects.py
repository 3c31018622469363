"""Turns scores on pairs into patching effects with intervals. Every kind of patching uses this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float

from interp.analysis.data import in_chunks
from interp.analysis.metrics import Scorer
from interp.analysis.subject import Subject
from interp.probes import definitions
from interp.statistics import intervals
from interp.tasks.data import Pairs
from interp.text.column import Column

SMALLEST_GAP = 0.5
DISAGREEMENT = 0.2
"""The difference between the two directions' effects above which they are said to disagree."""
DIRECTIONS = ("denoise", "noise")


@dataclass(frozen=True)
class Effect:
    """The effect of one patch in one direction."""

    direction: str
    """`denoise` patches the clean activation into the corrupted run, to test whether it is
    sufficient. `noise` patches the corrupted activation into the clean run, to test whether it is
    necessary."""
    raw: float
    """How much of the logit difference (or other --metric) the patch restores or removes, in the
    metric's own units."""
    gap: Annotated[float, Column(definitions.GAP)]
    effect: Annotated[float, Column(main=True, kept_if_blank=True, sorts=True)]
    """The share of the gap between the clean and the corrupted run that the patch restores or
    removes. 0 is none of it, and 1 is all of it.

    It is `raw` divided by `gap`, and is not clipped.
    """
    low: float
    """The lower end of the 95% interval of `effect`."""
    high: float
    """The upper end of the 95% interval of `effect`."""
    gap_low: float
    """The lower end of the 95% interval of `gap`."""
    gap_high: float
    """The upper end of the 95% interval of `gap`."""
    disagree: bool | None
    """Whether the effects of denoising and of noising differ by more than 0.2, and by more than
    sampling error can explain."""


def pair_effects(
    subject: Subject,
    pairs: Pairs,
    margins: Callable[[Pairs], Float[torch.Tensor, "side run example"]],
    scorer: Scorer,
    smallest_gap: float,
    seed: int,
    combined: Callable[[np.ndarray], np.ndarray] = lambda scores: scores,
) -> list[list[Effect]]:
    """Score the pairs a chunk at a time, and return each patch's effect in both directions.

    `margins` scores one chunk. For the corrupt side and then the clean side, it gives the unpatched
    scores followed by the scores under each patch. `combined` may rearrange a side's scores into
    rows, as `PassPlan.combined` does.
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
    """Return each patch's effect in both directions, from each example's scores.

    Effects are undefined, with a `note`, if the gap is too small or too noisy. They are also
    undefined if the gap's sign is not that of `sense`, unless `sense` is 0.
    """
    gaps = clean - corrupt
    raw = np.stack([denoised - corrupt, clean - noised])
    (gap,) = intervals.means(gaps[None], seed)
    if len(gaps) < intervals.FEWEST_EXAMPLES:
        note(intervals.TOO_FEW)
    compared = np.concatenate([*raw, raw[0] - raw[1]])
    if problem := _why_undefined(gap, gaps, smallest_gap, sense):
        note(f"An effect is undefined (n/a) where {problem}.")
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
    """Say why this gap can't be divided by, or return None if it can."""
    if not np.isfinite(gap.value):
        return "the model's logits, or their scores, are not numbers"
    if abs(gap.value) < smallest or not gap.value:
        return f"its gap is within {smallest:g} of 0, since there is then nothing to explain"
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
