"""A run in one row: the figures that a study compares."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from interp.errors import NotApplicable, one_of
from interp.models.construction import construction
from interp.probes import functions as probe
from interp.probes.bounds import paper_bound
from interp.probes.grokking import grok
from interp.results import Record, Result, plain
from interp.runs import events
from interp.runs.layout import Folder
from interp.runs.locate import find
from interp.runs.run import Run
from interp.runs.study import Study
from interp.tasks.boolean import terms_of


def outcomes(run: Run, measure: Iterable[str] = (), budget: int | None = None) -> Record:
    """`ever` and `final` say whether held-out accuracy was 100% at any step, and at the last.

    A column that ends in `_step` is the time of an event. Blank, it is censored at `budget`.
    """
    history, accuracy = run.history, f"{run.goal}_accuracy"
    if not history:
        raise NotApplicable(f"{run.name} has no metrics.")
    last = {key: value for key, value in history[-1].items() if key not in ("step", "lr")}
    row: Record = {"ever": run.events["generalisation"] is not None}
    row |= {"final": last.get(accuracy, 0) >= 1, "budget": history[-1]["step"]}
    row |= {f"{event}_step": step for event, step in run.events.items()}
    row["best_accuracy"] = max(line.get(accuracy, 0) for line in history)
    row["integral"] = events.integral(history, run.goal, budget)
    row["drawdown"] = events.drawdown(history, run.goal)
    row |= last
    for name in measure:
        row |= MEASURES[one_of("measure", name, MEASURES)](run)
    return dict(plain(row))


def milestones(source: Any, *, budget: int | None = None, root: Folder = None) -> Result:
    """Onset, confirmation, integral, drawdown and the last metrics, of a run or a study's runs.

    The integral is taken over `budget` steps; by default over the whole run.
    """
    found = source if isinstance(source, Run | Study) else find(source, root)[0]
    runs = (
        [({}, found)]
        if isinstance(found, Run)
        else [(m.labels, Run(m.path)) for m in found.finished]
    )
    rows = [labels | outcomes(run, (), budget) for labels, run in runs]
    return Result.of({"probe": "milestones", "source": found.name, "budget": budget}, rows)


def _heads(run: Run) -> Record:
    last = probe.heads(run, step="all").rows[-1]
    return {key: last[key] for key in ("first_robust_step", "robust_share")}


def _conflict(run: Run) -> Record:
    """At the first checkpoint from saturation on."""
    if run.events["saturation"] is None:
        return {}
    overall = probe.conflict(run, step="saturation").rows[0]
    return {f"gradient_{key}": overall[key] for key in ("cosine", "ratio", "weighted_ratio")}


def _grok(run: Run) -> Record:
    row = grok(run).rows[0]
    verdicts = {
        verdict.replace("-", "_"): row["verdict"] == verdict
        for verdict in ("full", "partial", "too-short")
    }
    return verdicts | {"alpha1_step": row["alpha1"], "intensity": row["intensity"]}


def _spectrum(run: Run) -> Record:
    rows = probe.spectrum(run).where(site="unembed")
    if rows[0]["key"] is None:
        return {}
    keys = [row for row in rows if row["key"]]
    return {"key_irreps": len(keys), "key_share": sum(row["share"] for row in keys)}


def _sharpness(run: Run) -> Record:
    row = probe.sharpness(run, examples=256, draws=16, eigenvalue=False).rows[0]
    return {"trace": row["trace"], "squared_norm": row["norm"] ** 2}


def _bound(run: Run) -> Record:
    row = probe.bound(run, draws=500).rows[0]
    kept = ("paper_bound", "certificate", "bounded_constant_loss")
    return {"generalisation_gap": row["test_loss"] - row["train_loss"]} | {
        key: row.get(key) for key in kept
    }


def _construction(run: Run) -> Record:
    """The explicit transformer for the same function, measured as the trained one is."""
    data = run.dataset
    if data is None or "terms" not in data.facts:
        raise NotApplicable("The construction is for the boolean task.")
    built = construction(terms_of(data), data.facts["bits"])
    row = probe.sharpness(
        built, data=data.splits["train"], examples=256, draws=16, eigenvalue=False
    ).rows[0]
    bound = paper_bound(max(row["trace"], 0), row["norm"] ** 2, len(data.splits["train"]))[1]
    return {
        "built_trace": row["trace"],
        "built_squared_norm": row["norm"] ** 2,
        "built_paper_bound": bound,
    }


MEASURES: dict[str, Callable[[Run], Record]] = {
    "heads": _heads,
    "conflict": _conflict,
    "grok": _grok,
    "spectrum": _spectrum,
    "sharpness": _sharpness,
    "bound": _bound,
    "construction": _construction,
}
