"""Searching for the settings under which imported weights fit the user's data best.

The same weights compute different functions under different settings, such as the activation or the
attention mask. Each such choice is called a reading of the weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from interp.config import Settings
from interp.models.forward.parts import is_padding
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.tasks.data import Batch, last_positions
from interp.tasks.scoring import accuracy, loss, token_accuracy

_EXAMPLES = 512
_FEWEST_FOR_LOSS = 30
"""The fewest examples on which a lower loss counts as evidence.

On fewer, some wrong reading often halves the loss by luck.
"""
LEARNED = 0.9
"""The accuracy from which a good fit shows that a reading is the model's true one."""
_CLEARLY_HIGHER = 1.5
"""The factor by which two losses must differ.

A wrong activation may give a slightly lower loss by luck.
"""
_ROUNDS = 3
_JOINT = (
    ("readout", "attention", "pad_token"),
    ("readout", "attention", "norm"),
    ("parallel", "rotary_dim", "rotary_pairs"),
    ("parallel", "activation"),
    ("rotary_dim", "rotary_pairs", "rotary_base"),
)
"""Settings that are first searched together, since one wrong value hides another's gain."""


@dataclass(frozen=True)
class DataFit:
    """How well one reading of the weights fits a batch."""

    accuracy: float
    loss: float
    token_accuracy: float
    """The share of single answers that are right.

    With several answers per example, it shows a gain before any example is wholly right.
    """

    scores: Tensor
    """The share of right answers in each example."""
    spread: float
    """The mean standard deviation of the logits.

    A reading that only increases it is more confident, and no better.
    """
    losses_at: Callable[[float], Tensor]
    """A function that gives each example's loss with the logits rescaled to a given spread."""

    @property
    def rank(self) -> tuple[float, float]:
        """A sort key under which better fits are greater."""
        return self.token_accuracy, -self.loss

    def is_more_accurate(self, other: DataFit) -> bool:
        """Return whether this fit is right more often, by McNemar's test at 3 standard errors."""
        gains = self.scores - other.scores
        return bool(gains.sum() > 3 * gains.norm())

    def beats(self, other: DataFit) -> bool:
        """Return whether this fit is better by more than chance, and not only more confident."""
        gains = self.scores - other.scores
        if self.is_more_accurate(other):
            return self.loss < other.loss
        rescaled = float(self.losses_at(other.spread).mean())
        is_closer = max(self.loss, rescaled) < 0.5 * other.loss - 1e-4
        return bool(gains.sum() >= 0) and is_closer and len(gains) >= _FEWEST_FOR_LOSS

    def rules_out(self, other: DataFit) -> bool:
        """Return whether this fit beats `other`, or has learned the task and is clearly better."""
        if self.beats(other) or (self.token_accuracy >= LEARNED and self.is_more_accurate(other)):
            return True
        ours, theirs = (one.losses_at(self.spread).double() for one in (self, other))
        gains = theirs - ours
        is_clear = gains.sum() > 3 * gains.norm() and theirs.mean() > _CLEARLY_HIGHER * ours.mean()
        is_as_right = self.token_accuracy >= max(LEARNED, other.token_accuracy)
        return bool(is_clear) and is_as_right and self.loss < other.loss

    def ties(self, other: DataFit) -> bool:
        return abs(self.token_accuracy - other.token_accuracy) <= 0.005


@dataclass(frozen=True)
class SettingSearchResult:
    """The result of searching over readings: the `present` fit, and the `best` one found."""

    present: DataFit
    ties: Settings
    """Changes of a single setting that fit as well as the present reading."""
    changes: Settings
    """The changes of settings that give the best fit.

    Without any one of them it is clearly worse.
    """
    best: DataFit
    rivals: Settings
    """For the settings in `changes`, other values that would do as well."""


def fit(network: Network, batch: Batch) -> DataFit:
    """Measure how well `network` fits `batch`."""
    logits = network.predict(batch.inputs, batch.positions)
    scores = token_accuracy(logits, batch)
    # A regression has one output, whose scale is part of its answer.
    spread = float(logits.std(-1).mean()) if logits.shape[-1] > 1 else 1.0

    def losses_at(other: float) -> Tensor:
        return loss(logits * (other / spread if spread else 1), batch)

    right = float(accuracy(logits, batch).mean())
    return DataFit(
        right, float(losses_at(spread).mean()), float(scores.mean()), scores, spread, losses_at
    )


def readout_positions(spec: ModelSpec, inputs: Tensor) -> Tensor:
    """Return the position at which each input's answer is read, according to `spec.readout`."""
    ends = last_positions(inputs)
    if spec.readout == "before-padding":
        return (~is_padding(spec, inputs) * torch.arange(inputs.shape[1])).amax(1)
    return (
        (torch.zeros_like(ends) + spec.readout if spec.readout >= 0 else ends + 1 + spec.readout)
        .clamp(min=0)
        .minimum(ends)
    )


def only_value_that_fits(
    network: Network, batch: Batch, changes: Settings, key: str, values: list[Any]
) -> Settings:
    """Return `{key: value}` for the one of `values` that rules out all the others, or else `{}`."""
    batch = _sample(batch)
    fits = [_fit_with(network, batch, changes | {key: value}) for value in values]
    for value, own in zip(values, fits, strict=True):
        if all(own.rules_out(other) for other in fits if other is not own):
            return {key: value}
    return {}


def _sample(batch: Batch) -> Batch:
    return batch[torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))[:_EXAMPLES]]


def _fit_with(network: Network, batch: Batch, changes: Settings) -> DataFit:
    """Measure the fit with `changes` made to the network's settings."""
    spec = network.spec.model_copy(update=changes)
    if _follows_readout(network.spec, batch):
        batch = replace(batch, positions=readout_positions(spec, batch.inputs)[:, None])
    return fit(Network(spec, network.weights), batch)


def _follows_readout(spec: ModelSpec, batch: Batch) -> bool:
    """Return whether the examples are scored at `spec.readout`, and not at their own positions."""
    return torch.equal(batch.positions, readout_positions(spec, batch.inputs)[:, None])


def search_settings(
    network: Network, batch: Batch, open_settings: Collection[str] | None = None
) -> SettingSearchResult:
    """Try other values of the network's settings on `batch`, and return the best reading found.

    Only the `open_settings` are changed; by default all are.
    """
    spec = network.spec
    batch = _sample(batch)
    choices = _choices(spec, batch)
    if open_settings is not None:
        choices = {key: values for key, values in choices.items() if key in open_settings}
    tried = partial(_fit_with, network, batch)
    present = tried({})
    changes = _needed_changes(_best_changes(spec, choices, tried), tried)
    best = tried(changes)
    # Near chance, some one of so many readings gains a little by luck.
    if best.token_accuracy < min(LEARNED, present.token_accuracy + 0.05):
        changes = {}
        best = present
    others = [(key, value) for key, values in choices.items() for value in values[::-1]]
    ties = {k: v for k, v in others if tried({k: v}).ties(present)}
    rivals = {
        k: v
        for k, v in others
        if changes.get(k, v) != v and not best.rules_out(tried(changes | {k: v}))
    }
    return SettingSearchResult(present, ties, changes, best, rivals)


def _best_changes(
    spec: ModelSpec, choices: dict[str, list[Any]], tried: Callable[[Settings], DataFit]
) -> Settings:
    """Find the best changes by coordinate ascent over groups of settings and single settings."""

    @cache
    def rank(changes: frozenset[tuple[str, Any]]) -> tuple[float, float]:
        return tried(dict(changes)).rank

    groups = [[key for key in joint if key in choices] for joint in _JOINT]
    chosen: Settings = {}
    for _ in range(_ROUNDS):
        before = chosen
        for keys in [*groups, *([key] for key in choices)]:
            options = [chosen]
            for values in itertools.product(*([getattr(spec, k), *choices[k]] for k in keys)):
                changes = chosen | dict(zip(keys, values, strict=True))
                options.append({k: v for k, v in changes.items() if v != getattr(spec, k)})
            chosen = max(options, key=lambda option: rank(frozenset(option.items())))
        if chosen == before:
            break
    return chosen


def _needed_changes(changes: Settings, tried: Callable[[Settings], DataFit]) -> Settings:
    """Return the smallest subset of `changes` that the whole set doesn't clearly beat."""
    best = tried(changes)
    for count in range(len(changes)):
        parts = [dict(part) for part in itertools.combinations(changes.items(), count)]
        fits = ((tried(part), part) for part in parts)
        if enough := [(own.rank, part) for own, part in fits if not best.beats(own)]:
            fewer = max(enough, key=lambda option: option[0])[1]
            return _needed_changes(fewer, tried)
    return changes


def _choices(spec: ModelSpec, batch: Batch) -> dict[str, list[Any]]:
    """Return the alternative values to try for each setting."""
    activations = ["relu", "gelu", "silu"]
    if spec.kind == "mlp":
        return {"activation": [name for name in activations if name != spec.activation]}
    choices: dict[str, list[Any]] = {
        "attention": ["causal", "bidirectional"],
        "attn_scale": [None, 1.0],
    }
    if spec.d_mlp:
        choices["activation"] = activations
        choices["parallel"] = [False, True]
    if spec.rotary_width:
        widths = {spec.head_width // share // 2 * 2 for share in (1, 2, 4)}
        choices["rotary_dim"] = sorted(widths - {0, spec.rotary_width})
        choices["rotary_pairs"] = ["halves", "adjacent"]
        choices["rotary_base"] = [1_000, 10_000, 100_000, 500_000, 1_000_000]
    if spec.norm not in ("LN", "RMS"):
        choices["norm"] = [None, "LNPre", "RMSPre"]
    if spec.input == "tokens":
        choices["pad_token"] = [None, *_likely_padding(batch.inputs)]
    if _follows_readout(spec, batch):
        choices["readout"] = [-1, 0, -2]
        if spec.pad_token is not None or any(t is not None for t in choices.get("pad_token", [])):
            choices["readout"].append("before-padding")
    others = {k: [v for v in values if v != getattr(spec, k)] for k, values in choices.items()}
    return {key: values for key, values in others.items() if values}


def _likely_padding(tokens: Tensor) -> list[int]:
    """Return up to three tokens that often repeat themselves, as padding does."""
    repeats = tokens[:, 1:][(tokens[:, 1:] == tokens[:, :-1]) & (tokens[:, 1:] >= 0)]
    repeated, counts = repeats.unique(return_counts=True)
    likely = counts > 0.1 * len(tokens)
    return list(repeated[likely][counts[likely].argsort(descending=True)][:3].tolist())
