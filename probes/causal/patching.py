"""`interp patch`: activation patching, in both directions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.metrics import LOGIT_DIFF, Scorer, scorer_for
from interp.analysis.options import Heads, Layers, Metric, Seed, SmallestGap, SweptSite
from interp.analysis.own_data import OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.model import Model
from interp.probes import definitions
from interp.probes.causal.effects import SMALLEST_GAP, Effect, pair_effects
from interp.probes.causal.pass_plan import (
    Interaction,
    PassPlan,
    PatchInputs,
    for_ranking,
    interaction_views,
)
from interp.probes.causal.targets import (
    PlaceColumns,
    Target,
    TargetOptions,
    each_neuron,
    swept_site,
    top_neurons,
)
from interp.results import Record
from interp.tasks.data import Pairs
from interp.text.column import Column


@dataclass(frozen=True, kw_only=True)
class PatchEffect(PlaceColumns):
    """The effect of patching one head, or one group of places, in one direction."""

    site: Annotated[str | None, Column(implied_by="at")]
    pairs: Annotated[str, Column(definitions.PAIRS)]
    outcome: Effect
    estimate: float | None = optional()
    """The `raw` effect that the gradient predicted. --top chose the neurons by this estimate."""
    parts: Interaction | None = optional()


class Patching(TargetOptions, OwnPairs, Probe):
    """Patch activations between clean and corrupted inputs, in both directions.

    Denoising patches a clean activation into the corrupted run, to test whether it is sufficient to
    restore the answer. Noising does the reverse, to test whether it is necessary. In a model whose
    heads share keys and values, a patch changes only one head's copy of them.
    """

    name = "patch"
    site: SweptSite = "z"
    layer: Layers = None
    head: Heads = None
    by_position: bool = False
    """Patch one token position at a time, and give a row for each."""
    metric: Metric = "auto"
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[PatchEffect]:
        targets = self.targets(subject, self.site, self.layer, self.head)
        rows = []
        if self.by_position and not subject.shape.heads:
            raise NotApplicable("This model is an MLP, whose neurons have no positions.")
        of_each_kind = subject.pairs(self)
        if swept_site(self.site) == "neurons":
            batches = [pairs.sides[0] for pairs in of_each_kind.values()]
            positions = max(batch.length for batch in batches) if self.by_position else 1
            self.check_cost_of_neurons(targets, subject.shape, batches, passes=2 * positions)
        for kind, pairs in of_each_kind.items():
            self.check(targets, subject, torch.cat([pairs.clean, pairs.corrupt]))
            scorer = scorer_for(self.metric, pairs, subject.note)
            chosen = targets
            slopes = None
            if swept_site(self.site) == "neurons":
                chosen, slopes = self._neurons(subject, pairs, targets, scorer)
            if self.by_position:
                chosen = [one.at_position(at) for one in chosen for at in range(pairs.length)]
            plan = self._plan(subject, chosen)
            margins = partial(patched_margins, subject.checkpoint.model, plan, scorer=scorer)
            limits = (self.smallest_gap, self.seed)
            effects = pair_effects(subject, pairs, margins, scorer, *limits, plan.combined)
            interactions = iter(effects[len(chosen) :])
            for target, both in zip(chosen, effects, strict=False):
                extra = next(interactions) if target.has_parts else None
                for way, one in enumerate(both):
                    row = PatchEffect(**vars(target.where), pairs=kind, outcome=one)
                    if extra:
                        found = (extra[way].effect, extra[way].low, extra[way].high)
                        row = replace(row, parts=Interaction.of(one.effect, *found))
                    if slopes is not None:
                        row = replace(row, estimate=float(slopes[row.layer][way, row.neuron]))
                    rows.append(row)
        return rows

    def _plan(self, subject: Subject, targets: list[Target]) -> PassPlan:
        return PassPlan(
            targets, self.held(subject.shape), lambda site: site.where_it_counts(subject.shape)
        )

    def _neurons(
        self, subject: Subject, pairs: Pairs, layers: list[Target], scorer: Scorer
    ) -> tuple[list[Target], dict[int | None, np.ndarray] | None]:
        """Choose the neurons to measure, and give the effects that their gradients predict.

        The predictions are (direction, neuron) for each layer. They are None if every neuron is
        measured, or if they don't predict what the rows report.
        """
        if (count := self.count_of_neurons(layers, subject)) is None:
            return each_neuron(layers, subject.shape), None
        model = subject.checkpoint.model
        plan = self._plan(subject, layers)
        total = 0.0
        ranker = None
        for chunk in in_chunks(pairs, model.shape):
            denoising, noising = _inputs_of_both_directions(model, plan, chunk)
            ranker = ranker or for_ranking(scorer, noising, subject.note)
            restored, changed = (plan.slopes(model, s, ranker) for s in (denoising, noising))
            total += np.stack([restored, -changed], axis=1)
        slopes = np.asarray(total) / len(pairs)
        chosen = top_neurons(layers, np.abs(slopes).max(1), count, is_of_the_metric=False)
        by_layer = {one.where.layer: own for one, own in zip(layers, slopes, strict=True)}
        return chosen, by_layer if ranker is scorer and not self.by_position else None

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = "share of the gap" + ", by all other heads" * self.only
        series = self.series_of(rows)
        panels = ("pairs", "direction")
        if self.by_position:
            return (View("effect", label, series, (*panels, "step"), x="position"),)
        view = View("effect", label, series, panels, interval=("low", "high"))
        return view, *interaction_views(rows, panels)


def _inputs_of_both_directions(
    model: Model, plan: PassPlan, pairs: Pairs
) -> tuple[PatchInputs, PatchInputs]:
    """Return the inputs for denoising, which edits the corrupt side, and those for noising."""
    sides = pairs.sides
    clean, corrupt = (model.run(side, keep=[*plan.sources, *plan.held]) for side in sides)
    return (
        PatchInputs(sides[1], corrupt, clean.__getitem__, clean.logits, scored_as=sides[0]),
        PatchInputs(sides[0], clean, corrupt.__getitem__, clean.logits),
    )


def patched_margins(
    model: Model, plan: PassPlan, pairs: Pairs, scorer: Scorer = LOGIT_DIFF
) -> Float[Tensor, "side run example"]:
    """Score the corrupt side and the clean side, first unpatched and then in each planned pass."""
    sides = [
        torch.stack([inputs.score(scorer, logits) for logits in plan.logits(model, inputs)])
        for inputs in _inputs_of_both_directions(model, plan, pairs)
    ]
    return torch.stack(sides).detach()
