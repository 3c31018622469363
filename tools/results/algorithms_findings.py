"""The tables of algorithms.md, from the saved figures of each seed."""

from __future__ import annotations

import pandas as pd
from cells import RESULTS, Row, interval, saved

from interp.statistics.over_seeds import rate


def _spread(values: pd.Series, style: str) -> str:
    """Write the median of some seeds' values, with their range."""
    return f"{values.median():{style}} ({values.min():{style}} to {values.max():{style}})"


def stages() -> list[Row]:
    rows = []
    for layers, seeds in saved("markov").groupby("model.layers", sort=False):
        row: Row = {"layers": layers}
        for name in ("uniform", "unigram", "bigram"):
            steps = seeds[f"{name}_lead_step"].dropna()
            when = f", from step {steps.median():.0f}" if len(steps) else ""
            row[f"{name} leads"] = f"{len(steps)}/{len(seeds)}{when}"
        row["last bigram weight"] = _spread(seeds["bigram_weight"], ".2f")
        rows.append(row | {"last excess loss": _spread(seeds["test_excess_loss"], ".3f")})
    return rows


def heads() -> list[Row]:
    """Group the heads of the two-layer models by what `roles` finds them to be."""
    ablated = pd.read_csv(RESULTS / "markov-heads.csv", dtype={"at": str})
    ablated = ablated[ablated["model.layers"] == 2]
    roles = saved("markov-roles").query("role == 'previous'")
    best = roles.loc[roles.groupby("seed")["score"].idxmax()]
    previous = {row.seed: f"{row.layer}.{row.head}" for row in best.itertuples()}
    kinds = [
        "the previous-token head"
        if previous[seed] == at
        else ("the other head of layer 0" if at.startswith("0") else "a head of layer 1")
        for seed, at in zip(ablated["seed"], ablated["at"], strict=True)
    ]
    rows = []
    for kind, own in ablated.assign(kind=kinds).groupby("kind"):
        of = dict(list(own.groupby("algorithm")))
        leaders = of["bigram"]["leader"].value_counts()
        rows.append(
            {"ablated": kind}
            | {
                f"change in {name}": _spread(of[name]["change"], "+z.2f")
                for name in ("bigram", "unigram")
            }
            | {"leader afterwards": ", ".join(f"{name} {n}" for name, n in leaders.items())}
        )
    return rows[::-1]


def chains() -> list[Row]:
    table = saved("markov-chains-map")
    last = table[table["step"] == table["step"].max()]
    return [
        {"chains": count}
        | {
            name: _spread(own[own["algorithm"] == name]["weight"], ".2f")
            for name in ("retrieval", "bigram")
        }
        | {"residual": f"{own['residual'].median():.3f}"}
        for count, own in last.groupby("task.chains")
    ]


def beliefs() -> list[Row]:
    seeds = saved("mess3")
    return [
        {
            "seeds": len(seeds),
            "R², trained": _spread(seeds["decode_score"], ".3f"),
            "R², untrained": _spread(seeds["decode_untrained"], ".3f"),
            "excess loss": _spread(seeds["test_excess_loss"], ".3f"),
        }
    ]


def brackets() -> list[Row]:
    rows = []
    for layers, seeds in saved("brackets").groupby("model.layers"):
        row: Row = {"layers": layers, "test accuracy": _spread(seeds["test_accuracy"], ".2f")}
        for name in ("count", "nested", "first-symbol", "none"):
            count = int((seeds["leader"] == name).sum())
            share = rate(count, len(seeds))
            row[name] = f"{count}/{len(seeds)}{interval(share.low, share.high, '.0%')}"
        rows.append(row)
    return rows
