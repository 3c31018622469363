"""Decomposes a group model's weights, activations and logits by irreducible representation (irrep).

The method is that of Chughtai et al., arXiv:2302.03025.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.subject import Subject
from interp.models.network import Network
from interp.models.sites import SCORED, Site
from interp.runs.series import Series
from interp.tasks.data import Batch, Dataset
from interp.tasks.groups.group import Group
from interp.tasks.groups.irreps import Irrep, irreps
from interp.tasks.groups.task import tokens
from interp.tasks.scoring import correct, losses

KEY = 0.005
"""The default similarity above which an irrep is key."""
GENERALISED = 0.9
"""The held-out accuracy that a checkpoint needs for its key irreps to be defined."""


@dataclass(frozen=True)
class PairSums:
    """Sums over all input pairs (a, b), accumulated in chunks so that memory stays bounded."""

    by_quotient: Float[np.ndarray, " element"]
    """For each element g, the sum of the centred logits of the classes c with y c⁻¹ = g, where y is
    the right answer."""
    logit_gram: Float[np.ndarray, "c c"]
    """The Gram matrix of the centred logits, between classes."""
    hidden_gram: Float[np.ndarray, "g g"]
    """The Gram matrix of the MLP activations between values of b, plus that between values of a."""
    marginals: Float[np.ndarray, "input element neuron"]
    """Each neuron's mean activation at each value of a, and at each value of b."""


@dataclass(eq=False)
class Decomposition:
    """One checkpoint of a group model, with what the spectrum's views compute from it."""

    subject: Subject
    data: Dataset
    group: Group
    irreps: list[Irrep]
    threshold: float
    seed: int

    @classmethod
    def of(cls, subject: Subject, threshold: float = KEY, seed: int = 0) -> Decomposition:
        """Return the subject's decomposition, which all probes of that checkpoint share."""
        data = subject.dataset
        assert data is not None
        group = subject.once(
            "group", lambda: Group(data.extras["table"].numpy(), data.facts["group"])
        )
        new = cls(
            subject, data, group, subject.once("irreps", lambda: irreps(group)), threshold, seed
        )
        return subject.checkpoint_memo.get((cls, threshold, seed), lambda: new)

    @property
    def elements(self) -> slice:
        """The range of tokens, and of classes, that stand for group elements."""
        return slice(self.data.facts["offset"], self.data.facts["offset"] + self.group.order)

    def logits(
        self, batch: Batch, network: Network | None = None
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Yield each chunk with its logits, from `network` or else the subject's own."""
        network = network or self.subject.network
        for chunk in in_chunks(batch, network.shape):
            yield chunk, network.predict(chunk.inputs, chunk.positions)[:, 0]

    def score(self, batch: Batch, network: Network | None = None) -> tuple[float, float]:
        """Return the mean loss and the accuracy on a batch."""
        totals = torch.zeros(2, dtype=torch.float64)
        for chunk, logits in self.logits(batch, network):
            totals += torch.stack(
                [score(logits, chunk.answers) for score in (losses, correct)]
            ).sum(1)
        loss, accuracy = (totals / len(batch)).tolist()
        return loss, accuracy

    @cached_property
    def held_out(self) -> tuple[float, float]:
        """The loss and the accuracy on the held-out split."""
        return self.score(self.data.splits[self.data.goal])

    @cached_property
    @torch.no_grad()
    def pair_sums(self) -> PairSums:
        n = self.group.order
        answers = self.data.extras["answers"]
        by_answer, logit_gram, hidden_gram = torch.zeros(3, n, n, dtype=torch.float64)
        # These are filled in place, since keeping a small tensor from each chunk fragments memory.
        shape = self.subject.shape
        marginals = torch.zeros(2, n, shape.layers * shape.d_mlp)
        for fixed in torch.arange(n).split(max(1, shape.chunk(self.data.context) // n)):
            held, free = torch.meshgrid(fixed, torch.arange(n), indexing="ij")
            for side, (a, b) in enumerate([(held, free), (free, held)]):
                logits, hidden = self._forward(a.flatten(), b.flatten())
                hidden = hidden.unflatten(0, a.shape)
                sheet = hidden.transpose(0, 1).flatten(1)
                hidden_gram += sheet @ sheet.T
                marginals[side, fixed] = hidden.mean(1)
                if side == 0:
                    centred = logits - logits.mean(1, keepdim=True)
                    by_answer.index_add_(0, answers[a, b].flatten(), centred.double())
                    logit_gram += centred.T @ centred
        by_quotient = np.bincount(self.group.quotient.ravel(), by_answer.numpy().ravel(), n)
        means = marginals.double().numpy()
        return PairSums(by_quotient, logit_gram.numpy(), hidden_gram.numpy(), means)

    def _forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Float[Tensor, "pair neuron"]]:
        """Return the logits for the pairs (a, b), and every layer's MLP activations at the
        read-out.
        """
        network = self.subject.network
        facts = self.data.facts
        inputs = tokens(a, b, self.group.order, facts["form"], facts["offset"]).to(network.device)
        layers = range(network.spec.layers if network.spec.d_mlp else 0)
        sites = [Site("neurons", layer, positions=SCORED) for layer in layers]
        last = torch.full_like(inputs[:, :1], inputs.shape[1] - 1)
        trace = network.trace(inputs, last, keep=sites)
        hidden = [torch.zeros(len(a), 0), *(trace[site][:, 0].cpu() for site in sites)]
        return trace.logits[:, 0, self.elements].cpu(), torch.cat(hidden, dim=1)

    @cached_property
    def similarities(self) -> Float[np.ndarray, " irrep"]:
        """For each irrep, the cosine between the centred logits and its character χ(y c⁻¹)."""
        real = np.stack([irrep.character.real for irrep in self.irreps])
        norms = (
            self.group.order
            * np.linalg.norm(real, axis=1)
            * np.sqrt(self.pair_sums.logit_gram.trace())
        )
        with np.errstate(invalid="ignore"):
            return np.asarray(real @ self.pair_sums.by_quotient / norms)

    @property
    def own_keys(self) -> list[bool] | None:
        """Whether each irrep is key at this checkpoint, or None if the checkpoint doesn't
        generalise.
        """
        if self.held_out[1] < GENERALISED:
            return None
        return list((self.similarities > self.threshold).tolist())

    @property
    def keys(self) -> list[bool] | None:
        """Whether each irrep is key at the series' last checkpoint that generalises, if there is
        one.

        The answer does not depend on which steps were asked for.
        """
        keys = self.subject.once(("keys", self.threshold), self._last_keys)
        if keys is None:
            self.subject.note(
                f"No checkpoint here reaches {GENERALISED:.0%} accuracy on held-out pairs, so "
                "key irreps are undefined. A model that only memorises would seem to use them all."
            )
        return keys

    def _last_keys(self) -> list[bool] | None:
        for step in reversed(steps_that_may_generalise(self.subject.series)):
            if keys := self.of(self.subject.at(step), self.threshold, self.seed).own_keys:
                return keys
        return None

    def element_weights(self) -> dict[str, Float[Tensor, "element width"]]:
        """Return the group elements' vectors in the embedding (`embed`) and the unembedding
        (`unembed`).
        """
        weights = self.subject.network.weights
        tables = {}
        if "embed.W_E" in weights:
            tables["embed"] = weights["embed.W_E"][self.elements]
        return tables | {"unembed": weights["unembed.W_U"].T[self.elements]}


def steps_that_may_generalise(series: Series) -> list[Any]:
    """Leave out the checkpoints whose logged accuracy is far too low, so that none is loaded."""
    logged = {row["step"]: row.get(f"{series.goal}_accuracy", 1) for row in series.history}
    return [step for step in series.steps if logged.get(step, 1) > GENERALISED / 2]
