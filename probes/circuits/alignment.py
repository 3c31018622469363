"""Matches the heads of two models by what they do, with a null from untrained models."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.metrics import LOGIT_DIFF
from interp.analysis.untrained import untrained_models
from interp.models.model import Model
from interp.models.shape import ModelShape
from interp.models.sites import Site, head_name
from interp.positions import present
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.pass_plan import PassPlan
from interp.probes.causal.resampling import to_resample
from interp.probes.causal.source_examples import source_groups
from interp.tasks.data import Batch

_ATTENTION_NUMBERS = 2**19
"""The most attention weights that are kept for one model. A larger model's attention is compared on
fewer examples, but on at least 8."""
_NULL_HEADS = 96
"""About how many untrained heads the null draws for each of the two models."""
_MOST_NULL_MODELS = 24
"""The most untrained models that the null draws for each of the two models."""
_NULL_RESAMPLES = 200
_FEW_MODELS = 12
_NOTHING = 1e-6
"""A vector whose root mean square is below this is treated as rounding error."""
_Z_95 = 1.645
"""The 95th percentile of the standard normal distribution."""


@dataclass(frozen=True)
class HeadSignatures:
    """Two vectors for each head of a model, which describe what it does on some inputs.

    Each vector has length 1, or is all zero if there is nothing to describe.
    """

    names: list[str]
    attention: Float[np.ndarray, "head number"]
    """Each head's attention patterns, minus uniform attention."""
    ablation_effects: Float[np.ndarray, "head example"]
    """How mean ablation of each head changes each example's logit difference, centred."""
    weights: Float[np.ndarray, " head"]
    """Each head's importance: its share of the total size of the ablations' effects."""

    @classmethod
    def of(cls, model: Model, batch: Batch, attention_examples: int) -> HeadSignatures:
        """Describe a model's heads on `batch`, taking attention from its first few examples."""
        heads = list(itertools.product(range(model.shape.layers), range(model.shape.heads)))
        sites = [Site("z", layer, (head,)) for layer, head in heads]
        plan = PassPlan.of_sites(sites, lambda site: to_resample(site, batch, model.shape))
        groups = source_groups(batch, "mean", 0, model.shape.pad_token)
        scores = Ablation(mode="mean").scores(model, groups, plan, LOGIT_DIFF)[None]
        moved = np.nan_to_num(scores[1:] - scores[0])
        sizes = np.sqrt((moved**2).mean(1)) + _NOTHING
        attention = _attention(model, batch[:attention_examples])
        ablation_effects = moved - moved.mean(1, keepdims=True)
        return cls(
            [head_name(*h) for h in heads],
            _unit(attention),
            _unit(ablation_effects),
            sizes / sizes.sum(),
        )

    @cached_property
    def is_given(self) -> Bool[np.ndarray, "head description"]:
        """For each head, whether each of its two vectors is nonzero."""
        return np.stack([self.attention.any(1), self.ablation_effects.any(1)], axis=1)


def count_attention_examples(batch: Batch, *shapes: ModelShape) -> int:
    """Return on how many examples the attention of models of these shapes is compared."""
    heads = max(shape.layers * shape.heads for shape in shapes)
    return max(8, _ATTENTION_NUMBERS // (heads * batch.length**2))


def _attention(model: Model, batch: Batch) -> Float[np.ndarray, "head number"]:
    """Flatten each head's attention minus uniform attention, over the queries that can matter.

    In the last layer, only the queries at scored positions can affect an answer.
    """
    shape = model.shape
    parts = []
    sites = [Site("pattern", layer) for layer in range(shape.layers)]
    for chunk in in_chunks(batch, shape):
        trace = model.run(chunk, keep=sites)
        (is_real, uniform) = _uniform(chunk, shape)
        is_scored = torch.zeros_like(is_real).scatter(
            1, chunk.positions.where(chunk.counted, chunk.readout[:, None]), True
        )
        queries = [is_real] * (shape.layers - 1) + [is_scored]
        layers = [
            (trace[site].float().cpu() - uniform[:, None]).where(counts[:, None, :, None], 0)
            for site, counts in zip(sites, queries, strict=True)
        ]
        parts.append(torch.cat(layers, dim=1).transpose(0, 1).flatten(1))
    return np.nan_to_num(torch.cat(parts, dim=1).numpy())


def _uniform(batch: Batch, shape: ModelShape) -> tuple[Tensor, Tensor]:
    """Return the mask of positions that are not padding, and uniform attention over those."""
    is_real = present(batch.inputs, shape.pad_token)
    visible = is_real[:, None, :].expand(-1, batch.length, -1).float()
    visible = visible.tril() if shape.causal else visible
    return is_real, visible / visible.sum(-1, keepdim=True).clamp(min=1)


def _unit(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row that is only rounding error becomes zero."""
    is_blank = np.sqrt((rows**2).mean(1, keepdims=True)) < _NOTHING
    lengths = np.where(is_blank, np.inf, np.linalg.norm(rows, axis=1, keepdims=True))
    return np.asarray(rows / lengths, dtype=np.float32)


class Match(NamedTuple):
    """A head of the first model, and its partner in the second."""

    head: str
    other: str
    similarity: float


class Matching:
    """Pairs two models' heads one to one, so that the sum of their similarities is greatest.

    The similarity of two heads is the mean of the cosines between their signature vectors.
    """

    def __init__(self, first: HeadSignatures, second: HeadSignatures) -> None:
        self._first = first
        self._second = second
        both = (
            first.attention @ second.attention.T
            + first.ablation_effects @ second.ablation_effects.T
        )
        # A vector that is zero in both heads, as for uniform attention, is left out of the mean.
        telling = (first.is_given[:, None] | second.is_given).sum(-1).clip(1)
        self.similarity: Float[np.ndarray, "head other"] = (both / telling).clip(-1, 1)

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return _assigned(self.similarity)

    @property
    def partners(self) -> list[Match]:
        """Every pair of partners, whether or not its similarity exceeds a null."""
        ours, theirs = self._first.names, self._second.names
        return [Match(ours[i], theirs[j], float(self.similarity[i, j])) for i, j in self._pairs]

    @property
    def likeness(self) -> float:
        """How alike the two models are: the mean similarity of partners, weighted by importance."""
        ours, theirs = np.transpose(self._pairs)
        weights = self._first.weights[ours] + self._second.weights[theirs]
        return float(np.average(self.similarity[ours, theirs], weights=weights))

    def relabelling(self, null: float) -> dict[str, str]:
        """Map each head of the first model to a head in the same layer of the second.

        The models must have one shape. An edge has a counterpart only if heads stay in their
        layers. Partners within a layer that exceed `null` are kept, and each other head takes the
        most similar head that is left in its layer.
        """
        layers = np.array([name.partition(".")[0] for name in self._first.names])
        worth = self.similarity - 1000.0 * (layers[:, None] != layers)
        for i, j in self._pairs:
            worth[i, j] += 100 * (self.similarity[i, j] > null)
        return {self._first.names[i]: self._second.names[j] for i, j in _assigned(worth)}


def _assigned(worth: np.ndarray) -> list[tuple[int, int]]:
    """Solve the assignment problem: pair rows with columns for the greatest total worth."""
    from scipy.optimize import linear_sum_assignment

    return np.transpose(linear_sum_assignment(worth, maximize=True)).tolist()


def architecture_key(model: Model) -> Hashable:
    """Return a key for a model's architecture and clamps. Models with equal keys share a null."""
    spec = model.spec.model_dump_json() if model.spec else model.shape
    return spec, *map(str, model.clamps)


def _untrained_signatures(
    model: Model, count: int, side: int, batch: Batch, attention_examples: int, seed: int
) -> list[HeadSignatures]:
    """Describe the heads of `count` untrained models like `model`. The list is empty if none can be
    built.
    """

    def drawn(count: int, **settings: Any) -> list[HeadSignatures]:
        fresh = untrained_models(model, count, seed, side, **settings)
        return [HeadSignatures.of(one, batch, attention_examples) for one in fresh]

    signatures = drawn(count)
    if (given := min((one.is_given.sum() for one in signatures), default=None)) is None:
        return []
    # Small initial weights with no norm do nothing measurable, and the null would then be 0.
    larger = {"init": "width", "init_scale": 1.0}
    if given < signatures[0].is_given.size and drawn(1, **larger)[0].is_given.sum() > given:
        return drawn(count, **larger)
    return signatures


def _percentile_bound(
    values: Float[np.ndarray, "pair value"], pairs: list[tuple[int, int]], seed: int
) -> float:
    """Return an upper 90% confidence bound on the 95th percentile of a figure of pairs of models.

    Pairs share their models, so whole models are resampled, with the Bayesian bootstrap.
    """
    first, second = np.transpose(pairs)
    order = values.argsort(axis=None)
    rng = np.random.default_rng(seed)
    of_models = rng.exponential(size=(_NULL_RESAMPLES, second.max() + 1))
    weights = (of_models[:, first] * of_models[:, second])[:, order // values.shape[1]].cumsum(1)
    percentiles = values.ravel()[order][(weights < 0.95 * weights[:, -1:]).sum(1)]
    return float(np.quantile(percentiles, 0.9))


class UntrainedNull(NamedTuple):
    """Thresholds that at most one in twenty pairs of untrained models exceeds."""

    similarity: float
    """The threshold for the similarity of two heads that are partners."""
    likeness: float
    """The threshold for the likeness of two models."""
    usual: float
    """The mean likeness of two untrained models."""

    @classmethod
    def of(
        cls, models: Sequence[Model], batch: Batch, attention_examples: int, seed: int
    ) -> UntrainedNull:
        """Build the null from untrained models with the architectures and clamps of `models`."""
        heads = min(model.shape.layers * model.shape.heads for model in models)
        count = min(max(1, _NULL_HEADS // heads), _MOST_NULL_MODELS)
        signatures = [
            signature
            for side, model in enumerate(models)
            for signature in _untrained_signatures(
                model, count, side, batch, attention_examples, seed
            )
        ]
        if len(signatures) < 2 * count:
            return cls(math.nan, math.nan, math.nan)
        pairs = list(itertools.product(range(count), range(count, 2 * count)))
        if architecture_key(models[0]) == architecture_key(models[1]):
            pairs = [(i, j) for j in range(2 * count) for i in range(j)]
        matchings = [Matching(signatures[i], signatures[j]) for i, j in pairs]
        similarities = np.array([[match.similarity for match in m.partners] for m in matchings])
        likenesses = np.array([[matching.likeness] for matching in matchings])
        similarity = _percentile_bound(similarities, pairs, seed)
        likeness = _percentile_bound(likenesses, pairs, seed)
        # A large model gets too few untrained pairs for a percentile, so the spread of likeness is
        # estimated from the spread among heads.
        usual = float(likenesses.mean())
        if 2 * count < _FEW_MODELS:
            spread = float(similarities.std()) / math.sqrt(heads)
            likeness = max(likeness, usual + _Z_95 * spread)
        return cls(similarity, likeness, usual)

    def is_beaten(self, likeness: float, size: int, among: int) -> bool:
        """Whether a group of `size` runs, picked from `among`, is more alike than chance would make
        it.

        `likeness` is the group's mean. The test is normal, at 5%, with Bonferroni's correction for
        every size and choice of a group.
        """
        from scipy.special import log_ndtr

        spread = max(self.likeness - self.usual, _NOTHING) / _Z_95
        excess = (likeness - self.usual) / spread * math.sqrt(math.comb(size, 2))
        groups = math.comb(among, size) * (among - 1)
        return bool(log_ndtr(-excess) + math.log(groups) < math.log(0.05))
