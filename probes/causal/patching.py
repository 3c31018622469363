"""Activation patching, in both directions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable, UsageError, one_of
from interp.models.backends import HEAD_SITES, STREAM_SITES, hook_name
from interp.probes.base import Probe
from interp.probes.causal.effects import SMALLEST_GAP, pair_effects
from interp.probes.selection import Heads, Layers, by_layer
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Pairs
from interp.tasks.scoring import margin_direction

_SHORT_NAMES = {"resid": "resid_pre", "residual": "resid_pre", "attn": "attn_out", "mlp": "mlp_out"}

Place = tuple[int | None, int | None]
"""A head and a position; None takes them all."""


class Patching(Probe):
    """Swap one activation between a clean and a corrupt input, each way.

    `denoise` asks whether it is enough to restore the answer, `noise` whether it is needed.
    `disagree` flags the places where the two effects differ by more than 0.2, beyond their noise.
    """

    name = "patch"
    pairs: Any = "rule"
    """`rule`, `shortcut`, `all`, or your own: a CSV file, a DataFrame or `Pairs`."""
    site: str = "z"
    """Per head: z, q, k, v. Whole: resid_pre, resid_post, attn_out, mlp_out."""
    layer: Layers = None
    head: Heads = None
    by_position: bool = False
    smallest_gap: float = Field(default=SMALLEST_GAP, ge=0)
    """Under this gap, in logits, effects are undefined."""
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        site = self.site.removeprefix("hook_").replace("-", "_")
        site = one_of("site", _SHORT_NAMES.get(site, site), HEAD_SITES + STREAM_SITES)
        heads: dict[int, Any] = by_layer(subject.chosen_heads(self.layer, self.head))
        if site in STREAM_SITES:
            if self.head is not None:
                raise UsageError(f"The site {site} has no heads; drop --head, or use --site z.")
            heads = {layer: [None] for layer in heads}
        if site == "mlp_out" and not subject.outline.d_mlp:
            raise NotApplicable("This model has attention only, so there is no mlp_out to patch.")
        rows = []
        for kind, pairs in subject.pairs(self.pairs).items():
            positions: Any = range(pairs.clean.shape[1]) if self.by_position else [None]
            places = {layer: list(itertools.product(heads[layer], positions)) for layer in heads}
            labels = [
                {"layer": layer, "head": head, "site": site}
                | ({"position": position} if self.by_position else {})
                | {"pairs": kind}
                for layer in places
                for head, position in places[layer]
            ]
            sites = {hook_name(site, layer): places[layer] for layer in places}
            patched = partial(_margins, subject, sites)
            rows += pair_effects(subject, pairs, labels, patched, self.smallest_gap, self.seed)
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label, panels = "share of the gap", ("pairs", "direction")
        if self.by_position:
            return (View("effect", label, panels=(*panels, "step"), x="position"),)
        return (View("effect", label, panels=panels, interval=("low", "high")),)


def _margins(subject: Subject, sites: dict[str, list[Place]], pairs: Pairs) -> Tensor:
    backend, outline = subject.backend, subject.outline
    direction = margin_direction(outline.outputs, pairs.answer, pairs.wrong)
    clean, corrupt = (backend.run(x, pairs.positions, sites) for x in (pairs.clean, pairs.corrupt))
    sides = []
    for into, source in ((corrupt, clean), (clean, corrupt)):
        found = [(into.logits * direction).sum(-1)]
        for site, places in sites.items():
            if site.endswith(("hook_k", "hook_v")) and into.cache[site].shape[2] < outline.heads:
                raise NotApplicable("This model's heads share keys and values; patch z or q.")
            runs = backend.rerun(into, site, _swapped(into.cache[site], source.cache[site], places))
            found += [(logits * direction).sum(-1) for logits in runs]
        sides.append(torch.stack(found))
    return torch.stack(sides)


def _swapped(own: Tensor, other: Tensor, places: list[Place]) -> Iterator[Tensor]:
    for head, position in places:
        where = tuple(slice(None) if index is None else index for index in (None, position, head))
        mixed = own.clone()
        mixed[where] = other[where]
        yield mixed
