"""What `interp spectrum` shows of a group model as a whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.probes.spectra.irreps import Decomposition
from interp.tasks.groups.irreps import shares
from interp.tasks.scoring import losses

_SAMPLE = 4096
"""Examples behind each knockout's figures."""


@dataclass(frozen=True)
class IrrepShare:
    site: str
    irrep: int | str
    dim: int
    share: float
    """Of the site's squared norm."""
    chance: float
    similarity: float
    """The cosine between the logits and the irrep's character."""
    key: bool | None


@dataclass(frozen=True)
class ProgressMeasures:
    train_loss: float | None
    held_out_loss: float
    held_out_accuracy: float
    restricted_loss: float | None = None
    """With only the key irreps' part of the logits."""
    excluded_loss: float | None = None
    """Without that part, on the training pairs."""


@dataclass(frozen=True)
class Knockout:
    site: str
    irrep: int | str
    dim: int
    key: bool | None
    loss: float
    baseline_loss: float
    accuracy: float
    accuracy_lost: float


@dataclass(frozen=True)
class KeyShare:
    site: str
    key_share: float
    """The share of its squared norm that lies in the donor's key irreps."""
    chance: float


def shares_by_site(model: Decomposition) -> list[IrrepShare]:
    tables = {site: w.cpu().double().numpy() for site, w in model.element_weights().items()}
    grams = {site: table @ table.T for site, table in tables.items()}
    grams |= {"mlp": model.sweep.hidden_gram} if model.sweep.marginals.size else {}
    grams["logits"] = model.sweep.logit_gram
    keys = model.keys if model.own_keys or model.keys is None else None
    if keys:
        named = ", ".join(str(irrep.name) for irrep in itertools.compress(model.irreps, keys))
        model.subject.note(f"Key irreps of {model.subject.series.title}: {named or 'none'}.")
    about = list(
        zip(model.irreps, model.similarities, keys or itertools.repeat(None), strict=False)
    )
    return [
        IrrepShare(site, irrep.name, irrep.dim, share, irrep.chance, similarity, key)
        for site, gram in grams.items()
        for (irrep, similarity, key), share in zip(
            about, shares(model.group, model.irreps, gram), strict=True
        )
    ]


def progress(model: Decomposition) -> list[ProgressMeasures]:
    train = model.data.splits.get("train")
    group = model.group
    row = ProgressMeasures(model.score(train)[0] if train else None, *model.held_out)
    if not train:
        model.subject.note(
            "The training split is unknown, so excluded loss is; give task.split=FILE."
        )
    if model.keys is None:
        return [row]
    kept = np.zeros(group.order)
    for irrep in itertools.compress(model.irreps, model.keys):
        for part in (irrep.character.real, irrep.character.imag)[: 1 + irrep.paired]:
            kept += part * (part @ model.sweep.by_quotient) / (part @ part * group.order**2)
    # The kept part depends on y c⁻¹ alone, so every pair has the same restricted loss.
    restricted = float(losses(torch.from_numpy(kept), torch.tensor(group.identity)))
    if not train:
        return [replace(row, restricted_loss=restricted)]
    by_answer = torch.from_numpy(kept[group.quotient])
    total = 0.0
    for chunk, logits in model.logits(train):
        answers = chunk.answers - model.elements.start
        total += float(losses(logits[:, model.elements] - by_answer[answers], answers).sum())
    return [replace(row, restricted_loss=restricted, excluded_loss=total / len(train))]


def knockout(model: Decomposition) -> list[Knockout]:
    """Project each irrep out of the embedding, or the unembedding, and score held-out pairs."""
    batch = model.data.splits[model.data.goal][:_SAMPLE]
    network = model.subject.network
    (baseline_loss, baseline) = model.score(batch)
    rows = []
    for site, table in model.element_weights().items():
        name = "embed.W_E" if site == "embed" else "unembed.W_U"
        for irrep, key in zip(model.irreps, model.keys or itertools.repeat(None), strict=False):
            changed = network.weights[name].clone()
            projection = torch.from_numpy(irrep.kernel[model.group.quotient]).to(table)
            (changed if site == "embed" else changed.T)[model.elements] -= projection @ table
            without = replace(network, weights=network.weights | {name: changed})
            loss, accuracy = model.score(batch, without)
            figures = (loss, baseline_loss, accuracy, baseline - accuracy)
            rows.append(Knockout(site, irrep.name, irrep.dim, key, *figures))
    return rows


def key_shares(subject: Subject, donor: Subject) -> Iterator[KeyShare]:
    """How much of a model lies in the key irreps of a donor, if that learned the same group."""
    model = Decomposition.of(subject)
    theirs = Decomposition.of(donor)
    if not model.data.extras["table"].equal(theirs.data.extras["table"]):
        return
    if not (keys := theirs.own_keys):
        return
    chance = sum(irrep.chance for irrep in itertools.compress(model.irreps, keys))
    for site, table in model.element_weights().items():
        gram = (table @ table.T).cpu().double().numpy()
        yield KeyShare(site, shares(model.group, model.irreps, gram)[keys].sum(), chance)


@dataclass(frozen=True)
class ElementPoint:
    irrep: int | str
    element: int
    x: float
    y: float


class KeyPlanes(Probe):
    """For each key irrep, the elements' embeddings along its two strongest directions."""

    name = "key_planes"

    def measure(self, subject: Subject) -> list[ElementPoint]:
        model = Decomposition.of(subject)
        whole = model.element_weights()["embed"].cpu().double().numpy()
        rows = []
        for irrep in itertools.compress(model.irreps, model.keys or ()):
            projected = irrep.kernel[model.group.quotient] @ whole
            plane = whole @ np.linalg.svd(projected, full_matrices=False)[2][:2].T
            rows += [
                ElementPoint(irrep.name, g, point[0], point[-1]) for g, point in enumerate(plane)
            ]
        return rows
