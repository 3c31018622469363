"""`interp fingerprint`: how each head's QK and OV circuits rank the tokens. The definitions are
ours.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.analysis.options import Heads, Layers, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.selection import Head, by_layer
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.clamps import overridden_circuits
from interp.probes import definitions
from interp.probes.attention.token_circuits import TokenCircuits, from_activations, from_weights
from interp.results import Record
from interp.runs.series import Series
from interp.statistics.ranks import spearman, spearman_cap, spearman_null
from interp.tasks.data import PADDING, Batch
from interp.text.column import Column
from interp.text.tokenizer import Tokenizer

_MOST_CLASSES = 128
_FEWEST_NUMERALS = 3


@dataclass(frozen=True)
class RankCorrelation:
    """Most rows compare one head's QK or OV circuit with one property of the tokens."""

    layer: Annotated[int, Column(definitions.LAYER)]
    head: Annotated[int, Column(definitions.HEAD)]
    circuit: str
    """Which of the head's circuits is measured. `qk` is the attention score that the head gives
    each token. `ov` is what the head adds to an answer's logit when it attends to that token."""
    feature: str
    """The property of the tokens, such as their numerical value, that the circuit is compared with.
    `position-N` is instead the token position N."""
    class_: int | None
    """For `ov`, the answer class whose logit is measured."""
    rho: Annotated[float, Column(main=True, kept_if_blank=True, sorts=True)]
    """Spearman's rank correlation, over tokens, between the circuit's value for a token and that
    token's feature."""
    null: float
    """The 95th percentile of the absolute `rho` when the tokens are shuffled. A smaller `rho` could
    be chance."""
    cap: float
    """The largest `rho` that is possible, given that some tokens have equal values of the feature.
    """
    displacement: float
    """How much the circuit differs from what it was at the step when the model first relied on the
    shortcut. It is 1 minus the rank correlation of the two, so 0 means unchanged."""


@dataclass(frozen=True)
class PositionMass:
    """The other rows give the attention that one head pays to one token position."""

    layer: Annotated[int, Column(definitions.LAYER)]
    head: Annotated[int, Column(definitions.HEAD)]
    circuit: str
    """Always `qk`, since these rows are about where the head attends."""
    feature: str
    """The position that is attended to, as `position-N`."""
    mass: float
    """The mean attention that this token position receives from the positions where answers are
    predicted."""
    uniform: float
    """The `mass` that the position would receive from a head that attends equally to all tokens."""


class Fingerprints(OwnData, Probe):
    """Correlate each head's QK and OV circuits with properties of the tokens.

    For example, this shows whether a head attends most to the largest number. Only attention from
    the positions where answers are predicted is used.
    """

    name = "fingerprint"
    basis: Literal["activations", "weights"] = "activations"
    """Whether to compute the circuits from the model's activations on data, or from its weights
    alone. The weights ignore positions and earlier layers, so trust them only in the first layer.
    """
    layer: Layers = None
    head: Heads = None
    split: Split = None
    permutations: int = Field(default=2000, ge=20, le=100_000)
    """How many times to shuffle the tokens, to find the correlation that chance gives."""
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[RankCorrelation | PositionMass]:
        heads = subject.chosen_heads(self.layer, self.head)
        if subject.format.vectors:
            raise NotApplicable("Fingerprints rank tokens, and this model's inputs are vectors.")
        batch = subject.held_out(self, self.split, typical=True)
        tokens, features = _token_features(subject, batch)
        limits.check(
            "--permutations times the number of tokens that are ranked",
            self.permutations * len(tokens) * bool(features),
            limits.DATA_NUMBERS,
        )
        classes = torch.arange(subject.shape.outputs)
        if len(classes) > _MOST_CLASSES:
            answers = batch.targets[batch.counted] if batch.answer_set is None else batch.answer_set
            classes = answers[answers != PADDING].unique()[:_MOST_CLASSES]
        if self.basis == "weights" and subject.network.spec.rotary_width:
            subject.note("With rotary positions, QK is for a query and key at the same position.")
        about = (batch, tokens, classes)
        now = self._circuits(subject, *about)
        then = subject.once(("saturated", self), lambda: self._at_saturation(subject, *about))
        if not features and self.basis == "weights":
            raise NotApplicable("Too few tokens of these prompts are numbers, so none are ranked.")
        rows: list[RankCorrelation | PositionMass] = []
        for why in filter(None, (circuits.why_no_ov for circuits in now.values())):
            subject.note(f"The OV circuits are undefined, since {why}.")
        for layer, head in heads:
            if clamped := overridden_circuits(subject.checkpoint.model.clamps, layer, head):
                subject.note(
                    "`rho` is undefined where training clamped the head's pattern or output."
                )
            rankings = self._rankings((layer, head), now[layer], then.get(layer), features, classes)
            rows += [
                replace(row, rho=np.nan, null=np.nan, displacement=np.nan)
                if row.circuit in clamped
                else row
                for row in rankings
            ]
            mass = now[layer].mass
            uniform = now[layer].uniform
            if mass is not None and uniform is not None:
                rows += [
                    PositionMass(layer, head, "qk", f"position-{index}", share, uniform[index])
                    for index, share in enumerate(mass[head])
                ]
        return rows

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        return series.events["saturation"]

    def other_checkpoints(self, series: Series) -> list[tuple[Series, str]]:
        return [] if series.events["saturation"] is None else [(series, "saturation")]

    def _rankings(
        self,
        head: Head,
        now: TokenCircuits,
        then: TokenCircuits | None,
        features: dict[str, np.ndarray],
        classes: Tensor,
    ) -> Iterator[RankCorrelation]:
        """Yield one head's rows. `then` holds the circuits at saturation, if the run had one."""
        for circuit, names in (("qk", [None]), ("ov", classes.tolist())):
            table = np.atleast_2d(getattr(now, circuit)[head[1]])
            moved = displacement(table, getattr(then, circuit)[head[1]]) if then else np.nan
            for feature, values in features.items():
                nulls = spearman_null(table, values, self.permutations, self.seed)
                cap = spearman_cap(values)
                for name, rho, null in zip(names, spearman(table, values), nulls, strict=True):
                    yield RankCorrelation(*head, circuit, feature, name, rho, null, cap, moved)

    def _at_saturation(self, subject: Subject, *about: Any) -> dict[int, TokenCircuits]:
        """Compute each layer's circuits at the checkpoint where the shortcut saturated, if any."""
        if (step := subject.series.events["saturation"]) is None:
            subject.note("`displacement` is undefined where the model never relied on a shortcut.")
            return {}
        if (saved := subject.series.one_step("saturation")) != step:
            subject.note("`displacement` counts from the first checkpoint saved after saturation.")
        return self._circuits(subject.at(saved), *about)

    def _circuits(
        self, subject: Subject, batch: Batch, tokens: Tensor, classes: Tensor
    ) -> dict[int, TokenCircuits]:
        find = from_weights if self.basis == "weights" else from_activations
        layers = by_layer(subject.chosen_heads(self.layer, self.head))
        return {i: find(subject.checkpoint.model, i, batch, tokens, classes) for i in layers}

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        if not (features := _without_mirrors(rows)):
            return (View("mass", "attention to each position", panels=("feature",)),)
        ranked: dict[str, Any] = {"null": "null", "limits": (-1, 1)}
        first = next(row["class"] for row in rows if row["circuit"] == "ov")
        return (
            View("rho", "QK: Spearman ρ", panels=("feature",), **ranked,
                 where={"circuit": "qk", "feature": features}),
            View("rho", f"OV to class {first}: Spearman ρ", panels=("feature",), **ranked,
                 where={"circuit": "ov", "class": first, "feature": features}),
        )  # fmt: skip


def _without_mirrors(rows: list[Record]) -> list[str]:
    """List the features to plot, leaving out any whose ρ is always minus an earlier feature's.

    For example, being odd is the mirror image of being even.
    """
    rhos: dict[str, list[float]] = {}
    for row in (row for row in rows if "rho" in row):
        rhos.setdefault(row["feature"], []).append(np.nan if row["rho"] is None else row["rho"])
    kept: dict[str, np.ndarray] = {}
    for feature, values in rhos.items():
        own = np.nan_to_num(values)
        if not any(
            own.any() and own.shape == x.shape and np.allclose(own, -x) for x in kept.values()
        ):
            kept[feature] = own
    return list(kept)


def displacement(now: np.ndarray, before: np.ndarray) -> float:
    """Return 1 - ρ between two circuits, with each class centred over the tokens.

    A class's offset says nothing about tokens, and it changes when biases are folded.
    """
    now, before = ((table - table.mean(-1, keepdims=True)).ravel() for table in (now, before))
    return float(1 - spearman(now[None], before)[0])


def _token_features(subject: Subject, batch: Batch) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Return the tokens of the batch that have features, and each feature's values for them.

    If there is no task, a token has one feature, `value`. That is its id, or in a text the number
    that it spells.
    """
    features = subject.dataset.token_features if subject.dataset else {}
    tokenizer = subject.checkpoint.model.tokenizer
    if not features and tokenizer is not None:
        return _numerals(subject, tokenizer, batch)
    features = features or {"value": torch.arange(subject.shape.vocabulary).float()}
    described = torch.stack(list(features.values())).isfinite().all(0).nonzero()[:, 0]
    tokens = described[torch.isin(described, batch.inputs)]
    if not len(tokens):
        raise NotApplicable("These inputs hold none of the tokens that the task describes.")
    return tokens, {name: values[tokens].numpy() for name, values in features.items()}


def _numerals(
    subject: Subject, tokenizer: Tokenizer, batch: Batch
) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Return the batch's tokens that spell numbers, with those numbers as the feature `value`."""
    tokens = batch.inputs[batch.inputs != PADDING].unique()
    names = [name.strip() for name in tokenizer.names(tokens)]
    values = np.array([float(name) if name.isdecimal() else np.nan for name in names])
    is_number = np.isfinite(values)
    if is_number.sum() < _FEWEST_NUMERALS:
        subject.note("No circuit is ranked, since too few tokens of these prompts are numbers.")
        return tokens, {}
    subject.note("`value` is the number that a token spells. Other tokens are not ranked.")
    return tokens[torch.from_numpy(is_number)], {"value": values[is_number]}
