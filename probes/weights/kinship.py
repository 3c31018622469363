"""How near two models' weights are: as wholes, and head by head."""

from __future__ import annotations

import torch
from torch import Tensor

from interp.models.network import Network
from interp.models.weights import Weights, is_matrix
from interp.probes.subject import Subject
from interp.results import Record
from interp.runs.run import Run


def are_related(first: Subject, second: Subject) -> bool:
    """Whether the same weight means the same in both: one grew from the other, or both from one."""
    specs = [one.network.spec.model_dump(exclude={"init", "init_scale"}) for one in (first, second)]
    if specs[0] != specs[1]:
        return False
    if _are_alike(first.network.weights, second.network.weights):
        return True
    if not (first.run and second.run):
        return False
    return _are_forks(first.run, second.run) or _are_alike(
        first.run.weights("first"), second.run.weights("first")
    )


def _are_forks(first: Run, second: Run) -> bool:
    """One of the other, or both of a third. Names don't show that, since they can change."""
    if "fork" not in first.lineage and "fork" not in second.lineage:
        return False
    # A fork keeps its parent's metrics so far, and begins with its weights.
    if first.history[:1] == second.history[:1] and any(len(r) > 1 for r in first.history[:1]):
        return True
    return any(
        "fork" in fork.lineage
        and fork.lineage["step"] in parent.steps
        and _are_alike(fork.weights("first"), parent.weights(fork.lineage["step"]))
        for fork, parent in ((first, second), (second, first))
    )


def _are_alike(first: Weights, second: Weights) -> bool:
    def matrices(weights: Weights) -> Tensor:
        return torch.cat([t.flatten().cpu() for name, t in weights.items() if is_matrix(name)])

    return _cosine(matrices(first), matrices(second)) > 0.5


def circuit_changes(first: Network, second: Network, component: str) -> Record:
    """For a head, 1 minus the cosine between the two models' W_Q W_Kᵀ, and their W_V W_O."""
    layer, dot, head = component.partition(".")
    if not dot:
        return {"qk_change": None, "ov_change": None}

    def circuits(network: Network) -> tuple[Tensor, Tensor]:
        q, k, v, o = (network.weights[f"blocks.{layer}.attn.W_{p}"][int(head)] for p in "QKVO")
        return q @ k.T, v @ o

    (qk, ov), (other_qk, other_ov) = circuits(first), circuits(second)
    return {"qk_change": 1 - _cosine(qk, other_qk), "ov_change": 1 - _cosine(ov, other_ov)}


def _cosine(a: Tensor, b: Tensor) -> float:
    a, b = a.cpu().double().flatten(), b.cpu().double().flatten()
    return float((a @ b / (a.norm() * b.norm())).clamp(-1, 1))
