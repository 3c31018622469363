"""Copying and composition, from the weights (Elhage et al., A Mathematical Framework for
Transformer Circuits, 2021).
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from interp.models.folding import folded
from interp.models.network import Network
from interp.probes.selection import Head


class HeadMaps:
    """The heads' matrices, folded and centred, so that equal functions give equal scores."""

    def __init__(self, network: Network) -> None:
        self._network, self.spec = folded(replace(network, clamps=())), network.spec
        self._centres = network.shape.centres
        self._matrices: dict[tuple[str, int], Tensor] = {}

    @property
    def classes_are_tokens(self) -> bool:
        """A read-out token needs no class."""
        return self.spec.input == "tokens" and 0 <= self.spec.vocabulary - self.spec.outputs <= 1

    @property
    def copying_rank(self) -> int:
        """How many eigenvalues `copying` sums. Centring takes one from the classes."""
        spec = self.spec
        return min(spec.head_width, spec.outputs - 1, spec.d_model - self._centres)

    @property
    def no_copying(self) -> str | None:
        """Why `copying` has no meaning, if it has none."""
        if not self.classes_are_tokens:
            return "this model's classes are not its tokens"
        if self.copying_rank < 2:
            return "a head's circuit has one eigenvalue here, and any weights would score 1 or -1"
        return None

    @property
    def chance(self) -> float:
        """The root mean square of the composition of random matrices, whatever their rank."""
        return 1 / math.sqrt(self.spec.d_model - self._centres)

    def copying(self, layer: int, head: int) -> float:
        """Σλ / Σ|λ| over the eigenvalues of W_E W_V W_O W_U, which are those of a small matrix."""
        if self.no_copying:
            return math.nan
        reads, writes = (self._matrix(part, layer)[head] for part in "VO")
        values = torch.linalg.eigvals(writes.T @ self._unembed_then_embed @ reads)
        return float(values.sum().real / values.abs().sum())

    def composition(self, part: str, layer: int, head: int) -> dict[Head, float]:
        """‖AB‖ / (‖A‖ ‖B‖), where A is an earlier head's OV circuit, and B reads it as `part`."""
        near, far = {"q": ("Q", "K"), "k": ("K", "Q"), "v": ("V", "O")}[part]
        reads = self._reduced(near, far, layer)[head]
        scores: dict[Head, float] = {}
        for earlier in range(layer):
            writes = self._reduced("O", "V", earlier)
            ratios = (writes.mT @ reads).norm(dim=(1, 2)) / (writes.norm(dim=(1, 2)) * reads.norm())
            scores |= {(earlier, sender): ratio for sender, ratio in enumerate(ratios.tolist())}
        return scores

    @cached_property
    def _unembed_then_embed(self) -> Float[Tensor, "d_model d_model"]:
        embed, unembed = (self._network.weights[name] for name in ("embed.W_E", "unembed.W_U"))
        centred = unembed - unembed.mean(1, keepdim=True)
        return (centred @ embed[: self.spec.outputs]).cpu().double()

    def _matrix(self, part: str, layer: int) -> Float[Tensor, "head d_model d_head"]:
        """W_O is transposed to match the others."""
        matrix = self._network.of_each_head(layer, f"W_{part}").cpu().double()
        matrix = matrix.mT if part == "O" else matrix
        return matrix - matrix.mean(1, keepdim=True) if self._centres else matrix

    def _reduced(self, near: str, far: str, layer: int) -> Float[Tensor, "head d_model rank"]:
        """near @ farᵀ, less a rotation of its far side, which changes no norm."""
        if (key := (near + far, layer)) not in self._matrices:
            triangle = torch.linalg.qr(self._matrix(far, layer), mode="r").R
            self._matrices[key] = self._matrix(near, layer) @ triangle.mT
        return self._matrices[key]
