"""Making counterfactual pairs from examples, and finding those a causal model can tell apart."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.positions import from_the_start, present
from interp.tasks.data import Batch, Pairs

MOST_EXAMPLES = 2048
"""The most examples that are paired.

Each is compared with all others, so a larger split is sampled.
"""


def paired(batch: Batch) -> Pairs:
    """Pair each example with the most similar one that has a different answer.

    The two must have the same length and scored positions. The partner's answer is the pair's
    `wrong`, and must equal the example's own `wrong` if it has one. No example is used twice, so
    pairs are as independent as their examples. Like a task's own pairs, these are scored only at
    the answers in which their sides differ.
    """
    if batch.has_sets:
        raise NotApplicable("Examples with sets of answers can't be paired; give --pairs FILE.")
    # Shuffle first, since a file may be sorted and early examples get the best partners.
    order = np.random.default_rng(0).permutation(len(batch))[:MOST_EXAMPLES]
    batch = _answers_by_position(batch[torch.from_numpy(order)])
    matches = _matches(batch)
    if 4 * len(matches) < len(batch):
        wanted = "another answer" if batch.wrong is None else "their `wrong` as its answer"
        raise NotApplicable(
            f"This needs pairs, and only {2 * len(matches)} of {len(batch)} examples have a "
            f"partner that is as long and has {wanted}; give --pairs FILE."
        )
    clean, corrupt = (batch[side] for side in torch.tensor(matches).T)
    answers = (one.squeeze(1) for one in (clean.targets, corrupt.targets, clean.positions))
    answer, wrong, positions = answers
    differs = clean.usable_targets != corrupt.usable_targets
    mask = None if differs.all() else differs
    return Pairs(clean.inputs, corrupt.inputs, answer, wrong, positions, mask)


def _answers_by_position(batch: Batch) -> Batch:
    """Sort each example's answers by position, so that two examples' answers can be compared."""
    if not batch.has_several_answers:
        return batch
    positions = from_the_start(batch.positions, batch.inputs, batch.mask)
    order = positions.where(batch.counted, batch.length).argsort(dim=1, stable=True)
    columns = {"positions": positions, "targets": batch.targets, "mask": batch.mask}
    columns["wrong"] = batch.usable_wrong
    moved: dict[str, Any] = {k: t.gather(1, order) for k, t in columns.items() if t is not None}
    return replace(batch, **moved)


def _matches(batch: Batch) -> list[tuple[int, int]]:
    """Greedily match each example with its nearest unused partner, and return their indices."""
    targets = batch.usable_targets
    wrong = batch.usable_wrong
    layout = torch.cat([present(batch.inputs), batch.positions.where(batch.counted, -1)], dim=1)
    layouts = layout.unique(dim=0, return_inverse=True)[1]
    is_free = torch.ones(len(batch), dtype=torch.bool)
    matches = []
    for index in range(len(batch)):
        if not is_free[index]:
            continue
        fits = is_free & (layouts == layouts[index]) & (targets != targets[index]).any(1)
        if wrong is not None:
            fits &= (targets == wrong[index]).all(1)
        others = fits.nonzero()[:, 0]
        distances = differences(batch.inputs[others], batch.inputs[index])
        if (differs := distances > 0).any():
            matches.append((index, int(others[differs][distances[differs].argmin()])))
            is_free[list(matches[-1])] = False
    return matches


def visible_to_causal_model(kind: str, pairs: Pairs) -> Pairs:
    """Return the pairs without the answers that are scored before their inputs first differ.

    A causal model has read the same tokens on both sides there, so its logits are equal whatever
    its weights. A pair that is left with no answer is dropped.
    """
    clean = pairs.sides[0]
    differs = (pairs.clean != pairs.corrupt).reshape(len(pairs), pairs.length, -1).any(-1)
    # Two equal inputs get position 0 and so are kept, since patching a run with itself is a
    # control.
    first_difference = differs.int().argmax(1, keepdim=True)
    positions = from_the_start(clean.positions, clean.inputs, clean.mask)
    is_visible = clean.counted & (positions >= first_difference)
    if is_visible.equal(clean.counted):
        return pairs
    if not is_visible.any():
        named = "pairs" if kind == "pairs" else f"{kind} pairs"
        raise NotApplicable(
            f"The two inputs of the {named} differ only after the position that is scored, as when "
            "the answer is the next token, so no causal model can tell them apart. Give pairs that "
            "differ earlier with --pairs FILE, or write corruptions(self, x, rng) in the task."
        )
    mask = is_visible if clean.has_several_answers else pairs.mask
    return replace(pairs, mask=mask)[is_visible.any(1)]


def differences(inputs: Tensor, others: Tensor) -> Tensor:
    """Return the number of positions at which each input differs from its counterpart."""
    differs = inputs != others
    return (differs.any(-1) if inputs.is_floating_point() else differs).sum(1)
