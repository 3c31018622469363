"""`Place`: a site that a user gives to an analysis, optionally with a subspace and a value."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import UsageError
from interp.models.edits import Edit
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.positions import from_the_start


@dataclass(frozen=True, eq=False, init=False)
class Place:
    """A site with a subspace or a value, for the option `at` of `ablate`, `patch` or `activations`.

    With a direction or a basis, the place is the site's coordinates in that subspace. Only those
    are read or replaced, and `value` and `add` are given in them. The rest of the site is
    unchanged.

    Args:
        name: One site, such as `resid1@-1` or `1.0`.
        direction: A vector as long as the site is wide. It is scaled to length 1.
        basis: Several vectors as long as the site is wide, as orthonormal rows.
        value: The value to put there, instead of another input's activation. Give numbers that hold
            for every example, or a function of the present activation.
        add: Numbers to add to the present activation, as in steering.
        label: The name of the place's row in a result.
    """

    site: Site
    basis: Float[Tensor, "direction unit"] | None
    value: Tensor | Callable[[Tensor], Tensor] | None
    add: Tensor | None
    label: str

    def __init__(
        self,
        name: str | Site,
        *,
        direction: Any = None,
        basis: Any = None,
        value: Any = None,
        add: Any = None,
        label: str | None = None,
    ) -> None:
        site = name if isinstance(name, Site) else Site.parse(name)
        if direction is not None and basis is not None:
            raise UsageError(f"Give {site} a direction or a basis, not both.")
        if value is not None and add is not None:
            raise UsageError(f"Give {site} a value or something to add, not both.")
        basis = _numbers(basis, "basis") if direction is None else _unit_row(direction)
        if basis is not None:
            if not site.is_one_space:
                raise UsageError(f"A subspace lies within one head or one stream, not in {site}.")
            basis = Edit(site, 0.0, basis).basis
        value = value if callable(value) else _numbers(value, "value")
        add = _numbers(add, "value")
        for given in (value, add):
            if isinstance(given, Tensor) and given.ndim >= 3 + site.has_heads and len(given) > 1:
                raise UsageError(
                    f"The value for {site} has shape {tuple(given.shape)}, and so differs between "
                    "examples, which an analysis takes in its own order. Give one for all of them."
                )
        vars(self).update(site=site, basis=basis, value=value, add=add)
        vars(self)["label"] = self._description() if label is None else str(label)

    def _description(self) -> str:
        """Write the default label, such as `resid1 (1 direction, set to 0)`."""
        count = 0 if self.basis is None else len(self.basis)
        facts = [f"{count} direction{'s' * (count > 1)}"] if count else []
        for verb, given in (("set", self.value), ("moved", self.add)):
            is_number = isinstance(given, Tensor) and given.numel() == 1
            amount = f" {'to' if verb == 'set' else 'by'} {given.item():g}" if is_number else ""  # type: ignore[union-attr]
            facts += [] if given is None else [verb + amount]
        return f"{self.site} ({', '.join(facts)})" if facts else str(self.site)

    def __repr__(self) -> str:
        return f"<Place {self.label}>"

    @property
    def has_own_value(self) -> bool:
        """Whether the user gave `value` or `add`, so that no other input's activation is needed."""
        return self.value is not None or self.add is not None

    def moved_to(self, site: Site) -> Place:
        """Return a copy at another site, with the same subspace, value and label."""
        other = copy.copy(self)
        vars(other)["site"] = site
        return other

    def check(self, shape: ModelShape, inputs: Tensor) -> None:
        """Refuse a site that the model lacks, or a position that is padding in some of `inputs`."""
        self.site.check(shape)
        if not isinstance(positions := self.site.positions, tuple):
            return
        if not shape.heads and positions not in ((0,), (-1,)):
            raise UsageError(f"An MLP's neurons have no positions, so it has no {self.site}.")
        shortest = int(from_the_start(torch.tensor([[-1]]), inputs).min()) + 1
        if not all(-shortest <= position < shortest for position in positions):
            raise UsageError(
                f"Some of these inputs have no {self.site}: the shortest has positions 0 to "
                f"{shortest - 1}, or -{shortest} to -1 from its end."
            )

    def coordinates(self, activation: Tensor) -> Tensor:
        """Return an activation's coordinates in the basis, or the whole activation if there is
        none.
        """
        if self.basis is None:
            return activation
        if self.basis.shape[1] != activation.shape[-1]:
            raise UsageError(
                f"A direction in {self.site} needs {activation.shape[-1]} numbers, and this one "
                f"has {self.basis.shape[1]}."
            )
        return activation @ self.basis.to(activation).T

    def edit(self, source: Callable[[Site], Tensor]) -> Edit:
        """Return the edit that puts the place's own value there, or else `source(site)`."""
        if self.has_own_value:
            return Edit(self.site, self._steered)
        return Edit(self.site, source(self.site), self.basis)

    def _steered(self, present: Tensor) -> Tensor:
        """Return the activation with `value` or `add` applied, within any subspace."""
        now = self.coordinates(present)
        if self.value is not None:
            new = Edit(self.site, self.value).of(now)
        else:
            new = now + Edit(self.site, torch.as_tensor(self.add)).of(now)
        return new if self.basis is None else present + (new - now) @ self.basis.to(present)


def _numbers(given: Any, what: str) -> Tensor | None:
    """Copy a user's numbers into a tensor, so that changing their array later changes no result."""
    if given is None:
        return None
    try:
        held = given.detach().float().cpu() if isinstance(given, Tensor) else given
        numbers = torch.from_numpy(np.asarray(held, dtype=np.float32).copy())
    except (TypeError, ValueError):
        raise UsageError(f"A place's {what} must be numbers, not {given!r:.60}.") from None
    if not numbers.numel() or not numbers.isfinite().all():
        raise UsageError(f"A place's {what} must be finite numbers, and at least one.")
    return numbers


def _unit_row(direction: Any) -> Float[Tensor, "1 unit"]:
    """Scale a direction to length 1, as a basis with one row."""
    vector = torch.as_tensor(_numbers(direction, "direction"))
    if vector.squeeze().ndim > 1 or not vector.any():
        raise UsageError("A direction is one vector that isn't zero; several are a `basis`.")
    return (vector.double() / vector.double().norm()).float().reshape(1, -1)
