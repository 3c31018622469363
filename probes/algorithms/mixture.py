"""`interp algorithms`: fits the model's predictions as a mixture of a task's rival algorithms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor

from interp.analysis import passes
from interp.analysis.options import AnyPlaces, Mode, NameList, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable, UsageError, one_of
from interp.probes.algorithms import findings
from interp.probes.causal.ablation import assigned_sources, other_examples
from interp.probes.causal.pass_plan import PassPlan
from interp.probes.causal.resampling import ablation_inputs, to_resample
from interp.probes.causal.targets import Target, TargetOptions
from interp.results import Record
from interp.statistics.leader_names import NO_LEADER
from interp.statistics.mixture import FEWEST_EXAMPLES, Mixture, Predictions, fit_mixture
from interp.tables.reading import ReadingOptions
from interp.tasks.algorithms import numbered, predictions_of, with_algorithms
from interp.tasks.data import Batch
from interp.tasks.scoring import excess_loss
from interp.text.column import Column


@dataclass(frozen=True, kw_only=True)
class AlgorithmShare:
    """One algorithm's part in the mixture that is nearest to the model."""

    at: str | None = optional()
    """The heads or other activations that were ablated."""
    algorithm: str
    """One of the task's candidate algorithms, whose predictions are compared with the model's."""
    weight: Annotated[float, Column(main=True, kept_if_blank=True)]
    """The algorithm's weight in the mixture of candidate algorithms that best fits the model's
    predictions. The weights sum to 1.

    It is undefined if this algorithm predicts the same as others on this data. For an algorithm
    that gives a single answer, it is also undefined if the model is close to guessing.
    """
    change: float | None = optional()
    """The algorithm's weight after the ablation, minus its weight before it."""
    divergence: float
    """The KL divergence between the model's predictions and those of this algorithm alone, in nats.
    0 is a perfect match."""
    residual: float
    """The KL divergence between the model's predictions and the fitted mixture's, on examples that
    the mixture was not fitted on."""
    unexplained: Annotated[float, Column(spare=True)]
    """How badly the mixture fits the model, on a scale where 0 is a perfect fit and 1 is as bad as
    a uniform guess.

    It is measured on all answers, and also on just those where the algorithms differ. The larger of
    the two is shown.
    """
    leader: str
    """The algorithm that best explains the model's predictions, or `none` if no algorithm clearly
    does.

    A leader's weight must be the largest by 0.1, and `unexplained` must be at most 0.5. If the
    leader gives a single answer, `confidence` must also be at least half that of the best possible
    predictor.
    """
    why_none: str | None = optional()
    """Why there is no leader: the mixture is a `poor fit`, the model has `low confidence`, or the
    largest weights are too `close`."""
    confidence: Annotated[float | None, Column(spare=True)] = optional()
    """How confidently the model gives the algorithms' answers, from 0 for a uniform guess to 1 for
    certainty.

    An algorithm that gives a single answer is taken to put this share of its probability on that
    answer, and to spread the rest evenly. One confidence is fitted for all such algorithms.
    """
    agrees_with: str | None = optional()
    """The other algorithms that give the same answers as this one, on this data."""
    joint_weight: float | None = optional()
    """The total weight of this algorithm and of those that give the same answers."""
    excess_loss: float | None = optional()
    """The model's loss, minus the lowest loss that any model can have on this task, in nats.

    It is taken on the split `test` if that is among those measured.
    """


class Algorithms(OwnData, Probe):
    """Find which of a task's candidate algorithms the model follows, and with which heads.

    The model's predictions are fitted as a weighted mixture of the algorithms' predictions. A task
    with a shortcut has two algorithms: `rule` and `shortcut`. By default all the held-out splits
    are fitted together.
    """

    name = "algorithms"
    algorithms: NameList = None
    """The algorithms to fit, separated by commas. The default is all that the task defines. With
    --data, name the columns of your file that hold each algorithm's answers."""
    at: AnyPlaces = None
    """Ablate these activations, such as head 0.1 or mlp1, and show how the algorithms' weights
    change. Activations that are joined by commas are ablated together."""
    each_head: bool = False
    """Ablate each head in turn, and show how the algorithms' weights change."""
    mode: Mode = "mean"
    split: Split = None
    seed: Seed = 0

    @property
    def reading(self) -> ReadingOptions:
        return replace(super().reading, algorithms=tuple(self.algorithms or ()))

    def measure(self, subject: Subject) -> list[AlgorithmShare]:
        splits = subject.once((Algorithms, *vars(self).values()), partial(self._splits, subject))
        names = list(next(iter(splits.values())).algorithms)
        targets = self._targets(subject)
        predictions: list[list[Predictions]] = [[] for _ in range(len(targets) + 1)]
        excesses: list[list[Tensor]] = [[] for _ in predictions]
        goal = subject.dataset.goal if subject.dataset else None
        for split, batch in splits.items():
            for chunk, variants in self._logits(subject, batch, targets):
                for logits, own, excess in zip(variants, predictions, excesses, strict=False):
                    own.append(predictions_of(logits, chunk))
                    if chunk.distribution is not None and (split == goal or goal not in splits):
                        excess.append(excess_loss(logits.detach().cpu(), chunk))
        whole, *ablated = (self._fit(parts) for parts in predictions)
        losses = [float(torch.cat(parts).mean()) if parts else None for parts in excesses]
        if not targets:
            return _rows(whole, names, losses[0])
        return [
            replace(row, at=_label(target), change=row.weight - whole.weight(index))
            for target, mixture, loss in zip(targets, ablated, losses[1:], strict=True)
            for index, row in enumerate(_rows(mixture, names, loss))
        ]

    def _splits(self, subject: Subject) -> dict[str, Batch]:
        """Return the examples to measure on, with the answers of the chosen algorithms."""
        splits = {name: with_algorithms(batch) for name, batch in subject.splits(self).items()}
        held_out = [name for name in splits if name != "train"] or list(splits)
        chosen = [one_of("split", self.split, splits)] if self.split else held_out
        if lacking := [name for name in chosen if not splits[name].algorithms]:
            raise NotApplicable(
                self._why_none(lacking[0], any(b.algorithms for b in splits.values()))
            )
        known = splits[chosen[0]].algorithms
        names = [one_of("algorithm", name, known) for name in self.algorithms or ()] or list(known)
        batches = (
            replace(batch, algorithms={name: batch.algorithms[name] for name in names})
            for batch in map(splits.__getitem__, chosen)
        )
        return dict(zip(chosen, numbered(batches), strict=True))

    def _why_none(self, split: str, others_have: bool) -> str:
        if others_have:
            return f"The split {split} doesn't hold the algorithms' answers; name a held-out one."
        if self.data is not None or self.pairs is not None:
            return (
                "Give --data a column for each algorithm's answers, and name those columns, as in "
                "--algorithms count,nested."
            )
        return (
            "This task names no rival algorithms. Give it a method algorithms(self, x), or give "
            "their answers as columns of --data FILE and name them with --algorithms."
        )

    def _targets(self, subject: Subject) -> list[Target]:
        if self.at and self.each_head:
            raise UsageError("Give either --at or --each-head, and not both.")
        if not (self.at or self.each_head):
            return []
        return TargetOptions(at=self.at).targets(subject, "z", None, None)

    def _logits(
        self, subject: Subject, batch: Batch, targets: list[Target]
    ) -> Iterator[tuple[Batch, Iterator[Tensor]]]:
        """Yield chunks of `batch`, each with its logits: first unedited, then for each target."""
        model = subject.checkpoint.model
        if not targets:
            yield from ((c, iter([trace.logits])) for c, trace in passes.traces(model, batch, ()))
            return
        TargetOptions().check(targets, subject, batch.inputs)
        narrowed = partial(to_resample, batch=batch, shape=model.shape)
        plan = PassPlan(targets, (), narrowed)
        others = other_examples(subject, self)
        for group in assigned_sources(subject, batch, others, plan, self.mode, self.seed):
            for inputs in ablation_inputs(model, group, plan, self.mode):
                yield inputs.batch, plan.logits_of_targets(model, inputs)

    def _fit(self, parts: list[Predictions]) -> Mixture:
        if not (parts and (predictions := Predictions.joined(parts)).can_be_fitted()):
            raise NotApplicable(
                f"A mixture needs {FEWEST_EXAMPLES} examples or more on which every algorithm "
                "gives an answer, and a model whose outputs are numbers."
            )
        return fit_mixture(predictions, self.seed)

    def findings(self, rows: list[Record]) -> list[str]:
        return findings.about_mixtures(rows)

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        if rows and "at" in rows[0]:
            label = "change in weight when ablated"
            return (View("change", label, ("at",), ("algorithm",), limits=(-1, 1)),)
        return (
            View("weight", "weight in the mixture", ("algorithm",), limits=(0, 1)),
            View("divergence", "KL from the algorithm", ("algorithm",), reference="residual"),
        )

    def figure(self, rows: list[Record]) -> Callable[[], Any] | None:
        """Draw a phase diagram for a study over training. Other results have their `views`."""
        if not rows or "at" in rows[0] or "seed" not in rows[0]:
            return None
        if len({row["step"] for row in rows if row["seed"] == rows[0]["seed"]}) < 3:
            return None

        def draw() -> Any:
            from interp.charts.phases import phase_diagram

            return phase_diagram(rows, findings.cell_keys(rows))

        return draw


def _label(target: Target) -> str:
    return target.where.at or target.places[0].label


def _rows(mixture: Mixture, names: list[str], loss: float | None) -> list[AlgorithmShare]:
    leader = " or ".join(names[index] for index in mixture.leaders) or NO_LEADER
    rows = []
    for index, name in enumerate(names):
        group = mixture.group_of(index)
        others = [names[other] for other in mixture.groups[group] if other != index]
        row = AlgorithmShare(
            algorithm=name,
            weight=mixture.weight(index),
            divergence=mixture.divergences[index],
            residual=mixture.residual,
            unexplained=mixture.unexplained,
            leader=leader,
            why_none=mixture.why_no_leader,
            confidence=None if math.isnan(mixture.confidence) else mixture.confidence,
            agrees_with=", ".join(others) or None,
            joint_weight=mixture.group_weights[group] if others else None,
            excess_loss=loss,
        )
        rows.append(row)
    return rows
