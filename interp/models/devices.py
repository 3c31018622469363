"""Choosing a device: CUDA when present, otherwise the CPU, and Apple's MPS only on request."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from interp.errors import UsageError
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import initial_weights


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """Leave the caller's `torch.inference_mode`, in which gradients can't be turned on.

    Whether gradients are enabled stays as it was.
    """
    had_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(had_gradients):
        yield


def choose_device(name: str = "auto") -> torch.device:
    """Return the device called `name`, or raise `UsageError` if it can't be used here.

    For `auto`, the environment variable INTERP_DEVICE decides if it is set.
    """
    if name == "auto":
        name = os.environ.get("INTERP_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    kind = name.partition(":")[0]
    present = {"cpu": lambda: True, "cuda": torch.cuda.is_available, "mps": torch.mps.is_available}
    if kind not in present or not present[kind]():
        raise UsageError(f"This machine has no device {name!r}; use cpu.")
    if kind == "mps" and not agrees_with_cpu(torch.device(name)):
        raise UsageError("MPS gives different logits from the CPU on this machine; use cpu.")
    return torch.device(name)


@cache
def agrees_with_cpu(device: torch.device) -> bool:
    """Return whether a small random transformer gives the same logits on `device` as on the CPU."""
    spec = ModelSpec(vocabulary=9, context=7, outputs=5, init_scale=0.3)
    rng = np.random.default_rng(0)
    network = Network(spec, initial_weights(spec, rng))
    inputs = torch.from_numpy(rng.integers(9, size=(64, 7)))
    positions = torch.full((64, 1), 6)
    there = network.to(device)(inputs.to(device), positions.to(device))
    return torch.allclose(there.cpu(), network(inputs, positions), atol=1e-3)
