"""Follows circuits over training for several seeds, with time counted from each seed's onset."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from interp.analysis.probe import Probe
from interp.analysis.survey import Progress, survey
from interp.errors import NotApplicable
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.causal.verdicts import CARRIES, Verdicts
from interp.probes.weights.gradients import GradientConflict
from interp.results import Record, Result
from interp.runs.run import Run
from interp.runs.study import Study
from interp.training.schedule import thinned

_ROLES = ("neither", "shortcut only", "rule only", "shortcut, then rule")
"""A head's role, indexed by 1 if it ever carries the shortcut, plus 2 if it ever carries the
rule."""


def circuits_by_onset(
    study: Study, seeds: int = 6, checkpoints: int = 14, progress: Progress | None = None
) -> Result:
    """Return measures of circuits over training, with one row for each run, step and measure.

    The first `seeds` runs of each cell that reach onset are measured, at about `checkpoints` steps
    each. A row has `measure`, `kind` and `value`, and `since_onset`, which is the step minus that
    run's onset.

    The measures are the shares of heads that carry the rule and the shortcut. Runs that saturate on
    a shortcut also get the conflict between gradients, and the displacement of QK and OV circuits.
    Displacement is averaged over heads of one role, which is what a head carried at any step.
    """
    taken: Counter[tuple[object, ...]] = Counter()
    chosen = []
    for member in study.finished:
        cell = tuple(member.labels[key] for key in study.keys)
        if taken[cell] < seeds and Run(member.path).events["onset"] is not None:
            taken[cell] += 1
            chosen.append(member)
    rows = []
    notes: dict[str, None] = {}
    for done, member in enumerate(chosen, start=1):
        try:
            rows += [member.labels | row for row in _run_rows(Run(member.path), checkpoints)]
        except NotApplicable as error:
            notes[str(error)] = None
        if progress:
            progress(done, len(chosen))
    return Result.of(
        {"study": study.name, "seeds": seeds}, rows, notes=list(notes), keys=tuple(study.keys)
    )


def _run_rows(run: Run, checkpoints: int) -> Iterator[Record]:
    """Yield the rows for one run, which must have reached onset."""
    onset = run.events["onset"] or 0
    data = run.dataset
    assert data is not None
    probes: list[Probe] = [Verdicts(data=data.splits[data.goal][:512])]
    has_shortcut = "shortcut" in data.pairs
    if has_shortcut and run.events["saturation"] is not None:
        probes += [Fingerprints(permutations=20), GradientConflict(examples=256)]
    steps = sorted(thinned(run.steps, checkpoints, [run.nearest(onset)]))
    verdicts, *others = survey(run, *probes, step=steps)
    roles: dict[tuple[int, int], int] = defaultdict(int)
    for row in verdicts.rows:
        roles[row["layer"], row["head"]] |= (row["verdict"] in CARRIES["shortcut"]) + 2 * (
            row["verdict"] in CARRIES["rule"]
        )
    for step in steps:
        at = {
            "step": step,
            "since_onset": step - onset,
            "first_robust_step": verdicts.rows[0]["first_robust_step"],
        }
        for kind in list(CARRIES)[: 1 + has_shortcut]:
            share = np.mean([row["verdict"] in CARRIES[kind] for row in verdicts.where(step=step)])
            yield at | {"measure": "share of heads", "kind": f"carry the {kind}", "value": share}
        if not others:
            continue
        for circuit in ("qk", "ov"):
            moved = {
                (r["layer"], r["head"]): r["displacement"]
                for r in others[0].where(step=step, circuit=circuit)
                if r["displacement"] is not None
            }
            for role in sorted({roles[head] for head in moved}):
                mean = np.mean([value for head, value in moved.items() if roles[head] == role])
                yield at | {
                    "measure": f"{circuit.upper()} displacement",
                    "kind": _ROLES[role],
                    "value": mean,
                }
        overall = others[1].where(step=step, component="all")[0]
        yield at | {"measure": "gradient cosine", "kind": "", "value": overall["cosine"]}
        for key, name in (("ratio", "plain"), ("weighted_ratio", "share-weighted")):
            yield at | {"measure": "gradient ratio", "kind": name, "value": overall[key]}
