"""Head ablation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.backends import Backend, FastBackend, hook_name
from interp.models.folding import folded
from interp.probes.base import Probe
from interp.probes.causal.resampling import AlignedMean, chunks_with_donor, from_next
from interp.probes.selection import Head, Heads, Layers, by_layer
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics import intervals
from interp.tasks.data import Batch
from interp.tasks.scoring import correct, losses, margins


class Ablation(Probe):
    """Replace one head's output at a time, and measure what the model loses on each split.

    `low` and `high` bound `ablated`; `change` is ablated minus baseline, with its paired interval.
    """

    name = "ablate"
    mode: Literal["resample", "mean", "zero"] = "resample"
    """The replacement: the head's output on another input, its mean, or zero."""
    metric: Literal["logit-diff", "loss", "accuracy", "kl"] = "logit-diff"
    layer: Layers = None
    head: Heads = None
    data: Any = None
    """Your own examples: a CSV file, a DataFrame or a `Batch`."""
    split: str | None = None
    fold: bool = False
    """Fold LayerNorm and value biases first. Only zero ablation depends on it."""
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        heads = subject.chosen_heads(self.layer, self.head)
        if self.metric == "kl" and subject.outline.outputs == 1:
            raise NotApplicable("A regression has no distribution for kl; use --metric loss.")
        backend = FastBackend(folded(subject.network)) if self.fold else subject.backend
        if self.mode == "zero":
            weights = "folded" if self.fold else "as they are; --fold folds LayerNorm and b_V first"
            subject.note(f"Zero ablation depends on folding. This used the weights {weights}.")
        rows = []
        for split, batch in subject.splits(self.data, self.split).items():
            scores = self.scores(backend, batch, heads)
            subject.note_if_few(len(batch))
            if len(batch) == 1 and self.mode != "zero":
                subject.note("One example has no other to stand in for it; use --mode zero.")
                scores[1:] = np.nan
            for (layer, head), ablated, change in zip(heads, *self._estimates(scores), strict=True):
                rows.append(
                    {"layer": layer, "head": head, "mode": self.mode, "split": split}
                    | {"metric": self.metric, "baseline": scores[0].mean()}
                    | dict(zip(("ablated", "low", "high"), ablated, strict=True))
                    | dict(zip(("change", "change_low", "change_high"), change, strict=True))
                )
        return rows

    def _estimates(
        self, scores: Float[np.ndarray, "run example"]
    ) -> tuple[list[intervals.Estimate], list[intervals.Estimate]]:
        ablated, changes = scores[1:], scores[1:] - scores[0]
        if self.metric == "accuracy":
            return [*map(intervals.share, ablated)], [*map(intervals.share_change, changes)]
        both = intervals.means(np.concatenate([ablated, changes]), self.seed)
        return both[: len(ablated)], both[len(ablated) :]

    def scores(
        self, backend: Backend, batch: Batch, heads: list[Head]
    ) -> Float[np.ndarray, "run example"]:
        """Each example's metric, in a shuffled order: untouched, then with each head ablated."""
        sites = {hook_name("z", layer): numbers for layer, numbers in by_layer(heads).items()}
        size = backend.outline.chunk(batch.inputs.shape[1])
        means = _aligned_means(backend, batch, list(sites), size) if self.mode == "mean" else {}
        scores = []
        for chunk in chunks_with_donor(batch, size, self.seed):
            trace = backend.run(chunk.inputs, chunk.readout, sites)
            found = [self._score(trace.logits, trace.logits, chunk)]
            for site, numbers in sites.items():
                z = trace.cache[site]
                if self.mode == "resample":
                    other = from_next(z, chunk, backend.outline.pad_token)
                else:
                    other = means[site].for_batch(chunk).to(z) if means else torch.zeros_like(z)
                runs = backend.rerun(trace, site, _with_each_head(z, other, numbers))
                found += [self._score(logits, trace.logits, chunk) for logits in runs]
            scores.append(torch.stack(found)[:, :-1])
        return torch.cat(scores, dim=1).double().numpy()

    def _score(self, logits: Tensor, untouched: Tensor, batch: Batch) -> Float[Tensor, " example"]:
        if self.metric == "logit-diff":
            return margins(logits, batch.answers, batch.wrong)
        if self.metric == "kl":
            before, after = (x.double().log_softmax(-1) for x in (untouched, logits))
            return (before.exp() * (before - after)).sum(-1)
        return (losses if self.metric == "loss" else correct)(logits, batch.answers)

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = f"{self.metric} after {self.mode} ablation"
        bounds = ("low", "high")
        return (View("ablated", label, panels=("split",), interval=bounds, reference="baseline"),)


def _with_each_head(own: Tensor, other: Tensor, heads: list[int]) -> Iterator[Tensor]:
    for head in heads:
        mixed = own.clone()
        mixed[:, :, head] = other[:, :, head]
        yield mixed


def _aligned_means(
    backend: Backend, batch: Batch, sites: list[str], size: int
) -> dict[str, AlignedMean]:
    means = {site: AlignedMean(backend.outline.pad_token) for site in sites}
    for chunk in batch.chunks(size):
        trace = backend.run(chunk.inputs, chunk.readout, sites)
        for site, mean in means.items():
            mean.add(trace.cache[site], chunk)
    return means
