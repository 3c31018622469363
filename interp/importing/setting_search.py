"""Trying other readings of the same weights on the user's data, so that a wrong one is noticed."""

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
"""On fewer examples, some wrong reading often halves the loss by luck."""
LEARNED = 0.9
"""The share of right answers from which a good fit shows that a reading is the model's own."""
_CLEARLY_HIGHER = 1.5
"""A factor between two losses. By luck, a wrong activation may give a slightly lower loss."""
_ROUNDS = 3
_JOINT = (
    ("readout", "attention", "pad_token"),
    ("readout", "attention", "norm"),
    ("parallel", "rotary_dim", "rotary_pairs"),
    ("parallel", "activation"),
    ("rotary_dim", "rotary_pairs", "rotary_base"),
)
"""Settings that can each hide another's gain, and so are first tried together."""


@dataclass(frozen=True)
class Fit:
    accuracy: float
    loss: float
    token_accuracy: float
    """The share of answers that are right, which shows a gain before any example is all right."""

    scores: Tensor
    """That share for each example."""
    spread: float
    """How far apart the logits are. A reading that only widens them is surer, and no better."""
    losses_at: Callable[[float], Tensor]
    """Each example's loss once the logits are scaled to some spread."""

    @property
    def rank(self) -> tuple[float, float]:
        return self.token_accuracy, -self.loss

    def is_more_accurate(self, other: Fit) -> bool:
        """For right and wrong answers, this is McNemar's test at three standard errors."""
        gains = self.scores - other.scores
        return bool(gains.sum() > 3 * gains.norm())

    def beats(self, other: Fit) -> bool:
        """By more than chance would give, and not just by being surer."""
        gains = self.scores - other.scores
        if self.is_more_accurate(other):
            return self.loss < other.loss
        rescaled = float(self.losses_at(other.spread).mean())
        is_closer = max(self.loss, rescaled) < 0.5 * other.loss - 1e-4
        return bool(gains.sum() >= 0) and is_closer and len(gains) >= _FEWEST_FOR_LOSS

    def rules_out(self, other: Fit) -> bool:
        """Whether it beats the other, or has learned the task and is clearly closer to it."""
        if self.beats(other) or (self.token_accuracy >= LEARNED and self.is_more_accurate(other)):
            return True
        ours, theirs = (one.losses_at(self.spread).double() for one in (self, other))
        gains = theirs - ours
        is_clear = gains.sum() > 3 * gains.norm() and theirs.mean() > _CLEARLY_HIGHER * ours.mean()
        is_as_right = self.token_accuracy >= max(LEARNED, other.token_accuracy)
        return bool(is_clear) and is_as_right and self.loss < other.loss

    def ties(self, other: Fit) -> bool:
        return abs(self.token_accuracy - other.token_accuracy) <= 0.005


@dataclass(frozen=True)
class Readings:
    present: Fit
    ties: Settings
    """Single changes that fit as well as the present reading."""
    changes: Settings
    """Those that fit best. Without any one of them, the fit is clearly worse."""
    best: Fit
    rivals: Settings
    """Other values that would do as well in those changes."""


def fit(network: Network, batch: Batch) -> Fit:
    logits = network.predict(batch.inputs, batch.positions)
    scores = token_accuracy(logits, batch)
    # A regression has one output, whose scale is part of its answer.
    spread = float(logits.std(-1).mean()) if logits.shape[-1] > 1 else 1.0

    def losses_at(other: float) -> Tensor:
        return loss(logits * (other / spread if spread else 1), batch)

    right = float(accuracy(logits, batch).mean())
    return Fit(
        right, float(losses_at(spread).mean()), float(scores.mean()), scores, spread, losses_at
    )


def readout_positions(spec: ModelSpec, inputs: Tensor) -> Tensor:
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
    """The setting with that one of its `values` which rules out all others, if one does."""
    batch = _sample(batch)
    fits = [_fit_with(network, batch, changes | {key: value}) for value in values]
    for value, own in zip(values, fits, strict=True):
        if all(own.rules_out(other) for other in fits if other is not own):
            return {key: value}
    return {}


def _sample(batch: Batch) -> Batch:
    return batch[torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))[:_EXAMPLES]]


def _fit_with(network: Network, batch: Batch, changes: Settings) -> Fit:
    spec = network.spec.model_copy(update=changes)
    if _follows_readout(network.spec, batch):
        batch = replace(batch, positions=readout_positions(spec, batch.inputs)[:, None])
    return fit(Network(spec, network.weights), batch)


def _follows_readout(spec: ModelSpec, batch: Batch) -> bool:
    """Whether the examples are scored where the model answers, and not where their rows say."""
    return torch.equal(batch.positions, readout_positions(spec, batch.inputs)[:, None])


def compare_readings(
    network: Network, batch: Batch, open_settings: Collection[str] | None = None
) -> Readings:
    """Only the `open_settings` are changed, and by default all."""
    spec = network.spec
    batch = _sample(batch)
    choices = _choices(spec, batch)
    if open_settings is not None:
        choices = {key: values for key, values in choices.items() if key in open_settings}
    tried = partial(_fit_with, network, batch)
    present = tried({})
    changes = _supported(_best_changes(spec, choices, tried), tried)
    best = tried(changes)
    # Near chance, some one of so many readings gains a little by luck.
    if best.token_accuracy < min(LEARNED, present.token_accuracy + 0.05):
        changes, best = {}, present
    others = [(key, value) for key, values in choices.items() for value in values[::-1]]
    ties = {k: v for k, v in others if tried({k: v}).ties(present)}
    rivals = {
        k: v
        for k, v in others
        if changes.get(k, v) != v and not best.rules_out(tried(changes | {k: v}))
    }
    return Readings(present, ties, changes, best, rivals)


def _best_changes(
    spec: ModelSpec, choices: dict[str, list[Any]], tried: Callable[[Settings], Fit]
) -> Settings:
    """Each group of settings takes its best values in turn, until a round changes nothing."""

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


def _supported(changes: Settings, tried: Callable[[Settings], Fit]) -> Settings:
    """The fewest of the changes that all of them together don't clearly beat."""
    best = tried(changes)
    for count in range(len(changes)):
        parts = [dict(part) for part in itertools.combinations(changes.items(), count)]
        fits = ((tried(part), part) for part in parts)
        if enough := [(own.rank, part) for own, part in fits if not best.beats(own)]:
            fewer = max(enough, key=lambda option: option[0])[1]
            return _supported(fewer, tried)
    return changes


def _choices(spec: ModelSpec, batch: Batch) -> dict[str, list[Any]]:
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
    """The tokens that most often follow themselves."""
    repeats = tokens[:, 1:][(tokens[:, 1:] == tokens[:, :-1]) & (tokens[:, 1:] >= 0)]
    repeated, counts = repeats.unique(return_counts=True)
    likely = counts > 0.1 * len(tokens)
    return list(repeated[likely][counts[likely].argsort(descending=True)][:3].tolist())
