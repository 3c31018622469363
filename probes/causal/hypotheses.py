"""Builds what `subspace` tests: a task's variable, with pairs to fit on and pairs to score on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from interp.analysis.subject import Subject
from interp.analysis.variables import named_variables
from interp.errors import NotApplicable, UsageError
from interp.probes.causal.interchange import Swaps, swaps_among, swaps_of
from interp.probes.causal.source_examples import by_layout
from interp.tasks.data import Batch, Pairs
from interp.tasks.variables import stored_variables

if TYPE_CHECKING:
    from interp.probes.causal.subspace import Subspace

_FITTED_PAIRS = 1024
"""How many pairs a fit should have. If there are fewer examples, each gets several sources."""
_FEWEST_PAIRS = 8


@dataclass(frozen=True)
class Hypothesis:
    """One variable to look for, with the interchange interventions that test it."""

    name: str
    pool: Batch
    """The inputs to which the swaps' indices refer."""
    values: Tensor | None
    """The variable's value on each input of the pool, or None if the user gave pairs instead."""
    fit: Swaps
    test: Swaps
    confounded: float = 0.0
    """For the variables `shortcut` and `label`, the share of tested examples on which the two are
    equal. It is 0 for any other variable."""

    def __post_init__(self) -> None:
        if (count := min(len(self.fit), len(self.test))) < _FEWEST_PAIRS:
            raise NotApplicable(
                f"Swapping {self.name} changes the answer in only {count} pairs of one half of the "
                f"data, and each half needs {_FEWEST_PAIRS}. Give more examples."
            )


def hypotheses(subject: Subject, options: Subspace, needs_layout: bool) -> list[Hypothesis]:
    """Build a hypothesis for each variable, or each kind of pairs, that the options name.

    With `needs_layout`, a source has its padding and its read-out at the same positions as its
    example. A site that covers all positions needs that.
    """
    if options.pairs is not None:
        if options.feature or options.data is not None or options.split or options.task:
            raise UsageError(
                "--pairs says what is swapped; drop --feature, --data, --split, --task."
            )
        return [_of_pairs(kind, pairs, options) for kind, pairs in subject.pairs(options).items()]
    pool = subject.held_out(options, options.split, typical=True)
    if pool.has_sets:
        raise NotApplicable("These examples have sets of answers; give the swaps with --pairs.")
    pool = pool[_order(len(pool), options)]
    groups = by_layout(pool, subject.shape.pad_token) if needs_layout else [torch.arange(len(pool))]
    middle = len(pool) // 2
    found = []
    fitted = [members for group in groups if len(members := group[group < middle])]
    tested = [members for group in groups if len(members := group[group >= middle])]
    if not fitted:
        raise NotApplicable(
            "A subspace is fitted on some examples and scored on others; give more."
        )
    wanted = options.feature or next(iter(stored_variables(pool)))
    names = [name.strip() for name in wanted.split(",")]
    for name, variable in named_variables(subject, names, pool, options.task).items():
        rng = np.random.default_rng(options.seed)
        rounds = -(-_FITTED_PAIRS // middle)
        fit = swaps_among(pool, variable, fitted, min(rounds, middle), rng)
        test = swaps_among(pool, variable, tested, 1, rng)
        for swaps in (fit, test):
            _check_classes(swaps, name, subject.shape.outputs)
        confounded = _confounded(name, pool[test.examples])
        found.append(Hypothesis(name, pool, variable.values, fit, test, confounded))
    return found


def _confounded(name: str, tested: Batch) -> float:
    stored = stored_variables(tested)
    if name not in stored or "shortcut" not in stored:
        return 0.0
    return float((stored["shortcut"].values == stored["label"].values).double().mean())


def _order(count: int, options: Subspace) -> Tensor:
    """Shuffle the indices up to `count`, and keep as many as the option `examples` allows."""
    shuffled = np.random.default_rng(options.seed).permutation(count)
    return torch.from_numpy(shuffled[: options.examples])


def _of_pairs(kind: str, pairs: Pairs, options: Subspace) -> Hypothesis:
    pool, swaps = swaps_of(pairs[_order(len(pairs), options)])
    return Hypothesis(kind, pool, None, swaps[: len(swaps) // 2], swaps[len(swaps) // 2 :])


def _check_classes(swaps: Swaps, name: str, outputs: int) -> None:
    """Refuse swaps whose expected answer is a class that the model can't output."""
    for targets in (swaps.base.targets, swaps.before.targets):
        if len(targets) and not targets.is_floating_point() and targets.max() >= outputs:
            raise UsageError(
                f"With {name} swapped, the task answers {int(targets.max())}, and the model's "
                f"classes are 0 to {outputs - 1}."
            )
