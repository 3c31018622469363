"""Clamps: activations that training held fixed, and that are part of the model from then on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interp.errors import UsageError, one_of
from interp.models.edits import Edit
from interp.models.forward.editor import LastingEdit
from interp.models.network import Network
from interp.models.roles import OF_TOKENS, ROLES, keys_of, visible
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights
from interp.storage import content_digest

STORED = "clamp/"
"""Begins the names of a clamp's own tensors, which a checkpoint holds beside its weights."""
DONOR = f"{STORED}donor/"
_OVERRIDING = {
    "qk": {"q_input", "k_input", "q", "k", "pattern", "z", "attn"},
    "ov": {"v_input", "v", "z", "attn"},
}


@dataclass(frozen=True, eq=False)
class Clamp:
    site: Site
    value: str
    """`zero`, `mean`, `donor`, or for a pattern a role."""
    mean: Tensor | None = None
    donor: Network | None = None

    @classmethod
    def parse(cls, text: str) -> Clamp:
        place, equals, value = text.lower().partition("=")
        if not equals:
            raise UsageError(
                f"Can't read the clamp {text!r}. Write it like 0.1.pattern=previous or mlp0=zero."
            )
        site = Edit(place, 0).site
        one_of("value for a clamp", value, [*ROLES, "zero", "mean", "donor"])
        if value in ROLES and (site.kind != "pattern" or site.positions):
            raise UsageError(f"A role is for a whole pattern, as in 0.1.pattern={value}.")
        return cls(site, value)

    def __str__(self) -> str:
        return f"{self.site}={self.value}"

    @property
    def digest(self) -> str:
        """Two clamps of one name may hold different means, or have different donors."""
        mean = {} if self.mean is None else {"mean": self.mean}
        return content_digest(self.donor.weights if self.donor else mean, str(self))

    @property
    def follows_the_input(self) -> bool:
        return self.value in (*OF_TOKENS, "donor")

    @torch.no_grad()
    def edit(self, inputs: Tensor, positions: Tensor, shape: ModelShape) -> Edit:
        if self.value == "zero":
            return Edit(self.site, 0.0)
        if self.donor is not None:
            trace = self.donor.to(inputs.device).trace(inputs, positions, keep=[self.site])
            return Edit(self.site, trace[self.site])
        if self.mean is not None:
            return Edit(self.site, _for_length(self.mean, self.site, inputs.shape[1]))
        keys = keys_of(self.value, inputs, shape)
        # A query that has no such key rests on the first position, as trained heads tend to.
        keys = keys.where(keys.any(-1, keepdim=True), keys_of("first", inputs, shape))
        return Edit(self.site, (keys / keys.sum(-1, keepdim=True).clamp(min=1))[:, None])


def _for_length(mean: Tensor, site: Site, length: int) -> Tensor:
    queries = slice(None if site.positions else length)
    return mean[:, :, queries, :length] if site.kind == "pattern" else mean[:, queries]


def with_clamps(spec: ModelSpec, stored: Weights, names: Iterable[str]) -> Network:
    """The model whose weights, and whose clamps' tensors, are `stored`."""
    donor = {k.removeprefix(DONOR): t for k, t in stored.items() if k.startswith(DONOR)}
    clamps = [
        replace(
            clamp,
            mean=stored[f"{STORED}{clamp}"] if clamp.value == "mean" else None,
            donor=Network(spec, donor) if clamp.value == "donor" else None,
        )
        for clamp in map(Clamp.parse, names)
    ]
    return Network(spec, {name: stored[name] for name in spec.shapes()}, tuple(clamps))


def overridden_circuits(clamps: Iterable[LastingEdit], layer: int, head: int) -> set[str]:
    """Which of a head's circuits, `qk` and `ov`, a clamp puts something else in the place of."""
    sites = (clamp.site for clamp in clamps if clamp.site.layer == layer)
    kinds = {site.kind for site in sites if site.heads is None or head in site.heads}
    return {circuit for circuit, overriding in _OVERRIDING.items() if kinds & overriding}


def own_tensors(stored: Weights) -> Weights:
    return {name: tensor for name, tensor in stored.items() if name.startswith(STORED)}


@torch.no_grad()
def mean_at(
    site: Site, network: Network, inputs: Tensor, positions: Tensor, mask: Tensor
) -> Tensor:
    """Over the examples, for each position of the context; `@scored` has one mean for them all.

    Padding doesn't count, and a position that no example reaches gets zero.
    """
    shape, is_pattern = network.shape, site.kind == "pattern"
    totals, counts = torch.zeros(()), torch.zeros(())
    size = shape.chunk(inputs.shape[1], positions.shape[1])
    for x, at, counted in zip(*(t.split(size) for t in (inputs, positions, mask)), strict=True):
        trace = network.trace(x.to(network.device), at.to(network.device), keep=[site])
        values = trace[site].cpu().transpose(1, 2) if is_pattern else trace[site].cpu()
        weights = counted if site.positions == SCORED else visible(x, shape).any(-1)
        if weights.shape[1] != values.shape[1] or isinstance(site.positions, tuple):
            weights = torch.ones(values.shape[:2])
        weights = weights.view(*weights.shape, *[1] * (values.ndim - 2))
        axes = (0, 1) if site.positions == SCORED else 0
        totals = totals + (values * weights).sum(axes, keepdim=True)
        counts = counts + weights.sum(axes, keepdim=True)
    mean = totals / counts.clamp(min=1)
    sizes = list(mean.shape)
    sizes[1] = shape.context if shape.heads and not site.positions else sizes[1]
    sizes[-1] = shape.context if is_pattern else sizes[-1]
    whole = mean.new_zeros(sizes)
    whole[tuple(map(slice, mean.shape))] = mean
    return whole.transpose(1, 2).contiguous() if is_pattern else whole
