"""Choosing and creating an engine, which computes the loss and gradients of a batch."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.kernel.compiler import NoKernel
from interp.models.devices import choose_device
from interp.models.forward.editor import ClampLike
from interp.models.spec import ModelSpec
from interp.parallel import cores
from interp.tasks.data import Batch, Dataset
from interp.training.autograd_engines import (
    ENGINE_VERSION,
    LensEngine,
    TorchEngine,
    bytes_per_thread,
)
from interp.training.cpu_engine import CpuEngine, shape_mismatch, why_unsupported
from interp.training.settings import Training

_SLOWER = "Training with the slower torch engine."


class Engine(Protocol):
    """Computes the loss and gradient of a batch at the current weights.

    `weights` and `gradient` are flat buffers. The optimiser updates `weights` in place, and
    `differentiate` overwrites `gradient`.
    """

    name: str
    weights: Tensor
    gradient: Tensor
    clamps: tuple[ClampLike, ...]
    """The clamps that every pass applies from now on. The lens engine takes none."""

    def set_examples(self, train: Batch) -> None:
        """Set the training examples, into which `differentiate` indexes from now on."""

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        """Return the loss of the `chosen` examples, and write its gradient to `gradient`.

        The loss is the mean of each example's loss times its entry in `importance`.
        """

    def predict(self, batch: Batch) -> Tensor:
        """Return the logits as (example, scored, output), on the CPU.

        Those of masked answers are arbitrary.
        """


def check_engine(train: Training, spec: ModelSpec, data: Dataset) -> None:
    """Raise `UsageError` if the data doesn't fit the model, or the named engine can't train it."""
    for name, batch in data.splits.items():
        if wrong := shape_mismatch(spec, batch):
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
    """Return the name of the engine that was asked for, or for `auto` the fastest that applies."""
    if train.engine != "auto":
        return train.engine
    return (
        "cpu" if device_for(train).type == "cpu" and not why_unsupported(spec, batches) else "torch"
    )


def why_slower(train: Training, spec: ModelSpec, data: Dataset) -> str | None:
    """Return a notice if `auto` on a CPU has to fall back to the torch engine, otherwise None."""
    if train.engine != "auto" or device_for(train).type != "cpu":
        return None
    reason = why_unsupported(spec, list(data.splits.values()))
    return reason and f"The cpu engine doesn't take {reason}. {_SLOWER}"


def stored_engine_version(record: Mapping[str, Any]) -> int:
    """Return the `ENGINE_VERSION` with which to go on from the run that has this record."""
    return int(record.get("engine_version", 1 if record.get("engine") == "torch" else 2))


def threads_for_one_run() -> int:
    """Return the threads for a run that has the machine to itself.

    That is as many as PyTorch may use, which users can limit with OMP_NUM_THREADS.
    """
    return min(torch.get_num_threads(), cores())


def make_engine(
    train: Training,
    spec: ModelSpec,
    weights: Tensor,
    data: Dataset,
    threads: int = 1,
    version: int = ENGINE_VERSION,
) -> Engine:
    """Create the engine for a run, with its own copy of the flat `weights`.

    It uses fewer than `threads` threads if they would need too much memory.
    """
    name = engine_for(train, spec, list(data.splits.values()))
    arguments = (spec, weights.to(device_for(train), copy=True), data.splits["train"])
    if threads > 1:
        threads = min(threads, 1 + int(limits.usable_memory() / 4 / bytes_per_thread(spec)))
    if notice := why_slower(train, spec, data):
        warnings.warn(notice, InterpWarning, stacklevel=2)
    if name == "cpu":
        try:
            return CpuEngine(*arguments, threads, version)
        except NoKernel as error:
            if train.engine == "cpu":
                raise UsageError(f"{error} Use --engine torch.") from error
            warnings.warn(f"{error} {_SLOWER}", InterpWarning, stacklevel=2)
    return LensEngine(*arguments) if name == "lens" else TorchEngine(*arguments, threads, version)
