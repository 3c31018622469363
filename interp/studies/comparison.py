"""`interp summarise --compare`: tests each cell of a study against a baseline cell."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from interp.analysis.calls import records_call
from interp.errors import UsageError, hide_traceback, one_of
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Name
from interp.runs.study import Study
from interp.statistics import event_times, over_seeds
from interp.studies.axes import given_labels
from interp.studies.seeds import SeedTable, seeds_of, successes
from interp.studies.table_columns import COMPARISON_COLUMNS

_DIFFERENCE = ("difference", "low", "high")
_SPEEDUP = ("speedup", "speedup_low", "speedup_high")
_SPEEDUP_IS = {
    (False, False): "measured",
    (False, True): "at least",
    (True, False): "at most",
    (True, True): "unknown",
}
"""How the true speedup relates to the reported one. The key says whether the cell, and whether its
baseline, has a seed that never reached the event."""
_OVER_THE_BUDGET = ("integral", "early_accuracy", "early_explained")
"""The measures that average over a stretch of the planned steps. Even for one curve, they change
with the number of steps planned."""
_UNLIKE_BUDGETS = "none"
"""The value of `test` for such a measure, between cells that planned different numbers of steps."""
_UNLIKE_GRIDS = (
    "The arms have grids of their own, so some cells differ from their baseline in more than the "
    "arm. `against` then gives the baseline's other values, which are the first in its grid, not "
    "the best. To compare arms at their best, choose the values on other seeds."
)


@hide_traceback
@records_call
def compare(
    source: Study | Name,
    *,
    measures: Sequence[str] = (),
    key: str | None = None,
    against: str | None = None,
    root: Folder = None,
) -> Result:
    """Test each cell of a study against its baseline, which differs from it in one key only.

    Where arms have their own grids, the baseline's arm may lack a cell's value of some key. Its own
    first value then stands in, and `against` names that too.

    Counts get the difference of their rates, and Fisher's exact test. Numbers are paired by seed:
    they get the median difference, and a sign-flip test. Times get the log-rank test, the median
    difference, and a `speedup`, which is the median of the baseline's time over the cell's.

    A seed that never reaches the event counts as reaching it at its last step, and `speedup_is`
    then says whether the speedup is an upper or a lower bound. `p_holm` applies Holm's correction
    over all comparisons of one measure.

    Args:
        source: A study, its name, or a CSV file that was saved from `per_seed`.
        measures: The columns to compare; by default `ever`, `final`, `onset_step` and `integral`.
        key: Compare only along this key of the grid, or along `arm`.
        against: The baseline's value of that key. The default is its first in each arm.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
    """
    seeds = seeds_of(source, root)
    table = []
    figures = seeds.figures()
    success = ("test_excess_loss",) if seeds.has_uncertain_answers else ("ever", "final")
    usual = [name for name in (*success, "onset_step", "integral") if name in figures]
    keys = seeds.keys if key is None else [one_of("key", key, seeds.keys)]
    chosen = _chosen_baseline(seeds, keys, against)
    neighbours = [one for key in keys for one in _neighbours(seeds, key, chosen)]
    across_arms = [one for one in neighbours if one[0]["against"].startswith("arm=")]
    for measure in measures or usual:
        kind = figures[one_of("measure", measure, figures)]
        rows: list[Record] = [
            labels | {"measure": measure} | _CONTRASTS[kind](seeds, measure, own, base)
            for labels, own, base in neighbours
        ]
        adjusted = over_seeds.holm([row["p"] for row in rows])
        table += [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]
    method = {"study": seeds.name, "keys": keys, "correction": "holm"}
    method["per_seed_digest"] = seeds.digest
    notes = [*seeds.notes, *_notes(table)]
    if any(labels["against"] != f"arm={base[0]['arm']}" for labels, _, base in across_arms):
        notes.append(_UNLIKE_GRIDS)
    return Result.of(
        method, table, notes=notes, keys=seeds.keys, inputs=seeds.inputs, columns=COMPARISON_COLUMNS
    )


def _chosen_baseline(seeds: SeedTable, keys: Sequence[str], against: str | None) -> Any:
    """Return the value of the one key that `against` spells, or None if the user named none."""
    if against is None:
        return None
    if len(keys) != 1:
        raise UsageError(f"--against needs --key, which is one of: {', '.join(keys)}.")
    values = {str(row[keys[0]]): row[keys[0]] for row in seeds.rows if row[keys[0]] is not None}
    return values[one_of(f"value of {keys[0]}", str(against), values)]


def _neighbours(
    seeds: SeedTable, key: str, chosen: Any
) -> Iterator[tuple[Record, list[Record], list[Record]]]:
    """Yield each comparison along `key`: its row's labels, the cell's seeds, and its baseline's."""
    cells = seeds.cells()
    every_cell = [dict(zip(seeds.keys, values, strict=True)) for values in cells]
    arms: dict[Any, list[Record]] = {}
    for labels in every_cell:
        arms.setdefault(labels.get("arm"), []).append(labels)
    for labels, rows in zip(every_cell, cells.values(), strict=True):
        first = every_cell[0] if key == "arm" else arms[labels.get("arm")][0]
        baseline = labels | {key: first[key] if chosen is None else chosen}
        if key == "arm":
            baseline = _within_arm(baseline, arms[baseline["arm"]])
        base = cells.get(tuple(baseline.values()))
        if baseline != labels and base and rows:
            differing = [k for k, value in given_labels(baseline).items() if value != labels[k]]
            yield (
                labels | {"against": ", ".join(f"{k}={baseline[k]}" for k in differing)},
                rows,
                base,
            )


def _within_arm(labels: Record, arm: list[Record]) -> Record:
    """Replace each value that no cell of the `arm` has by that arm's first."""
    return {
        key: value if any(cell[key] == value for cell in arm) else arm[0][key]
        for key, value in labels.items()
    }


def _rates(seeds: SeedTable, measure: str, own: list[Record], base: list[Record]) -> Record:
    """Compare a yes-or-no measure between a cell's seeds and its baseline's."""
    mine, theirs = successes(own, measure), successes(base, measure)
    shared = {row["seed"] for row in own} & {row["seed"] for row in base}
    return (
        {"pairs": len(shared)}
        | _named(_DIFFERENCE, over_seeds.rate_difference(mine, theirs))
        | {"test": "fisher", "p": over_seeds.fisher(mine, theirs)}
    )


def _numbers(seeds: SeedTable, measure: str, own: list[Record], base: list[Record]) -> Record:
    """Compare a numerical measure between two cells, paired by seed."""
    mine, theirs = ({row["seed"]: row.get(measure) for row in rows} for rows in (own, base))
    differences = [float(value - other) for value, other in _paired(mine, theirs)]
    # A file without `planned` may still have the steps among its keys.
    planned = {row.get("planned") or row.get("train.steps") for row in (*own, *base)} - {None}
    if measure in _OVER_THE_BUDGET and len(planned) > 1:
        undefined = _named(_DIFFERENCE, [math.nan] * 3)
        return {"pairs": 0} | undefined | {"test": _UNLIKE_BUDGETS, "p": math.nan}
    return (
        {"pairs": len(differences)}
        | _named(_DIFFERENCE, over_seeds.median(differences))
        | {"test": "sign-flip", "p": over_seeds.sign_flip_test(differences)}
    )


def _times(seeds: SeedTable, measure: str, own: list[Record], base: list[Record]) -> Record:
    """Compare the steps of an event between two cells, allowing for seeds that never reach it."""
    mine, theirs = seeds.times(own, measure), seeds.times(base, measure)
    watched = event_times.censored_alike(list(mine.values()), list(theirs.values()))
    pairs = _paired(
        dict(zip(mine, watched[0], strict=True)), dict(zip(theirs, watched[1], strict=True))
    )
    own_times = [pair[0] for pair in pairs]
    base_times = [pair[1] for pair in pairs]
    own_censored = any(step is None for step, _ in own_times)
    base_censored = any(step is None for step, _ in base_times)
    sizes: Record = (
        _named(_DIFFERENCE, event_times.median_delay(own_times, base_times))
        | _named(_SPEEDUP, event_times.median_speedup(own_times, base_times))
        | {"speedup_is": _SPEEDUP_IS[own_censored, base_censored] if pairs else None}
    )
    # If no seed of either cell reaches the event, nothing says which would reach it sooner.
    if all(step is None for step, _ in (*own_times, *base_times)):
        sizes = dict.fromkeys(sizes)
    return {"pairs": len(pairs)} | sizes | {"test": "log-rank", "p": event_times.log_rank(*watched)}


_CONTRASTS = {"rate": _rates, "number": _numbers, "time": _times}


def _paired(mine: dict[int, Any], theirs: dict[int, Any]) -> list[tuple[Any, Any]]:
    """Return both cells' values for each seed that has a value in both."""
    pairs = ((value, theirs.get(seed)) for seed, value in mine.items())
    return [pair for pair in pairs if None not in pair]


def _named(columns: Sequence[str], estimate: Sequence[float]) -> Record:
    return dict(zip(columns, estimate, strict=True))


def _notes(table: list[Record]) -> Iterator[str]:
    """Yield the caveats that this table of comparisons needs."""
    if any(row.get("speedup_is") not in (None, "measured") for row in table):
        yield (
            "A seed that never reaches the event counts as reaching it when the shorter run ends. "
            "`speedup_is` says whether the true speedup is then at least or at most the one shown. "
            "The intervals allow for any later time, so one of their ends may be infinite."
        )
    if unlike := dict.fromkeys(row["measure"] for row in table if row["test"] == _UNLIKE_BUDGETS):
        yield (
            f"Cells that differ in train.steps are not compared by {' or '.join(unlike)}: a mean "
            "over more steps differs even for the same curve. Compare a time such as onset_step, "
            "or take `interp milestones --budget STEPS`."
        )
    paired = [row for row in table if row["test"] in ("sign-flip", "log-rank")]
    if any(row["pairs"] < over_seeds.FEWEST_FOR_MEDIANS for row in paired):
        yield (
            f"The interval of a median difference needs {over_seeds.FEWEST_FOR_MEDIANS} seeds that "
            "were run with both settings. With fewer, no sign-flip test gives a p under 0.05."
        )
