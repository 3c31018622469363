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
from interp.probes.intervals import interval, resampled_means
from interp.probes.resampling import from_next, ring
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Batch, present
from interp.tasks.scoring import correct, losses, margins


class Ablation(Probe):
    """Replace one head's output at a time, and measure what the model loses on each split.

    `low` and `high` bound `ablated`; `change` is ablated minus baseline, with its paired interval.
    """

    name = "ablate"
    mode: Literal["resample", "mean", "zero"] = "resample"
    """The replacement: the head's output on another input, its mean at each position, or zero."""
    metric: Literal["logit-diff", "loss", "accuracy", "kl"] = "logit-diff"
    layer: int | None = None
    head: int | None = None
    data: Any = None
    """Your own examples: a CSV file, a DataFrame or a `Batch`."""
    split: str | None = None
    fold: bool = False
    """Fold LayerNorm and value biases first. Only zero ablation depends on it."""
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        heads, layers = subject.heads(self.head), subject.layers(self.layer)
        if self.metric == "kl" and subject.outline.outputs == 1:
            raise NotApplicable("A regression has no distribution for kl; use --metric loss.")
        backend = FastBackend(folded(subject.network)) if self.fold else subject.backend
        if self.mode == "zero":
            weights = "folded" if self.fold else "as they are; --fold folds LayerNorm and b_V first"
            subject.note(f"Zero ablation depends on folding. This used the weights {weights}.")
        rows = []
        for split, batch in subject.splits(self.data, self.split).items():
            scores = self.scores(backend, batch, layers, heads)
            if len(batch) == 1 and self.mode == "resample":
                subject.note("One example has no other to resample from; use --mode zero.")
                scores[1:] = np.nan
            means, draws = scores.mean(1), resampled_means(scores, self.seed)
            places = [(layer, head) for layer in layers for head in heads]
            for index, (layer, head) in enumerate(places, start=1):
                low, high = interval(draws[index], len(batch))
                least, most = interval(draws[index] - draws[0], len(batch))
                rows.append(
                    {"layer": layer, "head": head, "mode": self.mode, "split": split}
                    | {"metric": self.metric, "baseline": means[0], "ablated": means[index]}
                    | {"low": low, "high": high, "change": means[index] - means[0]}
                    | {"change_low": least, "change_high": most}
                )
        return rows

    def scores(
        self, backend: Backend, batch: Batch, layers: list[int], heads: list[int]
    ) -> Float[np.ndarray, "run example"]:
        """Each example's metric, in the ring's order: untouched, then with each head ablated."""
        sites = [hook_name("z", layer) for layer in layers]
        size = backend.outline.chunk(batch.inputs.shape[1])
        means = _position_means(backend, batch, sites, size) if self.mode == "mean" else {}
        scores = []
        for chunk in ring(batch, size, self.seed):
            trace = backend.run(chunk.inputs, chunk.readout, sites)
            found = [self._score(trace.logits, trace.logits, chunk)]
            for site in sites:
                z = trace.cache[site]
                if self.mode == "resample":
                    other = from_next(z, chunk.inputs)
                else:
                    other = means.get(site, z.new_zeros(())).expand_as(z)
                runs = backend.rerun(trace, site, _with_each_head(z, other, heads))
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


def _position_means(
    backend: Backend, batch: Batch, sites: list[str], size: int
) -> dict[str, Tensor]:
    """Each head's mean output at each position, over the examples that reach it."""
    totals: dict[str, Any] = dict.fromkeys(sites, 0)
    counts = present(batch.inputs).sum(0).clamp(min=1)
    # Where read-outs differ, one example's mean needs the others' z beyond their own read-outs.
    uneven = bool((batch.readout != batch.readout[0]).any())
    more = [hook_name("v", backend.outline.layers - 1)] if uneven else []
    for chunk in batch.chunks(size):
        trace = backend.run(chunk.inputs, chunk.readout, sites + more)
        shares = (present(chunk.inputs) / counts)[:, :, None, None]
        for site in sites:
            totals[site] += (trace.cache[site] * shares.to(trace.cache[site])).sum(0)
    return totals
