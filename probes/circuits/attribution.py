"""`interp attribute`: direct logit attribution, beside each component's total effect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.metrics import scorer_for
from interp.analysis.options import Metric, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.models.edits import Edit
from interp.models.forward.loop import Trace
from interp.models.forward.tensors import pick
from interp.models.graph import Graph
from interp.models.model import FastModel
from interp.probes.causal.ablation import other_examples, pool_for
from interp.probes.causal.resampling import aligned
from interp.probes.causal.source_examples import source_groups
from interp.results import Record
from interp.statistics import intervals
from interp.tasks.data import Batch
from interp.tasks.scoring import logit_diff, margin_weights, over_scored
from interp.text.column import Column


@dataclass(frozen=True)
class Contribution:
    """One component's direct and total effect."""

    component: str
    """What writes to the residual stream: the embedding, a head such as 1.0, an MLP, or all the
    remaining biases together."""
    direct: Annotated[float, Column(main=True, sorts=True)]
    """The direct logit attribution: what the component's output adds to the logit difference,
    without passing through later layers. The column sums to `logit_diff`."""
    low: float
    """The lower end of the 95% interval of `direct`."""
    high: float
    """The upper end of the 95% interval of `direct`."""
    total: float
    """How much logit difference (or other --metric) is lost when the component's output is replaced
    by its output on another example. This includes effects through later layers.

    Unlike direct effects, total effects don't add up.
    """
    total_low: float
    """The lower end of the 95% interval of `total`."""
    total_high: float
    """The upper end of the 95% interval of `total`."""
    logit_diff: float
    """How far the right answer's logit is above the wrong answers', on average."""


class Attribution(OwnData, Probe):
    """Split the logit difference among the heads and MLPs, by direct logit attribution."""

    name = "attribute"
    split: Split = None
    seed: Seed = 0
    metric: Metric = "auto"
    """The metric for the column `total`, with the same choices as in `interp patch`. The column
    `direct` is always in logits, since only logits add up over components."""

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Contribution]:
        batch = subject.held_out(self, self.split)
        graph = Graph(subject.network_for(batch))
        parts = []
        model = FastModel(graph.network)
        score = scorer_for(self.metric, batch, subject.note)
        pool = pool_for(subject, batch, other_examples(subject, self))
        (group,) = source_groups(batch, "resample", self.seed, model.shape.pad_token, pool)
        sites = [writer.site for writer in graph.writers]
        for rows in group.chunks(model.shape):
            chunk = group.examples[rows]
            sources = group.sources[rows]
            resampled = _each_resampled(graph, model.run(sources, keep=sites), sources, chunk)
            trace = model.run(chunk, keep=sites)
            margins = logit_diff(trace.logits, chunk)
            runs = chain([trace.logits], model.run_each(chunk, resampled))
            scores = torch.stack([score(logits, chunk, trace.logits) for logits in runs])
            lost = (scores[0] - scores[1:]) * (score.sense or 1)
            parts.append(torch.cat([margins[None], _direct(graph, trace, chunk), lost]))
        whole, *shares = intervals.means(torch.cat(parts, dim=1).double().numpy(), self.seed)
        subject.note_if_few(len(batch))
        names = [*graph.senders, "bias"]
        undefined = intervals.Estimate(torch.nan)
        totals = [*shares[len(names) :], undefined] if len(batch) > 1 else [undefined] * len(names)
        return [
            Contribution(name, *shares[index], *totals[index], whole.value)
            for index, name in enumerate(names)
        ]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        series = ("component",)
        return (
            View("direct", "direct logit difference", series, interval=("low", "high")),
            View("total", "lost when resampled", series, interval=("total_low", "total_high")),
        )


def _direct(graph: Graph, trace: Trace, batch: Batch) -> Float[Tensor, "part example"]:
    """Return each sender's direct contribution to the logit difference, and last that of the
    biases.

    All go through the final norm with its scale fixed at the value that it has in the unedited
    pass.
    """
    spec = graph.network.spec
    weights = graph.network.weights
    scored = batch.positions.to(graph.network.device)
    written = [graph.written(one.site, pick(trace[one.site], scored)) for one in graph.writers]
    biases = sum(weights[f"blocks.{layer}.attn.b_O"] for layer in range(spec.layers))
    parts = torch.cat([*written, biases + torch.zeros_like(written[0])], dim=2)
    if spec.norm:
        parts = parts - parts.mean(-1, keepdim=True) * spec.norm.startswith("LN")
        scale = (parts.sum(2, keepdim=True).square().mean(-1, keepdim=True) + spec.eps).sqrt()
        parts = parts / scale * weights.get("ln_final.w", 1)
    parts[:, :, -1] += weights.get("ln_final.b", 0)
    shares = (parts * margin_weights(weights["unembed.W_U"].T, batch)[:, :, None]).sum(-1)
    shares[:, :, -1] += margin_weights(weights["unembed.b_U"][:, None], batch)[..., 0]
    return over_scored(shares, batch).T.cpu()


def _each_resampled(
    graph: Graph, of_sources: Trace, sources: Batch, examples: Batch
) -> Iterator[list[Edit]]:
    """Yield, for each sender in turn, the edit that gives it its source examples' activation."""
    for site in (writer.site for writer in graph.writers):
        replacement = aligned(of_sources[site], sources, examples, graph.network.spec.pad_token)
        if not site.has_heads:
            yield [Edit(site, replacement)]
        for head, value in enumerate(replacement.split(1, dim=2) if site.has_heads else ()):
            yield [Edit(replace(site, heads=(head,)), value)]
