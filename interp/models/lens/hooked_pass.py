"""Running a forward pass with edits through a TransformerLens model's own hooks."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from interp.models.forward.editor import Editor
from interp.models.forward.loop import Trace
from interp.models.lens.adapter import LensAdapter
from interp.models.lens.checks import HookChecks
from interp.models.lens.taps import tapped_logits


class HookedPass:
    """One forward pass of an editor's inputs, with its edits applied by TransformerLens hooks.

    The constructor raises `UnsoundHook` if a site has no hook that passes its checks.

    With grouped-query attention, a group of heads has one hook for its keys and values, yet an edit
    may change a single head's copy. The batch is then replicated, once for each member of a group.
    Each replica gives the whole group that member's keys and values, and only that member's output
    is taken from it.
    """

    def __init__(self, lens: LensAdapter, checks: HookChecks, editor: Editor) -> None:
        self._lens = lens
        self._editor = editor
        self._heads = editor.shape.heads
        self._taps = {(s.kind, s.layer): checks.tap(s.kind, s.layer) for s in editor.sites}
        self._replicas = 1
        self._split_layers: set[int] = set()
        for site in (site for site in editor.edited if site.kind in ("k", "v")):
            if (group := self._heads // self._taps[site.kind, site.layer].heads) > 1:
                self._replicas = math.lcm(self._replicas, group)
                self._split_layers.add(site.layer)
                self._taps["z", site.layer] = checks.tap("z", site.layer)

    def run(self) -> Trace:
        editor = self._editor
        inputs, scored = (
            self._replicated(editor.copied(t)) for t in (editor.inputs, editor.scored)
        )
        visitors = {tap: partial(self._visit, *place) for place, tap in self._taps.items()}
        logits = tapped_logits(self._lens, inputs, scored, visitors)
        return Trace(logits[: len(logits) // self._replicas], editor.kept)

    def _visit(self, kind: str, layer: int, activation: Tensor) -> Tensor | None:
        replicas = activation.unflatten(0, (self._replicas, -1))
        if kind in ("k", "v") and activation.shape[2] < self._heads:
            return self._visit_shared(kind, layer, replicas[0])
        is_split = layer in self._split_layers and kind in ("scores", "pattern", "z")
        given = self._joined(replicas, 2 if kind == "z" else 1) if is_split else replicas[0]
        edited = self._editor.visit(kind, layer, given)
        return None if edited is given and not is_split else self._replicated(edited)

    def _visit_shared(self, kind: str, layer: int, shared: Tensor) -> Tensor | None:
        """Edit the keys or values that heads share, and give each replica one member's copy."""
        group = self._heads // shared.shape[2]
        given = shared.repeat_interleave(group, 2)
        edited = self._editor.visit(kind, layer, given)
        if edited is given:
            return None
        return torch.cat([edited[:, :, one % group :: group] for one in range(self._replicas)])

    def _joined(self, replicas: Tensor, axis: int) -> Tensor:
        """Merge the replicas, taking each head from the replica that had its keys and values."""
        heads = range(self._heads)
        return torch.stack([replicas[h % self._replicas].select(axis, h) for h in heads], axis)

    def _replicated(self, tensor: Tensor) -> Tensor:
        return torch.cat([tensor] * self._replicas) if self._replicas > 1 else tensor
