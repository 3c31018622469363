"""Changing activations. Every causal question is a pass with some edits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import UsageError
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site

Value = Tensor | float | Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False, init=False)
class Edit:
    """Put `value` at `site`. The result is differentiable in the value and in the basis."""

    site: Site
    value: Value
    """Of the shape that a trace gives for the site, or one that broadcasts to it; or a function of
    what is there now."""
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
        given = self.value(present) if callable(self.value) else self.value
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


def pick(activation: Tensor, positions: Int[Tensor, "batch scored"]) -> Tensor:
    """Each example's own `positions`, out of the second axis."""
    if positions.shape[1] == 1 and bool((positions == activation.shape[1] - 1).all()):
        return activation[:, -1:]
    examples = torch.arange(len(positions), device=positions.device)
    return activation[examples[:, None], positions]


class Editor:
    """Applies edits, and keeps what was asked for, as a pass reaches each place.

    A pass may hold several copies of the batch, one after another, each with its own set of edits.
    Edits of one place apply in the order given, and what is kept there includes them.
    """

    def __init__(
        self,
        shape: ModelShape,
        inputs: Tensor,
        positions: Int[Tensor, "batch scored"],
        variants: Sequence[Iterable[Edit]] = ((),),
        keep: Iterable[Site] = (),
    ) -> None:
        self.copies, self.kept = len(variants), dict[Site, Tensor]()
        self._inputs, self._scored, self._heads = inputs, positions, shape.heads
        self._edits: dict[tuple[str, int], list[tuple[int, Edit]]] = defaultdict(list)
        self._keep: dict[tuple[str, int], list[Site]] = defaultdict(list)
        for copy, edits in enumerate(variants):
            for edit in edits:
                self._edits[edit.site.kind, edit.site.layer].append((copy, edit))
        for site in keep:
            self._keep[site.kind, site.layer].append(site)
        self.edited = {edit.site for edits in self._edits.values() for _, edit in edits}
        self.sites = self.edited | {site for sites in self._keep.values() for site in sites}
        for site in self.sites:
            site.check(shape)

    def reaches(self, kind: str, layer: int) -> bool:
        return (kind, layer) in self._edits or (kind, layer) in self._keep

    def copied(self, tensor: Tensor) -> Tensor:
        """One batch's tensor, for every copy."""
        return torch.cat([tensor] * self.copies) if self.copies > 1 else tensor

    def visit(self, kind: str, layer: int, activation: Tensor, narrow: bool = False) -> Tensor:
        """The activation once edited. A `narrow` one holds the scored positions only."""
        if edits := self._edits.get((kind, layer)):
            copies = list(activation.chunk(self.copies))
            for copy, edit in edits:
                copies[copy] = _changed(copies[copy], self._indices(edit.site, narrow), edit)
            activation = torch.cat(copies) if self.copies > 1 else copies[0]
        for site in self._keep.get((kind, layer), ()):
            self.kept[site] = reduce(getitem, self._indices(site, narrow), activation)
        return activation

    def _indices(self, site: Site, narrow: bool) -> list[tuple[Any, ...]]:
        """What leads from a whole activation to the site's part, one axis at a time."""
        heads_first = site.kind in ("scores", "pattern")
        indices: list[tuple[Any, ...]] = []
        if site.heads is not None:
            indices.append((*[slice(None)] * (1 if heads_first else 2), _compact(site.heads)))
        if site.positions is not None and not (narrow and site.positions == SCORED):
            positions = self._positions(site)
            examples = torch.arange(len(positions), device=positions.device)[:, None]
            if heads_first:
                heads = torch.arange(len(site.heads or range(self._heads)), device=positions.device)
                indices.append((examples[:, None], heads[:, None], positions[:, None]))
            else:
                indices.append((examples, positions))
        if site.units is not None:
            indices.append((..., _compact(site.units)))
        return indices

    def _positions(self, site: Site) -> Int[Tensor, "batch chosen"]:
        if site.positions == SCORED:
            return self._scored if self._heads else torch.zeros_like(self._scored)
        inputs = self._inputs
        lengths = self._scored.new_full((len(inputs), 1), inputs.shape[1] if self._heads else 1)
        if self._heads and not inputs.is_floating_point():
            lengths = (inputs >= 0).sum(1, keepdim=True)
        asked = self._scored.new_tensor(site.positions)
        positions = torch.where(asked < 0, lengths + asked, asked)
        if positions.min() < 0 or positions.max() >= inputs.shape[1]:
            raise UsageError(
                f"These inputs have no {site}: they have {int(lengths.min())} to "
                f"{int(lengths.max())} positions, counted from 0."
            )
        return positions


def _compact(indices: tuple[int, ...]) -> slice | list[int]:
    """A slice gives a view, and so is quicker than a list."""
    return slice(indices[0], indices[0] + 1) if len(indices) == 1 else list(indices)


def _changed(activation: Tensor, indices: list[tuple[Any, ...]], edit: Edit) -> Tensor:
    if not indices:
        return edit.of(activation)
    changed = activation.clone()
    changed[indices[0]] = _changed(activation[indices[0]], indices[1:], edit)
    return changed
