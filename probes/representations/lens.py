"""`interp logit-lens`: applies the final norm and unembedding to the stream after each layer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.options import Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.probes import definitions
from interp.probes.representations.streams import scored_streams
from interp.results import Record
from interp.tasks import scoring
from interp.text.column import Column


@dataclass(frozen=True)
class LayerReadout:
    """How well the answer can be read off the residual stream at one depth."""

    site: Annotated[str, Column(definitions.STREAM)]
    split: str
    """The part of the data that was measured."""
    logit_diff: float
    """How far the right answer's logit is above the wrong answers', if the residual stream is
    unembedded here."""
    loss: float
    """The model's loss if the residual stream is unembedded here, skipping all later layers."""
    accuracy: Annotated[float | None, Column(main=True)] = optional()
    """The model's accuracy if the residual stream is unembedded here, skipping all later layers.

    A task whose answers are random has no accuracy.
    """
    token_accuracy: float | None = optional()
    """The share of answer tokens that are right, if the residual stream is unembedded here."""


class LogitLens(OwnData, Probe):
    """Unembed the residual stream after each layer, to see where the answer appears."""

    name = "logit_lens"
    split: Split = None

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[LayerReadout]:
        if not subject.shape.heads:
            raise NotApplicable("This model is an MLP: it has no residual stream to read.")
        rows = []
        for split, batch in subject.splits(self, self.split).items():
            network = subject.network_for(batch)
            metrics = [scoring.logit_diff, scoring.loss, scoring.accuracy]
            metrics += [scoring.token_accuracy] if batch.has_several_answers else []
            if subject.dataset and subject.dataset.has_uncertain_answers:
                metrics = metrics[:2]
            scores: dict[str, list[Tensor]] = defaultdict(list)
            for chunk in in_chunks(batch, subject.shape):
                for site, stream in scored_streams(subject.checkpoint.model, chunk).items():
                    logits = network.unembed(stream.to(network.device)).cpu()
                    scores[site].append(torch.stack([score(logits, chunk) for score in metrics]))
            rows += [
                LayerReadout(site, split, *torch.cat(parts, dim=1).mean(1).tolist())
                for site, parts in scores.items()
            ]
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        return (View("logit_diff", "logit difference", ("site",), ("split",)),)
