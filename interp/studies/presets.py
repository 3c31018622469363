"""The presets for a study's setting `measure`. Each adds a fixed set of columns to a run's row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from interp.analysis.survey import survey
from interp.errors import NotApplicable
from interp.models.network import Network
from interp.models.sites import head_name
from interp.models.weights.construction import construction
from interp.probes import functions as probe
from interp.probes.attention.roles import is_clear
from interp.probes.weights.bounds import assumed_bound
from interp.probes.weights.inheritance import Inheritance, kept_heads
from interp.results import Record
from interp.runs import events
from interp.runs.leaders import leader_figures, logged_algorithms
from interp.runs.run import Run
from interp.runs.series import Series
from interp.statistics.leader_names import NO_LEADER
from interp.tasks.boolean import terms_of
from interp.tasks.data import Batch

ROLES_OF_A_HEAD = ("previous", "duplicate", "prefix")


def mean_accuracy(run: Series, steps: int) -> float | None:
    """Return the mean held-out accuracy over the run's first `steps`.

    If `train.stop_at` ended the run once it had the rule, its last accuracy is assumed to continue.
    """
    stop = run.config.get("train", {}).get("stop_at")
    holds = stop in ("onset", "confirmation", "generalisation") and run.events[stop] is not None
    return events.integral(run.history, run.goal, steps, holds)


def _early(run: Run) -> Record:
    """Give the mean held-out accuracy over the first quarter of the planned steps."""
    name = events.score_name(run.history, run.goal)
    return {f"early_{name}": mean_accuracy(run, max(1, run.config["train"]["steps"] // 4))}


def _inheritance(run: Run) -> Record:
    """Say how much of its donor a run keeps at its last step. A run with none gets no columns."""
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
    """Give the first step with a robust head, and the share of robust heads at the last step."""
    last = probe.heads(run, step="all").rows[-1]
    return {key: last[key] for key in ("first_robust_step", "robust_share")}


def _roles(run: Run) -> Record:
    """Give, for each role, the first step at which a head has it and the best score at the last
    step.
    """
    table = probe.roles(run, step="all", examples=128).table
    row = Record()
    for role in ROLES_OF_A_HEAD:
        own = table[table["role"] == role]
        if own["score"].notna().any():
            formed = own["formed_step"].dropna()
            row[f"{role}_step"] = int(formed.min()) if len(formed) else None
            row[f"{role}_score"] = own.loc[own["step"] == run.steps[-1], "score"].max()
    return row


def _role_heads(run: Run) -> Record:
    """Name the head with the best score for each role at the last step, or say `none`."""
    rows = probe.roles(run, examples=128).rows
    heads = Record()
    for role in ROLES_OF_A_HEAD:
        if scored := [row for row in rows if row["role"] == role and row["score"] is not None]:
            best = max(filter(is_clear, scored), key=lambda row: row["score"], default=None)
            heads[f"{role}_head"] = head_name(best["layer"], best["head"]) if best else "none"
    return heads


def _leader(run: Run) -> Record:
    """Name the algorithm that leads at the end, and say from which checkpoint on it has.

    A task that names its algorithms logs their mixture, so its row has these columns already.
    """
    if logged_algorithms(run.history):
        return {}
    rows = probe.algorithms(run, step="all").rows
    names = list(dict.fromkeys(row["algorithm"] for row in rows))
    leaders = {row["step"]: None if row["leader"] == NO_LEADER else row["leader"] for row in rows}
    return leader_figures(leaders, names)


def _conflict(run: Run) -> Record:
    """Compare the two groups' gradients at the first checkpoint from saturation on."""
    if run.events["saturation"] is None:
        return {}
    overall = probe.conflict(run, step="saturation").rows[0]
    return {f"gradient_{key}": overall[key] for key in ("cosine", "ratio", "weighted_ratio")}


def _fingerprints(run: Run) -> Record:
    """Give the heads' mean |ρ| with each feature at saturation, and their displacement since step
    0.
    """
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
    """Give the run's grokking verdict as a yes-or-no column for each kind, with its steps."""
    row = probe.grok(run).rows[0]
    verdicts = {
        verdict.replace("-", "_"): row["verdict"] == verdict
        for verdict in ("full", "partial", "too-short")
    }
    steps = {"alpha0_step": row["alpha0"], "alpha1_step": row["alpha1"]}
    return verdicts | steps | {key: row[key] for key in ("intensity", "early_stop_lost")}


def _sharpness(source: Run | Network, data: Batch | None = None) -> Record:
    """Give the Hessian's trace and the squared norm, from fewer examples than `sharpness` uses."""
    row = probe.sharpness(source, data=data, examples=256, draws=32, eigenvalue=False).rows[0]
    return {key: row[key] for key in ("trace", "trace_error")} | {"squared_norm": row["norm"] ** 2}


def _llc(run: Run) -> Record:
    return {"llc": probe.llc(run).rows[0]["llc"]}


def _bound(run: Run) -> Record:
    """Give both PAC-Bayes bounds, and the gap between test and training loss."""
    row = probe.bound(run, draws=500).rows[0]
    kept = ("paper_bound", "certificate", "kl", "bounded_test_loss", "bounded_constant_loss")
    gap = {"generalisation_gap": row["test_loss"] - row["train_loss"]}
    return gap | {key: row.get(key) for key in kept}


def _key_irreps(run: Run) -> Record:
    """Count the key irreps at the last step, and sum their shares of the unembedding."""
    rows = probe.spectrum(run).where(site="unembed")
    if rows[0]["key"] is None:
        return {}
    keys = [row for row in rows if row["key"]]
    return {"key_irreps": len(keys), "key_share": sum(row["share"] for row in keys)}


def _construction(run: Run) -> Record:
    """Build a transformer for the run's Boolean function, and measure it as a trained one is.

    The columns `built_*` describe the exact construction. The columns `rough_*` describe one with
    the paper's smaller attention logit, which has a smaller norm.
    """
    if (data := run.dataset) is None or data.facts["chain"]:
        raise NotApplicable("The construction is for the boolean task, with no chain of thought.")
    train = data.splits["train"]
    row: Record = {}
    for name, logit in (("built", 8), ("rough", 2)):
        network = construction(terms_of(data), data.facts["bits"], logit)
        bound = assumed_bound(network, train, np.random.default_rng(0))
        figures = {"loss": bound.train_loss} | _sharpness(network, train)
        figures["paper_bound"] = bound.paper_bound
        row |= {f"{name}_{key}": value for key, value in figures.items()}
    return row


def _shift(run: Run) -> Record:
    """Give the distance between the subclasses' shares in the training and the test data."""
    facts = run.dataset.facts if run.dataset else {}
    return {"total_variation": facts["total_variation"], "shift_kl": facts["kl"]}


PRESETS: dict[str, Callable[[Run], Record]] = {
    "early": _early,
    "inheritance": _inheritance,
    "heads": _heads,
    "roles": _roles,
    "role_heads": _role_heads,
    "leader": _leader,
    "conflict": _conflict,
    "fingerprints": _fingerprints,
    "grok": _grok,
    "sharpness": _sharpness,
    "llc": _llc,
    "bound": _bound,
    "spectrum": _key_irreps,
    "construction": _construction,
    "shift": _shift,
}
_NEEDED_FAMILY = {"spectrum": "group", "construction": "boolean", "shift": "subclasses"}
"""The presets that apply only to tasks of one `Dataset.family`."""


def take_preset(name: str, run: Run) -> Record:
    """Return the columns that a preset adds to the run's row, or raise NotApplicable."""
    family = run.dataset.family if name in _NEEDED_FAMILY and run.dataset else None
    if family != _NEEDED_FAMILY.get(name):
        raise NotApplicable(f"It is for tasks of the family {_NEEDED_FAMILY[name]}.")
    return PRESETS[name](run)
