"""Tests the scores of `influence` on a task in which the answer is known, for influence.md.

Usage: python docs/results/influence_planted.py
"""

from __future__ import annotations

import tempfile

import numpy as np
import pandas as pd
import torch
from cells import HERE

import interp

SEEDS = range(3700, 3704)
EXAMPLES = 1000
PLANTED = 50
STEPS = 200
LATER_START = 20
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


if __name__ == "__main__":
    rows = []
    for kind in ("new class", "old class", "mislabelled"):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as root:
                run = interp.train(
                    "planted", Planted, {"task.kind": kind}, steps=STEPS, seed=seed, root=root
                )
                early, late = (
                    interp.influence(run, step=stretch).table.set_index("example").score
                    for stretch in ((0, STEPS), (LATER_START, STEPS))
                )
            for start, scores in ((0, early), (LATER_START, late)):
                ranked = scores.index[::-1] if kind == "mislabelled" else scores.index
                found = int((ranked[:PLANTED] < PLANTED).sum())
                rows.append({"kind": kind, "seed": seed, "from_step": start, "found": found})
            pd.DataFrame(rows).to_csv(HERE / "influence-planted.csv", index=False)
