"""Measure what docs/results/same-circuit.md reports, on the studies `escape` and `recall`."""

from __future__ import annotations

import sys

import pandas as pd
from cells import RESULTS

import interp

FIRST_SEEDS = 60


def alignment(task: str, runs: list[interp.Run], **options: str) -> None:
    for view in ("heads", "kinds", "consensus", "transfer"):
        result = interp.align(runs, view=view, **options)
        print(*result.notes, sep="\n")
        if view == "heads":
            continue
        result.table.round(4).to_csv(RESULTS / f"same-circuit-{task}-{view}.csv", index=False)
        if view == "consensus":
            result.plot(RESULTS / f"same-circuit-{task}.png")


def descent(runs: list[interp.Run]) -> None:
    """Each seed's shortcut circuit in its final model, and its main head of layer 0 for each."""
    rows = []
    for run in runs:
        first, last = run.select("saturation,generalisation")
        crossed = interp.evolution(run, step=[first, last], found_on="shortcut")
        (row,) = crossed.where(step=last, found_at=first)
        row = run.labels | {
            key: row[key] for key in ("faithfulness", "overlap", "ceiling", "floor")
        }
        for kind, step in (("shortcut", first), ("rule", last)):
            effects = interp.patch(run, step=step, pairs=kind, layer=0).where(direction="noise")
            row[f"{kind}_head"] = max(effects, key=lambda one: one["raw"])["head"]
            parts = interp.patch(run, step=step, pairs=kind, at=["0.*.pattern", "0.*.v"])
            pattern, values = (one["effect"] for one in parts.where(direction="noise"))
            row |= {f"{kind}_pattern": pattern, f"{kind}_values": values}
        rows.append(row)
    pd.DataFrame(rows).round(4).to_csv(RESULTS / "same-circuit-descent.csv", index=False)


def parity() -> None:
    runs = [
        run for run in interp.load_study("escape")[:FIRST_SEEDS] if run.events["generalisation"]
    ]
    alignment("parity", runs, step="generalisation")
    descent(runs)


def recall() -> None:
    alignment("recall", interp.load_study("recall").runs, pairs="key")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("parity", "recall"):
        {"parity": parity, "recall": recall}[name]()
