"""The figures whose change `influence` splits: a metric, a patching effect, or a role's score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.metrics import Scorer, scorer_for
from interp.analysis.options import AnyPlaces, Metric, MostExamples, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.selection import Head, entries_of
from interp.analysis.subject import Subject
from interp.errors import NotApplicable, UsageError
from interp.kernel.compiler import NoKernel
from interp.models.clamps import overridden_circuits
from interp.models.edits import Edit
from interp.models.forward.editor import Editor
from interp.models.forward.loop import Trace
from interp.models.network import Network
from interp.models.places import Place
from interp.models.roles import Role, role_keys
from interp.models.sites import Site, head_name
from interp.models.weights.state_dict import flatten
from interp.probes.attention.roles import NAMES
from interp.probes.attention.weight_scores import HeadMatrices
from interp.results import Record
from interp.studies.influence.trajectory import Point
from interp.tasks.data import Batch, Pairs
from interp.training.cpu_engine import CpuEngine, why_unsupported

Direction = Literal["denoise", "noise"]
_ROLE_EXAMPLES = 512
"""How many examples a role is scored on by default, as in `interp roles`."""


class Target(ABC):
    """One number that is measured on a model, and is differentiable in its weights."""

    name: str
    """The figure in words, such as `the loss on the adversarial split`."""
    sign: int = 1
    """1 if it helps to raise the figure, and -1 if it helps to lower it."""

    @abstractmethod
    def terms(self, network: Network) -> Iterator[Tensor]:
        """Yield numbers whose sum is the figure, each from one chunk of the data."""

    @torch.no_grad()
    def value(self, network: Network) -> float:
        return sum(float(term) for term in self.terms(network))

    @torch.enable_grad()
    def value_and_gradient(self, point: Point) -> tuple[float, Tensor]:
        """Return the figure at `point`, and its gradient in the flat weights."""
        leaf = point.weights.detach().requires_grad_()
        value = 0.0
        gradient = torch.zeros_like(point.weights)
        for term in self.terms(point.network(leaf)):
            value += term.item()
            # A clamp can cut a figure off from all the weights.
            if term.requires_grad:
                gradient += torch.autograd.grad(term, leaf)[0]
        return value, gradient


def _traced(
    network: Network,
    batch: Batch,
    edits: Iterable[Edit] = (),
    keep: Iterable[Site] = (),
    unedited: Trace | None = None,
) -> Trace:
    """Run a batch as `Model.run` does, but differentiably in the weights."""
    moved = batch.to(network.device)
    mask = None if moved.mask is None else moved.counted
    editor = Editor(network.shape, moved.inputs, moved.positions, [edits], keep, mask)
    trace = network.forward(editor, unedited)
    return replace(trace, logits=trace.logits.cpu())


class MeanMetric(Target):
    """The mean of a metric over some examples."""

    def __init__(self, scorer: Scorer, batch: Batch, where: str) -> None:
        self.name = f"the {scorer.name} on {where}"
        self.sign = scorer.sense or 1
        self._scorer = scorer
        self._batch = batch

    def terms(self, network: Network) -> Iterator[Tensor]:
        for chunk in in_chunks(self._batch, network.shape):
            logits = _traced(network, chunk).logits
            yield self._scorer(logits, chunk, logits).double().sum() / len(self._batch)


class MeanLoss(MeanMetric):
    """The mean loss, whose gradient the cpu engine gives several times as fast as autograd."""

    def __init__(self, scorer: Scorer, batch: Batch, where: str, network: Network) -> None:
        super().__init__(scorer, batch, where)
        self._engine: CpuEngine | None = None
        if not (batch.has_sets or why_unsupported(network.spec, [batch])):
            with suppress(NoKernel):
                weights = flatten(network.spec, network.weights).cpu()
                self._engine = CpuEngine(network.spec, weights, batch)

    def value_and_gradient(self, point: Point) -> tuple[float, Tensor]:
        if self._engine is None or point.clamps or not point.weights.is_cpu:
            return super().value_and_gradient(point)
        count = len(self._batch)
        self._engine.weights.copy_(point.weights)
        value = self._engine.differentiate(torch.arange(count), torch.ones(count))
        return value, self._engine.gradient.clone()


class PatchingEffect(Target):
    """The column `raw` of `interp patch`, for some places that are patched together."""

    def __init__(
        self, scorer: Scorer, places: list[Place], pairs: Pairs, direction: Direction, name: str
    ) -> None:
        self.name = name
        self.sign = scorer.sense or 1
        self._scorer = scorer
        self._places = places
        self._pairs = pairs
        self._denoises = direction == "denoise"

    def terms(self, network: Network) -> Iterator[Tensor]:
        sites = [place.site for place in self._places]
        for chunk in in_chunks(self._pairs, network.shape):
            clean, corrupt = chunk.sides
            giver, receiver = (clean, corrupt) if self._denoises else (corrupt, clean)
            source = _traced(network, giver, keep=sites)
            unpatched = _traced(network, receiver)
            edits = [place.edit(source.__getitem__) for place in self._places]
            patched = _traced(network, receiver, edits, unedited=unpatched)
            clean_logits = (source if self._denoises else unpatched).logits
            after = self._scorer(patched.logits, clean, clean_logits)
            before = self._scorer(unpatched.logits, clean, clean_logits)
            raw = after - before if self._denoises else before - after
            yield raw.double().sum() / len(self._pairs)


class AttentionRole(Target):
    """A head's mean attention to the keys of a role, over the queries that have such a key."""

    def __init__(self, role: Role, head: Head, batch: Batch, network: Network) -> None:
        self.name = f"the {NAMES[role]} score of head {head_name(*head)}"
        self._role = role
        self._site = Site("pattern", head[0], (head[1],))
        self._batch = batch
        self._queries = sum(
            int(role_keys(role, chunk.inputs, network.shape).any(-1).sum())
            for chunk in in_chunks(batch, network.shape)
        )
        if not self._queries:
            raise NotApplicable(f"No query of these inputs has a key for the role {role}.")

    def terms(self, network: Network) -> Iterator[Tensor]:
        for chunk in in_chunks(self._batch, network.shape):
            pattern = _traced(network, chunk, keep=[self._site])[self._site][:, 0].cpu()
            keys = role_keys(self._role, chunk.inputs, network.shape)
            yield (pattern * keys).double().sum() / self._queries


class CopyingRole(Target):
    """A head's copying score, which needs only the weights."""

    def __init__(self, head: Head, network: Network) -> None:
        self.name = f"the copying score of head {head_name(*head)}"
        self._head = head
        if reason := HeadMatrices(network).no_copying:
            raise NotApplicable(f"The copying score is undefined, since {reason}.")

    def terms(self, network: Network) -> Iterator[Tensor]:
        if "ov" in overridden_circuits(network.clamps, *self._head):
            raise NotApplicable(f"A clamp overrides the OV circuit, so {self.name} is undefined.")
        yield HeadMatrices(network).differentiable_copying(*self._head)


class InfluenceTarget(OwnData, Probe):
    """The options that choose the target. As a probe, it measures the target in a branch.

    `interp.influence` documents the options.
    """

    name = "target"
    metric: Metric = "auto"
    split: Split = None
    at: AnyPlaces = None
    direction: Direction | None = None
    role: Role | Literal["copying"] | None = None
    examples: MostExamples = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_patch = bool(self.at and not self.role)
        if self.role and not self.at:
            raise ValueError("--role needs the head that plays it, as in --at 0.1")
        if self.role and self.metric != "auto":
            raise ValueError("A role has a score of its own, so --role takes no --metric")
        if self.direction and not is_patch:
            raise ValueError("--direction is for a patching effect, so it needs --at and no --role")
        if is_patch and self.split:
            raise ValueError("A patching effect is measured on pairs; give --pairs, not --split")
        if self.role == "copying" and any(
            given is not None for given in (self.data, self.pairs, self.split, self.examples)
        ):
            raise ValueError("The copying score comes from the weights alone, and takes no data")
        if self.at and len(self.at) > 1:  # type: ignore[arg-type]
            raise ValueError("There is one target. To patch places together, join them by commas")
        return self

    def measure(self, subject: Subject) -> list[Record]:
        return [{"value": self.target(subject).value(subject.network)}]

    def target(self, subject: Subject) -> Target:
        """Read the data that the options name, and return the target."""
        if self.role:
            return self._role_score(subject, self.role)
        return self._patching_effect(subject) if self.at else self._mean_metric(subject)

    def _mean_metric(self, subject: Subject) -> Target:
        splits = subject.splits(self)
        whole = subject.held_out(self, self.split)
        name = next(name for name, batch in splits.items() if batch is whole)
        where = f"the {name} split"
        if self.data is not None:
            where = "your data" if len(splits) == 1 else f"{where} of your data"
        elif self.pairs is not None:
            where = f"the clean inputs of the {name} pairs"
        batch = whole[: self.examples]
        scorer = self._scorer(subject, batch, "loss" if self.metric == "auto" else self.metric)
        if scorer.compares:
            raise UsageError(f"{scorer.name} compares a patched model with the whole; give --at.")
        if self.metric in ("auto", "loss"):
            return MeanLoss(scorer, batch, where, subject.network)
        return MeanMetric(scorer, batch, where)

    def _patching_effect(self, subject: Subject) -> Target:
        of_each_kind = subject.pairs(self)
        if len(of_each_kind) > 1:
            raise UsageError(f"Give --pairs one kind of pairs, from {', '.join(of_each_kind)}.")
        ((kind, pairs),) = of_each_kind.items()
        pairs = pairs[: self.examples]
        (places,) = entries_of(self.at, subject.shape)
        for place in places:
            place.check(subject.shape, torch.cat([pairs.clean, pairs.corrupt]))
        scorer = self._scorer(subject, pairs.sides[0], self.metric)
        direction = self.direction or "denoise"
        name = (
            f"the raw effect on the {scorer.name} of {direction.removesuffix('e')}ing "
            f"{','.join(place.label for place in places)} on the {kind} pairs"
        )
        narrowed = [
            one if one.has_own_value else one.moved_to(one.site.where_it_counts(subject.shape))
            for one in places
        ]
        return PatchingEffect(scorer, narrowed, pairs, direction, name)

    def _role_score(self, subject: Subject, role: Role | Literal["copying"]) -> Target:
        subject.heads()
        ((place, *others),) = entries_of(self.at, subject.shape)
        site = place.site
        if others or not site.heads or len(site.heads) > 1 or site.positions:
            raise UsageError("A role is played by one whole head, as in --at 0.1.")
        site.check(subject.shape)
        head = (site.layer, site.heads[0])
        if role == "copying":
            return CopyingRole(head, subject.network)
        batch = subject.held_out(self, self.split)[: self.examples or _ROLE_EXAMPLES]
        return AttentionRole(role, head, batch, subject.network)

    def _scorer(self, subject: Subject, batch: Batch, metric: object) -> Scorer:
        """Return the scorer of a metric, unless the metric has no gradient."""
        scorer = scorer_for(metric, batch, subject.note)
        chunk = next(iter(in_chunks(batch, subject.shape)))
        logits = subject.logits(chunk)
        # A metric that fails should say why, and not seem to lack a gradient.
        scorer(logits, chunk, logits)
        if not scorer.has_gradient(chunk, logits):
            raise UsageError(
                f"The metric {scorer.name} has no gradient, so its change can't be split. Use "
                "loss, logit-diff, prob, prob-diff, or a function that is written in PyTorch. "
                "With --check, --outcome can be an accuracy."
            )
        return scorer
