"""Scoring an intervention on pairs, in both directions. All kinds of patching share this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float

from interp.probes.intervals import interval, resampled_means
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Pairs

SMALLEST_GAP = 0.5
DISAGREEMENT = 0.2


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
    count = len(clean)
    values = np.concatenate([(clean - corrupt)[None], denoised - corrupt, clean - noised])
    means, draws = values.mean(1, dtype=float), resampled_means(values, seed)
    gap, (gap_low, gap_high) = means[0], interval(draws[0], count)
    size = abs(gap) if either_sign else gap
    defined = size >= smallest_gap and size > 0 and not gap_low <= 0 <= gap_high
    if not defined:
        subject.note(
            f"An effect is undefined where its gap is under {smallest_gap:g} or can't be told from "
            "0: the model then treats both sides alike. `raw` still holds."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = draws / draws[0] if defined else np.full_like(draws, np.nan)
    shares = means / gap if defined else np.full_like(means, np.nan)
    rows = []
    for index, label in enumerate(labels, start=1):
        other = index + len(labels)
        apart = interval(ratios[index] - ratios[other], count)
        differ = abs(shares[index] - shares[other]) > DISAGREEMENT and not apart[0] <= 0 <= apart[1]
        for direction, row in (("denoise", index), ("noise", other)):
            low, high = interval(ratios[row], count)
            rows.append(
                label
                | {"direction": direction, "raw": means[row], "gap": gap, "effect": shares[row]}
                | {"low": low, "high": high, "gap_low": gap_low, "gap_high": gap_high}
                | {"disagree": bool(differ) if defined else None}
            )
    return rows
