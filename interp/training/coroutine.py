"""Training as a generator that pauses for each gradient, so that several runs can share a pass."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from interp.models.devices import outside_inference_mode
from interp.training.engines import Engine

Outcome = TypeVar("Outcome")


class GradientRequest(NamedTuple):
    """The arguments of an `engine.differentiate` that is about to be called."""

    engine: Engine
    chosen: Tensor
    importance: Tensor


TrainingCoroutine = Generator[GradientRequest, float | None, Outcome]
"""Whoever drives it may fill in `engine.gradient` and send the loss, or else just let it go on."""


def differentiated(request: GradientRequest) -> TrainingCoroutine[float]:
    loss = yield request
    if loss is None:
        loss = request.engine.differentiate(request.chosen, request.importance)
    return loss


def run_to_end(steps: TrainingCoroutine[Outcome]) -> Outcome:
    """Take one run to its end."""
    with closing(steps), outside_inference_mode(), one_fast_thread():
        while True:
            try:
                next(steps)
            except StopIteration as end:
                outcome: Outcome = end.value
                return outcome
            except RuntimeError as error:
                # Python turns the StopIteration of a caller's `watch` into this.
                if isinstance(error.__cause__, StopIteration):
                    raise error.__cause__ from None
                raise


@contextmanager
def one_fast_thread() -> Iterator[None]:
    """PyTorch's own threads would change the last bits. Denormals would slow late training."""
    threads = torch.get_num_threads()
    # PyTorch has no way to ask, but the flag applies to Python's own arithmetic too.
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads)
