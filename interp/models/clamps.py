"""Clamps, which hold an activation fixed during training and stay part of the model afterwards."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interp.digests import tensor_digest
from interp.errors import UsageError, one_of
from interp.models.edits import Edit
from interp.models.forward.editor import ClampLike
from interp.models.network import Network
from interp.models.roles import ROLES, TOKEN_DEPENDENT_ROLES, role_keys, visible
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights

CLAMP_PREFIX = "clamp/"
"""The prefix of a clamp's tensors (a mean, or a donor's weights) in a checkpoint's state dict."""
DONOR_PREFIX = f"{CLAMP_PREFIX}donor/"
_OVERRIDING = {
    "qk": {"q_input", "k_input", "q", "k", "pattern", "z", "attn"},
    "ov": {"v_input", "v", "z", "attn"},
}


@dataclass(frozen=True, eq=False)
class Clamp:
    """An activation that is overwritten in every forward pass, written like `mlp0=zero`."""

    site: Site
    value: str
    """What the site is set to: `zero`, its `mean`, its value in a `donor` model on the same input,
    or, for an attention pattern, the ideal pattern of a role such as `previous`."""
    mean: Tensor | None = None
    donor: Network | None = None

    @classmethod
    def parse(cls, text: str) -> Clamp:
        """Parse text such as `0.1.pattern=previous`. The result has no mean or donor yet."""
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
        """A hash of the clamp's text and tensors.

        Two clamps that are written alike may hold different means or have different donors.
        """
        mean = {} if self.mean is None else {"mean": self.mean}
        return tensor_digest(self.donor.weights if self.donor else mean, str(self))

    @property
    def depends_on_input(self) -> bool:
        """Whether the clamped value depends on the input's tokens."""
        return self.value in (*TOKEN_DEPENDENT_ROLES, "donor")

    @torch.no_grad()
    def edit(self, inputs: Tensor, positions: Tensor, shape: ModelShape) -> Edit:
        """Return the edit that applies this clamp to a batch of `inputs`."""
        if self.value == "zero":
            return Edit(self.site, 0.0)
        if self.donor is not None:
            trace = self.donor.to(inputs.device).trace(inputs, positions, keep=[self.site])
            return Edit(self.site, trace[self.site])
        if self.mean is not None:
            return Edit(self.site, _for_length(self.mean, self.site, inputs.shape[1]))
        keys = role_keys(self.value, inputs, shape)
        # A query with no such key attends to the first position, as trained heads tend to.
        keys = keys.where(keys.any(-1, keepdim=True), role_keys("first", inputs, shape))
        return Edit(self.site, (keys / keys.sum(-1, keepdim=True).clamp(min=1))[:, None])


def _for_length(mean: Tensor, site: Site, length: int) -> Tensor:
    """Cut a mean that was stored for the whole context down to inputs of `length` tokens."""
    queries = slice(None if site.positions else length)
    return mean[:, :, queries, :length] if site.kind == "pattern" else mean[:, queries]


def network_with_clamps(spec: ModelSpec, stored: Weights, names: Iterable[str]) -> Network:
    """Build a network from a checkpoint's tensors, with the clamps that `names` spells out.

    `stored` holds the weights, and also any mean or donor weights that the clamps need.
    """
    donor = {
        k.removeprefix(DONOR_PREFIX): t for k, t in stored.items() if k.startswith(DONOR_PREFIX)
    }
    clamps = [
        replace(
            clamp,
            mean=stored[f"{CLAMP_PREFIX}{clamp}"] if clamp.value == "mean" else None,
            donor=Network(spec, donor) if clamp.value == "donor" else None,
        )
        for clamp in map(Clamp.parse, names)
    ]
    return Network(spec, {name: stored[name] for name in spec.shapes()}, tuple(clamps))


def overridden_circuits(clamps: Iterable[ClampLike], layer: int, head: int) -> set[str]:
    """Return which of a head's circuits, `qk` and `ov`, have their result replaced by a clamp."""
    sites = (clamp.site for clamp in clamps if clamp.site.layer == layer)
    kinds = {site.kind for site in sites if site.heads is None or head in site.heads}
    return {circuit for circuit, overriding in _OVERRIDING.items() if kinds & overriding}


def tensors_of_clamps(stored: Weights) -> Weights:
    """Return the tensors of a checkpoint that belong to its clamps, leaving out the weights."""
    return {name: tensor for name, tensor in stored.items() if name.startswith(CLAMP_PREFIX)}


@torch.no_grad()
def mean_activation(
    site: Site, network: Network, inputs: Tensor, positions: Tensor, mask: Tensor
) -> Tensor:
    """Return the mean activation at `site` over the examples, for each position of the context.

    A site at `@scored` has one mean for all scored positions. Padding is left out of the mean, and
    a position that no example reaches gets zero.
    """
    shape = network.shape
    is_pattern = site.kind == "pattern"
    totals = torch.zeros(())
    counts = torch.zeros(())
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
