"""Which head of one model does the work of which in an unrelated one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from interp.models.sites import SCORED, Site, head_name
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.metrics import LOGIT_DIFF
from interp.probes.causal.resampling import to_resample
from interp.probes.causal.trials import Trials
from interp.probes.data import in_chunks
from interp.probes.subject import Subject
from interp.tasks.data import Batch


class Match(NamedTuple):
    head: str
    other: str
    similarity: float


def matched_heads(first: Subject, second: Subject, batch: Batch) -> list[Match]:
    """Pair heads by the mean of two correlations: where they attend, and where they are needed."""
    from scipy.optimize import linear_sum_assignment

    if not (first.shape.heads and second.shape.heads):
        return []
    correlations = [
        _standardised(describe(first, batch)) @ _standardised(describe(second, batch)).T
        for describe in (_attention, _need)
    ]
    similarity, ours, theirs = np.mean(correlations, axis=0), _names(first), _names(second)
    chosen = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return [Match(ours[i], theirs[j], similarity[i, j]) for i, j in chosen]


def _names(subject: Subject) -> list[str]:
    return [head_name(*head) for head in subject.chosen_heads()]


def _attention(subject: Subject, batch: Batch) -> Float[np.ndarray, "head answer_and_key"]:
    """The attention from each scored position to each position."""
    sites, parts = [Site("pattern", layer, positions=SCORED) for layer in subject.layers()], []
    for chunk in in_chunks(batch, subject.shape):
        trace = subject.checkpoint.model.run(chunk, keep=sites)
        patterns = torch.cat([trace[site].cpu() for site in sites], dim=1)
        parts.append(patterns.transpose(0, 1)[:, chunk.counted])
    return torch.cat(parts, dim=1).flatten(1).double().numpy()


def _need(subject: Subject, batch: Batch) -> Float[np.ndarray, "head example"]:
    """What mean ablation does to each example's logit difference."""
    sites = [Site("z", layer, (head,)) for layer, head in subject.chosen_heads()]
    trials = Trials.of_sites(sites, lambda site: to_resample(site, batch, subject.shape))
    scores = Ablation(mode="mean").scores(subject.checkpoint.model, [batch], trials, LOGIT_DIFF)[
        None
    ]
    return np.asarray(scores[1:] - scores[0])


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9))
