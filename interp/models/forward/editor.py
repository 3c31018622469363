"""Applying edits within a pass, whoever runs it."""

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


class _Choice(NamedTuple):
    """Of a part of an activation, along one axis."""

    chosen: tuple[Any, ...]
    writable: Tensor | None = None
    """Of positions: false for one that is masked, or that has come up already."""


@runtime_checkable
class LastingEdit(Protocol):
    """What a pass needs of a `Clamp`."""

    @property
    def site(self) -> Site: ...

    @property
    def value(self) -> str: ...

    @property
    def digest(self) -> str: ...

    @property
    def follows_the_input(self) -> bool: ...

    def edit(self, inputs: Tensor, positions: Tensor, shape: ModelShape) -> Edit: ...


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
        mask: Bool[Tensor, "batch scored"] | None = None,
    ) -> None:
        self.shape, self.inputs, self._mask = shape, inputs, mask
        counted = positions if mask is None else positions.where(mask, 0)
        self.scored = self._checked(counted, "such scored position")
        self.copies, self.kept = len(variants), dict[Site, Tensor]()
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

    def hold(self, clamps: Sequence[LastingEdit]) -> None:
        """Put a model's clamps before every copy's own edits, which may thus undo them."""
        for clamp in reversed(clamps):
            edit = clamp.edit(self.inputs, self.scored, self.shape)
            place = self._edits[edit.site.kind, edit.site.layer]
            place[:0] = [(copy, edit) for copy in range(self.copies)]
            self.edited.add(edit.site)
            self.sites.add(edit.site)

    def reaches(self, kind: str, layer: int) -> bool:
        return (kind, layer) in self._edits or (kind, layer) in self._keep

    def copied(self, tensor: Tensor) -> Tensor:
        """One batch's tensor, for every copy."""
        return torch.cat([tensor] * self.copies) if self.copies > 1 else tensor

    def visit(self, kind: str, layer: int, activation: Tensor, narrow: bool = False) -> Tensor:
        """The activation once edited. A `narrow` one holds the scored positions only."""
        is_clone, size = False, len(self.inputs)
        for copy, edit in self._edits.get((kind, layer), ()):
            choices = self._choices(edit.site, narrow)
            if not choices and self.copies == 1:
                activation, is_clone = edit.of(activation), False
                continue
            activation, is_clone = activation if is_clone else activation.clone(), True
            _change(activation[copy * size : (copy + 1) * size], choices, edit)
        for site in self._keep.get((kind, layer), ()):
            part = activation
            for choice in self._choices(site, narrow):
                part = part[choice.chosen]
            self.kept[site] = part
        return activation

    def _choices(self, site: Site, narrow: bool) -> list[_Choice]:
        """What leads from a whole activation to the site's part, one axis at a time."""
        heads_first, choices = site.kind in ("scores", "pattern"), []
        if site.heads is not None:
            choices.append(_Choice((*[slice(None)] * (2 - heads_first), _compact(site.heads))))
        if self._is_one_column(site.positions):
            choices.append(_Choice((*[slice(None)] * (1 + heads_first), _compact(site.positions))))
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
            choices.append(_Choice(chosen, writable))
        if site.units is not None:
            choices.append(_Choice((..., _compact(site.units))))
        return choices

    def _is_one_column(self, positions: object) -> TypeGuard[tuple[int]]:
        """Whether they are one position, which is the same in every example."""
        if not (self.shape.heads and isinstance(positions, tuple) and len(positions) == 1):
            return False
        return positions[0] in range(self.inputs.shape[1])

    def _positions(self, site: Site) -> tuple[Tensor, Tensor | None]:
        """Each example's, and which of them an edit may write to; None for all."""
        if site.positions == SCORED:
            positions, mask = self.scored, self._mask
        else:
            asked = self.scored.new_tensor(site.positions).expand(len(self.inputs), -1)
            positions, mask = self._checked(asked, str(site)), None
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
        """The positions counted from the start, and refused if they are outside the inputs."""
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
    """A slice gives a view, and so is quicker than a list."""
    return slice(indices[0], indices[0] + 1) if len(indices) == 1 else list(indices)


def _change(activation: Tensor, choices: list[_Choice], edit: Edit) -> None:
    """Apply the edit, in place, to the part that the choices lead to."""
    if not choices:
        activation.copy_(edit.of(activation))
        return
    chosen, writable = choices[0]
    part = activation[chosen]
    _change(part, choices[1:], edit)
    if writable is not None:
        *indices, writable = torch.broadcast_tensors(*chosen, writable)
        chosen, part = tuple(index[writable] for index in indices), part[writable]
    # Slices gave a view, which has been changed already.
    if any(isinstance(index, Tensor | list) for index in chosen):
        activation[chosen] = part
