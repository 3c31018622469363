"""What a pass need not compute: what an unedited pass has already, and what nothing will read."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.models.forward.editor import Editor
from interp.models.forward.tensors import are_constant, each_example, pick
from interp.models.sites import KINDS, SCORED, Site

_ORDER = {kind: index for index, kind in enumerate(KINDS)}
BEFORE_Z, AFTER_Z = list(KINDS)[1 : _ORDER["z"]], list(KINDS)[_ORDER["z"] + 1 :]
"""The kinds of site within a block's attention, and those in the rest of it."""


@dataclass(frozen=True, eq=False)
class ActivationCache:
    """What a later pass of the same inputs can start from."""

    streams: list[Tensor] = field(default_factory=list)
    """Entering each block."""
    z: list[Tensor] = field(default_factory=list)
    is_narrow: bool = False
    """Whether the last `z` holds the scored positions only."""


class Shortcuts:
    """Those of one pass, given its sites and perhaps the landmarks of an unedited pass `before`."""

    def __init__(self, editor: Editor, before: ActivationCache | None) -> None:
        self._editor, self._before, self._last = editor, before, editor.shape.layers - 1
        self.scored = editor.copied(editor.scored)
        self.start = min([self._last, *(site.layer for site in editor.sites)]) if before else 0
        """The first block that has to be run."""
        self._last_site = max(map(_place, editor.sites), default=(0, 0))
        self._first_changes: Tensor | None = None
        """For each example, the first position that an edit has changed. None if any may be."""
        if before and editor.edited and editor.shape.causal and self._last_site[0] < self._last:
            self._first_changes = self.scored.amax(1)

    def serves_everything(self) -> bool:
        """Whether the unedited pass has all that is asked for. If so, the editor is given it."""
        editor, before = self._editor, self._before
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

    def known_z(self, layer: int, queries: Tensor | None) -> Tensor | None:
        """The first block that is run again may take its `z` from the unedited pass."""
        editor, before = self._editor, self._before
        if before is None or layer != self.start:
            return None
        is_narrow = before.is_narrow and layer == self._last
        is_reached = any(editor.reaches(kind, layer) for kind in ("resid", *BEFORE_Z))
        if is_reached or (is_narrow and queries is None):
            return None
        z = editor.copied(before.z[layer])
        return z if is_narrow or queries is None else pick(z, queries)

    def positions(self, layer: int, kind: str) -> Int[Tensor, "batch chosen"] | None:
        """Those that a block has to compute, from the site `kind` on. None for all.

        In the last block they are the scored ones, unless a site asks for others. In a causal
        model's other blocks, past every site, they run from the first change to the last answer.
        """
        if layer == self._last:
            is_enough = all(
                site.positions == SCORED or (site.layer == layer and _is_read_by_others(site))
                for site in self._editor.sites
                if _place(site) >= (layer, _ORDER[kind])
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
        """An edit may put back what was there, as within the prefix that a pair's sides share."""
        if self._first_changes is None or edited is present:
            return
        if kind == "pattern":
            present, edited = present.transpose(1, 2), edited.transpose(1, 2)
        if not (are_constant(present, edited) and present[:, 0].equal(edited[:, 0])):
            self._first_changes = None
            return
        is_changed = (present != edited).flatten(2).any(2)
        unchanged = (is_changed.cumsum(1) == 0).sum(1)
        self._first_changes = self._first_changes.minimum(unchanged)

    def whole_stream(
        self, layer: int, positions: Tensor, stream: Float[Tensor, "batch chosen d_model"]
    ) -> Float[Tensor, "batch pos d_model"]:
        """What enters a block: the `stream` at `positions`, and the unedited one elsewhere."""
        assert self._before is not None
        whole = torch.cat([self._before.streams[layer]] * self._editor.copies)
        return whole.index_put_((each_example(positions), positions), stream)


def _place(site: Site) -> tuple[int, int]:
    """These sort in the order in which a pass reaches the sites."""
    return site.layer, _ORDER[site.kind]


def _is_read_by_others(site: Site) -> bool:
    return KINDS[site.kind].is_read_by_others
