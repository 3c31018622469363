"""The analyses that a study's `measure` may name. Each adds a few figures to a run's row."""

from __future__ import annotations

from collections.abc import Callable

from interp.analysis.survey import survey
from interp.errors import NotApplicable, one_of
from interp.models.network import Network
from interp.probes import functions as probe
from interp.probes.family import family_named, family_names, family_of
from interp.probes.weights.inheritance import Inheritance, kept_heads
from interp.results import Record
from interp.runs import events
from interp.runs.run import Run
from interp.runs.series import Series
from interp.tasks.data import Batch


def mean_accuracy(run: Series, steps: int) -> float | None:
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


def _heads(run: Run) -> Record:
    last = probe.heads(run, step="all").rows[-1]
    return {key: last[key] for key in ("first_robust_step", "robust_share")}


def _roles(run: Run) -> Record:
    """For each role, the first checkpoint where a head has it, and the best score at the last."""
    table = probe.roles(run, step="all", examples=128).table
    row = Record()
    for role in ("previous", "duplicate", "prefix"):
        own = table[table["role"] == role]
        if own["score"].notna().any():
            formed = own["formed_step"].dropna()
            row[f"{role}_step"] = int(formed.min()) if len(formed) else None
            row[f"{role}_score"] = own.loc[own["step"] == run.steps[-1], "score"].max()
    return row


def _conflict(run: Run) -> Record:
    """At the first checkpoint from saturation on."""
    if run.events["saturation"] is None:
        return {}
    overall = probe.conflict(run, step="saturation").rows[0]
    return {f"gradient_{key}": overall[key] for key in ("cosine", "ratio", "weighted_ratio")}


def _fingerprints(run: Run) -> Record:
    """At saturation, as means over heads: |ρ| with each feature, and the change since step 0."""
    if run.events["saturation"] is None:
        return {}
    first, saturated = (
        probe.fingerprint(run, step=step, permutations=20).table for step in ("first", "saturation")
    )
    names = saturated["circuit"] + "_rho_" + saturated["feature"]
    sizes = saturated["rho"].abs().groupby(names).mean().dropna()
    moved = first["displacement"].groupby(first["circuit"] + "_displacement").mean()
    return {str(name): value for name, value in (*sizes.items(), *moved.items())}


def _grok(run: Run) -> Record:
    row = probe.grok(run).rows[0]
    verdicts = {
        verdict.replace("-", "_"): row["verdict"] == verdict
        for verdict in ("full", "partial", "too-short")
    }
    steps = {"alpha0_step": row["alpha0"], "alpha1_step": row["alpha1"]}
    return verdicts | steps | {key: row[key] for key in ("intensity", "early_stop_lost")}


def brief_sharpness(source: Run | Network, data: Batch | None = None) -> Record:
    row = probe.sharpness(source, data=data, examples=256, draws=32, eigenvalue=False).rows[0]
    return {key: row[key] for key in ("trace", "trace_error")} | {"squared_norm": row["norm"] ** 2}


def _llc(run: Run) -> Record:
    return {"llc": probe.llc(run).rows[0]["llc"]}


def _bound(run: Run) -> Record:
    row = probe.bound(run, draws=500).rows[0]
    kept = ("paper_bound", "certificate", "kl", "bounded_test_loss", "bounded_constant_loss")
    gap = {"generalisation_gap": row["test_loss"] - row["train_loss"]}
    return gap | {key: row.get(key) for key in kept}


MEASURES: dict[str, Callable[[Run], Record]] = {
    "early": _early,
    "inheritance": _inheritance,
    "heads": _heads,
    "roles": _roles,
    "conflict": _conflict,
    "fingerprints": _fingerprints,
    "grok": _grok,
    "sharpness": brief_sharpness,
    "llc": _llc,
    "bound": _bound,
}
"""For any task. A family brings more."""


def check_measure(name: str) -> None:
    if name not in MEASURES:
        of_families = [key for family in family_names() for key in family_named(family).measures]
        one_of("measure", name, [*MEASURES, *of_families])


def take_measure(name: str, run: Run) -> Record:
    if measure := MEASURES.get(name) or family_of(run.dataset).measures.get(name):
        return measure(run)
    families = [family for family in family_names() if name in family_named(family).measures]
    raise NotApplicable(f"It is for tasks of the family {' or '.join(families)}.")
