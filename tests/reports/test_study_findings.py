"""The sentences that a study's report opens with, on tables of seeds that are planted."""

import pandas as pd

import interp
from interp.reports.study_findings import findings, outcome
from interp.studies.seeds import seeds_of


def told(onset_of, seeds=12):
    """Summarise a grid of two keys. `onset_of` gives a cell's onset, or None if it has none."""
    rows = [
        {"task.ratio": ratio, "model.layers": layers, "seed": seed, "status": "complete"}
        | {"ever": (onset := onset_of(ratio, layers)) is not None, "final": onset is not None}
        | {"budget": 1000, "onset_step": onset and onset + seed}
        for ratio in (0.5, 0.9)
        for layers in (1, 2)
        for seed in range(seeds)
    ]
    pd.DataFrame(rows).to_csv("seeds.csv", index=False)
    summary = interp.summarise("seeds.csv")
    return findings(seeds_of("seeds.csv"), summary.rows, interp.compare("seeds.csv").rows)


def test_the_setting_that_decides_is_named_first_and_then_tested():
    answer, difference, *_ = told(lambda ratio, layers: 100 if layers == 2 else None)
    assert "most often with model.layers=2 (12 of 12 seeds in each of those 2 cells)" in answer
    assert "least often with model.layers=1 (0 of 12 seeds" in answer
    assert "is 100 percentage points higher than with model.layers=1 and the other" in difference


def test_a_difference_between_few_seeds_is_not_claimed():
    said = told(lambda ratio, layers: 100 if (ratio, layers) == (0.9, 2) else None, seeds=2)
    assert "most often with task.ratio=0.9, model.layers=2 (2 of 2 seeds)" in said[0]
    assert "could be chance" in said[1] and "higher than" not in " ".join(said)
    assert "run more seeds" in said[1]


def test_one_significant_difference_does_not_vouch_for_the_others():
    said = " ".join(told(lambda ratio, layers: 100 if layers == 2 else None))
    assert "are significant. The other differences could be chance." in said


def test_cells_with_no_held_out_accuracy_are_not_said_to_miss_100_percent():
    told(lambda ratio, layers: None, seeds=2)
    blank = {"seeds": 2, "failed": 0, "ever": None, "model.layers": 1}
    cells = [blank | {"task.ratio": ratio} for ratio in (0.5, 0.9)]
    assert "100%" not in " ".join(findings(seeds_of("seeds.csv"), cells, []))


def test_a_cell_whose_seeds_all_failed_says_so():
    told(lambda ratio, layers: 100, seeds=2)
    assert outcome(seeds_of("seeds.csv"), {"seeds": 2, "failed": 2}).startswith(
        "2 of 2 seeds failed"
    )


def test_cells_that_all_succeed_are_told_apart_by_time():
    every, soonest, difference, *_ = told(lambda ratio, layers: 100 if ratio == 0.9 else 500)
    assert every.startswith("48 of 48 runs reach") and "soonest with task.ratio=0.9" in soonest
    assert "comes sooner than with task.ratio=0.5" in difference
