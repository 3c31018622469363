"""Engines: each gives the loss and gradients of a batch, and nothing else."""

from __future__ import annotations

import warnings
from typing import Protocol

import torch
from torch import Tensor

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.executors import cores
from interp.kernel.compiler import NoKernel
from interp.models.devices import choose_device
from interp.models.spec import ModelSpec
from interp.tasks.data import Batch, Dataset
from interp.training.autograd_engines import LensEngine, TorchEngine, bytes_per_thread
from interp.training.cpu_engine import CpuEngine, misfit, why_unsupported
from interp.training.settings import Training

_SLOWER = "Training with the slower torch engine."


class Engine(Protocol):
    """Reads the flat `weights` that it was given, and writes `gradient`."""

    name: str
    weights: Tensor
    gradient: Tensor

    def take(self, train: Batch) -> None:
        """Train on these examples from now on."""

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        """The mean loss of the `chosen` training examples, each times its `importance`."""

    def predict(self, batch: Batch) -> Tensor:
        """Logits as (example, scored, output), on the CPU. Under a mask they mean nothing."""


def check_engine(train: Training, spec: ModelSpec, data: Dataset) -> None:
    """Refuse data that no engine takes, and an engine that was named and can't train this."""
    for name, batch in data.splits.items():
        if wrong := misfit(spec, batch):
            raise UsageError(f"The task's split {name!r} has {wrong}.")
    device = choose_device(train.device)
    if train.engine == "lens" and spec.kind == "mlp":
        raise UsageError("TransformerLens has no plain MLP; use --engine auto.")
    if train.engine == "cpu" and train.device != "auto" and device.type != "cpu":
        raise UsageError(f"The cpu engine can't run on {device}; use --engine torch.")
    if train.engine == "cpu" and (reason := why_unsupported(spec, list(data.splits.values()))):
        raise UsageError(f"The cpu engine doesn't take {reason}; use --engine auto.")


def device_for(train: Training) -> torch.device:
    return choose_device("cpu" if train.engine == "cpu" else train.device)


def engine_for(train: Training, spec: ModelSpec, batches: list[Batch]) -> str:
    """The name of the engine asked for, or of the fastest that applies."""
    if train.engine != "auto":
        return train.engine
    return (
        "cpu" if device_for(train).type == "cpu" and not why_unsupported(spec, batches) else "torch"
    )


def why_slower(train: Training, spec: ModelSpec, data: Dataset) -> str | None:
    """A sentence, if a setting keeps `auto` on a CPU from the fastest engine."""
    if train.engine != "auto" or device_for(train).type != "cpu":
        return None
    reason = why_unsupported(spec, list(data.splits.values()))
    return reason and f"The cpu engine doesn't take {reason}. {_SLOWER}"


def lone_threads() -> int:
    """For a run that has the machine: as many as PyTorch may use, which users can limit."""
    return min(torch.get_num_threads(), cores())


def make_engine(
    train: Training, spec: ModelSpec, weights: Tensor, data: Dataset, threads: int = 1
) -> Engine:
    """With its own copy of `weights`. It takes fewer `threads` if they would need much memory."""
    name = engine_for(train, spec, list(data.splits.values()))
    arguments = (spec, weights.to(device_for(train), copy=True), data.splits["train"])
    if threads > 1:
        threads = min(threads, 1 + int(limits.usable_memory() / 4 / bytes_per_thread(spec)))
    if notice := why_slower(train, spec, data):
        warnings.warn(notice, InterpWarning, stacklevel=2)
    if name == "cpu":
        try:
            return CpuEngine(*arguments, threads)
        except NoKernel as error:
            if train.engine == "cpu":
                raise UsageError(f"{error} Use --engine torch.") from error
            warnings.warn(f"{error} {_SLOWER}", InterpWarning, stacklevel=2)
    return LensEngine(*arguments) if name == "lens" else TorchEngine(*arguments, threads)
