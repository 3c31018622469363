"""Engines: each gives the loss and gradients of a batch, and nothing else."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from interp.errors import InterpWarning, UsageError
from interp.models.devices import choose_device
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.models.weights import flatten, views
from interp.tasks.data import Batch, Dataset
from interp.tasks.scoring import loss
from interp.training.compiler import NoKernel
from interp.training.cpu_engine import CpuEngine, why_unsupported
from interp.training.settings import Training


class Engine(Protocol):
    """Reads the flat `weights` that it was given, and writes `gradient`."""

    name: str
    weights: Tensor
    gradient: Tensor

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        """The mean loss of the `chosen` training examples, each times its `importance`."""

    def predict(self, batch: Batch) -> Tensor:
        """Logits as (example, scored, output), on the CPU."""


class TorchEngine:
    """Autograd through our own forward pass. It takes every model, on any device."""

    name = "torch"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch) -> None:
        self.spec, self.weights, self.gradient = spec, weights, torch.zeros_like(weights)
        self.train = replace(train, features={}).to(weights.device)

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        device = self.weights.device
        batch, importance = self.train[chosen.to(device)], importance[chosen].to(device)
        with torch.enable_grad():
            mean = (loss(self._forward(batch), batch) * importance).mean()
            self.gradient.copy_(self._gradient_of(mean))
        return mean.item()

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        size = ModelShape.of(self.spec).chunk(batch.length, batch.positions.shape[1])
        chunks = batch.to(self.weights.device).chunks(size)
        return torch.cat([self._forward(chunk).cpu() for chunk in chunks])

    def _forward(self, batch: Batch) -> Tensor:
        self._leaf = self.weights.detach().requires_grad_()
        return Network(self.spec, views(self.spec, self._leaf))(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor) -> Tensor:
        return torch.autograd.grad(loss, self._leaf)[0]


class LensEngine(TorchEngine):
    """Autograd through TransformerLens: slow, and the reference for the others."""

    name = "lens"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch) -> None:
        from interp.models.lens import Lens, to_lens

        super().__init__(spec, weights, train)
        self.network = Network(spec, views(spec, weights))
        self.lens = Lens(to_lens(self.network))
        self.lens.trainable()

    def _forward(self, batch: Batch) -> Tensor:
        self.lens.load(self.network)
        return self.lens.logits(batch.inputs, batch.positions)

    def _gradient_of(self, loss: Tensor) -> Tensor:
        return flatten(self.spec, self.lens.gradients(loss, self.spec))


def check_engine(train: Training, spec: ModelSpec, data: Dataset) -> None:
    """Refuse an engine that was asked for by name and can't train this."""
    device = choose_device(train.device)
    if train.engine == "lens" and spec.kind == "mlp":
        raise UsageError("TransformerLens has no plain MLP; use --engine auto.")
    if train.engine == "cpu" and train.device != "auto" and device.type != "cpu":
        raise UsageError(f"The cpu engine can't run on {device}; use --engine torch.")
    if train.engine == "cpu" and (reason := why_unsupported(spec, list(data.splits.values()))):
        raise UsageError(f"The cpu engine doesn't take {reason}; use --engine auto.")


def make_engine(train: Training, spec: ModelSpec, weights: Tensor, data: Dataset) -> Engine:
    """The engine asked for, or the fastest that applies, with its own copy of `weights`."""
    device = choose_device("cpu" if train.engine == "cpu" else train.device)
    arguments = (spec, weights.to(device, copy=True), data.splits["train"])
    applies = device.type == "cpu" and not why_unsupported(spec, list(data.splits.values()))
    if train.engine in ("auto", "cpu") and applies:
        try:
            return CpuEngine(*arguments)
        except NoKernel as error:
            if train.engine == "cpu":
                raise UsageError(f"{error} Use --engine torch.") from error
            message = f"{error} Training with the slower torch engine."
            warnings.warn(message, InterpWarning, stacklevel=2)
    return (LensEngine if train.engine == "lens" else TorchEngine)(*arguments)
