"""Changing activations. Every causal question is a pass with some edits."""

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
    """Put `value` at `site`. The result is differentiable in the value and in the basis."""

    site: Site
    value: Value
    """Of the shape that a trace gives for the site, or one that broadcasts to it; or a function of
    a copy of what is there now."""
    basis: Float[Tensor, "direction unit"] | None
    """Orthonormal rows. With them, only that subspace of the site takes the value."""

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

    def of(self, present: Tensor) -> Tensor:
        """What the edited part becomes."""
        given = self.value(present.clone()) if callable(self.value) else self.value
        if given is None:
            raise UsageError(f"The function for {self.site} must return the new value, not None.")
        value = torch.as_tensor(given).to(present)
        fits = value.ndim <= present.ndim and all(
            size in (1, needed)
            for size, needed in zip(value.shape[::-1], present.shape[::-1], strict=False)
        )
        if not fits or (self.basis is not None and self.basis.shape[1] != present.shape[-1]):
            wrong = "value" if not fits else "basis"
            size = tuple((value if self.basis is None or not fits else self.basis).shape)
            raise UsageError(
                f"The {wrong} for {self.site} has shape {size}, and the site has "
                f"{tuple(present.shape)}."
            )
        if self.basis is None:
            return value.expand_as(present)
        basis = self.basis.to(present)
        return present + (value - present) @ basis.T @ basis
