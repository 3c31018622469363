"""`interp.attention`: shows attention patterns with circuitsvis, without using the network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from interp.analysis.options import FirstToken, Heads, Prompts
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.resources import resources
from interp.analysis.subject import Subject
from interp.analysis.survey import survey
from interp.errors import hide_traceback
from interp.models.sites import Site, head_name
from interp.outputs import write_output
from interp.positions import present
from interp.reports.page import render
from interp.results import Record
from interp.runs.layout import Folder
from interp.runs.locate import Source
from interp.runs.series import Backend, Steps
from interp.tasks.data import Batch
from interp.text.delimited import TableRow
from interp.text.lists import as_text


class AttentionPatterns(OwnData, Probe):
    """Give the heads' attention on one input, in the form that circuitsvis takes."""

    name = "attention"
    tokens: Any = None
    labels: Any = None
    layer: int | None = None
    head: Heads = None

    def measure(self, subject: Subject) -> list[Record]:
        heads = subject.chosen_heads(self.layer, self.head)
        inputs = self._input(subject)
        sites = {layer: Site("pattern", layer) for layer, _ in heads}
        batch = Batch.of(inputs[None], torch.zeros(1))
        trace = subject.checkpoint.model.run(batch, keep=sites.values())
        patterns = torch.stack([trace[sites[i]][0, head] for i, head in heads]).cpu().double()
        names = position_labels(subject, inputs)
        names[: len(self.labels or ())] = [str(label) for label in self.labels or ()][: len(names)]
        return [
            {"attention": patterns.round(decimals=4).tolist(), "tokens": names}
            | {"attentionHeadNames": [head_name(*head) for head in heads]}
            | {"maskUpperTri": subject.shape.causal}
        ]

    def _input(self, subject: Subject) -> Tensor:
        if self.tokens is None:
            first = subject.held_out(self).inputs[:1]
            return first[present(first)]
        row = TableRow("The input", 1, {"tokens": as_text(self.tokens)})
        form = replace(subject.format, reading=self.reading)
        return form.stacked([form.sequence(row, "tokens")])[0]

    def views(self, rows: list[Record]) -> tuple[()]:
        return ()


def token_names(subject: Subject, inputs: Tensor) -> list[str]:
    """Return a label for each position of one input: its token's name or id, or its position."""
    if inputs.is_floating_point():
        return [f"position {index}" for index in range(len(inputs))]
    if tokenizer := subject.checkpoint.model.tokenizer:
        return tokenizer.names(inputs)
    data = subject.dataset
    usual = {subject.format.readout_token: "="}
    tokens = inputs.tolist()
    return [(data and data.name_of("token", t)) or usual.get(t, str(t)) for t in tokens]


def position_labels(subject: Subject, inputs: Tensor) -> list[str]:
    """Return `token_names`, each after the task's name for its position if there is one."""
    data = subject.dataset
    return [
        f"{place}: {name}" if data and (place := data.name_of("position", index)) else name
        for index, name in enumerate(token_names(subject, inputs))
    ]


@dataclass(frozen=True, repr=False)
class AttentionView:
    """Attention patterns that show themselves in a notebook. `str()` gives offline HTML."""

    frames: list[Record]
    """The patterns at each checkpoint."""

    def __repr__(self) -> str:
        return f"<Attention of heads {', '.join(self.frames[0]['attentionHeadNames'])}>"

    def __str__(self) -> str:
        return render("attention.html", frames=self.frames)

    def _repr_html_(self) -> str:
        return str(self)

    def save(self, path: str | Path) -> None:
        """Save the view as an HTML file."""
        write_output(path, f'<!doctype html><meta charset="utf-8">{self}')


@hide_traceback
def attention(
    source: Source,
    tokens: str | Sequence[int] | Tensor | None = None,
    *,
    step: Steps = None,
    layer: int | None = None,
    labels: list[str] | None = None,
    backend: Backend = "auto",
    root: Folder = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
    prompts: Prompts = "auto",
    first_token: FirstToken = True,
) -> AttentionView:
    """Show each head's attention pattern on one input.

    Args:
        source: A run or its name, a TransformerLens model, or `{step: model}`.
        tokens: The input, as token ids, or as text for a model with a tokenizer. The default is a
            held-out input. A task's read-out token is added if it is missing.
        step: The checkpoints to show, as for `survey`. With several, the view has a slider.
        layer: The one layer to show, counted from 0. The default is all of them.
        labels: Names to show for the first positions, instead of their tokens.
        backend: What runs the model: `auto`, `fast` or `lens`.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
        workers: The most worker processes to use, as for `survey`.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to use the cache. False neither reads nor writes it.
        prompts: Whether a string such as '1 2 3' is `text` or token `ids`. With `auto`, an
            ambiguous one is an error.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
    """
    reading = {"prompts": prompts, "first_token": first_token}
    probe = AttentionPatterns.parse(
        {"tokens": tokens, "labels": labels, "layer": layer} | reading, ""
    )
    with resources(workers, cluster, cache):
        return AttentionView(survey(source, probe, step=step, backend=backend, root=root)[0].rows)
