"""The analyses that a study's `measure` may name. Each adds a few figures to a run's row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from interp.errors import NotApplicable
from interp.models.construction import construction
from interp.models.network import Network
from interp.probes import functions as probe
from interp.probes.base import survey
from interp.probes.curves.grokking import grok
from interp.probes.weights.bounds import assumed_bound
from interp.probes.weights.inheritance import Inheritance, kept_heads
from interp.results import Record
from interp.runs import events
from interp.runs.run import Run
from interp.tasks.boolean import terms_of
from interp.tasks.data import Batch

_TRACE = {"examples": 256, "draws": 32, "eigenvalue": False}


def mean_accuracy(run: Run, steps: int) -> float | None:
    """Of held-out examples, over the first `steps`.

    A run that `train.stop_at` ended at the rule is taken to keep its last accuracy from then on.
    """
    stop = run.config.get("train", {}).get("stop_at")
    holds = stop in ("onset", "confirmation", "generalisation") and run.events[stop] is not None
    return events.integral(run.history, run.goal, steps, holds)


def _early(run: Run) -> Record:
    """Over the first quarter of the steps that the run was given."""
    return {"early_accuracy": mean_accuracy(run, max(1, run.config["train"]["steps"] // 4))}


def _inheritance(run: Run) -> Record:
    """At the last step. A run that began from fresh weights has no such figures."""
    if "donor" not in run.lineage:
        return {}
    rows = survey(run, Inheritance.of(run))[0].rows
    kept, heads = kept_heads(rows)
    embedding = next((row for row in rows if row.get("site") == "embed"), {})
    return {
        "donor_heads_kept": kept / heads if heads else None,
        "donor_key_share": embedding.get("key_share"),
        "donor_key_chance": embedding.get("chance"),
    }


def _shift(run: Run) -> Record:
    data = run.dataset
    if data is None or "thinned" not in data.facts:
        raise NotApplicable("The shift is measured on tasks with subclasses.")
    return {"total_variation": data.facts["total_variation"], "shift_kl": data.facts["kl"]}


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
    steps = {"alpha0_step": row["alpha0"], "alpha1_step": row["alpha1"]}
    return verdicts | steps | {key: row[key] for key in ("intensity", "early_stop_lost")}


def _spectrum(run: Run) -> Record:
    rows = probe.spectrum(run).where(site="unembed")
    if rows[0]["key"] is None:
        return {}
    keys = [row for row in rows if row["key"]]
    return {"key_irreps": len(keys), "key_share": sum(row["share"] for row in keys)}


def _sharpness(source: Run | Network, data: Batch | None = None) -> Record:
    row = probe.sharpness(source, data=data, **_TRACE).rows[0]
    return {key: row[key] for key in ("trace", "trace_error")} | {"squared_norm": row["norm"] ** 2}


def _bound(run: Run) -> Record:
    row = probe.bound(run, draws=500).rows[0]
    kept = ("paper_bound", "certificate", "bounded_test_loss", "bounded_constant_loss")
    gap = {"generalisation_gap": row["test_loss"] - row["train_loss"]}
    return gap | {key: row.get(key) for key in kept}


def _construction(run: Run) -> Record:
    """The explicit transformer for the same function, measured as the trained one is.

    `built_*` is the exact one. `rough_*` has the paper's attention logit, and so a smaller norm.
    """
    data = run.dataset
    if data is None or "terms" not in data.facts:
        raise NotApplicable("The construction is for the boolean task.")
    train = data.splits["train"]
    found: Record = {}
    for name, logit in (("built", 8), ("rough", 2)):
        network = construction(terms_of(data), data.facts["bits"], logit)
        bound = assumed_bound(network, train, np.random.default_rng(0))
        figures = {"loss": bound["train_loss"]} | _sharpness(network, train)
        figures["paper_bound"] = bound["paper_bound"]
        found |= {f"{name}_{key}": value for key, value in figures.items()}
    return found


MEASURES: dict[str, Callable[[Run], Record]] = {
    "early": _early,
    "inheritance": _inheritance,
    "shift": _shift,
    "heads": _heads,
    "conflict": _conflict,
    "grok": _grok,
    "spectrum": _spectrum,
    "sharpness": _sharpness,
    "bound": _bound,
    "construction": _construction,
}
