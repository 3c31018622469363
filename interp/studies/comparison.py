"""A study's cells, each tested against a baseline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from interp.errors import UsageError, briefly, one_of
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Name
from interp.runs.study import Study
from interp.statistics import over_seeds
from interp.studies.seeds import Seeds, cautions_on_means, seeds_of, successes

_DIFFERENCE, _SPEEDUP = ("difference", "low", "high"), ("speedup", "speedup_low", "speedup_high")
_SPEEDUP_IS = {
    (False, False): "measured",
    (False, True): "at least",
    (True, False): "at most",
    (True, True): "unknown",
}
"""By whether the cell, and whether its baseline, has a seed that never arrived."""
_OVER_THE_BUDGET = ("integral", "early_accuracy")
"""Means over a stretch of the planned steps. They differ with its length, even for one curve."""
_UNLIKE_BUDGETS = "none"
"""The `test` of such a mean, between cells that were planned for different steps."""


@briefly
def compare(
    source: Study | Name,
    *,
    measures: Sequence[str] = (),
    key: str | None = None,
    against: str | None = None,
    root: Folder = None,
) -> Result:
    """Each cell against the one that differs only in having a key's first value, or `against`.

    Counts get Newcombe's interval and Fisher's test, and numbers a t-test paired by seed. Times get
    the log-rank test, by permutation. Their `difference` and `speedup` (the geometric mean of the
    baseline's time over the cell's) are of times cut off at the budget, and `speedup_is` says what
    that leaves of the true ratio. `p_holm` corrects over all comparisons of one measure.

    Args:
        source: A study, its name, or the CSV file of its `per_seed`.
        measures: The columns to compare; by default `ever`, `final`, `onset_step` and `integral`.
        key: Only the comparisons along this key of the grid, or along `arm`.
        against: The baseline's value of that key, in place of its first.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    seeds, table = seeds_of(source, root), []
    figures = seeds.figures()
    usual = [name for name in ("ever", "final", "onset_step", "integral") if name in figures]
    keys = seeds.keys if key is None else [one_of("key", key, seeds.keys)]
    baselines = _baselines(seeds, keys, against)
    neighbours = list(_neighbours(seeds, baselines))
    for measure in measures or usual:
        kind = figures[one_of("measure", measure, figures)]
        rows: list[Record] = [
            labels | {"measure": measure} | _CONTRASTS[kind](seeds, measure, own, base)
            for labels, own, base in neighbours
        ]
        adjusted = over_seeds.holm([row["p"] for row in rows])
        table += [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]
    method = {"study": seeds.name, "keys": keys, "correction": "holm"}
    notes = [*seeds.notes, *_notes(table)]
    if any(row["test"] != "fisher" and math.isfinite(row["low"]) for row in table):
        cells = {id(rows): rows for _, *both in neighbours for rows in both}
        notes += cautions_on_means(cells.values(), all(row["test"] != "paired t" for row in table))
    return Result.of(method, table, notes=notes, inputs=seeds.inputs)


def _baselines(seeds: Seeds, keys: Sequence[str], against: str | None) -> Record:
    """The value of each key that its other values are set against."""
    if against is None:
        return {key: seeds.rows[0][key] for key in keys}
    if len(keys) != 1:
        raise UsageError(f"--against needs --key, which is one of: {', '.join(keys)}.")
    values = {str(row[keys[0]]): row[keys[0]] for row in seeds.rows}
    return {keys[0]: values[one_of(f"value of {keys[0]}", str(against), values)]}


def _neighbours(
    seeds: Seeds, baselines: Record
) -> Iterator[tuple[Record, list[Record], list[Record]]]:
    cells = seeds.cells()
    for key, baseline in baselines.items():
        index = seeds.keys.index(key)
        for labels, rows in cells.items():
            base = cells.get((*labels[:index], baseline, *labels[index + 1 :]))
            if labels[index] != baseline and base and rows:
                named = dict(zip(seeds.keys, labels, strict=True))
                yield named | {"against": f"{key}={baseline}"}, rows, base


def _rates(seeds: Seeds, measure: str, own: list[Record], base: list[Record]) -> Record:
    mine, theirs = successes(own, measure), successes(base, measure)
    shared = {row["seed"] for row in own} & {row["seed"] for row in base}
    return (
        {"pairs": len(shared)}
        | _named(_DIFFERENCE, over_seeds.newcombe(mine, theirs))
        | {"test": "fisher", "p": over_seeds.fisher(mine, theirs)}
    )


def _numbers(seeds: Seeds, measure: str, own: list[Record], base: list[Record]) -> Record:
    mine, theirs = ({row["seed"]: row.get(measure) for row in rows} for rows in (own, base))
    differences = [float(value - other) for value, other in _paired(mine, theirs)]
    # A file without `planned` may still have the steps among its keys.
    planned = {row.get("planned") or row.get("train.steps") for row in (*own, *base)} - {None}
    if measure in _OVER_THE_BUDGET and len(planned) > 1:
        undefined = _named(_DIFFERENCE, [math.nan] * 3)
        return {"pairs": 0} | undefined | {"test": _UNLIKE_BUDGETS, "p": math.nan}
    return (
        {"pairs": len(differences)}
        | _named(_DIFFERENCE, over_seeds.mean_interval(differences))
        | {"test": "paired t", "p": over_seeds.paired_test(differences)}
    )


def _times(seeds: Seeds, measure: str, own: list[Record], base: list[Record]) -> Record:
    mine, theirs = seeds.times(own, measure), seeds.times(base, measure)
    watched = over_seeds.watched_alike(list(mine.values()), list(theirs.values()))
    pairs = _paired(
        dict(zip(mine, watched[0], strict=True)), dict(zip(theirs, watched[1], strict=True))
    )
    capped = [[end if step is None else step for step, end in pair] for pair in pairs]
    own_censored, base_censored = (any(pair[side][0] is None for pair in pairs) for side in (0, 1))
    return (
        {"pairs": len(pairs)}
        | _named(_DIFFERENCE, over_seeds.mean_interval([step - other for step, other in capped]))
        | _named(_SPEEDUP, over_seeds.ratio_interval([(other, step) for step, other in capped]))
        | {"speedup_is": _SPEEDUP_IS[own_censored, base_censored] if pairs else None}
        | {"test": "log-rank", "p": over_seeds.log_rank(*watched)}
    )


_CONTRASTS = {"rate": _rates, "number": _numbers, "time": _times}


def _paired(mine: dict[int, Any], theirs: dict[int, Any]) -> list[tuple[Any, Any]]:
    """The two values of each seed that has both."""
    pairs = ((value, theirs.get(seed)) for seed, value in mine.items())
    return [pair for pair in pairs if None not in pair]


def _named(columns: Sequence[str], estimate: Sequence[float]) -> Record:
    return dict(zip(columns, estimate, strict=True))


def _notes(table: list[Record]) -> Iterator[str]:
    if any(row.get("speedup_is") not in (None, "measured") for row in table):
        yield (
            "A seed that never arrives counts as arriving at the end of the shorter budget. "
            "`speedup_is` says whether the true ratio is then at least or at most the one shown; "
            "with such seeds on both sides it is unknown."
        )
    if unlike := dict.fromkeys(row["measure"] for row in table if row["test"] == _UNLIKE_BUDGETS):
        yield (
            f"Cells that differ in train.steps are not compared by {' or '.join(unlike)}: a mean "
            "over more steps differs even for the same curve. Compare a time such as onset_step, "
            "or take `interp milestones --budget STEPS`."
        )
    if any(row["test"] in ("paired t", "log-rank") and math.isnan(row["low"]) for row in table):
        yield (
            f"An interval paired by seed needs {over_seeds.FEWEST_FOR_MEANS} seeds that both cells "
            "have, whose differences are not all the same."
        )
