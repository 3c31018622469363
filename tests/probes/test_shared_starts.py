"""Runs that share their start have no null in `align`, and independent runs keep theirs."""

import math

import numpy as np
import pytest
from planted import column

import interp
from interp.probes.circuits.alignment import UntrainedNull
from interp.probes.seeds.heads import _groups
from interp.probes.seeds.starts import number_starts

SMALL = {
    "model.layers": 1,
    "model.d_model": 16,
    "model.d_mlp": 16,
    "model.init": "width",
    "train.batch": 16,
    "train.lr": 1e-6,
    "task.examples": 64,
    "task.held_out": 32,
}


def untrained(name, seed, more=None):
    return interp.train(name, "max-parity", SMALL | (more or {}), steps=1, seed=seed)


def recipient(name, seed, donor, components="all"):
    return untrained(name, seed, {"start.donor": donor, "start.components": components})


def starts(*runs):
    return len(set(number_starts(runs)))


@pytest.mark.slow
def test_a_shared_start_is_known_by_what_is_stored():
    a, b = untrained("a", 0), untrained("b", 1)
    forks = [
        interp.train(f"fork{step}", settings={"start.fork": f"a@{step}"}, steps=2, seed=5 + step)
        for step in (0, 1)
    ]
    assert starts(a, b) == 2 and starts(a, a) == 1
    assert starts(*forks) == starts(a, *forks) == 1 and starts(b, *forks) == 2
    assert starts(a, untrained("pinned", 2, {"model.seed": 0})) == 1
    of_a = recipient("of-a", 3, "a")
    assert starts(of_a, recipient("part-of-a", 4, "a", "E")) == 1
    assert starts(of_a, recipient("of-b", 3, "b")) == 2


@pytest.mark.slow
def test_untrained_runs_of_one_start_are_no_kind_of_solution():
    pinned = [untrained(f"run{seed}", seed, {"model.seed": 0}) for seed in range(3)]
    kinds = interp.align(pinned, view="kinds")
    assert column(kinds, "kind") == [None] * 3 and min(column(kinds, "likeness")) > 0.99
    assert not any("one kind" in note for note in kinds.notes) and kinds.plot().axes
    heads = interp.align(pinned)
    assert set(column(heads, "matched")) == {None} and heads.plot().axes
    assert all(row["partners"] == (row["head_a"] == row["head_b"]) for row in heads.rows)
    assert not any("have a partner" in note for note in heads.notes)
    mixed = interp.align(*pinned[:2], untrained("other", 7))
    assert math.isfinite(mixed.where(b="other")[0]["null"]) and mixed.plot().axes
    assert set(column(mixed, "matched", b="run1")) == {None}


def test_only_runs_of_different_starts_are_evidence_for_a_kind():
    of_run = np.arange(8) // 4

    def sizes(between):
        likeness = np.where(of_run[:, None] == of_run, 1.0, between)
        return [
            len(group) for group in _groups(likeness, UntrainedNull(0.3, 0.2, 0.13), None, of_run)
        ]

    assert sizes(0.13) == [4, 4] and sizes(0.95) == [8]
