"""QK and OV fingerprints: how a head ranks the tokens. The definitions are ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.backends import hook_name
from interp.models.network import pick
from interp.probes.base import Probe
from interp.probes.selection import Heads, Layers, by_layer
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics.ranks import spearman, spearman_cap, spearman_null
from interp.tasks.data import Batch, present

_MOST_CLASSES = 128


@dataclass(frozen=True)
class Circuits:
    """One layer's heads, over the tokens that the features describe."""

    qk: Float[np.ndarray, "head token"]
    ov: Float[np.ndarray, "head class token"]
    mass: Float[np.ndarray, "head position"] | None = None
    uniform: Float[np.ndarray, " position"] | None = None


class Fingerprints(Probe):
    """Spearman's ρ between each head's circuits and the task's token features.

    QK is the attention score from the read-out to each token, OV what the head writes toward each
    class for it. `null` is the 95th percentile of |ρ| under permuted tokens, and `cap` the most
    that ties allow. Positions get their attention `mass` beside `uniform`. `displacement` is 1 - ρ
    between the circuit now and at shortcut saturation.
    """

    name = "fingerprint"
    basis: Literal["activations", "weights"] = "activations"
    """`weights` ignores positions and earlier layers, so trust it in the first layer only."""
    layer: Layers = None
    head: Heads = None
    data: Any = None
    split: str | None = None
    permutations: int = Field(default=2000, ge=20, le=100_000)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        heads = by_layer(subject.chosen_heads(self.layer, self.head))
        if subject.format.vectors:
            raise NotApplicable("Fingerprints rank tokens, and this model's inputs are vectors.")
        batch = subject.held_out(self.data, self.split, typical=True)
        tokens, features = _token_features(subject, batch)
        outputs = subject.outline.outputs
        classes = torch.arange(outputs) if outputs <= _MOST_CLASSES else batch.answers.unique()
        classes = classes[:_MOST_CLASSES]
        now = self._circuits(subject, batch, tokens, classes)
        then = subject.once(
            ("saturated", id(self)), lambda: self._at_saturation(subject, batch, tokens, classes)
        )
        rows = []
        for layer, circuits in now.items():
            for head in heads[layer]:
                for circuit, names in (("qk", [None]), ("ov", classes.tolist())):
                    own = np.atleast_2d(getattr(circuits, circuit)[head])
                    moved = np.nan
                    if then:
                        moved = displacement(own, getattr(then[layer], circuit)[head])
                    label = {"layer": layer, "head": head, "circuit": circuit}
                    for row in self._ranked(own, names, features):
                        rows.append(label | row | {"displacement": moved})
                if circuits.mass is not None and circuits.uniform is not None:
                    rows += [
                        {"layer": layer, "head": head, "circuit": "qk", "feature": f"position-{i}"}
                        | {"mass": mass, "uniform": circuits.uniform[i]}
                        for i, mass in enumerate(circuits.mass[head])
                    ]
        return rows

    def _ranked(
        self, own: np.ndarray, classes: list[Any], features: dict[str, np.ndarray]
    ) -> list[Record]:
        rows = []
        for feature, values in features.items():
            nulls = spearman_null(own, values, self.permutations, self.seed)
            rows += [
                {
                    "feature": feature,
                    "class": name,
                    "rho": rho,
                    "null": null,
                    "cap": spearman_cap(values),
                }
                for name, rho, null in zip(classes, spearman(own, values), nulls, strict=True)
            ]
        return rows

    def _at_saturation(self, subject: Subject, *about: Any) -> dict[int, Circuits] | None:
        run = subject.run
        if run is None or (step := run.events["saturation"]) is None:
            subject.note("Displacement is undefined where the shortcut never saturated.")
            return None
        if (saved := run.select("saturation")[0]) != step:
            subject.note("Displacement is from the first checkpoint after saturation.")
        return self._circuits(subject.at(saved), *about)

    def _circuits(
        self, subject: Subject, batch: Batch, tokens: Tensor, classes: Tensor
    ) -> dict[int, Circuits]:
        layers = by_layer(subject.chosen_heads(self.layer, self.head))
        if self.basis == "weights":
            asking = pick(batch.inputs, batch.readout[:, None])[:, 0]
            return {i: from_weights(subject, i, tokens, asking, classes) for i in layers}
        return {i: _from_activations(subject, i, batch, tokens, classes) for i in layers}

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        features = list(dict.fromkeys(row["feature"] for row in rows if "rho" in row))
        ranked: dict[str, Any] = {"null": "null", "limits": (-1, 1)}
        first = next(row["class"] for row in rows if row["circuit"] == "ov")
        return (
            View("rho", "QK: Spearman ρ", panels=("feature",), **ranked,
                 where={"circuit": "qk", "feature": features}),
            View("rho", f"OV to class {first}: Spearman ρ", panels=("feature",), **ranked,
                 where={"circuit": "ov", "class": first}),
        )  # fmt: skip


def displacement(now: np.ndarray, before: np.ndarray) -> float:
    """1 - ρ between two circuits, with each class centred over the tokens.

    A class's offset says nothing of tokens, and changes when biases are folded.
    """
    now, before = ((own - own.mean(-1, keepdims=True)).ravel() for own in (now, before))
    return float(1 - spearman(now[None], before)[0])


def _token_features(subject: Subject, batch: Batch) -> tuple[Tensor, dict[str, np.ndarray]]:
    """The tokens that occur and have features. With no task, a token's one feature is its id."""
    features = subject.dataset.token_features if subject.dataset else {}
    features = features or {"value": torch.arange(subject.outline.vocabulary).float()}
    described = torch.stack(list(features.values())).isfinite().all(0).nonzero()[:, 0]
    tokens = described[torch.isin(described, batch.inputs)]
    if not len(tokens):
        raise NotApplicable("These inputs hold none of the tokens that the task describes.")
    return tokens, {name: values[tokens].numpy() for name, values in features.items()}


def _to_logits(subject: Subject, layer: int, classes: Tensor) -> Float[Tensor, "head d_head class"]:
    """W_O W_U with the last norm folded in, and with what all classes share taken out."""
    weights = subject.backend.weights
    unembed = weights["unembed.W_U"].float()
    if unembed.shape[1] > 1:
        unembed = unembed[:, classes] - unembed.mean(1, keepdim=True)
    if "ln_final.w" in weights:
        unembed = weights["ln_final.w"][:, None] * unembed
    if subject.outline.centres:
        unembed = unembed - unembed.mean(0)
    return weights[f"blocks.{layer}.attn.W_O"].float() @ unembed


def from_weights(
    subject: Subject, layer: int, tokens: Tensor, asking: Tensor, classes: Tensor
) -> Circuits:
    net = subject.network
    table = net.weights["embed.W_E"]
    keys, queries = (net.normalise(f"blocks.{layer}.ln1", table[t])[None] for t in (tokens, asking))
    query = net.project(layer, "Q", queries)[0].mean(0) / net.spec.score_divisor
    k, v = (net.project(layer, part, keys)[0] for part in "KV")
    qk = einsum(query, k, "head e, token head e -> head token")
    ov = einsum(v, _to_logits(subject, layer, classes), "token head e, head e c -> head c token")
    return Circuits(qk.cpu().numpy(), ov.cpu().numpy())


def _from_activations(
    subject: Subject, layer: int, batch: Batch, tokens: Tensor, classes: Tensor
) -> Circuits:
    sites = [hook_name(site, layer) for site in ("attn_scores", "pattern", "v")]
    length, heads = batch.inputs.shape[1], subject.outline.heads
    totals: list[Any] = [0] * 5
    for chunk in batch.chunks(subject.outline.chunk(length)):
        cache = subject.backend.run(chunk.inputs, chunk.readout, sites).cache
        scores, pattern, v = (cache[site].cpu().double() for site in sites)
        rows = torch.arange(len(chunk))
        scores, pattern = scores[rows, :, chunk.readout], pattern[rows, :, chunk.readout]
        visible = present(chunk.inputs) & (scores[:, 0] > -1e4)
        if subject.outline.pad_token is not None:
            visible &= chunk.inputs != subject.outline.pad_token
        if subject.outline.causal:
            visible &= torch.arange(length) <= chunk.readout[:, None]
        which = ((chunk.inputs[:, :, None] == tokens) & visible[:, :, None]).double()
        counted = which.sum(2)[:, None]
        scores = scores.where(counted > 0, 0)
        centred = scores - scores.sum(2, keepdim=True) / counted.sum(2, keepdim=True).clamp(min=1)
        v = v.repeat_interleave(heads // v.shape[2], dim=2)
        sums = (
            which.sum((0, 1)),
            einsum(centred, which, "b head pos, b pos token -> head token"),
            einsum(v, which, "b pos head e, b pos token -> token head e"),
            pattern.sum(0),
            (visible / visible.sum(1, keepdim=True).clamp(min=1)).sum(0),
        )
        totals = [total + part for total, part in zip(totals, sums, strict=True)]
    count, qk, values, mass, uniform = totals
    count, readers = count.clamp(min=1), _to_logits(subject, layer, classes).cpu().double()
    ov = einsum(values, readers, "token head e, head e c -> head c token") / count
    return Circuits(*(t.numpy() for t in (qk / count, ov, mass / len(batch), uniform / len(batch))))
