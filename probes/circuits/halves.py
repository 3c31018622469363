"""Splits pairs into two halves: one on which to find a circuit, and one on which to score it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from interp.analysis.metrics import scorer_for
from interp.analysis.subject import Subject
from interp.models.graph import Graph
from interp.probes.causal.effects import Effect, effects
from interp.probes.circuits.search import EdgePatcher
from interp.statistics.intervals import FEWEST_EXAMPLES
from interp.tasks.data import Pairs


def halves(
    subject: Subject,
    graph: Graph,
    pairs: Pairs,
    metric: Any,
    most: int | None,
    rng: np.random.Generator,
) -> list[EdgePatcher]:
    """Return patchers for the searched and the held-out half of at most `most` random pairs."""
    score = scorer_for(metric, pairs, subject.note)
    order = torch.from_numpy(rng.permutation(len(pairs))[:most])
    if len(order) // 2 < FEWEST_EXAMPLES:
        subject.note("A circuit is scored on half of the pairs; the search takes the rest.")
    if len(order) == 1:
        subject.note("With one pair nothing is held out, so faithfulness is measured on that pair.")
    both = order[::2], order[len(order) > 1 :: 2]
    return [EdgePatcher(graph, pairs[half], score) for half in both]


def kept(
    subject: Subject, held: EdgePatcher, margins: np.ndarray, smallest_gap: float, seed: int
) -> Effect:
    """Return the faithfulness, as an `Effect`, of a circuit that scores `margins` on held-out
    pairs.
    """
    runs = (held.clean, held.corrupt, margins[None], held.clean[None])
    smallest = smallest_gap * held.score.scale
    return effects(subject.note, *runs, smallest, seed, held.score.sense)[0][0]


def have_gaps(
    subject: Subject, seen: EdgePatcher, held: EdgePatcher, smallest_gap: float, seed: int
) -> bool:
    """Whether both halves have a gap for a circuit to explain. If they don't, a note says why."""
    if not np.isfinite(kept(subject, held, held.clean, smallest_gap, seed).effect):
        return False
    if seen.gap * held.gap <= 0:
        subject.note("No circuit is sought where the half of the pairs for the search has no gap.")
    return seen.gap * held.gap > 0
