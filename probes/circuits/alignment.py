"""Which head of one model does the work of which in an unrelated one."""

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
from interp.probes.causal.resampling import to_resample
from interp.probes.causal.source_examples import source_groups
from interp.probes.causal.trials import Trials
from interp.tasks.data import Batch

_ATTENTION_NUMBERS = 2**19
"""Kept of a model. A larger one's attention is compared on fewer examples, but at least 8."""
_NULL_HEADS = 96
"""About how many untrained heads the null draws for each of the two models that it is for."""
_MOST_NULL_MODELS = 24
"""The most untrained models that it draws for each."""
_NULL_RESAMPLES = 200
_FEW_MODELS = 12
_NOTHING = 1e-6
"""Below this root mean square, a description is rounding error."""
_ONE_IN_TWENTY = 1.645
"""In standard deviations of a normal law."""


@dataclass(frozen=True)
class HeadSignatures:
    """What a model's heads do on some inputs. A description is a unit vector, or else blank."""

    names: list[str]
    attention: Float[np.ndarray, "head number"]
    """Where each attends, less what uniform attention gives."""
    need: Float[np.ndarray, "head example"]
    """What mean ablation does to each example's logit difference, less the mean of that."""
    weights: Float[np.ndarray, " head"]
    """Each head's share of all that those ablations move."""

    @classmethod
    def of(cls, model: Model, batch: Batch, watched: int) -> HeadSignatures:
        """Attention is that on the first `watched` examples."""
        heads = list(itertools.product(range(model.shape.layers), range(model.shape.heads)))
        sites = [Site("z", layer, (head,)) for layer, head in heads]
        trials = Trials.of_sites(sites, lambda site: to_resample(site, batch, model.shape))
        groups = source_groups(batch, "mean", 0, model.shape.pad_token)
        scores = Ablation(mode="mean").scores(model, groups, trials, LOGIT_DIFF)[None]
        moved = np.nan_to_num(scores[1:] - scores[0])
        sizes = np.sqrt((moved**2).mean(1)) + _NOTHING
        attention = _attention(model, batch[:watched])
        need = moved - moved.mean(1, keepdims=True)
        return cls(
            [head_name(*h) for h in heads], _unit(attention), _unit(need), sizes / sizes.sum()
        )

    @cached_property
    def is_given(self) -> Bool[np.ndarray, "head description"]:
        return np.stack([self.attention.any(1), self.need.any(1)], axis=1)


def watched_examples(batch: Batch, *shapes: ModelShape) -> int:
    heads = max(shape.layers * shape.heads for shape in shapes)
    return max(8, _ATTENTION_NUMBERS // (heads * batch.length**2))


def _attention(model: Model, batch: Batch) -> Float[np.ndarray, "head number"]:
    """From every position that can reach an answer: in the last layer, only the scored ones."""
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
    """Which positions are no padding, and equal attention to all of those that each can see."""
    is_real = present(batch.inputs, shape.pad_token)
    visible = is_real[:, None, :].expand(-1, batch.length, -1).float()
    visible = visible.tril() if shape.causal else visible
    return is_real, visible / visible.sum(-1, keepdim=True).clamp(min=1)


def _unit(rows: np.ndarray) -> np.ndarray:
    is_blank = np.sqrt((rows**2).mean(1, keepdims=True)) < _NOTHING
    lengths = np.where(is_blank, np.inf, np.linalg.norm(rows, axis=1, keepdims=True))
    return np.asarray(rows / lengths, dtype=np.float32)


class Match(NamedTuple):
    head: str
    other: str
    similarity: float


class Matching:
    """Two models' heads, paired one to one so that the sum of their similarities is greatest."""

    def __init__(self, first: HeadSignatures, second: HeadSignatures) -> None:
        self._first = first
        self._second = second
        both = first.attention @ second.attention.T + first.need @ second.need.T
        # What is blank in both heads, as uniform attention is, says nothing of their likeness.
        telling = (first.is_given[:, None] | second.is_given).sum(-1).clip(1)
        self.similarity: Float[np.ndarray, "head other"] = (both / telling).clip(-1, 1)

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return _assigned(self.similarity)

    @property
    def partners(self) -> list[Match]:
        """Whether or not they beat a null."""
        ours, theirs = self._first.names, self._second.names
        return [Match(ours[i], theirs[j], float(self.similarity[i, j])) for i, j in self._pairs]

    @property
    def likeness(self) -> float:
        """Of the two models: the partners' mean similarity, each by how much its heads matter."""
        ours, theirs = np.transpose(self._pairs)
        weights = self._first.weights[ours] + self._second.weights[theirs]
        return float(np.average(self.similarity[ours, theirs], weights=weights))

    def relabelling(self, null: float) -> dict[str, str]:
        """For models of one shape, a name in the second for every head of the first.

        An edge has a counterpart only if heads stay in their layers. So matches within a layer
        hold, and the other heads take the most similar ones that are left there.
        """
        layers = np.array([name.partition(".")[0] for name in self._first.names])
        worth = self.similarity - 1000.0 * (layers[:, None] != layers)
        for i, j in self._pairs:
            worth[i, j] += 100 * (self.similarity[i, j] > null)
        return {self._first.names[i]: self._second.names[j] for i, j in _assigned(worth)}


def _assigned(worth: np.ndarray) -> list[tuple[int, int]]:
    from scipy.optimize import linear_sum_assignment

    return np.transpose(linear_sum_assignment(worth, maximize=True)).tolist()


def before_training(model: Model) -> Hashable:
    """What a model has that it did not learn. Models that share this share a null."""
    spec = model.spec.model_dump_json() if model.spec else model.shape
    return spec, *map(str, model.clamps)


def _untrained_portraits(
    model: Model, count: int, side: int, batch: Batch, watched: int, seed: int
) -> list[HeadSignatures]:
    def drawn(count: int, **settings: Any) -> list[HeadSignatures]:
        fresh = untrained_models(model, count, seed, side, **settings)
        return [HeadSignatures.of(one, batch, watched) for one in fresh]

    portraits = drawn(count)
    if (given := min((one.is_given.sum() for one in portraits), default=None)) is None:
        return []
    # Small initial weights with no norm do nothing measurable, and the null would then be 0.
    larger = {"init": "width", "init_scale": 1.0}
    if given < portraits[0].is_given.size and drawn(1, **larger)[0].is_given.sum() > given:
        return drawn(count, **larger)
    return portraits


def _safe_percentile(
    values: Float[np.ndarray, "pair value"], pairs: list[tuple[int, int]], seed: int
) -> float:
    """An upper 90% confidence bound on the 95th percentile of a figure of pairs of models.

    Pairs share their models, so whole models are resampled, with the Bayesian bootstrap.
    """
    first, second = np.transpose(pairs)
    order = values.argsort(axis=None)
    rng = np.random.default_rng(seed)
    of_models = rng.exponential(size=(_NULL_RESAMPLES, second.max() + 1))
    weights = (of_models[:, first] * of_models[:, second])[:, order // values.shape[1]].cumsum(1)
    percentiles = values.ravel()[order][(weights < 0.95 * weights[:, -1:]).sum(1)]
    return float(np.quantile(percentiles, 0.9))


class Null(NamedTuple):
    """What at most one in twenty pairs of untrained models passes."""

    similarity: float
    """Of two heads that are partners."""
    likeness: float
    usual: float
    """Their mean likeness."""

    @classmethod
    def of(cls, models: Sequence[Model], batch: Batch, watched: int, seed: int) -> Null:
        """Build the null from untrained models with the architectures and clamps of `models`."""
        heads = min(model.shape.layers * model.shape.heads for model in models)
        count = min(max(1, _NULL_HEADS // heads), _MOST_NULL_MODELS)
        portraits = [
            portrait
            for side, model in enumerate(models)
            for portrait in _untrained_portraits(model, count, side, batch, watched, seed)
        ]
        if len(portraits) < 2 * count:
            return cls(math.nan, math.nan, math.nan)
        pairs = list(itertools.product(range(count), range(count, 2 * count)))
        if before_training(models[0]) == before_training(models[1]):
            pairs = [(i, j) for j in range(2 * count) for i in range(j)]
        matchings = [Matching(portraits[i], portraits[j]) for i, j in pairs]
        similarities = np.array([[match.similarity for match in m.partners] for m in matchings])
        likenesses = np.array([[matching.likeness] for matching in matchings])
        similarity = _safe_percentile(similarities, pairs, seed)
        likeness = _safe_percentile(likenesses, pairs, seed)
        # A large model gets only a pair or so, and then its heads must say how far pairs vary.
        usual = float(likenesses.mean())
        if 2 * count < _FEW_MODELS:
            spread = float(similarities.std()) / math.sqrt(heads)
            likeness = max(likeness, usual + _ONE_IN_TWENTY * spread)
        return cls(similarity, likeness, usual)

    def is_beaten(self, likeness: float, size: int, among: int) -> bool:
        """Whether the most alike `size` of `among` untrained models seldom have this mean likeness.

        By a normal law, with Bonferroni's correction for every size and choice of a group.
        """
        from scipy.special import log_ndtr

        spread = max(self.likeness - self.usual, _NOTHING) / _ONE_IN_TWENTY
        excess = (likeness - self.usual) / spread * math.sqrt(math.comb(size, 2))
        groups = math.comb(among, size) * (among - 1)
        return bool(log_ndtr(-excess) + math.log(groups) < math.log(0.05))
