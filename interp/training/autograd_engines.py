"""The engines that leave the backward pass to PyTorch."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from interp.models.forward.editor import ClampLike
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import flatten, views
from interp.tasks.data import Batch
from interp.tasks.scoring import loss

_ACTIVATIONS_PER_TILE = 2**20
"""With fewer, the time would go to Python and not to arithmetic."""


def weighted_loss(logits: Tensor, batch: Batch, importance: Tensor) -> Tensor:
    return (loss(logits, batch) * importance).mean()


def activations_each(spec: ModelSpec) -> int:
    """About how many numbers one example leaves for the backward pass."""
    if spec.kind == "mlp":
        return spec.layers * spec.d_mlp
    width = spec.d_model + spec.d_mlp * (1 + spec.gated) + spec.heads * spec.context
    return spec.context * spec.layers * width


class TorchEngine:
    """Autograd through our own forward pass. It takes every model, on any device.

    On a CPU, up to `threads` share a large batch. Its tiles don't depend on their number, and are
    summed in order, so neither do the bits.
    """

    name = "torch"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch, threads: int = 1) -> None:
        self.spec, self.weights, self.gradient = spec, weights, torch.zeros_like(weights)
        self.threads = threads
        self.clamps: tuple[ClampLike, ...] = ()
        self.take(train)

    def take(self, train: Batch) -> None:
        self.train = replace(train, features={}).to(self.weights.device)

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        tiles = chosen.tensor_split(self.tiles(len(chosen)))
        mean = 0.0
        self.gradient.zero_()
        with ThreadPoolExecutor(self.threads, initializer=_like_a_training_thread) as pool:
            each = pool.map if min(self.threads, len(tiles)) > 1 else map
            share_of = partial(self._share_of, importance=importance, whole=len(chosen))
            for share, gradient in each(share_of, tiles):
                mean += share
                self.gradient += gradient
        return mean

    def tiles(self, examples: int) -> int:
        return tile_count(self.spec, examples) if self.weights.is_cpu else 1

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        size = ModelShape.of(self.spec).chunk(batch.length, batch.positions.shape[1])
        chunks = batch.to(self.weights.device).chunks(size)
        return torch.cat([self._forward(self.weights, chunk).cpu() for chunk in chunks])

    @torch.enable_grad()
    def _share_of(self, tile: Tensor, importance: Tensor, whole: int) -> tuple[float, Tensor]:
        """A tile's part of the loss of the `whole` batch, and of its gradient."""
        leaf = self.weights.detach().requires_grad_()
        batch, importance = self.train[tile.to(leaf.device)], importance[tile].to(leaf.device)
        share = weighted_loss(self._forward(leaf, batch), batch, importance) * (len(tile) / whole)
        return share.item(), self._gradient_of(share, leaf)

    def _forward(self, weights: Tensor, batch: Batch) -> Tensor:
        network = Network(self.spec, views(self.spec, weights), self.clamps)
        return network(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor, weights: Tensor) -> Tensor:
        return torch.autograd.grad(loss, weights)[0]


def tile_count(spec: ModelSpec, examples: int) -> int:
    """A power of two. Each tile has a gradient of its own, which must cost less than its pass."""
    least = max(_ACTIVATIONS_PER_TILE, spec.parameters)
    wanted = min(examples, examples * activations_each(spec) / least)
    return int(2 ** math.floor(math.log2(max(wanted, 1))))


def bytes_per_thread(spec: ModelSpec) -> int:
    """At most about this much: the activations of the largest tile, and two gradients."""
    tile = max(2 * _ACTIVATIONS_PER_TILE, 2 * spec.parameters, activations_each(spec))
    return 20 * tile + 8 * spec.parameters


def _like_a_training_thread() -> None:
    """Both settings belong to a thread, and both change the last bits."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


class LensEngine(TorchEngine):
    """Autograd through TransformerLens: slow, and the reference for the others."""

    name = "lens"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch) -> None:
        from interp.models.lens import Lens, to_lens

        super().__init__(spec, weights, train)
        self.network = Network(spec, views(spec, weights))
        self.lens = Lens(to_lens(self.network))
        self.lens.trainable()

    def tiles(self, examples: int) -> int:
        return 1

    def _forward(self, weights: Tensor, batch: Batch) -> Tensor:
        self.lens.load(self.network)
        return self.lens.logits(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor, weights: Tensor) -> Tensor:
        return flatten(self.spec, self.lens.gradients(loss, self.spec))
