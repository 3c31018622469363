"""`interp ablate`: replaces activations, and measures how the metric changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.metrics import SCORERS, Scorer, scorer_for
from interp.analysis.options import Heads, Layers, Metric, Mode, Seed, Split, SweptSite
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.model import FastModel, Model
from interp.models.weights.folding import folded
from interp.probes.causal.pass_plan import (
    Interaction,
    PassPlan,
    PatchInputs,
    for_ranking,
    interaction_views,
)
from interp.probes.causal.resampling import ablation_inputs, to_resample
from interp.probes.causal.source_examples import SourceGroup, balancing_pool, source_groups
from interp.probes.causal.targets import (
    PlaceColumns,
    Target,
    TargetOptions,
    each_neuron,
    swept_site,
    top_neurons,
)
from interp.results import Record
from interp.statistics import intervals
from interp.tasks.data import Batch
from interp.text.column import Column


@dataclass(frozen=True, kw_only=True)
class AblatedHead(PlaceColumns):
    """What the model loses when one head, or one group of places, is ablated."""

    mode: str
    """What replaced the ablated activation: its value on another example (`resample`), its `mean`
    over examples, or `zero`.

    It is `value` if you gave every activation a value of your own.
    """
    split: str
    """The part of the data that was measured."""
    metric: str
    """The measure of the model's performance. For example, `logit-diff` is how far the right
    answer's logit is above the wrong answers'."""
    baseline: float
    """The mean of the metric with nothing ablated."""
    ablated: float
    """The mean of the metric after the ablation."""
    low: float
    """The lower end of the 95% interval of `ablated`."""
    high: float
    """The upper end of the 95% interval of `ablated`."""
    change: Annotated[float, Column(main=True, sorts=True)]
    """The metric after the ablation, minus the metric before it. If the model needs what was
    ablated, an accuracy or a logit difference falls, and a loss rises."""
    change_low: float
    """The lower end of the paired 95% interval of `change`."""
    change_high: float
    """The upper end of the paired 95% interval of `change`."""
    baseline_token_accuracy: float | None = optional()
    """The share of answer tokens that are right with nothing ablated.

    The column is there when the metric is accuracy and an example has several answer tokens.
    """
    token_accuracy: float | None = optional()
    """The share of answer tokens that are right after the ablation."""
    output: int | None = optional()
    """Which of an example's answer tokens is scored, counted from 0."""
    estimate: float | None = optional()
    """The `change` that the gradient predicted. --top chose the neurons by this estimate."""
    parts: Interaction | None = optional()


class Ablation(TargetOptions, OwnData, Probe):
    """Ablate each head in turn, or any activations, and measure what the model loses."""

    name = "ablate"
    mode: Mode = "resample"
    metric: Metric = "logit-diff"
    site: SweptSite = "z"
    layer: Layers = None
    head: Heads = None
    split: Split = None
    fold: bool = False
    """Fold LayerNorm and the value biases into the other weights first, as TransformerLens does
    when it loads a model. This changes the result of zero ablation, and of edits with your own
    values."""
    seed: Seed = 0
    by_output: bool = False
    """Where an example has several answer tokens, give a separate row for the first, the second,
    and so on."""

    def measure(self, subject: Subject) -> list[AblatedHead]:
        return self.ablated(subject, other_examples(subject, self))

    def ablated(self, subject: Subject, others: Sequence[Batch]) -> list[AblatedHead]:
        """Measure the rows. If one answer dominates a split, its source examples come from
        `others`.
        """
        targets = self.targets(subject, self.site, self.layer, self.head)
        splits = subject.splits(self, self.split)
        model = subject.checkpoint.model
        if self.fold:
            model = FastModel(folded(subject.network_for(*splits.values())))
        if self.mode == "zero":
            state = "Here they were folded." if self.fold else "Here they were not; --fold does it."
            subject.note(
                "Zero ablation depends on folding LayerNorm and the value biases into the other "
                f"weights. {state}"
            )
        is_of_neurons = swept_site(self.site) == "neurons"
        if is_of_neurons:
            self.check_cost_of_neurons(targets, model.shape, list(splits.values()))
        rows = []
        for split, batch in splits.items():
            self.check(targets, subject, batch.inputs)
            scorer = scorer_for(self.metric, batch, subject.note)
            plan = self._plan(model, batch, targets)
            groups = assigned_sources(subject, batch, others, plan, self.mode, self.seed)
            if is_of_neurons:
                chosen = self._neurons(subject, model, groups, plan, scorer)
                plan = self._plan(model, batch, chosen)
            for output, scores in self.scores(model, groups, plan, scorer).items():
                subject.note_if_few(scores.shape[1])
                if len(batch) == 1 and self.mode != "zero" and plan.sources:
                    subject.note("One example has no other to stand in for it; use --mode zero.")
                    scores[1:] = np.nan
                is_several = output is None and batch.has_several_answers
                found = self._rows(split, plan, scores, scorer.name, is_several)
                rows += [replace(row, output=output) for row in found]
        return rows

    def _plan(self, model: Model, batch: Batch, targets: list[Target]) -> PassPlan:
        return PassPlan(
            targets, self.held(model.shape), partial(to_resample, batch=batch, shape=model.shape)
        )

    def _neurons(
        self,
        subject: Subject,
        model: Model,
        groups: list[SourceGroup],
        layers: PassPlan,
        scorer: Scorer,
    ) -> list[Target]:
        """Choose the neurons to measure. Each target in `layers` is all of one layer's neurons."""
        if (count := self.count_of_neurons(layers.targets, subject)) is None:
            return each_neuron(layers.targets, model.shape)
        total = 0.0
        ranker = None
        for group in groups:
            for inputs in ablation_inputs(model, group, layers, self.mode, is_swept=False):
                ranker = ranker or for_ranking(scorer, inputs, subject.note)
                total += layers.slopes(model, inputs, ranker)
        estimates = np.asarray(total) / sum(len(group.examples) for group in groups)
        is_of_the_metric = ranker is scorer and not self.by_output
        return top_neurons(layers.targets, estimates, count, is_of_the_metric)

    def scores(
        self, model: Model, groups: list[SourceGroup], plan: PassPlan, scorer: Scorer
    ) -> dict[int | None, Float[np.ndarray, "run example"]]:
        """Score every example in each of the plan's passes. The examples come in a shuffled order.

        The result has the one key None, or with `by_output` a key for each answer. For accuracy, an
        example's score is the share of its answers that are right.
        """
        scorer = SCORERS["token-accuracy"] if scorer is SCORERS["accuracy"] else scorer
        outputs = range(groups[0].examples.positions.shape[1]) if self.by_output else [None]
        scores: dict[int | None, list[Tensor]] = {output: [] for output in outputs}
        for group in groups:
            for inputs in ablation_inputs(model, group, plan, self.mode):
                runs = plan.logits(model, inputs)
                scored = [[_score(scorer, x, inputs, output) for output in scores] for x in runs]
                for output, own in zip(scores, zip(*scored, strict=True), strict=True):
                    kept = slice(None) if output is None else inputs.batch.counted[:, output]
                    scores[output].append(torch.stack(own)[:, kept])
        joined = {output: torch.cat(parts, dim=1).detach() for output, parts in scores.items()}
        return {output: one.double().numpy() for output, one in joined.items() if one.numel()}

    def _rows(
        self, split: str, plan: PassPlan, scores: np.ndarray, metric: str, is_several: bool
    ) -> list[AblatedHead]:
        """Turn one split's scores into a row for each target, with intervals."""
        count = len(plan.targets)
        is_built_in = isinstance(self.metric, str)
        by_token: list[float | None] = [None] * (count + 1)
        if is_built_in and metric == "accuracy":
            by_token = plan.combined(scores).mean(1).tolist() if is_several else by_token
            scores = np.floor(scores)
        scores = plan.combined(scores)
        ablated = scores[1 : count + 1]
        changes = scores[1:] - scores[0]
        if is_built_in and (
            metric == "accuracy" or (metric == "token-accuracy" and not is_several)
        ):
            found = [*map(intervals.share, ablated), *map(intervals.share_change, changes[:count])]
            found += [_of_counts(one, self.seed) for one in changes[count:]]
        else:
            found = intervals.means(np.concatenate([ablated, changes]), self.seed)
        rows = []
        interactions = iter(found[2 * count :])
        for index, target in enumerate(plan.targets):
            without = found[index]
            change = found[count + index]
            where = target.where
            is_steered = bool(target.places) and all(one.has_own_value for one in target.places)
            parts = Interaction.of(change.value, *next(interactions)) if target.has_parts else None
            row = AblatedHead(
                **vars(where if self.at or where.site != "z" else replace(where, site=None)),
                mode="value" if is_steered else self.mode, split=split, metric=metric,
                baseline=scores[0].mean(),
                ablated=without.value, low=without.low, high=without.high,
                change=change.value, change_low=change.low, change_high=change.high,
                baseline_token_accuracy=by_token[0], token_accuracy=by_token[index + 1],
                estimate=target.estimate, parts=parts,
            )  # fmt: skip
            rows.append(row)
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        metric = rows[0]["metric"] if rows else ""
        series = self.series_of(rows)
        is_steered = bool(rows) and all(row["mode"] == "value" for row in rows)
        label = f"{metric} after {'the edit' if is_steered else f'{self.mode} ablation'}"
        label += " of all other heads" * self.only
        panels = ("split", "output")
        if swept_site(self.site) == "neurons":
            # One neuron barely moves the metric, so the plot shows the change, not the ablated
            # value.
            bounds = ("change_low", "change_high")
            return (View("change", f"change in {metric}", series, panels, interval=bounds),)
        view = View(
            "ablated", label, series, panels, interval=("low", "high"), reference="baseline"
        )
        return view, *interaction_views(rows, panels)


def other_examples(subject: Subject, options: OwnData) -> list[Batch]:
    """Return the batches from which source examples may be drawn if a split's own won't do.

    These are the run's held-out splits, or else the user's splits. There are none if the user gave
    a single table to a model that has no data.
    """
    if subject.dataset is not None:
        splits = subject.splits()
        return [batch for name, batch in splits.items() if name != "train" or len(splits) == 1]
    given = subject.splits(options)
    return list(given.values()) if len(given) > 1 and options.data is not None else []


def assigned_sources(
    subject: Subject, batch: Batch, others: Sequence[Batch], plan: PassPlan, mode: str, seed: int
) -> list[SourceGroup]:
    """Assign source examples to a split's examples.

    An attention pattern fits only an input with the same layout. If a pattern is ablated,
    examples that share their layout with no other are left out.
    """
    needs_sources = mode != "zero" and bool(plan.sources)
    pool = pool_for(subject, batch, others) if needs_sources else None
    has_pattern = needs_sources and any(site.kind == "pattern" for site in plan.sources)
    pad_token = subject.shape.pad_token
    groups = source_groups(batch, mode, seed, pad_token, pool, has_pattern)
    if not groups:
        raise NotApplicable(
            "A pattern can stand in only for that of an input of the same length and read-out, "
            "and no two of these share them. Use --mode zero, or give more examples."
        )
    if left_out := len(batch) - sum(len(group.examples) for group in groups):
        subject.note(
            "An attention pattern can be replaced only by that of an input with the same length "
            f"and scored positions. {left_out} of {len(batch)} examples are left out for that."
        )
    return groups


def pool_for(subject: Subject, batch: Batch, others: Sequence[Batch]) -> Batch | None:
    """Call `balancing_pool`, and leave a note if the source examples will come from a pool."""
    pool = balancing_pool(batch, others)
    if pool is not None:
        subject.note(
            "Where over three quarters of a split have the same answer, the replacement "
            "activations come from all held-out examples, with all answers equally likely."
        )
    return pool


def _of_counts(interaction: Float[np.ndarray, " example"], seed: int) -> intervals.Estimate:
    """Estimate the mean interaction in accuracy, where each example's is a whole number.

    It is treated as a change of a share, since it could be negative even if only 0 and 1 occur.
    """
    if np.abs(interaction).max() <= 1:
        return intervals.share_change(interaction)
    return intervals.means(interaction[None], seed)[0]


def _score(scorer: Scorer, logits: Tensor, inputs: PatchInputs, output: int | None) -> Tensor:
    """Score each example on all its answers, or only on the answer number `output`."""
    batch = inputs.batch
    clean = inputs.clean
    if output is not None:
        one = (slice(None), [output])
        wrong = batch.usable_wrong
        logits = logits[one]
        clean = clean[one]
        batch = replace(
            batch, targets=batch.usable_targets[one], positions=batch.positions[one],
            wrong=None if wrong is None else wrong[one], mask=None,
        )  # fmt: skip
    return scorer(logits, batch, clean)
