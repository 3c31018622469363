"""Trying other readings of the same weights on the user's data, so that a wrong one is noticed."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from interp.config import Settings
from interp.models.network import Network
from interp.models.parts import is_padding
from interp.models.spec import ModelSpec
from interp.tasks.data import Batch, last_positions
from interp.tasks.scoring import accuracy, loss, token_accuracy

_EXAMPLES = 512
_JOINT = (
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

    def beats(self, other: Fit) -> bool:
        """Clearly, and not just by being surer of answers that were already right."""
        if not self.ties(other):
            return self.token_accuracy > other.token_accuracy and self.loss < 1.5 * other.loss
        return self.loss < 0.9 * other.loss - 1e-4

    def ties(self, other: Fit) -> bool:
        return abs(self.token_accuracy - other.token_accuracy) <= 0.005


def fit(network: Network, batch: Batch) -> Fit:
    logits = network.predict(batch.inputs, batch.positions)
    return Fit(*(float(score(logits, batch).mean()) for score in (accuracy, loss, token_accuracy)))


def readout_positions(spec: ModelSpec, inputs: Tensor) -> Tensor:
    ends = last_positions(inputs)
    if spec.readout == "before-padding":
        return (~is_padding(spec, inputs) * torch.arange(inputs.shape[1])).amax(1)
    return (
        (torch.zeros_like(ends) + spec.readout if spec.readout >= 0 else ends + 1 + spec.readout)
        .clamp(min=0)
        .minimum(ends)
    )


def compare_readings(
    network: Network, batch: Batch, settled: Collection[str] = ()
) -> tuple[Settings, Fit, Fit, Settings]:
    """The changes that fit best, their fit, the present one, and changes that fit as well.

    The settings that are `settled` stay as they are.
    """
    spec = network.spec
    batch = batch[
        torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))[:_EXAMPLES]
    ]
    choices = {key: values for key, values in _choices(spec, batch).items() if key not in settled}

    def tried(changes: Settings) -> Fit:
        other = spec.model_copy(update=changes)
        moved = replace(batch, positions=readout_positions(other, batch.inputs)[:, None])
        return fit(Network(other, network.weights), moved if "readout" in choices else batch)

    present = best = tried({})
    chosen: Settings = {}
    groups = [[key for key in joint if key in choices] for joint in _JOINT]
    groups += [[key] for key in [*choices, *choices]]
    for keys in groups:
        for values in itertools.product(*([getattr(spec, k), *choices[k]] for k in keys)):
            changes = chosen | dict(zip(keys, values, strict=True))
            changes = {key: value for key, value in changes.items() if value != getattr(spec, key)}
            if changes != chosen and (other := tried(changes)).beats(best):
                chosen, best = changes, other
    rivals = ((key, value) for key, values in choices.items() for value in values[::-1])
    ties = {k: v for k, v in rivals if tried({k: v}).ties(present)}
    return chosen, best, present, ties


def _choices(spec: ModelSpec, batch: Batch) -> dict[str, list[Any]]:
    choices: dict[str, list[Any]] = {
        "attention": ["causal", "bidirectional"],
        "attn_scale": [None, 1.0],
    }
    if spec.d_mlp:
        choices["activation"] = ["relu", "gelu", "silu"]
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
    if torch.equal(batch.positions, readout_positions(spec, batch.inputs)[:, None]):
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
