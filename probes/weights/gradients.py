"""`interp conflict`: compares the gradients of examples that a shortcut gets right and wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.options import MostExamples
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.network import Network
from interp.models.weights import components
from interp.probes import definitions
from interp.results import Record
from interp.tasks.data import Batch
from interp.tasks.scoring import loss
from interp.text.column import Column


@dataclass(frozen=True)
class GradientComparison:
    """The two groups' mean gradients, compared within one component's weights."""

    component: Annotated[str, Column(definitions.COMPONENT)]
    cosine: Annotated[float, Column(main=True)]
    """The cosine similarity between the mean gradients of two groups of training examples, such as
    those on which the shortcut is right and those on which it is wrong. At -1 the groups pull the
    weights in opposite directions."""
    ratio: float
    """The norm of the mean gradient of the second group (where the shortcut is wrong), divided by
    that of the first group (where it is right)."""
    weighted_ratio: float
    """The `ratio` after each group's gradient is multiplied by its number of examples. At 1, both
    groups pull equally hard on the weights."""


class GradientConflict(Probe):
    """Compare the gradients of training examples on which a shortcut is right and wrong.

    Take care near a minimum of the training loss. The two groups' gradients must cancel there, so
    `cosine` tends to -1 and `weighted_ratio` to 1 whatever the model has learned.
    """

    name = "conflict"
    examples: MostExamples = None
    """Use at most this many examples from each group."""

    def measure(self, subject: Subject) -> list[GradientComparison]:
        data = subject.dataset
        train = data.splits.get("train") if data else None
        if train is None or train.groups is None or train.groups.unique().tolist() != [0, 1]:
            raise NotApplicable(
                "Gradient conflict needs training examples in two groups, such as those on which "
                "a shortcut is right and wrong."
            )
        network = subject.network_for(train)
        groups = [train[train.groups == group] for group in (0, 1)]
        major, minor = (mean_gradient(network, rows[: self.examples]).cpu() for rows in groups)
        rows = []
        for component in ["all", *components.parts(network.spec)]:
            mask = parameters_in(network, component)
            a, b = major[mask].double(), minor[mask].double()
            cosine = float(a @ b / (a.norm() * b.norm()))
            ratio = float(b.norm() / a.norm())
            rows.append(
                GradientComparison(
                    component, cosine, ratio, ratio * len(groups[1]) / len(groups[0])
                )
            )
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        series = ("component",)
        return (
            View("cosine", "cosine of the two gradients", series, limits=(-1, 1)),
            View("ratio", "norm ratio", series, log=True),
            View("weighted_ratio", "share-weighted ratio", series, log=True),
        )


def parameters_in(network: Network, component: str) -> Bool[Tensor, " parameter"]:
    """Mark the parameters of a component. A tied one belongs to each component that uses it."""
    return network.parametrisation.summed(network.spec, components.mask(network.spec, [component]))


def loss_shares(
    network: Network, batch: Batch, flat: Float[Tensor, " parameter"]
) -> Iterator[Tensor]:
    """Yield each chunk's part of the mean loss at the parameters `flat`. Chunks keep memory
    bounded.
    """
    for chunk in in_chunks(batch.to(flat.device), network.shape):
        logits = network.with_parameters(flat)(chunk.inputs, chunk.positions)
        yield loss(logits, chunk).sum() / len(batch)


@torch.enable_grad()
def mean_gradient(network: Network, batch: Batch) -> Float[Tensor, " parameter"]:
    """Return the gradient of the batch's mean loss with respect to the flat parameters."""
    flat = network.flat_parameters().requires_grad_()
    total = torch.zeros_like(flat)
    for share in loss_shares(network, batch, flat):
        total += torch.autograd.grad(share, flat)[0]
    return total
