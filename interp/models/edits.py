"""Edits of activations. Ablation and patching are both forward passes with some edits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import UsageError
from interp.models.sites import Site

Value = Tensor | float | Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False, init=False)
class Edit:
    """An instruction to replace the activation at `site` with `value` during a forward pass.

    The logits are differentiable in the value and in the basis.
    """

    site: Site
    value: Value
    """The new activation: a number, a tensor that broadcasts to the shape that a trace gives for
    the site, or a function that is called with a copy of the current activation."""
    basis: Float[Tensor, "direction unit"] | None
    """Orthonormal rows that span a subspace. If given, only that subspace is replaced."""

    def __init__(self, site: Site | str, value: Value, basis: Tensor | None = None) -> None:
        site = Site.parse(site) if isinstance(site, str) else site
        if site.kind == "scores":
            raise UsageError("Attention scores are for reading; edit the pattern, q or k.")
        if basis is not None:
            basis = torch.atleast_2d(basis)
            identity = torch.eye(len(basis), dtype=basis.dtype, device=basis.device)
            if basis.ndim != 2 or not torch.allclose(basis @ basis.T, identity, atol=1e-3):
                raise UsageError("A basis needs orthonormal rows; torch.linalg.qr gives such.")
        for name, given in (("site", site), ("value", value), ("basis", basis)):
            object.__setattr__(self, name, given)

    def of(self, current: Tensor) -> Tensor:
        """Return the edited activation, given the current one."""
        given = self.value(current.clone()) if callable(self.value) else self.value
        if given is None:
            raise UsageError(f"The function for {self.site} must return the new value, not None.")
        value = torch.as_tensor(given).to(current)
        fits = value.ndim <= current.ndim and all(
            size in (1, needed)
            for size, needed in zip(value.shape[::-1], current.shape[::-1], strict=False)
        )
        if not fits or (self.basis is not None and self.basis.shape[1] != current.shape[-1]):
            wrong = "value" if not fits else "basis"
            size = tuple((value if self.basis is None or not fits else self.basis).shape)
            raise UsageError(
                f"The {wrong} for {self.site} has shape {size}, and the site has "
                f"{tuple(current.shape)}."
            )
        if self.basis is None:
            return value.expand_as(current)
        basis = self.basis.to(current)
        return current + (value - current) @ basis.T @ basis
