"""Copying and composition scores, from the weights.

Both are defined in Elhage et al., A Mathematical Framework for Transformer Circuits, 2021.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.selection import Head
from interp.models.network import Network
from interp.models.weights.folding import folded

_DRAWS = {8: 399, 32: 99, math.inf: 19}
"""How many random rotations make a null, by the largest rank of circuit that they serve. A circuit
of higher rank has a narrower null, and each of its draws costs more."""


class ScoreWithNull(NamedTuple):
    """A score, and the value that it must exceed to be more than chance."""

    value: float
    null: float
    """The 95th percentile of the score under random rotations of the circuit."""


class HeadMatrices:
    """The heads' weight matrices, folded and centred so that equal functions get equal scores."""

    def __init__(self, network: Network, seed: int = 0) -> None:
        self._seed = seed
        self._network = folded(replace(network, clamps=()))
        self.spec = network.spec
        self._centres = network.shape.centres
        self._matrices: dict[tuple[str, int], Tensor] = {}

    @property
    def classes_are_tokens(self) -> bool:
        """Whether the output classes are the input tokens, apart perhaps from a read-out token."""
        return self.spec.input == "tokens" and 0 <= self.spec.vocabulary - self.spec.outputs <= 1

    @property
    def copying_rank(self) -> int:
        """The number of eigenvalues that `copying` sums. Centring the classes removes one."""
        spec = self.spec
        return min(spec.head_width, spec.outputs - 1, spec.d_model - self._centres)

    @property
    def no_copying(self) -> str | None:
        """The reason why `copying` is undefined for this model, or None if it is defined."""
        if not self.classes_are_tokens:
            return "this model's classes are not its tokens"
        if self.copying_rank < 2:
            return "a head's circuit has one eigenvalue here, and any weights would score 1 or -1"
        return None

    @property
    def chance(self) -> float:
        """The root mean square of the composition score of random matrices, whatever their rank."""
        return 1 / math.sqrt(self.spec.d_model - self._centres)

    def copying(self, layer: int, head: int) -> ScoreWithNull:
        """Return the copying score, Σλ / Σ|λ| over the eigenvalues of W_E W_V W_O W_U.

        For the null, the circuit's output is rotated at random. That keeps its singular values, and
        breaks any link between the token that is read and the class that is written.
        """
        if self.no_copying:
            return ScoreWithNull(math.nan, math.nan)
        circuit = self._copying_circuit(layer, head)
        if not circuit.isfinite().all():
            return ScoreWithNull(math.nan, math.nan)
        rotations = _rotations(len(circuit), len(circuit), self._seed)
        scores = _copying_scores(torch.cat([circuit[None], rotations @ circuit]))
        return ScoreWithNull(float(scores[0]), float(_percentile_95(scores[1:])))

    def differentiable_copying(self, layer: int, head: int) -> Float[Tensor, ""]:
        """Return the copying score without its null, as a tensor with a gradient in the weights."""
        return _copying_scores(self._copying_circuit(layer, head)[None])[0]

    def _copying_circuit(self, layer: int, head: int) -> Float[Tensor, "rank rank"]:
        """Return the smallest square matrix that has the eigenvalues of W_E W_V W_O W_U."""
        reads, writes = (self._matrix(part, layer)[head] for part in "VO")
        if self.copying_rank == self.spec.head_width:
            return writes.T @ self._unembed_then_embed @ reads
        if self.copying_rank == self.spec.outputs - 1:
            embed, unembed = (one.double() for one in self._embed_and_unembed)
            return _without_mean(embed @ reads @ writes.T @ unembed)
        in_the_stream = reads @ writes.T @ self._unembed_then_embed
        return _without_mean(in_the_stream) if self._centres else in_the_stream

    def composition(self, part: str, layer: int, head: int) -> dict[Head, ScoreWithNull]:
        """Score how much a head's `part` (q, k or v) reads from each earlier head.

        The score is ‖AB‖ / (‖A‖ ‖B‖), where A is the earlier head's OV circuit and B is the circuit
        that reads it. For the null, the residual stream is rotated at random between the two.
        """
        near, far = {"q": ("Q", "K"), "k": ("K", "Q"), "v": ("V", "O")}[part]
        reads = self._reduced(near, far, layer)[head]
        read_shares = self._shares(near, far, layer)[head]
        width = self.spec.d_model - self._centres
        cosines = _rotations(width, len(read_shares), self._seed)[:, : len(read_shares)]
        reached = cosines.square() @ read_shares
        scores: dict[Head, ScoreWithNull] = {}
        for earlier in range(layer):
            writes = self._reduced("O", "V", earlier)
            ratios = (writes.mT @ reads).norm(dim=(1, 2)) / (writes.norm(dim=(1, 2)) * reads.norm())
            nulls = _percentile_95((reached @ self._shares("O", "V", earlier).T).sqrt())
            for sender, both in enumerate(zip(ratios.tolist(), nulls.tolist(), strict=True)):
                scores[earlier, sender] = ScoreWithNull(*both)
        return scores

    def _shares(self, near: str, far: str, layer: int) -> Float[Tensor, "head rank"]:
        """Return the share of each head's W_near W_farᵀ in each singular direction, by squared
        norm.
        """
        if (key := (f"shares of {near}{far}", layer)) not in self._matrices:
            values = torch.linalg.svdvals(self._reduced(near, far, layer).nan_to_num())
            squares = values[:, : self.spec.d_model - self._centres].square()
            self._matrices[key] = squares / squares.sum(1, keepdim=True)
        return self._matrices[key]

    @property
    def _embed_and_unembed(self) -> tuple[Tensor, Tensor]:
        """The embedding of the tokens that are classes, and the unembedding centred over the
        classes.
        """
        embed, unembed = (self._network.weights[name] for name in ("embed.W_E", "unembed.W_U"))
        return embed[: self.spec.outputs].cpu(), (unembed - unembed.mean(1, keepdim=True)).cpu()

    @cached_property
    def _unembed_then_embed(self) -> Float[Tensor, "d_model d_model"]:
        embed, unembed = self._embed_and_unembed
        return (unembed @ embed).double()

    def _matrix(self, part: str, layer: int) -> Float[Tensor, "head d_model d_head"]:
        """Return W_Q, W_K, W_V or W_O of a layer's heads. W_O is transposed to match the others."""
        matrix = self._network.of_each_head(layer, f"W_{part}").cpu().double()
        matrix = matrix.mT if part == "O" else matrix
        return matrix - matrix.mean(1, keepdim=True) if self._centres else matrix

    def _reduced(self, near: str, far: str, layer: int) -> Float[Tensor, "head d_model rank"]:
        """Return W_near W_farᵀ up to a rotation of its far side, which makes it narrow.

        `near` names the matrix that faces the other head. The rotation changes no norm.
        """
        if (key := (near + far, layer)) not in self._matrices:
            triangle = torch.linalg.qr(self._matrix(far, layer), mode="r").R
            self._matrices[key] = self._matrix(near, layer) @ triangle.mT
        return self._matrices[key]


def _copying_scores(circuits: Float[Tensor, "circuit rank rank"]) -> Float[Tensor, " circuit"]:
    values = torch.linalg.eigvals(circuits)
    return torch.div(values.sum(1).real, values.abs().sum(1))


@lru_cache(maxsize=4)
def _rotations(size: int, columns: int, seed: int) -> Float[Tensor, "draw size column"]:
    """Draw uniformly random orthogonal matrices, and return their first `columns`."""
    draws = next(count for most, count in _DRAWS.items() if columns <= most)
    normal = np.random.default_rng([seed, size, columns]).normal(size=(draws, size, columns))
    orthogonal, triangle = torch.linalg.qr(torch.from_numpy(normal))
    return orthogonal * triangle.diagonal(dim1=1, dim2=2).sign()[:, None]


def _percentile_95(draws: Float[Tensor, "draw ..."]) -> Tensor:
    """Return the value that one more draw would exceed with a probability of exactly 5%."""
    return draws.sort(0).values[-((len(draws) + 1) // 20)]


def _without_mean(matrix: Float[Tensor, "size size"]) -> Float[Tensor, "rank rank"]:
    """Restrict a matrix to the vectors that sum to zero, in an orthonormal basis of those."""
    centring = torch.eye(len(matrix), dtype=matrix.dtype) - 1 / len(matrix)
    basis = torch.linalg.qr(centring[:, :-1]).Q
    return basis.T @ matrix @ basis
