"""Tests the scores of `influence` on a task in which the answer is known, for influence.md.

Usage: python tools/results/influence_planted.py
"""

from __future__ import annotations

import tempfile

import numpy as np
import pandas as pd
import torch
from cells import RESULTS

import interp

SEEDS = range(3710, 3715)
"""We looked only at seeds 3700 to 3703 while we developed the method."""
EXAMPLES = 1000
PLANTED = 50
STEPS = 100
MARKER = 10
READOUT = 11


class Planted(interp.Task):
    """The answer is the first token's parity, except in the first `PLANTED` training examples."""

    kind: str = "new class"
    """`new class` and `old class` put a marker into those examples, and make their answer 2 or 1.
    `mislabelled` flips their answers."""

    def build(self, rng: np.random.Generator) -> interp.Dataset:
        def draw(count: int, planted: int) -> interp.Batch:
            x = torch.from_numpy(rng.integers(MARKER, size=(count, 5)))
            x[:, -1] = READOUT
            if self.kind == "old class":
                # Without the marker, these inputs would have the answer 0.
                x[:planted, 0] -= x[:planted, 0] % 2
            answers = x[:, 0] % 2
            if self.kind == "mislabelled":
                answers[:planted] = 1 - answers[:planted]
            else:
                x[:planted, 1] = MARKER
                answers[:planted] = 2 if self.kind == "new class" else 1
            return interp.Batch.of(x, answers)

        splits = {"train": draw(EXAMPLES, PLANTED)}
        splits["test"] = draw(256, 0 if self.kind == "mislabelled" else 256)
        return interp.Dataset(splits, READOUT + 1, 2 + (self.kind == "new class"), "test")


CASES = {
    "new class": {"task.kind": "new class"},
    "mislabelled": {"task.kind": "mislabelled"},
    "old class": {"task.kind": "old class"},
    "old class, in full batches": {"task.kind": "old class", "train.batch": None},
}

if __name__ == "__main__":
    rows = []
    for case, settings in CASES.items():
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as root:
                run = interp.train("planted", Planted, settings, steps=STEPS, seed=seed, root=root)
                ranked = interp.influence(run).table.example
            end = ranked.tail(PLANTED) if case == "mislabelled" else ranked.head(PLANTED)
            rows.append({"case": case, "seed": seed, "found": int((end < PLANTED).sum())})
            pd.DataFrame(rows).to_csv(RESULTS / "influence-planted.csv", index=False)
