"""Direct logit attribution beside the total effect, and the logit lens."""

from __future__ import annotations

from typing import Any

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.graph import Graph, Pass
from interp.probes.base import Probe
from interp.probes.causal.resampling import chunks_with_donor, from_next
from interp.probes.representations.linear import readout_streams
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics import intervals
from interp.tasks.data import Batch
from interp.tasks.scoring import correct, losses, margin_direction, margins


class Attribution(Probe):
    """What each part writes straight to the logit difference, beside what resampling it costs.

    The `direct` column sums to `logit_diff`. `total` also counts paths through later parts, and
    doesn't sum to anything.
    """

    name = "attribute"
    data: Any = None
    split: str | None = None
    seed: int = Field(default=0, ge=0)

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        graph, batch = Graph(subject.network), subject.held_out(self.data, self.split)
        parts = []
        for chunk in chunks_with_donor(
            batch, subject.outline.chunk(batch.inputs.shape[1]), self.seed
        ):
            run = graph.run(chunk.inputs, chunk.readout)
            own = margins(run.logits, chunk.answers, chunk.wrong)
            direct, total = _direct(graph, run, chunk), own - _resampled(graph, run, chunk)
            parts.append(torch.cat([own[None], direct, total])[:, :-1])
        whole, *shares = intervals.means(torch.cat(parts, dim=1).double().numpy(), self.seed)
        subject.note_if_few(len(batch))
        names, rows = [*graph.senders, "bias"], []
        for index, name in enumerate(names):
            row: Record = {"component": name}
            row["direct"], row["low"], row["high"] = shares[index]
            if name != "bias" and len(batch) > 1:
                row["total"], row["total_low"], row["total_high"] = shares[index + len(names)]
            rows.append(row | {"logit_diff": whole.value})
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        return (
            View("direct", "direct logit difference", ("component",), interval=("low", "high")),
            View(
                "total", "lost when resampled", ("component",), interval=("total_low", "total_high")
            ),
        )


def _direct(graph: Graph, run: Pass, batch: Batch) -> Float[Tensor, "part example"]:
    """Each sender's share, then the biases'. All go through the last norm at its own scale."""
    spec, w = graph.network.spec, graph.network.weights
    examples = torch.arange(len(batch))
    parts = torch.cat([written[:, examples, run.positions] for written in run.written])
    constant = sum(graph.constant(stage) for stage in graph.stages) + torch.zeros_like(parts[:1])
    parts = torch.cat([parts, constant])
    if spec.norm:
        parts = parts - parts.mean(-1, keepdim=True) * spec.norm.startswith("LN")
        scale = (parts.sum(0).square().mean(-1, keepdim=True) + spec.eps).sqrt()
        parts = parts / scale * w.get("ln_final.w", 1)
    parts[-1] += w.get("ln_final.b", 0)
    direction = margin_direction(spec.outputs, batch.answers, batch.wrong).to(parts)
    shares = (parts * (direction @ w["unembed.W_U"].T)).sum(-1)
    shares[-1] += direction @ w["unembed.b_U"]
    return shares.cpu()


def _resampled(graph: Graph, run: Pass, batch: Batch) -> Float[Tensor, "sender example"]:
    pad_token = graph.network.spec.pad_token
    donors = [
        from_next(written.movedim(0, 2), batch, pad_token).movedim(2, 0) for written in run.written
    ]
    found = []
    for sender in range(len(graph.senders)):
        swap = torch.zeros_like(graph.edges)
        swap[sender] = graph.edges[sender]
        found.append(margins(graph.swapped(run, donors, swap), batch.answers, batch.wrong))
    return torch.stack(found)


class LogitLens(Probe):
    """The answer that the model would give if it ended after each layer, renormalised there."""

    name = "logit_lens"
    data: Any = None
    split: str | None = None

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[Record]:
        if not subject.outline.heads:
            raise NotApplicable("This model is an MLP: it has no residual stream to read.")
        network, rows = subject.network, []
        for split, batch in subject.splits(self.data, self.split).items():
            totals: dict[str, Any] = {}
            for chunk in batch.chunks(subject.outline.chunk(batch.inputs.shape[1])):
                for site, stream in readout_streams(subject, chunk).items():
                    logits = network.unembed(stream.to(network.device)).cpu()
                    scores = [margins(logits, chunk.answers, chunk.wrong)]
                    scores += [score(logits, chunk.answers) for score in (losses, correct)]
                    totals[site] = totals.get(site, 0) + torch.stack(scores).sum(1) / len(batch)
            for site, means in totals.items():
                figures = zip(("logit_diff", "loss", "accuracy"), means.tolist(), strict=True)
                rows.append({"site": site, "split": split} | dict(figures))
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        return (View("logit_diff", "logit difference", ("site",), ("split",)),)
