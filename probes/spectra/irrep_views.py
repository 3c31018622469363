"""The views of `interp spectrum` that describe a group model as a whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch

from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.probes import definitions
from interp.probes.spectra.irreps import Decomposition
from interp.tasks.groups.irreps import shares
from interp.tasks.scoring import losses
from interp.text.column import Column

_SAMPLE = 4096
"""The most held-out examples on which a knockout is scored."""


@dataclass(frozen=True)
class IrrepShare:
    """With the view `irreps`, a row says how much of one matrix or activation lies in one
    irreducible representation (irrep) of the group."""

    site: str
    """What is decomposed over the group's irreps: the embedding, the unembedding, the MLP's neurons
    or the logits."""
    irrep: Annotated[int | str, Column(definitions.IRREP)]
    dim: int
    """The dimension of the irreducible representation."""
    share: Annotated[float, Column(main=True)]
    """The share of the squared norm of this matrix or activation that lies in this irrep."""
    chance: float
    """The `share` that a random matrix would have in this irrep."""
    similarity: float
    """The cosine between the model's logits and the logits that this irrep's character alone would
    give."""
    key: Annotated[bool | None, Column(definitions.KEY_IRREP, claim=True, kept_if_blank=True)]


@dataclass(frozen=True)
class ProgressMeasures:
    """With the view `progress`, a row gives one checkpoint's losses with and without the irreps
    that the trained model uses."""

    train_loss: float | None
    """The loss on the pairs of group elements that the model is trained on."""
    held_out_loss: float
    """The loss on the pairs of group elements that are held out from training."""
    held_out_accuracy: float
    """The accuracy on the pairs of group elements that are held out from training."""
    restricted_loss: Annotated[float | None, Column(main=True)] = None
    """The loss when the logits keep only the irreps that the trained model ends up using. It falls
    as the generalising circuit forms."""
    excluded_loss: float | None = None
    """The training loss when the irreps that the trained model ends up using are removed from the
    logits. It rises as the model stops memorising."""


@dataclass(frozen=True)
class Knockout:
    """With the view `knockout`, a row gives the cost of projecting one irrep out of one matrix."""

    site: str
    """The matrix that the irrep is projected out of: the embedding or the unembedding."""
    irrep: Annotated[int | str, Column(definitions.IRREP)]
    dim: int
    """The dimension of the irreducible representation."""
    key: Annotated[bool | None, Column(definitions.KEY_IRREP, claim=True, kept_if_blank=True)]
    loss: float
    """The held-out loss after the irrep is projected out."""
    baseline_loss: float
    """The held-out loss of the unchanged model."""
    accuracy: float
    """The held-out accuracy after the irrep is projected out."""
    accuracy_lost: Annotated[float, Column(main=True)]
    """The held-out accuracy that is lost when the irrep is projected out."""


@dataclass(frozen=True)
class KeyShare:
    """How much of a model's embedding or unembedding lies in its donor's key irreps."""

    site: str
    """The matrix that is decomposed: the embedding or the unembedding."""
    key_share: float
    """The share of the matrix's squared norm that lies in the donor's key irreps."""
    chance: float
    """The share that a random matrix would have in those irreps."""


def shares_by_site(model: Decomposition) -> list[IrrepShare]:
    """Measure each irrep's share of the embedding, the unembedding, the neurons and the logits."""
    tables = {site: w.cpu().double().numpy() for site, w in model.element_weights().items()}
    grams = {site: table @ table.T for site, table in tables.items()}
    grams |= {"mlp": model.pair_sums.hidden_gram} if model.pair_sums.marginals.size else {}
    grams["logits"] = model.pair_sums.logit_gram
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
    """Measure the restricted and the excluded loss, if the run has key irreps."""
    train = model.data.splits.get("train")
    group = model.group
    row = ProgressMeasures(model.score(train)[0] if train else None, *model.held_out)
    if not train:
        model.subject.note(
            "`excluded_loss` needs the training split. Give it with task.split=FILE."
        )
    if model.keys is None:
        return [row]
    kept = np.zeros(group.order)
    for irrep in itertools.compress(model.irreps, model.keys):
        for part in (irrep.character.real, irrep.character.imag)[: 1 + irrep.paired]:
            kept += part * (part @ model.pair_sums.by_quotient) / (part @ part * group.order**2)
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
    """Measure a model's shares in its donor's key irreps, if the donor learned the same group."""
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
    """One group element's embedding, projected onto the main plane of one irrep."""

    irrep: int | str
    element: int
    x: float
    y: float


class KeyPlanes(Probe):
    """Project the elements' embeddings onto the two strongest directions of each key irrep."""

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
