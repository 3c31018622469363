"""Deciding what a forward pass can skip: what is cached already, and what nothing will read."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.models.forward.editor import Editor
from interp.models.forward.tensors import are_constant, each_example, pick
from interp.models.sites import KINDS, SCORED, Site

_ORDER = {kind: index for index, kind in enumerate(KINDS)}
BEFORE_Z = list(KINDS)[1 : _ORDER["z"]]
"""The kinds of site between a block's input and its head outputs `z`."""
AFTER_Z = list(KINDS)[_ORDER["z"] + 1 :]
"""The kinds of site in the rest of the block."""


@dataclass(frozen=True, eq=False)
class ActivationCache:
    """The activations of an unedited pass, from which a later pass of the same inputs can start."""

    streams: list[Tensor] = field(default_factory=list)
    """The residual stream that enters each block."""
    z: list[Tensor] = field(default_factory=list)
    is_narrow: bool = False
    """Whether the last `z` holds the scored positions only."""


class PartialPass:
    """Works out which layers and positions one forward pass has to compute.

    That depends on the sites that `editor` edits or keeps. `before` holds the activations of an
    unedited pass of the same inputs, if there has been one.
    """

    def __init__(self, editor: Editor, before: ActivationCache | None) -> None:
        self._editor = editor
        self._before = before
        self._last = editor.shape.layers - 1
        self.scored = editor.copied(editor.scored)
        self.start = min([self._last, *(site.layer for site in editor.sites)]) if before else 0
        """The first block that has to be run."""
        self._last_site = max(map(_pass_order, editor.sites), default=(0, 0))
        self._first_changes: Tensor | None = None
        """For each example, the first position that an edit has changed so far.

        None means that any position may have changed.
        """
        if before and editor.edited and editor.shape.causal and self._last_site[0] < self._last:
            self._first_changes = self.scored.amax(1)

    def try_serving_from_cache(self) -> bool:
        """Return whether the pass can be skipped, since it has no edits and all it keeps is cached.

        In that case the cached activations are also recorded in the editor.
        """
        editor = self._editor
        before = self._before
        if before is None or editor.edited:
            return False
        known = {"resid": before.streams, "z": before.z}

        def is_narrow(site: Site) -> bool:
            return before.is_narrow and (site.kind, site.layer) == ("z", self._last)

        if not all(
            site.kind in known
            and site.layer <= self._last
            and (site.positions == SCORED or not is_narrow(site))
            for site in editor.sites
        ):
            return False
        for site in {Site(site.kind, site.layer) for site in editor.sites}:
            editor.visit(site.kind, site.layer, known[site.kind][site.layer], is_narrow(site))
        return True

    def cached_z(self, layer: int, queries: Tensor | None) -> Tensor | None:
        """Return this layer's head outputs `z` from the cache, or None if they must be computed.

        Only the first block that is run can use the cache.
        """
        editor = self._editor
        before = self._before
        if before is None or layer != self.start:
            return None
        is_narrow = before.is_narrow and layer == self._last
        is_reached = any(editor.reaches(kind, layer) for kind in ("resid", *BEFORE_Z))
        if is_reached or (is_narrow and queries is None):
            return None
        z = editor.copied(before.z[layer])
        return z if is_narrow or queries is None else pick(z, queries)

    def positions(self, layer: int, kind: str) -> Int[Tensor, "batch chosen"] | None:
        """Return the positions that a block must compute from the site `kind` on, or None for all.

        In the last block these are the scored positions, unless a site asks for others. In an
        earlier block of a causal model, once every site has been passed, they run from the first
        changed position to the last scored one.
        """
        if layer == self._last:
            is_enough = all(
                site.positions == SCORED or (site.layer == layer and _is_read_by_others(site))
                for site in self._editor.sites
                if _pass_order(site) >= (layer, _ORDER[kind])
            )
            return self.scored if is_enough else None
        if self._first_changes is None or self._last_site >= (layer, _ORDER[kind]):
            return None
        ends = self.scored.amax(1) + 1
        width = int((ends - self._first_changes).max())
        if width == self._editor.inputs.shape[1]:
            return None
        return (ends - width).clamp(min=0)[:, None] + torch.arange(width, device=ends.device)

    def note_change(self, kind: str, present: Tensor, edited: Tensor) -> None:
        """Record the first position at which `edited` differs from `present` in each example.

        An edit may leave early positions as they were, as in the prefix that a pair's inputs share.
        """
        if self._first_changes is None or edited is present:
            return
        if kind == "pattern":
            present = present.transpose(1, 2)
            edited = edited.transpose(1, 2)
        if not (are_constant(present, edited) and present[:, 0].equal(edited[:, 0])):
            self._first_changes = None
            return
        is_changed = (present != edited).flatten(2).any(2)
        unchanged = (is_changed.cumsum(1) == 0).sum(1)
        self._first_changes = self._first_changes.minimum(unchanged)

    def whole_stream(
        self, layer: int, positions: Tensor, stream: Float[Tensor, "batch chosen d_model"]
    ) -> Float[Tensor, "batch pos d_model"]:
        """Return the whole input of block `layer`: `stream` at `positions`, the cache elsewhere."""
        assert self._before is not None
        whole = torch.cat([self._before.streams[layer]] * self._editor.copies)
        return whole.index_put_((each_example(positions), positions), stream)


def _pass_order(site: Site) -> tuple[int, int]:
    """Return a key that sorts sites in the order in which a pass reaches them."""
    return site.layer, _ORDER[site.kind]


def _is_read_by_others(site: Site) -> bool:
    return KINDS[site.kind].is_read_by_others
