"""Applying edits during a forward pass, whether our own or TransformerLens'."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from interp.errors import UsageError
from interp.models.edits import Edit
from interp.models.forward.tensors import each_example, is_readable
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.positions import from_the_start


class _AxisIndex(NamedTuple):
    """An index that selects part of an activation along one axis."""

    chosen: tuple[Any, ...]
    writable: Tensor | None = None
    """For an index of positions, which entries an edit may write to.

    Masked positions and repeats of a position are false.
    """


@runtime_checkable
class ClampLike(Protocol):
    """The interface of a `Clamp`, declared here so that the forward pass needn't import it."""

    @property
    def site(self) -> Site: ...

    @property
    def value(self) -> str: ...

    @property
    def digest(self) -> str: ...

    @property
    def depends_on_input(self) -> bool: ...

    def edit(self, inputs: Tensor, positions: Tensor, shape: ModelShape) -> Edit: ...


class Editor:
    """Applies edits and records activations as a forward pass reaches each site.

    A pass may hold several copies of the batch, concatenated along the first axis. Each copy has
    its own list of edits in `variants`. Edits of one site apply in the order given, and a site in
    `keep` is recorded after them.
    """

    def __init__(
        self,
        shape: ModelShape,
        inputs: Tensor,
        positions: Int[Tensor, "batch scored"],
        variants: Sequence[Iterable[Edit]] = ((),),
        keep: Iterable[Site] = (),
        mask: Bool[Tensor, "batch scored"] | None = None,
    ) -> None:
        self.shape = shape
        self.inputs = inputs
        self._mask = mask
        counted = positions if mask is None else positions.where(mask, 0)
        self.scored = self._checked(counted, "such scored position")
        self.copies = len(variants)
        self.kept: dict[Site, Tensor] = {}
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

    def add_clamps(self, clamps: Sequence[ClampLike]) -> None:
        """Add a model's clamps to every copy.

        They apply first, so other edits can override them.
        """
        for clamp in reversed(clamps):
            edit = clamp.edit(self.inputs, self.scored, self.shape)
            place = self._edits[edit.site.kind, edit.site.layer]
            place[:0] = [(copy, edit) for copy in range(self.copies)]
            self.edited.add(edit.site)
            self.sites.add(edit.site)

    def reaches(self, kind: str, layer: int) -> bool:
        """Return whether this kind of site is edited or kept in `layer`."""
        return (kind, layer) in self._edits or (kind, layer) in self._keep

    def copied(self, tensor: Tensor) -> Tensor:
        """Repeat a tensor along its first axis, once for each copy of the batch."""
        return torch.cat([tensor] * self.copies) if self.copies > 1 else tensor

    def visit(self, kind: str, layer: int, activation: Tensor, narrow: bool = False) -> Tensor:
        """Apply this site's edits to `activation`, record it if it is kept, and return it.

        With `narrow`, the activation holds only the scored positions.
        """
        is_clone = False
        size = len(self.inputs)
        for copy, edit in self._edits.get((kind, layer), ()):
            choices = self._choices(edit.site, narrow)
            if not choices and self.copies == 1:
                activation = edit.of(activation)
                is_clone = False
                continue
            activation = activation if is_clone else activation.clone()
            is_clone = True
            _edit_in_place(activation[copy * size : (copy + 1) * size], choices, edit)
        for site in self._keep.get((kind, layer), ()):
            part = activation
            for choice in self._choices(site, narrow):
                part = part[choice.chosen]
            self.kept[site] = part
        return activation

    def _choices(self, site: Site, narrow: bool) -> list[_AxisIndex]:
        """Return the indices that select the site's part of an activation, one for each axis."""
        heads_first = site.kind in ("scores", "pattern")
        choices = []
        if site.heads is not None:
            choices.append(_AxisIndex((*[slice(None)] * (2 - heads_first), _compact(site.heads))))
        if self._is_one_column(site.positions):
            choices.append(
                _AxisIndex((*[slice(None)] * (1 + heads_first), _compact(site.positions)))
            )
        elif site.positions is not None and not (narrow and site.positions == SCORED):
            positions, writable = self._positions(site)
            examples = each_example(positions)
            chosen: tuple[Tensor, ...] = (examples, positions)
            if heads_first:
                heads = torch.arange(
                    len(site.heads or range(self.shape.heads)), device=positions.device
                )
                chosen = (examples[:, None], heads[:, None], positions[:, None])
                writable = None if writable is None else writable[:, None]
            choices.append(_AxisIndex(chosen, writable))
        if site.units is not None:
            choices.append(_AxisIndex((..., _compact(site.units))))
        return choices

    def _is_one_column(self, positions: object) -> TypeGuard[tuple[int]]:
        """Return whether `positions` is a single position that is the same in every example."""
        if not (self.shape.heads and isinstance(positions, tuple) and len(positions) == 1):
            return False
        return positions[0] in range(self.inputs.shape[1])

    def _positions(self, site: Site) -> tuple[Tensor, Tensor | None]:
        """Return the site's positions in each example, and a mask of those that may be edited.

        The mask is None if all may be.
        """
        if site.positions == SCORED:
            positions = self.scored
            mask = self._mask
        else:
            asked = self.scored.new_tensor(site.positions).expand(len(self.inputs), -1)
            positions = self._checked(asked, str(site))
            mask = None
        # An MLP's activations have one position.
        positions = positions if self.shape.heads else torch.zeros_like(positions)
        if positions.shape[1] == 1:
            return positions, mask
        mask = torch.ones_like(positions, dtype=torch.bool) if mask is None else mask
        marked = positions.where(mask, -1)
        ordered, order = marked.sort(stable=True)
        is_first = torch.cat([mask.new_ones(len(mask), 1), ordered.diff() != 0], dim=1)
        return positions, mask & is_first.scatter(1, order, is_first)

    def _checked(self, positions: Tensor, what: str) -> Tensor:
        """Return the positions counted from the start. One outside the inputs is a `UsageError`."""
        length = self.inputs.shape[1]
        if not (is_readable(positions) and is_readable(self.inputs)):
            return from_the_start(positions, self.inputs)
        lowest, highest = map(int, positions.aminmax())
        positions = from_the_start(positions, self.inputs) if lowest < 0 else positions
        if highest >= length or (lowest < 0 and positions.min() < 0):
            raise UsageError(
                f"Some of these inputs have no {what}: they have up to {length} positions, "
                "counted from 0."
            )
        return positions


def _compact(indices: tuple[int, ...]) -> slice | list[int]:
    """Turn a single index into a slice, which gives a view and so is faster than a list."""
    return slice(indices[0], indices[0] + 1) if len(indices) == 1 else list(indices)


def _edit_in_place(activation: Tensor, choices: list[_AxisIndex], edit: Edit) -> None:
    """Apply `edit`, in place, to the part of `activation` that `choices` select."""
    if not choices:
        activation.copy_(edit.of(activation))
        return
    chosen, writable = choices[0]
    part = activation[chosen]
    _edit_in_place(part, choices[1:], edit)
    if writable is not None:
        *indices, writable = torch.broadcast_tensors(*chosen, writable)
        chosen = tuple(index[writable] for index in indices)
        part = part[writable]
    # A slice gave a view, which was changed in place. Other indices gave a copy.
    if any(isinstance(index, Tensor | list) for index in chosen):
        activation[chosen] = part
