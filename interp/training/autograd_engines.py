"""The gradient engines that use PyTorch's autograd for the backward pass."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from interp.models.forward.editor import ClampLike, Editor
from interp.models.forward.unedited import unedited_logits
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import flatten, views
from interp.tasks.data import Batch
from interp.tasks.scoring import loss

ENGINE_VERSION = 3
"""Counts the changes to the engines' rounding. A run keeps the version that it began with.

From version 2, the torch engine takes its steps through `unedited_logits` where it can. From
version 3, the cpu engine uses `kernel/few_tokens.h`.
"""
_ACTIVATIONS_PER_TILE = 2**20
"""The fewest activations in a tile of a batch. With fewer, Python's overhead would dominate."""


def weighted_loss(logits: Tensor, batch: Batch, importance: Tensor) -> Tensor:
    """Return the mean over the batch of each example's loss times its `importance`."""
    return (loss(logits, batch) * importance).mean()


def activations_per_example(spec: ModelSpec) -> int:
    """Estimate how many activations one example stores for the backward pass."""
    if spec.kind == "mlp":
        return spec.layers * spec.d_mlp
    width = spec.d_model + spec.d_mlp * (1 + spec.gated) + spec.heads * spec.context
    return spec.context * spec.layers * width


class TorchEngine:
    """An `Engine` that runs autograd through our own forward pass, for any model and device.

    On a CPU, a large batch is split into tiles, which up to `threads` threads share. The tiles
    don't depend on the number of threads, and their gradients are summed in order. So the result is
    the same to the bit on any number of threads.
    """

    name = "torch"

    def __init__(
        self,
        spec: ModelSpec,
        weights: Tensor,
        train: Batch,
        threads: int = 1,
        version: int = ENGINE_VERSION,
    ) -> None:
        self.version = version
        self.spec = spec
        self.weights = weights
        self.gradient = torch.zeros_like(weights)
        self.threads = threads
        self.clamps: tuple[ClampLike, ...] = ()
        self.set_examples(train)
        _keep_freed_memory()

    def set_examples(self, train: Batch) -> None:
        self.train = replace(train, features={}).to(self.weights.device)

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        tiles = chosen.tensor_split(self.tiles(len(chosen)))
        mean = 0.0
        self.gradient.zero_()
        with ThreadPoolExecutor(self.threads, initializer=_set_up_thread) as pool:
            each = pool.map if min(self.threads, len(tiles)) > 1 else map
            share_of = partial(self._share_of, importance=importance, whole=len(chosen))
            for share, gradient in each(share_of, tiles):
                mean += share
                self.gradient += gradient
        return mean

    def tiles(self, examples: int) -> int:
        """Return the number of tiles into which a batch of this many examples is split."""
        return tile_count(self.spec, examples) if self.weights.is_cpu else 1

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        size = ModelShape.of(self.spec).chunk(batch.length, batch.positions.shape[1])
        chunks = batch.to(self.weights.device).chunks(size)
        return torch.cat([self._forward(self.weights, chunk).cpu() for chunk in chunks])

    @torch.enable_grad()
    def _share_of(self, tile: Tensor, importance: Tensor, whole: int) -> tuple[float, Tensor]:
        """Return one tile's share of the loss and gradient of a batch of `whole` examples."""
        leaf = self.weights.detach().requires_grad_()
        batch = self.train[tile.to(leaf.device)]
        importance = importance[tile].to(leaf.device)
        share = weighted_loss(self._forward(leaf, batch), batch, importance) * (len(tile) / whole)
        return share.item(), self._gradient_of(share, leaf)

    def _forward(self, weights: Tensor, batch: Batch) -> Tensor:
        network = Network(self.spec, views(self.spec, weights), self.clamps)
        # Without gradients, `Network` has faster forms of its own.
        is_step = weights.requires_grad and self.version > 1
        if is_step and self.spec.kind == "transformer" and not self.clamps:
            scored = Editor(network.shape, batch.inputs, batch.positions).scored
            return unedited_logits(network, batch.inputs, scored)
        return network(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor, weights: Tensor) -> Tensor:
        return torch.autograd.grad(loss, weights)[0]


def tile_count(spec: ModelSpec, examples: int) -> int:
    """Return how many tiles to split a batch into on a CPU, which is a power of two.

    Each tile has its own gradient, so it must be large enough that its pass costs more than that.
    """
    least = max(_ACTIVATIONS_PER_TILE, spec.parameters)
    wanted = min(examples, examples * activations_per_example(spec) / least)
    return int(2 ** math.floor(math.log2(max(wanted, 1))))


def bytes_per_thread(spec: ModelSpec) -> int:
    """Estimate a thread's peak memory: the activations of the largest tile, and two gradients."""
    tile = max(2 * _ACTIVATIONS_PER_TILE, 2 * spec.parameters, activations_per_example(spec))
    return 20 * tile + 8 * spec.parameters


def _keep_freed_memory() -> None:
    """Have the C library keep the memory that a step frees, for the next step to use.

    glibc returns large blocks to the system, and a step then takes a page fault for every 4 kB of
    its activations. But it raises its threshold for "large" to the size of any such block that is
    freed, up to 32 MB (see mallopt(3)). This block is never written, so it costs nothing.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def _set_up_thread() -> None:
    """Give a pool thread the settings of `one_fast_thread`.

    Both settings are per thread, and both affect rounding.
    """
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


class LensEngine(TorchEngine):
    """An `Engine` that runs autograd through TransformerLens.

    It is slow, and serves as the reference for the others.
    """

    name = "lens"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch) -> None:
        from interp.models.lens import LensAdapter, to_lens

        super().__init__(spec, weights, train)
        self.network = Network(spec, views(spec, weights))
        self.lens = LensAdapter(to_lens(self.network))
        self.lens.trainable()

    def tiles(self, examples: int) -> int:
        return 1

    def _forward(self, weights: Tensor, batch: Batch) -> Tensor:
        self.lens.load(self.network)
        return self.lens.logits(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor, weights: Tensor) -> Tensor:
        return flatten(self.spec, self.lens.gradients(loss, self.spec))
