"""What changed between two checkpoints, and which weights made the difference."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from pydantic import Field

from interp.charts.views import View
from interp.errors import NotApplicable, UsageError
from interp.models import components
from interp.models.network import Network
from interp.models.weights import flatten, views
from interp.probes.base import Probe, survey
from interp.probes.causal.effects import SMALLEST_GAP, effects
from interp.probes.circuits.alignment import matched_heads
from interp.probes.subject import Subject
from interp.probes.weights.kinship import are_related, circuit_changes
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
        first, second = self._sides(subject)
        with_data = first if first.dataset and not second.dataset else second
        batch = with_data.held_out(self.data, self.split)
        (margin_before, before), (margin_after, after) = (
            _scores(one.network, batch) for one in (first, second)
        )
        changed = {"fixed": after > before, "broken": after < before}
        if len(subject.series["steps"]) == 1 and not isinstance(self.other, Study):
            for name, which in changed.items():
                subject.note(_listed(name, which))
        related = are_related(first, second)
        if related and self.swap is not False:
            return self._swaps(subject, first.network, second.network, batch)
        if self.swap:
            raise UsageError(
                "These models share no history, so swapping their weights would mean nothing."
            )
        why = "" if related else " The models are unrelated, so no weights are swapped."
        subject.note(f"Heads are matched by what they do.{why}")
        blank = dict.fromkeys(("component", "direction", "raw", "gap", "effect"))
        whole = {"component": "all", "gap": margin_after.mean() - margin_before.mean()}
        whole |= {name: int(which.sum()) for name, which in changed.items()}
        return [blank | row for row in (whole, *matched_heads(first, second, batch[:512]))]

    def _sides(self, subject: Subject) -> tuple[Subject, Subject]:
        source = subject.source if isinstance(self.other, Study) else self.other
        step = source.one_step(self.other_step) if isinstance(source, Run) else None
        other = subject.once(
            ("other", id(self)), lambda: Subject(source, step, subject.backend_name)
        )
        for size in ("vocabulary", "outputs", "context"):
            if len(sizes := {getattr(one.outline, size) for one in (subject, other)}) > 1:
                raise NotApplicable(
                    f"The two models differ in {size} ({sorted(sizes)}), so they share no inputs."
                )
        return (other, subject) if self.other_is_first else (subject, other)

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
        series, once = ("component",), {"direction": "noise"}
        return (
            View("effect", "share of the gap", series, ("direction",), interval=("low", "high")),
            View("weight_change", "relative change in weights", series, where=once),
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


def _listed(name: str, which: np.ndarray) -> str:
    rows = [str(row) for row in np.flatnonzero(which)]
    count = f"{len(rows)} of {len(which)} predictions are {name}"
    shown = rows if len(rows) <= _LISTED else [*rows[:_LISTED], "..."]
    return f"{count}: rows {' '.join(shown)}" if rows else f"{count}."


def _scores(network: Network, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Each example's logit difference, and whether it is right."""
    parts = []
    for chunk in batch.chunks(512):
        logits = network.predict(chunk.inputs, chunk.readout[:, None])[:, 0]
        margin = margins(logits, chunk.answers, chunk.wrong)
        parts.append(torch.stack([margin, correct(logits, chunk.answers)]))
    found = torch.cat(parts, dim=1).numpy()
    return found[0], found[1]
