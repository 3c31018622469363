"""Runs the study of influence.md, and writes its figures as each seed finishes.

The plan, fixed before any of these seeds was trained, is to take seeds from 3600 on until 12
escape with a robust head, and to compare the top with the matched set by a sign-flip test.

Usage: python tools/results/influence_study.py [RUN_FOLDER]
"""

from __future__ import annotations

import itertools
import statistics
import sys
from pathlib import Path

import pandas as pd
from cells import RESULTS, Row

import interp
from interp.studies.influence.targets import InfluenceTarget
from interp.tasks.scoring import loss

FIRST_SEED = 3600
ESCAPES = 12
WITH_WHOLE_ACCOUNT = 5
"""For this many seeds, the adversarial loss is also split from saturation to onset."""
SETTINGS = {"train.weight_decay": 0.4, "train.stop_at": "onset"}
STEPS = 2000
BEFORE_ONSET = 256
AFTER_ONSET = 512
PAIRS = 128
BRANCHES = 3


def robust_head(run: interp.Run) -> str | None:
    """Return the robust head whose denoising effect at onset is the largest, if there is one."""
    robust = {(row["layer"], row["head"]) for row in interp.heads(run).where(verdict="robust")}
    effects = interp.patch(run).where(direction="denoise")
    candidates = [row for row in effects if (row["layer"], row["head"]) in robust]
    best = max(candidates, key=lambda row: row["raw"], default=None)
    return best and f"{best['layer']}.{best['head']}"


def about_sets(run: interp.Run, sets: dict[str, list[int]]) -> Row:
    """Describe each set by its share of adversarial examples, and by its loss at onset."""
    train = run.data("train")
    is_adversarial = train.groups == run.dataset.groups.index("adversarial")
    losses = loss(run.network().predict(train.inputs, train.positions), train)
    row = {"matched_shared": len(set(sets["top"]) & set(sets["matched"]))}
    for name, indices in sets.items():
        row[f"{name}_adversarial"] = float(is_adversarial[indices].double().mean())
        row[f"{name}_loss"] = float(losses[indices].mean())
    return row


def check(run: interp.Run, head: str, root: Path) -> tuple[Row, list[Row]]:
    """Score the examples for the head's patching effect, and retrain without each set."""
    onset = run.events["onset"]
    start = max(onset - BEFORE_ONSET, run.events["saturation"] or 0)
    shared = {"branches": BRANCHES, "workers": 1, "root": root}
    # One branch is enough to draw the sets. A seed's branches then share each set, since the test
    # is over seeds, and each seed has random sets of its own.
    result = interp.influence(
        run, step=(start, onset), at=head, examples=PAIRS, check=True, **shared | {"branches": 1}
    )
    method = result.method
    sets = {name: own[0] for name, own in method["dropped"].items()}
    about = {"from_step": start, "target_from": method["target_from"]}
    about |= {"target_to": method["target_to"]} | method["parts"]
    target = InfluenceTarget(at=head, examples=PAIRS)
    rows = []
    for checked in result.rows:
        change = {"drop": sets[checked["dropped"]]}
        (row,) = interp.branch(
            run, step=start, steps=onset, outcome=target, change=change, **shared
        ).rows
        rows.append(
            {key: checked[key] for key in ("dropped", "outcome")}
            | {"branches": row["branches"], "mean_difference": row["mean_difference"]}
            | {"predicted": checked["predicted"]}
        )
    end = onset + AFTER_ONSET
    for name, indices in sets.items():
        branches = interp.branch(
            run, step=start, steps=end, outcome="onset_step", change={"drop": indices},
            view="branches", **shared,
        )  # fmt: skip
        dropped, control = (
            [row["value"] for row in branches.where(changed=side)] for side in (True, False)
        )
        delays = [
            (own or end) - (other or end) for own, other in zip(dropped, control, strict=True)
        ]
        rows.append(
            {"dropped": name, "outcome": "onset_step", "branches": len(delays)}
            | {"mean_difference": statistics.fmean(delays)}
            | {"never": dropped.count(None), "control_never": control.count(None)}
        )
    return about | about_sets(run, sets), rows


def whole_account(run: interp.Run) -> Row:
    """Split the change of the adversarial loss from saturation to onset."""
    result = interp.influence(run, step="saturation,onset", by="group")
    row = {"change": result.method["change"]} | result.method["parts"]
    row |= {one["group"]: one["score"] for one in result.rows}
    return {f"loss_{key}": value for key, value in row.items()}


if __name__ == "__main__":
    root = Path(sys.argv[1] if sys.argv[1:] else "checkpoints")
    seeds: list[Row] = []
    checks: list[Row] = []
    for seed in itertools.count(FIRST_SEED):
        run = interp.train(
            f"influence-{seed}", "max-parity", SETTINGS, steps=STEPS, seed=seed, root=root,
            overwrite=True,
        )  # fmt: skip
        row = {"seed": seed} | {f"{e}_step": run.events[e] for e in ("saturation", "onset")}
        done = sum("from_step" in one for one in seeds)
        if run.events["onset"] is not None and (head := robust_head(run)):
            about, rows = check(run, head, root)
            row |= {"head": head} | about
            checks += [{"seed": seed} | one for one in rows]
            if done < WITH_WHOLE_ACCOUNT and run.events["saturation"] is not None:
                row |= whole_account(run)
            done += 1
        seeds.append(row)
        for name, table in (("influence-seeds", seeds), ("influence-check", checks)):
            pd.DataFrame(table).to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.6g")
        if done == ESCAPES:
            break
