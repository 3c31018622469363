"""Gradient conflict between the examples that a shortcut gets right and those it gets wrong."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models import components
from interp.models.network import Network
from interp.models.weights import flatten, views
from interp.probes.base import Probe
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Batch
from interp.tasks.scoring import losses


class GradientConflict(Probe):
    """The mean gradients of a task's two groups of training examples, compared.

    `ratio` is the second group's norm over the first's: adversarial over consistent. Where the
    total gradient is near zero, `cosine` tends to -1 and `ratio` to r/(1-r) by arithmetic alone,
    and `weighted_ratio`, which counts each group's share, to 1.
    """

    name = "conflict"
    examples: int | None = Field(default=None, ge=1)
    """At most this many from each group; by default all."""

    def measure(self, subject: Subject) -> list[Record]:
        data = subject.dataset
        train = data.splits.get("train") if data else None
        if train is None or train.groups is None or train.groups.unique().tolist() != [0, 1]:
            raise NotApplicable(
                "Gradient conflict needs training examples in two groups, such as those on which "
                "a shortcut is right and wrong."
            )
        network = subject.network
        groups = [train[train.groups == group] for group in (0, 1)]
        major, minor = (mean_gradient(network, rows[: self.examples]).cpu() for rows in groups)
        rows = []
        for component in ["all", *components.parts(network.spec)]:
            mask = components.mask(network.spec, [component])
            a, b = major[mask].double(), minor[mask].double()
            ratio = float(b.norm() / a.norm())
            rows.append(
                {"component": component, "cosine": float(a @ b / (a.norm() * b.norm()))}
                | {"ratio": ratio, "weighted_ratio": ratio * len(groups[1]) / len(groups[0])}
            )
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        series = ("component",)
        return (
            View("cosine", "cosine of the two gradients", series, limits=(-1, 1)),
            View("ratio", "norm ratio", series, log=True),
            View("weighted_ratio", "share-weighted ratio", series, log=True),
        )


def loss_shares(
    network: Network, batch: Batch, flat: Float[Tensor, " parameter"]
) -> Iterator[Tensor]:
    """The mean loss at the weights `flat`, in parts that sum to it, to keep memory bounded."""
    for chunk in batch.to(flat.device).chunks(max(1, 4096 // batch.inputs.shape[1])):
        logits = Network(network.spec, views(network.spec, flat))(chunk.inputs, chunk.positions)
        yield losses(logits, chunk.targets).mean(1).sum() / len(batch)


@torch.enable_grad()
def mean_gradient(network: Network, batch: Batch) -> Float[Tensor, " parameter"]:
    flat = flatten(network.spec, network.weights).requires_grad_()
    total = torch.zeros_like(flat)
    for share in loss_shares(network, batch, flat):
        total += torch.autograd.grad(share, flat)[0]
    return total
