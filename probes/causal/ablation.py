"""Head ablation."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.edits import Edit
from interp.models.folding import folded
from interp.models.model import FastModel, Model
from interp.models.sites import Site
from interp.probes.base import Probe
from interp.probes.causal.resampling import AlignedMean, chunks_with_donor, from_next, to_resample
from interp.probes.data import in_chunks
from interp.probes.options import Heads, Layers, Metric, Mode, Seed, Split
from interp.probes.own_data import OwnData
from interp.probes.rows import optional
from interp.probes.selection import Head
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics import intervals
from interp.tasks import scoring
from interp.tasks.data import Batch


@dataclass(frozen=True)
class AblatedHead:
    layer: int
    head: int
    mode: str
    split: str
    metric: str
    baseline: float
    """The metric with nothing ablated."""
    ablated: float
    """The metric without this head."""
    low: float
    high: float
    """With `low`, the 95% interval of `ablated`."""
    change: float
    """`ablated` minus `baseline`."""
    change_low: float
    change_high: float
    """With `change_low`, the paired interval of `change`."""
    baseline_token_accuracy: float | None = optional()
    token_accuracy: float | None = optional()
    """Beside the accuracy of examples with several answers: the share of those that are right."""
    output: int | None = optional()
    """With `by_output`, which of an example's answers is scored, from 0."""


class Ablation(OwnData, Probe):
    """Remove each head in turn, and measure what is lost."""

    name = "ablate"
    mode: Mode = "resample"
    metric: Metric = "logit-diff"
    layer: Layers = None
    head: Heads = None
    split: Split = None
    fold: bool = False
    """Fold LayerNorm and value biases first. Only zero ablation depends on it."""
    seed: Seed = 0
    by_output: bool = False
    """Score each of an example's answers by itself, over the examples that have it."""

    def measure(self, subject: Subject) -> list[AblatedHead]:
        heads = subject.chosen_heads(self.layer, self.head)
        if self.metric == "kl" and subject.shape.outputs == 1:
            raise NotApplicable("A regression has no distribution for kl; use --metric loss.")
        splits, model = subject.splits(self, self.split), subject.checkpoint.model
        if self.fold:
            model = FastModel(folded(subject.network_for(*splits.values())))
        if self.mode == "zero":
            weights = "folded" if self.fold else "as they are; --fold folds LayerNorm and b_V first"
            subject.note(f"Zero ablation depends on folding. This used the weights {weights}.")
        rows = []
        for split, batch in splits.items():
            for output, scores in self.scores(model, batch, heads).items():
                subject.note_if_few(scores.shape[1])
                if len(batch) == 1 and self.mode != "zero":
                    subject.note("One example has no other to stand in for it; use --mode zero.")
                    scores[1:] = np.nan
                found = self._rows(
                    split, heads, scores, output is None and batch.has_several_answers
                )
                rows += [replace(row, output=output) for row in found]
        return rows

    def scores(
        self, model: Model, batch: Batch, heads: list[Head]
    ) -> dict[int | None, Float[np.ndarray, "run example"]]:
        """Each example's metric, in a shuffled order: untouched, then with each head ablated.

        For accuracy it is the share of its answers that are right. Under the key None it covers
        all answers, and with `by_output` each has its own key.
        """
        layers = {i: to_resample(Site("z", i), batch, model.shape) for i, _ in heads}
        means = _aligned_means(model, batch, list(layers.values())) if self.mode == "mean" else {}
        outputs = range(batch.positions.shape[1]) if self.by_output else [None]
        scores: dict[int | None, list[Tensor]] = {output: [] for output in outputs}
        for chunk in chunks_with_donor(batch, model.shape, self.seed):
            trace = model.run(chunk, keep=layers.values())
            stand_ins = {
                layer: self._stand_in(trace[site], chunk, model, means.get(site))
                for layer, site in layers.items()
            }
            variants = (
                [Edit(replace(layers[i], heads=(h,)), stand_ins[i][:, :, h : h + 1])]
                for i, h in heads
            )
            runs = itertools.chain([trace.logits], model.run_each(chunk, variants))
            scored = [[self._score(x, trace.logits, chunk, i) for i in scores] for x in runs]
            for output, own in zip(scores, zip(*scored, strict=True), strict=True):
                kept = slice(None) if output is None else chunk.counted[:-1, output]
                scores[output].append(torch.stack(own)[:, :-1][:, kept])
        joined = {output: torch.cat(parts, dim=1) for output, parts in scores.items()}
        return {output: one.double().numpy() for output, one in joined.items() if one.numel()}

    def _stand_in(self, z: Tensor, batch: Batch, model: Model, mean: AlignedMean | None) -> Tensor:
        if self.mode == "resample":
            return from_next(z, batch, model.shape.pad_token)
        return mean.for_batch(batch) if mean else torch.zeros_like(z)

    def _score(
        self, logits: Tensor, untouched: Tensor, batch: Batch, output: int | None
    ) -> Float[Tensor, " example"]:
        if output is not None:
            one, wrong = (slice(None), [output]), batch.usable_wrong
            logits, untouched = logits[one], untouched[one]
            batch = replace(
                batch, targets=batch.usable_targets[one], positions=batch.positions[one],
                wrong=None if wrong is None else wrong[one], mask=None,
            )  # fmt: skip
        if self.metric == "kl":
            return scoring.divergence(logits, untouched, batch)
        metric = "token-accuracy" if self.metric == "accuracy" else self.metric
        return scoring.METRICS[metric](logits, batch)

    def _rows(
        self, split: str, heads: list[Head], scores: np.ndarray, has_several_answers: bool
    ) -> list[AblatedHead]:
        by_token: list[float | None] = [None] * len(scores)
        if self.metric == "accuracy":
            by_token = scores.mean(1).tolist() if has_several_answers else by_token
            scores = np.floor(scores)
        ablated, changes = scores[1:], scores[1:] - scores[0]
        if self.metric == "accuracy" or (
            self.metric == "token-accuracy" and not has_several_answers
        ):
            estimates = [*map(intervals.share, ablated), *map(intervals.share_change, changes)]
        else:
            estimates = intervals.means(np.concatenate([ablated, changes]), self.seed)
        rows, about = [], (self.mode, split, self.metric, scores[0].mean())
        for index, (layer, head) in enumerate(heads):
            without, change = estimates[index], estimates[len(heads) + index]
            tokens = (by_token[0], by_token[index + 1])
            rows.append(AblatedHead(layer, head, *about, *without, *change, *tokens))
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = f"{self.metric} after {self.mode} ablation"
        bounds, panels = ("low", "high"), ("split", "output")
        return (View("ablated", label, panels=panels, interval=bounds, reference="baseline"),)


def _aligned_means(model: Model, batch: Batch, sites: list[Site]) -> dict[Site, AlignedMean]:
    means = {site: AlignedMean(model.shape.pad_token) for site in sites}
    for chunk in in_chunks(batch, model.shape):
        trace = model.run(chunk, keep=sites)
        for site, mean in means.items():
            mean.add(trace[site], chunk)
    return means
