"""Which head of one model does the work of which in an unrelated one."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Float

from interp.models.backends import hook_name
from interp.models.components import head_name
from interp.probes.causal.ablation import Ablation
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Batch


def matched_heads(first: Subject, second: Subject, batch: Batch) -> list[Record]:
    """Pair heads by the mean of two correlations: where they attend, and where they are needed."""
    from scipy.optimize import linear_sum_assignment

    if not (first.outline.heads and second.outline.heads):
        return []
    correlations = [
        _standardised(describe(first, batch)) @ _standardised(describe(second, batch)).T
        for describe in (_attention, _need)
    ]
    similarity, ours, theirs = np.mean(correlations, axis=0), _names(first), _names(second)
    chosen = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return [
        {"component": ours[i], "match": theirs[j], "similarity": similarity[i, j]}
        for i, j in chosen
    ]


def _names(subject: Subject) -> list[str]:
    return [head_name(*head) for head in subject.chosen_heads()]


def _attention(subject: Subject, batch: Batch) -> Float[np.ndarray, "head example_and_key"]:
    """The read-out's attention to each position of each example."""
    sites, parts = [hook_name("pattern", layer) for layer in subject.layers()], []
    for chunk in batch.chunks(subject.outline.chunk(batch.inputs.shape[1])):
        cache = subject.backend.run(chunk.inputs, chunk.readout, sites).cache
        patterns = torch.cat([cache[site].cpu() for site in sites], dim=1)
        parts.append(patterns[torch.arange(len(chunk)), :, chunk.readout])
    return torch.cat(parts).transpose(0, 1).flatten(1).double().numpy()


def _need(subject: Subject, batch: Batch) -> Float[np.ndarray, "head example"]:
    """What mean ablation does to each example's logit difference."""
    scores = Ablation(mode="mean").scores(subject.backend, batch, subject.chosen_heads())
    return np.asarray(scores[1:] - scores[0])


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9))
