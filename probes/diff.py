"""What changed between two checkpoints, and which weights made the difference."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable, UsageError
from interp.models import components
from interp.models.backends import hook_name
from interp.models.network import Network
from interp.models.weights import flatten, is_matrix, views
from interp.probes.ablation import Ablation
from interp.probes.base import Probe, survey
from interp.probes.effects import SMALLEST_GAP, effects
from interp.probes.subject import Subject
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import find
from interp.runs.run import Run
from interp.runs.study import Study
from interp.tasks.data import Batch
from interp.tasks.scoring import correct, margins

_LISTED = 20


class Difference(Probe):
    """Each subject against one `other` model. See `diff`."""

    name = "diff"
    other: Any
    other_step: Any = None
    other_is_first: bool = False
    data: Any = None
    split: str | None = None
    swap: bool | None = None
    smallest_gap: float = Field(default=SMALLEST_GAP, ge=0)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        source = subject.source if isinstance(self.other, Study) else self.other
        step = source.one_step(self.other_step) if isinstance(source, Run) else None
        other = subject.once(
            ("other", id(self)), lambda: Subject(source, step, subject.backend_name)
        )
        first, second = (other, subject) if self.other_is_first else (subject, other)
        batch = (second if second.dataset or not first.dataset else first).held_out(
            self.data, self.split
        )
        for size in ("vocabulary", "outputs", "context"):
            if len(sizes := {getattr(one.outline, size) for one in (first, second)}) > 1:
                raise NotApplicable(
                    f"The two models differ in {size} ({sorted(sizes)}), so they share no inputs."
                )
        before, after = (_scores(one.network, batch) for one in (first, second))
        changed = {"fixed": after[1] > before[1], "broken": after[1] < before[1]}
        if len(subject.series["steps"]) == 1 and not isinstance(self.other, Study):
            for name, which in changed.items():
                some = " ".join(map(str, np.flatnonzero(which)[:_LISTED])) + " ..." * int(
                    which.sum() > _LISTED
                )
                subject.note(
                    f"{which.sum()} of {len(batch)} predictions are {name}"
                    + (f": rows {some}" if some else ".")
                )
        related = are_related(first, second)
        if self.swap and not related:
            raise UsageError(
                "These models share no history, so swapping their weights would mean nothing."
            )
        if related and self.swap is not False:
            return self._swaps(subject, first.network, second.network, batch)
        subject.note(
            "Heads are matched by what they do."
            + " The models are unrelated, so no weights are swapped." * (not related)
        )
        blank = dict.fromkeys(("direction", "raw", "gap", "effect"))
        whole = {"component": "all"} | blank | {"gap": after[0].mean() - before[0].mean()}
        whole |= {name: int(which.sum()) for name, which in changed.items()}
        return [
            whole,
            *({"component": None} | blank | row for row in _matches(first, second, batch[:512])),
        ]

    def _swaps(
        self, subject: Subject, first: Network, second: Network, batch: Batch
    ) -> list[Record]:
        spec = first.spec
        old, new = (flatten(spec, network.weights) for network in (first, second))
        names, labels, swapped = ["all", *components.parts(spec)], [], []
        for name in names:
            mask = components.mask(spec, [name]).to(old.device)
            moved = (new - old)[mask].norm() / old[mask].norm()
            labels.append(
                {"component": name, "weight_change": float(moved)}
                | circuit_changes(first, second, name)
            )
            mixtures = (torch.where(mask, new, old), torch.where(mask, old, new))
            swapped.append([_scores(Network(spec, views(spec, flat)), batch) for flat in mixtures])
        (denoised, denoised_right), (noised, noised_right) = np.array(swapped).transpose(1, 2, 0, 3)
        # With everything swapped, each model has become the other.
        runs = (denoised[0], noised[0], denoised, noised)
        rows = effects(subject, labels, *runs, self.smallest_gap, self.seed, either_sign=True)
        moves = np.stack(
            [denoised_right - noised_right[0], denoised_right[0] - noised_right], axis=1
        )
        counts = zip(rows, moves.reshape(len(rows), -1), strict=True)
        return [
            row | {"fixed": int((move > 0).sum()), "broken": int((move < 0).sum())}
            for row, move in counts
        ]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        if "similarity" in rows[-1]:
            return (View("similarity", "similarity to its match", ("component", "match")),)
        return (
            View(
                "effect",
                "share of the gap",
                ("component",),
                ("direction",),
                interval=("low", "high"),
            ),
            View(
                "weight_change",
                "relative change in weights",
                ("component",),
                where={"direction": "noise"},
            ),
        )

    def options(self) -> Record:
        return super().options() | {"other": getattr(self.other, "name", "model")}


def diff(
    first: Any, second: Any, *, backend: str = "auto", root: Folder = None, **options: Any
) -> Result:
    """Compare two checkpoints, each a name with `@STEP`, a run or a model. One may be a series.

    `second` stands where the clean run does in patching: `denoise` puts a component of it into
    `first`, and `noise` the reverse, scored by the logit difference on held-out examples. `fixed`
    and `broken` count the predictions that the component's change turns right and wrong. Unrelated
    models get their heads matched instead. The options are the fields of `Difference`.
    """
    sides = [
        find(x, root) if isinstance(x, str | os.PathLike) else (x, None) for x in (first, second)
    ]
    studies = [source for source, _ in sides if isinstance(source, Study)]
    if studies and (len(studies) == 1 or studies[0].path != studies[1].path):
        raise UsageError(
            "A study is compared with itself, as in: interp diff NAME@first NAME@last."
        )
    later = studies[0].runs[0] if studies and studies[0].finished else sides[1][0]
    flipped = isinstance(later, Run) and len(later.select(sides[1][1])) > 1
    (source, step), (other, other_step) = sides[::-1] if flipped else sides
    given = {"other": other, "other_step": other_step, "other_is_first": flipped}
    return survey(source, Difference.parse(given | options, ""), step=step, backend=backend)[0]


def are_related(first: Subject, second: Subject) -> bool:
    """Whether the same weight means the same in both: one grew from the other, or both from one."""
    specs = [one.network.spec.model_dump(exclude={"init", "init_scale"}) for one in (first, second)]
    if specs[0] != specs[1]:
        return False
    pairs = [(first.network.weights, second.network.weights)]
    if first.run and second.run:
        parents = [(run.record.get("lineage") or {}).get("fork") for run in (first.run, second.run)]
        if (
            first.run.name == parents[1]
            or second.run.name == parents[0]
            or (parents[0] and parents[0] == parents[1])
        ):
            return True
        pairs.append((first.run.weights("first"), second.run.weights("first")))
    matrices = [
        [torch.cat([t.flatten().cpu() for k, t in w.items() if is_matrix(k)]) for w in pair]
        for pair in pairs
    ]
    return any(_cosine(a, b) > 0.5 for a, b in matrices)


def circuit_changes(first: Network, second: Network, component: str) -> Record:
    """For a head, 1 minus the cosine between its W_Q W_Kᵀ in the two models, and the same for W_V
    W_O.
    """
    layer, dot, head = component.partition(".")
    if not dot:
        return {"qk_change": None, "ov_change": None}

    def circuits(network: Network) -> tuple[Tensor, Tensor]:
        q, k, v, o = (
            network.weights[f"blocks.{layer}.attn.W_{part}"][int(head)] for part in "QKVO"
        )
        return q @ k.T, v @ o

    changes = (1 - _cosine(a, b) for a, b in zip(circuits(first), circuits(second), strict=True))
    return dict(zip(("qk_change", "ov_change"), changes, strict=True))


def _cosine(a: Tensor, b: Tensor) -> float:
    a, b = a.double().flatten(), b.double().flatten()
    return float((a @ b / (a.norm() * b.norm())).clamp(-1, 1))


def _scores(network: Network, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    parts = [(network.predict(c.inputs, c.readout[:, None])[:, 0], c) for c in batch.chunks(512)]
    found = torch.cat(
        [torch.stack([margins(x, c.answers, c.wrong), correct(x, c.answers)]) for x, c in parts], 1
    )
    return found[0].numpy(), found[1].numpy()


def _matches(first: Subject, second: Subject, batch: Batch) -> list[Record]:
    """Pair heads by the mean of two correlations: of where they attend, and of which examples need
    them.
    """
    from scipy.optimize import linear_sum_assignment

    if not (first.outline.heads and second.outline.heads):
        return []
    (ours, mine), (theirs, yours) = (_behaviour(one, batch) for one in (first, second))
    similarity = np.mean([a @ b.T for a, b in zip(mine, yours, strict=True)], axis=0)
    chosen = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return [
        {"component": ours[i], "match": theirs[j], "similarity": similarity[i, j]}
        for i, j in chosen
    ]


def _behaviour(subject: Subject, batch: Batch) -> tuple[list[str], list[np.ndarray]]:
    layers, heads = subject.layers(), subject.heads()
    sites, looks = [hook_name("pattern", layer) for layer in layers], []
    for chunk in batch.chunks(subject.outline.chunk(batch.inputs.shape[1])):
        cache = subject.backend.run(chunk.inputs, chunk.readout, sites).cache
        looks.append(
            torch.cat(
                [cache[s].cpu()[torch.arange(len(chunk)), :, chunk.readout] for s in sites], 1
            )
        )
    scores = Ablation(mode="mean").scores(subject.backend, batch, layers, heads)
    units = []
    for rows in (
        torch.cat(looks).transpose(0, 1).flatten(1).double().numpy(),
        scores[1:] - scores[0],
    ):
        centred = rows - rows.mean(1, keepdims=True)
        units.append(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9))
    return [components.head_name(layer, head) for layer in layers for head in heads], units
