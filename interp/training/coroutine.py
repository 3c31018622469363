"""Training as a generator that pauses before each gradient, so that runs can share a pass."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from interp.models.devices import outside_inference_mode
from interp.training.engines import Engine

Returned = TypeVar("Returned")


class GradientRequest(NamedTuple):
    """What a training coroutine yields: the engine and arguments of its next `differentiate`."""

    engine: Engine
    chosen: Tensor
    importance: Tensor


TrainingCoroutine = Generator[GradientRequest, float | None, Returned]
"""A generator that trains a run, and yields a request whenever it needs a gradient.

Its driver may fill in `engine.gradient` and send back the loss. If the driver sends None, the
coroutine computes the gradient itself.
"""


def request_gradient(request: GradientRequest) -> TrainingCoroutine[float]:
    """Yield `request` and return the loss, computing the gradient here if the driver didn't."""
    loss = yield request
    if loss is None:
        loss = request.engine.differentiate(request.chosen, request.importance)
    return loss


def run_to_end(steps: TrainingCoroutine[Returned]) -> Returned:
    """Drive one training coroutine to its end, and return its result."""
    with closing(steps), outside_inference_mode(), one_fast_thread():
        while True:
            try:
                next(steps)
            except StopIteration as end:
                outcome: Returned = end.value
                return outcome
            except RuntimeError as error:
                # Python turns a StopIteration from the caller's `watch` into a RuntimeError.
                if isinstance(error.__cause__, StopIteration):
                    raise error.__cause__ from None
                raise


@contextmanager
def one_fast_thread() -> Iterator[None]:
    """Limit PyTorch to one thread, and flush denormal numbers to zero, for the duration.

    More threads would change the rounding, and denormals would slow the late part of training.
    """
    threads = torch.get_num_threads()
    # PyTorch can't report this flag, but it applies to Python's own arithmetic too.
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads)
