"""The tables of influence.md, from the files that the two other influence scripts write."""

from __future__ import annotations

import pandas as pd
from cells import Row, interval, saved

from interp.statistics import over_seeds

_SETS = ("top", "matched", "random", "bottom")
_OUTCOMES = {"target": ("the head's effect", ".1f"), "onset_step": ("onset, in steps", ".0f")}


def _median(values: pd.Series, style: str, sign: str = "") -> str:
    value, low, high = over_seeds.median(values.tolist())
    return f"{value:{sign}z{style}}{interval(low, high, style)}"


def _tested(differences: pd.Series, style: str) -> str:
    p = over_seeds.sign_flip_test(differences.tolist())
    return f"{_median(differences, style, '+')}, p {p:.2g}"


def _differences(outcome: str) -> pd.DataFrame:
    """Return a row for each seed, and a column for each dropped set."""
    table = saved("influence-check")
    own = table[table.outcome == outcome]
    return own.pivot(index="seed", columns="dropped", values="mean_difference")


def sets() -> list[Row]:
    seeds = saved("influence-seeds").dropna(subset="from_step")
    return [
        {"set": name, "share that is adversarial": _median(seeds[f"{name}_adversarial"], ".0%")}
        for name in _SETS
    ]


def retraining() -> list[Row]:
    comparisons = {f"{name}, against nothing dropped": (name, None) for name in _SETS}
    comparisons |= {f"top, against {other}": ("top", other) for other in ("random", "matched")}
    rows = []
    for label, (name, other) in comparisons.items():
        row = {"dropped": label}
        for outcome, (title, style) in _OUTCOMES.items():
            table = _differences(outcome)
            row[title] = _tested(table[name] - (table[other] if other else 0), style)
        rows.append(row)
    return rows


def account() -> list[Row]:
    seeds = saved("influence-seeds").dropna(subset="loss_change")
    return [
        {
            "seed": seed.seed,
            "steps": f"{seed.saturation_step:,.0f} to {seed.onset_step:,.0f}",
            "fall of the loss": f"{seed.loss_change:.2f}",
            "adversarial examples": f"{seed.loss_adversarial:+,.1f}",
            "consistent examples": f"{seed.loss_consistent:+,.1f}",
            "weight decay": f"{seed.loss_weight_decay:+.2f}",
            "earlier steps": f"{seed.loss_earlier_steps:+.2f}",
            "left over": f"{abs(seed.loss_left_over / seed.loss_change):.1%}",
        }
        for seed in seeds.itertuples()
    ]


def planted() -> list[Row]:
    return [
        {"case": case, "found, of 50": ", ".join(map(str, own.found))}
        for case, own in saved("influence-planted").groupby("case", sort=False)
    ]
