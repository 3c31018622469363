"""Says whether two models' weights are related, and how far their heads' circuits differ."""

from __future__ import annotations

import torch
from torch import Tensor

from interp.analysis.subject import Subject
from interp.models.network import Network
from interp.models.weights.state_dict import Weights, is_matrix
from interp.runs.series import Series, Steps


def are_related(first: Subject, second: Subject) -> bool:
    """Whether two models share a training history, so that swapping weights between them makes
    sense.

    They do if one was trained from the other, or both from the same start.
    """
    specs = [one.network.spec.model_dump(exclude={"init", "init_scale"}) for one in (first, second)]
    if specs[0] != specs[1]:
        return False
    if _are_alike(first.network.weights, second.network.weights) or first.series is second.series:
        return True
    starts = (_weights(one.series, "first") for one in (first, second))
    return _are_forks(first.series, second.series) or _are_alike(*starts)


def _weights(series: Series, step: Steps) -> Weights:
    return series.load(step).model.network().weights


def _are_forks(first: Series, second: Series) -> bool:
    """Whether one series is a fork of the other, or both are forks of a third.

    This compares their metrics and weights, since a run can be renamed.
    """
    if "fork" not in first.lineage and "fork" not in second.lineage:
        return False
    # A fork keeps its parent's metrics so far, and begins with its weights.
    if first.history[:1] == second.history[:1] and any(len(r) > 1 for r in first.history[:1]):
        return True
    return any(
        "fork" in fork.lineage
        and fork.lineage["step"] in parent.steps
        and _are_alike(_weights(fork, "first"), _weights(parent, fork.lineage["step"]))
        for fork, parent in ((first, second), (second, first))
    )


def _are_alike(first: Weights, second: Weights) -> bool:
    """Whether two models' matrices, joined into one vector each, have a cosine over 0.5."""
    products = torch.zeros(3, dtype=torch.float64)
    for name in filter(is_matrix, first):
        a, b = first[name].cpu(), second[name].cpu()
        products += torch.stack([(a * b).sum(), a.square().sum(), b.square().sum()])
    return bool(products[0] > 0.5 * (products[1] * products[2]).sqrt())


def circuit_changes(first: Network, second: Network, component: str) -> tuple[float | None, ...]:
    """Return 1 minus the cosine between two models' QK circuits, and the same for their OV
    circuits.

    Both are None if `component` is not a head.
    """
    layer, dot, head = component.partition(".")
    if not dot:
        return None, None

    def circuits(network: Network) -> tuple[Tensor, Tensor]:
        q, k, v, o = (network.of_each_head(int(layer), f"W_{p}")[int(head)] for p in "QKVO")
        return q @ k.T, v @ o

    (qk, ov) = circuits(first)
    (other_qk, other_ov) = circuits(second)
    return 1 - _cosine(qk, other_qk), 1 - _cosine(ov, other_ov)


def _cosine(a: Tensor, b: Tensor) -> float:
    a, b = a.cpu().double().flatten(), b.cpu().double().flatten()
    return float((a @ b / (a.norm() * b.norm())).clamp(-1, 1))
