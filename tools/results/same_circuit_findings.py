"""The tables of same-circuit.md. Their figures come from the CSV files here."""

from __future__ import annotations

import numpy as np
import pandas as pd
from cells import Row, interval, saved
from scipy import stats

from interp.statistics import over_seeds


def same_circuit() -> list[Row]:
    rows = []
    for task, name in (("parity", "`max-parity`"), ("recall", "`recall`")):
        kinds, tried = (saved(f"same-circuit-{task}-{view}") for view in ("kinds", "transfer"))
        tried = tried[tried.a != "consensus"]
        tried = tried.assign(over_floor=tried.overlap - tried["floor"])
        rows.append(
            {
                "task": name,
                "seeds": len(kinds),
                "seeds of each kind": ", ".join(map(str, kinds.groupby("kind").size())),
                "overlap of two seeds": _median(_of_couples(tried, "overlap")),
                "floor, ceiling": f"{tried['floor'].mean():.2f}, {tried.ceiling.mean():.2f}",
                "overlap minus floor": _difference(_of_couples(tried, "over_floor")),
                "faithfulness in another seed": _median(_of_couples(tried, "faithfulness")),
                "in its own": f"{tried.own.mean():.2f}",
            }
        )
    return rows


def _median(values: pd.Series | list[float]) -> str:
    median, low, high = over_seeds.median(list(values))
    return f"{median:.2f}{interval(low, high, '.2f')}"


def _difference(values: list[float]) -> str:
    return f"{_median(values)}, p {over_seeds.sign_flip_test(values):.2g}"


def _of_couples(pairs: pd.DataFrame, column: str) -> list[float]:
    """A figure for each couple of seeds. No seed is in two couples, so they are independent."""
    runs = pairs.b.unique()
    couples = zip(runs[::2], runs[1::2], strict=False)
    inside = (pairs.a.isin(couple) & pairs.b.isin(couple) for couple in couples)
    values = np.array([pairs[column][rows].mean() for rows in inside])
    return values[np.isfinite(values)].tolist()


def descent() -> list[Row]:
    seeds = saved("same-circuit-descent")

    same = stats.binomtest(int((seeds.shortcut_head == seeds.rule_head).sum()), len(seeds))
    lines = [
        (
            "overlap of the two circuits",
            _median(seeds.overlap),
            f"floor {seeds['floor'].mean():.2f}, ceiling {seeds.ceiling.mean():.2f}",
        ),
        ("that overlap minus its floor", _difference(list(seeds.overlap - seeds["floor"])), ""),
        (
            "share of the rule's gap that the shortcut's circuit keeps",
            _median(seeds.faithfulness),
            "0.9 for the rule's own",
        ),
        (
            "seeds whose main head of layer 0 is the same for both",
            f"{same.k} of {same.n}",
            f"half by chance, p {same.pvalue:.2g}",
        ),
        (
            "effect of layer 0's patterns: shortcut, then rule",
            f"{_median(seeds.shortcut_pattern)}, {_median(seeds.rule_pattern)}",
            "",
        ),
        (
            "effect of its values: the same",
            f"{_median(seeds.shortcut_values)}, {_median(seeds.rule_values)}",
            "",
        ),
    ]
    return [dict(zip(("figure", "over seeds", "beside"), line, strict=True)) for line in lines]
