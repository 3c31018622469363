"""A group model's weights, activations and logits, by irrep (Chughtai et al., arXiv:2302.03025)."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.models.network import Network
from interp.probes.base import Probe
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Batch, Dataset
from interp.tasks.group import tokens
from interp.tasks.groups.group import Group
from interp.tasks.groups.irreps import Irrep, irreps, shares
from interp.tasks.scoring import correct, losses

KEY, GENERALISED = 0.005, 0.9
_SAMPLE = 4096
"""Examples behind each knockout's figures."""


@dataclass(frozen=True)
class Sweep:
    """Sums over all pairs (a, b), from one pass that never holds them all."""

    by_quotient: Float[np.ndarray, " element"]
    """For each g, the sum of the centred logits of the classes c with y c⁻¹ = g."""
    logit_gram: Float[np.ndarray, "c c"]
    hidden_gram: Float[np.ndarray, "g g"]
    """Of the MLP activations as functions of b for each a, plus those of a for each b."""
    marginals: Float[np.ndarray, "input element neuron"]
    """Each neuron's mean at each a, and at each b."""


@dataclass(eq=False)
class Survey:
    """One checkpoint of a group model."""

    subject: Subject
    data: Dataset
    group: Group
    irreps: list[Irrep]
    threshold: float
    seed: int

    @classmethod
    def of(cls, subject: Subject, threshold: float = KEY, seed: int = 0) -> Survey:
        data = subject.dataset
        assert data is not None
        group = subject.once(
            "group", lambda: Group(data.extras["table"].numpy(), data.facts["group"])
        )
        found = subject.once("irreps", lambda: irreps(group))
        new = cls(subject, data, group, found, threshold, seed)
        known: Survey = subject.measured.setdefault(("group", threshold, seed), new)
        return known

    @property
    def elements(self) -> slice:
        """The tokens, and the classes, that are group elements."""
        return slice(self.data.facts["offset"], self.data.facts["offset"] + self.group.order)

    def logits(
        self, batch: Batch, network: Network | None = None
    ) -> Iterator[tuple[Batch, Tensor]]:
        network = network or self.subject.network
        for chunk in batch.chunks(4096):
            yield chunk, network.predict(chunk.inputs, chunk.positions)[:, 0]

    def score(self, batch: Batch, network: Network | None = None) -> tuple[float, float]:
        """Loss and accuracy."""
        parts = [
            torch.stack([losses(logits, chunk.answers), correct(logits, chunk.answers)]).sum(1)
            for chunk, logits in self.logits(batch, network)
        ]
        loss, accuracy = (torch.stack(parts).sum(0) / len(batch)).tolist()
        return loss, accuracy

    @cached_property
    def held_out(self) -> tuple[float, float]:
        return self.score(self.data.splits[self.data.goal])

    @cached_property
    @torch.no_grad()
    def sweep(self) -> Sweep:
        n, answers = self.group.order, self.data.extras["answers"]
        by_answer, logit_gram, hidden_gram = torch.zeros(3, n, n, dtype=torch.float64)
        marginals: list[list[Tensor]] = [[], []]
        for fixed in torch.arange(n).split(max(1, 2048 // n)):
            held, free = torch.meshgrid(fixed, torch.arange(n), indexing="ij")
            for side, (a, b) in enumerate([(held, free), (free, held)]):
                logits, hidden = self._forward(a.flatten(), b.flatten())
                hidden = hidden.unflatten(0, a.shape)
                sheet = hidden.transpose(0, 1).flatten(1)
                hidden_gram += sheet @ sheet.T
                marginals[side].append(hidden.mean(1))
                if side == 0:
                    centred = logits - logits.mean(1, keepdim=True)
                    by_answer.index_add_(0, answers[a, b].flatten(), centred.double())
                    logit_gram += centred.T @ centred
        by_quotient = np.bincount(self.group.quotient.ravel(), by_answer.numpy().ravel(), n)
        means = torch.stack([torch.cat(side) for side in marginals]).double().numpy()
        return Sweep(by_quotient, logit_gram.numpy(), hidden_gram.numpy(), means)

    def _forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Float[Tensor, "pair neuron"]]:
        """The logits, and every layer's MLP activations at the read-out."""
        network, facts, hidden = self.subject.network, self.data.facts, [torch.zeros(len(a), 0)]

        def keep(name: str, activation: Tensor) -> Tensor:
            if name.endswith("mlp.hook_post"):
                hidden.append((activation[:, -1] if activation.ndim == 3 else activation).cpu())
            return activation

        inputs = tokens(a, b, self.group.order, facts["form"], facts["offset"]).to(network.device)
        logits = network(inputs, torch.full_like(inputs[:, :1], inputs.shape[1] - 1), keep)
        return logits[:, 0, self.elements].cpu(), torch.cat(hidden, dim=1)

    @cached_property
    def similarities(self) -> Float[np.ndarray, " irrep"]:
        """The cosine between the centred logits and χ(y c⁻¹), over all triples."""
        real = np.stack([irrep.character.real for irrep in self.irreps])
        norms = (
            self.group.order * np.linalg.norm(real, axis=1) * np.sqrt(self.sweep.logit_gram.trace())
        )
        with np.errstate(invalid="ignore"):
            return np.asarray(real @ self.sweep.by_quotient / norms)

    @property
    def keys(self) -> list[bool] | None:
        """Which irreps are key, at the last of the series' checkpoints that generalises."""

        def find() -> list[bool] | None:
            for step in reversed(self.subject.series.get("steps", [self.subject.step])):
                other = self.subject if step == self.subject.step else self.subject.at(step)
                survey = Survey.of(other, self.threshold, self.seed)
                if survey.held_out[1] >= GENERALISED:
                    return list((survey.similarities > self.threshold).tolist())
            return None

        keys = self.subject.once(("keys", self.threshold), find)
        if keys is None:
            self.subject.note(
                f"No checkpoint here reaches {GENERALISED:.0%} accuracy beyond its training pairs, "
                "so key irreps are undefined: a lookup table would pass on every irrep."
            )
        return keys

    def element_weights(self) -> dict[str, Float[Tensor, "element width"]]:
        weights, found = self.subject.network.weights, {}
        if "embed.W_E" in weights:
            found["embed"] = weights["embed.W_E"][self.elements]
        return found | {"unembed": weights["unembed.W_U"].T[self.elements]}


def shares_by_site(survey: Survey) -> list[Record]:
    rows = {site: w.cpu().double().numpy() for site, w in survey.element_weights().items()}
    grams = {site: matrix @ matrix.T for site, matrix in rows.items()}
    grams |= {"mlp": survey.sweep.hidden_gram} if survey.sweep.marginals.size else {}
    grams["logits"] = survey.sweep.logit_gram
    keys = survey.keys if survey.held_out[1] >= GENERALISED or survey.keys is None else None
    if keys and survey.subject.run:
        named = [str(irrep.name) for irrep, key in zip(survey.irreps, keys, strict=True) if key]
        survey.subject.note(
            f"Key irreps of {survey.subject.run.name}: {', '.join(named) or 'none'}."
        )
    return [
        {
            "site": site,
            "irrep": irrep.name,
            "dim": irrep.dim,
            "share": share,
            "chance": irrep.chance,
        }
        | {"similarity": survey.similarities[index], "key": keys and keys[index]}
        for site, gram in grams.items()
        for index, (irrep, share) in enumerate(
            zip(survey.irreps, shares(survey.group, survey.irreps, gram), strict=True)
        )
    ]


def progress(survey: Survey) -> list[Record]:
    """Restricted loss keeps only the key irreps' part of the logits; excluded loss removes it."""
    train, group = survey.data.splits.get("train"), survey.group
    row: Record = {"train_loss": survey.score(train)[0] if train else None}
    row |= dict(zip(("held_out_loss", "held_out_accuracy"), survey.held_out, strict=True))
    row |= {"restricted_loss": None, "excluded_loss": None}
    if not train:
        survey.subject.note(
            "The training split is unknown, so excluded loss is; give task.split=FILE."
        )
    if survey.keys is None:
        return [row]
    kept = np.zeros(group.order)
    for irrep in (irrep for irrep, key in zip(survey.irreps, survey.keys, strict=True) if key):
        for part in (irrep.character.real, irrep.character.imag)[: 1 + irrep.paired]:
            kept += part * (part @ survey.sweep.by_quotient) / (part @ part * group.order**2)
    # The kept part depends on y c⁻¹ alone, so every pair has the same restricted loss.
    row["restricted_loss"] = float(losses(torch.from_numpy(kept), torch.tensor(group.identity)))
    if train:
        by_answer, total = torch.from_numpy(kept[group.quotient]), 0.0
        for chunk, logits in survey.logits(train):
            answers = chunk.answers - survey.elements.start
            total += float(losses(logits[:, survey.elements] - by_answer[answers], answers).sum())
        row["excluded_loss"] = total / len(train)
    return [row]


def knockout(survey: Survey) -> list[Record]:
    """Project each irrep out of the embedding, or the unembedding, and score held-out pairs."""
    batch, network = survey.data.splits[survey.data.goal][:_SAMPLE], survey.subject.network
    baseline_loss, baseline = survey.score(batch)
    keys: Any = survey.keys or [None] * len(survey.irreps)
    rows = []
    for site, own in survey.element_weights().items():
        name = "embed.W_E" if site == "embed" else "unembed.W_U"
        for irrep, key in zip(survey.irreps, keys, strict=True):
            changed = network.weights[name].clone()
            projection = torch.from_numpy(irrep.kernel[survey.group.quotient]).to(own)
            (changed if site == "embed" else changed.T)[survey.elements] -= projection @ own
            loss, accuracy = survey.score(
                batch, Network(network.spec, network.weights | {name: changed})
            )
            rows.append(
                {"site": site, "irrep": irrep.name, "dim": irrep.dim, "key": key, "loss": loss}
                | {"baseline_loss": baseline_loss, "accuracy": accuracy}
                | {"accuracy_lost": baseline - accuracy}
            )
    return rows


class KeyPlanes(Probe):
    """For each key irrep, the elements' embeddings along its two strongest directions."""

    name = "key_planes"

    def measure(self, subject: Subject) -> list[Record]:
        survey = Survey.of(subject)
        whole, rows = survey.element_weights()["embed"].cpu().double().numpy(), []
        for irrep in itertools.compress(survey.irreps, survey.keys or ()):
            projected = irrep.kernel[survey.group.quotient] @ whole
            plane = whole @ np.linalg.svd(projected, full_matrices=False)[2][:2].T
            rows += [
                {"irrep": irrep.name, "element": g, "x": p[0], "y": p[-1]}
                for g, p in enumerate(plane)
            ]
        return rows
