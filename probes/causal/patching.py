"""Activation patching, in both directions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from interp.charts.views import View
from interp.errors import UsageError, one_of
from interp.models.edits import Edit
from interp.models.model import Model
from interp.models.sites import Site
from interp.probes.base import Probe
from interp.probes.causal.effects import SMALLEST_GAP, Effect, pair_effects
from interp.probes.causal.margins import chosen_margin, smallest_gap_for
from interp.probes.options import Heads, Layers, Margin, Seed, SmallestGap
from interp.probes.own_data import OwnPairs
from interp.probes.rows import optional
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Pairs
from interp.tasks.scoring import Score, logit_diff

_ACTIVATIONS = ("z", "q", "k", "v", "resid_pre", "resid_post", "attn_out", "mlp_out")
_SHORT_NAMES = {"resid": "resid_pre", "residual": "resid_pre", "attn": "attn_out", "mlp": "mlp_out"}


@dataclass(frozen=True, kw_only=True)
class PatchEffect:
    layer: int
    head: int | None
    site: str
    position: int | None = optional()
    """With `by_position`."""
    pairs: str
    outcome: Effect


class Patching(OwnPairs, Probe):
    """Swap activations between paired inputs, both ways.

    `denoise` asks whether it is enough to restore the answer, `noise` whether it is needed. Where
    heads share keys and values, a patch changes one head's copy.
    """

    name = "patch"
    site: str = "z"
    """Per head: z, q, k, v. Whole: resid_pre, resid_post, attn_out, mlp_out."""
    layer: Layers = None
    head: Heads = None
    by_position: bool = False
    """Patch one position at a time."""
    metric: Margin = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[PatchEffect]:
        name = self.site.removeprefix("hook_").replace("-", "_")
        name = one_of("site", _SHORT_NAMES.get(name, name), _ACTIVATIONS)
        heads: list[tuple[int, int | None]] = [*subject.chosen_heads(self.layer, self.head)]
        if not Site.of_activation(name, 0).has_heads:
            if self.head is not None:
                raise UsageError(f"The site {name} has no heads; drop --head, or use --site z.")
            heads = [(layer, None) for layer in subject.layers(self.layer)]
        model, rows = subject.checkpoint.model, []
        for kind, pairs in subject.pairs(self).items():
            positions = range(pairs.length) if self.by_position else [None]
            places = [(layer, head, position) for layer, head in heads for position in positions]
            sites = [_site(name, *place).where_it_counts(model.shape) for place in places]
            score = chosen_margin(subject, self.metric, pairs)
            margins = partial(patched_margins, model, sites, score=score)
            smallest = smallest_gap_for(score, self.smallest_gap)
            effects = pair_effects(subject, pairs, margins, smallest, self.seed)
            rows += [
                PatchEffect(layer=layer, head=head, site=name, position=at, pairs=kind, outcome=one)
                for (layer, head, at), both in zip(places, effects, strict=True)
                for one in both
            ]
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label, panels = "share of the gap", ("pairs", "direction")
        if self.by_position:
            return (View("effect", label, panels=(*panels, "step"), x="position"),)
        return (View("effect", label, panels=panels, interval=("low", "high")),)


def _site(activation: str, layer: int, head: int | None, position: int | None) -> Site:
    heads, positions = (None if index is None else (index,) for index in (head, position))
    return replace(Site.of_activation(activation, layer), heads=heads, positions=positions)


def patched_margins(
    model: Model, sites: list[Site], pairs: Pairs, score: Score = logit_diff
) -> Float[Tensor, "side run example"]:
    """Each side's score, untouched and then with each site from the other side."""
    clean, corrupt = pairs.sides
    traces = {side: model.run(side, keep=sites) for side in (clean, corrupt)}
    margins = []
    for into, source in ((corrupt, clean), (clean, corrupt)):
        runs = model.run_each(into, ([Edit(site, traces[source][site])] for site in sites))
        patched = [score(logits, into) for logits in runs]
        margins.append(torch.stack([score(traces[into].logits, into), *patched]))
    return torch.stack(margins)
