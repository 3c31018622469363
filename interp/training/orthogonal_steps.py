"""Muon's orthogonalisation of a model's hidden matrices, with all of one shape in a single batch.

`torch.optim.Muon` does the same one matrix at a time. For small matrices, nearly all of its time
goes into calling the products, and not into computing them.

PyTorch always uses bfloat16. On a CPU without that type we use float32, which is 20 times as fast
there, and rounds differently.
"""

from __future__ import annotations

import torch
from torch import Tensor

from interp.kernel.compiler import processor
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import is_matrix, views

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
"""The coefficients of each Newton-Schulz iteration, from Keller Jordan's description of Muon."""
_ITERATIONS = 5
_SMALLEST_NORM = 1e-7


def hidden_matrices(spec: ModelSpec, flat: Tensor) -> list[Tensor]:
    """Return a view into `flat` of each matrix of the blocks, transposed if it is tall.

    A layer's heads together are one matrix. No two-dimensional view can lay them side by side, so
    each view has four axes: two that together count the rows, and two that count the columns.
    """
    matrices = []
    for name, weight in views(spec, flat).items():
        if not (name.startswith("blocks.") and is_matrix(name)):
            continue
        if weight.ndim == 3 and not name.endswith("W_O"):
            matrix = weight.transpose(0, 1)[None]
        else:
            matrix = weight.flatten(0, -2)[None, :, None]
        rows, columns = _size(matrix)
        matrices.append(matrix.permute(2, 3, 0, 1) if rows > columns else matrix)
    return matrices


def precision_on(device: torch.device) -> torch.dtype:
    """Return bfloat16, as PyTorch's Muon uses, or float32 on a CPU that would only emulate it."""
    is_emulated = device.type == "cpu" and not any("bf16" in line for line in processor())
    return torch.float32 if is_emulated else torch.bfloat16


class Orthogonaliser:
    """Orthogonalises the hidden matrices in the flat buffer `source`, each time that it is called.

    Attributes:
        results: A tensor for each of `hidden_matrices`, which every call overwrites.
        scales: For each result, the factor that gives its entries the size of AdamW's steps.
    """

    def __init__(self, spec: ModelSpec, source: Tensor) -> None:
        self._sources = hidden_matrices(spec, source)
        sizes = [_size(matrix) for matrix in self._sources]
        self._batches = {
            size: source.new_empty((sizes.count(size), *size), dtype=precision_on(source.device))
            for size in sizes
        }
        unused = {size: iter(batch) for size, batch in self._batches.items()}
        self.results = [next(unused[_size(one)]).view(one.shape) for one in self._sources]
        self.scales = [0.2 * max(size) ** 0.5 for size in sizes]

    def __call__(self) -> None:
        for result, source in zip(self.results, self._sources, strict=True):
            result.copy_(source)
        for batch in self._batches.values():
            batch.copy_(_newton_schulz(batch))


def _newton_schulz(batch: Tensor) -> Tensor:
    """Bring each matrix's singular values close to 1, and keep its singular vectors."""
    linear, cubic, quintic = _POLYNOMIAL
    batch = batch / batch.norm(dim=(1, 2), keepdim=True).clamp_(min=_SMALLEST_NORM)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(batch, batch.mT)
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        batch = torch.baddbmm(batch, factor, batch, beta=linear)
    return batch


def _size(matrix: Tensor) -> tuple[int, int]:
    return matrix.shape[0] * matrix.shape[1], matrix.shape[2] * matrix.shape[3]
