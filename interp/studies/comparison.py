"""A study's cells, each tested against a baseline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from interp.errors import UsageError, one_of
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.studies import statistics
from interp.studies.seeds import Seeds, seeds_of, times


def compare(
    source: Any,
    *,
    measures: Sequence[str] = (),
    key: str | None = None,
    against: str | None = None,
    root: Folder = None,
) -> Result:
    """Each cell against the one that differs only in having a key's first value, or `against`.

    Counts get Fisher's test and numbers a t-test paired by seed. Times get the log-rank test. Their
    `difference` and `speedup` (the geometric mean of the baseline's time over the cell's) are of
    times cut off at the budget, so they understate where runs are censored. `p_holm` corrects over
    all comparisons of one measure.
    """
    seeds, table = seeds_of(source, root), []
    figures = seeds.figures()
    usual = [name for name in ("ever", "final", "onset_step", "integral") if name in figures]
    keys = seeds.keys if key is None else [one_of("key", key, seeds.keys)]
    baselines = _baselines(seeds, keys, against)
    for measure in measures or usual:
        kind = figures[one_of("measure", measure, figures)]
        rows: list[Record] = [
            labels | {"measure": measure} | _contrast(measure, kind, own, base)
            for labels, own, base in _neighbours(seeds, baselines)
        ]
        adjusted = statistics.holm([row["p"] for row in rows])
        table += [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]
    return Result.of({"study": seeds.name, "keys": keys, "correction": "holm"}, table)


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


def _contrast(measure: str, kind: str, own: list[Record], base: list[Record]) -> Record:
    def value(row: Record) -> Any:
        found = row.get(measure)
        if kind == "time" and found is None:
            return row.get("budget")
        return bool(found) if kind == "rate" else found

    mine, theirs = ({row["seed"]: value(row) for row in rows} for rows in (own, base))
    shared = [seed for seed in mine if mine[seed] is not None and theirs.get(seed) is not None]
    differences = [float(mine[seed] - theirs[seed]) for seed in shared]
    estimate = statistics.mean_interval(differences)
    if kind == "rate":
        test, p = "fisher", statistics.fisher(list(mine.values()), list(theirs.values()))
    elif kind == "time":
        test, p = "log-rank", statistics.log_rank(times(own, measure), times(base, measure))
    else:
        test, p = "paired t", statistics.paired_test(differences)
    found = dict(zip(("difference", "low", "high"), estimate, strict=True))
    if kind == "time":
        speedup = statistics.ratio_interval([(theirs[seed], mine[seed]) for seed in shared])
        found |= dict(zip(("speedup", "speedup_low", "speedup_high"), speedup, strict=True))
    return {"pairs": len(shared)} | found | {"test": test, "p": p}
