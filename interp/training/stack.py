"""Training several runs as one batched model, so that small models can fill a GPU.

Only the forward and backward pass is shared. Each run keeps its own data, batches, optimiser,
events, interventions and files, and leaves the stack when it ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.errors import is_out_of_memory
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import views
from interp.tasks.data import Batch
from interp.training.autograd_engines import TorchEngine, weighted_loss
from interp.training.coroutine import GradientRequest, Returned, TrainingCoroutine


def run_stacked(runs: Sequence[TrainingCoroutine[Returned]]) -> Generator[tuple[int, Returned]]:
    """Train all `runs` in lockstep, and yield each one's index and result as it ends."""
    losses: dict[int, float | None] = dict.fromkeys(range(len(runs)))
    scheduler = StackScheduler(len(runs))
    with ExitStack() as cleanup:
        for run in runs:
            cleanup.enter_context(closing(run))
        while losses:
            requests = {}
            for index, loss in losses.items():
                try:
                    requests[index] = runs[index].send(loss)
                except StopIteration as end:
                    yield index, end.value
            losses = dict.fromkeys(requests) | scheduler.serve(requests)


class StackScheduler:
    """Groups the gradient requests of compatible runs, and answers each group with one pass."""

    def __init__(self, height: int) -> None:
        self.height = height
        """The most runs in one pass. It is halved whenever memory runs out."""
        self._stacks: dict[tuple[TorchEngine, ...], EngineStack] = {}

    def serve(self, requests: dict[int, GradientRequest]) -> dict[int, float]:
        """Compute the gradients of the requests that can share a pass, and return their losses.

        A run that is missing from the result computes its own gradient.
        """
        losses: dict[int, float] = {}
        before = self._stacks
        self._stacks = {}
        for members in self._compatible_groups(requests):
            engines = tuple(members.values())
            indices = list(members)
            try:
                stack = before.get(engines)
                stack = self._stacks[engines] = (
                    stack if stack and stack.is_current else EngineStack(engines)
                )
                found = stack.differentiate([requests[index] for index in indices])
                losses.update(zip(indices, found, strict=True))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self.height = max(1, len(engines) // 2)
        return losses

    def _compatible_groups(
        self, requests: dict[int, GradientRequest]
    ) -> Iterator[dict[int, TorchEngine]]:
        """Yield groups of two to `height` runs whose models and batches have the same shapes."""
        kinds: dict[Hashable, list[tuple[int, TorchEngine]]] = defaultdict(list)
        for index, (engine, chosen, _) in requests.items():
            if type(engine) is TorchEngine and not engine.clamps:
                shapes = tuple(
                    (k, t.shape[1:], t.dtype) for k, t in _loss_tensors(engine.train).items()
                )
                kinds[engine.spec, engine.weights.device, len(chosen), shapes].append(
                    (index, engine)
                )
        for members in kinds.values():
            parts = (members[i : i + self.height] for i in range(0, len(members), self.height))
            yield from [dict(part) for part in parts if len(part) > 1]


class EngineStack:
    """Computes the gradients of several engines of one shape with a single `vmap` pass.

    Their training examples are concatenated.
    """

    def __init__(self, engines: Sequence[TorchEngine]) -> None:
        self.engines = engines
        self.device = engines[0].weights.device
        self._examples = [engine.train for engine in engines]
        splits = list(map(_loss_tensors, self._examples))
        self.data = {name: torch.cat([split[name] for split in splits]) for name in splits[0]}
        self.starts = torch.tensor([0, *(len(engine.train) for engine in engines[:-1])]).cumsum(0)
        self.of_each = torch.vmap(torch.func.grad_and_value(partial(_loss, engines[0].spec)))

    @property
    def is_current(self) -> bool:
        """Whether the engines still hold the same examples. Fresh data changes at every step."""
        return [engine.train for engine in self.engines] == self._examples

    def differentiate(self, requests: Sequence[GradientRequest]) -> list[float]:
        """Write each engine's gradient for its request, and return the losses."""
        rows = (torch.stack([r.chosen for r in requests]) + self.starts[:, None]).to(self.device)
        importance = torch.stack([r.importance[r.chosen] for r in requests]).to(self.device)
        weights = torch.stack([engine.weights for engine in self.engines])
        batches = {name: tensor[rows] for name, tensor in self.data.items()}
        gradients, losses = self.of_each(weights, batches, importance)
        for engine, gradient in zip(self.engines, gradients, strict=True):
            engine.gradient.copy_(gradient)
        return list(losses.tolist())


def _loss_tensors(batch: Batch) -> dict[str, Tensor]:
    """Return the tensors that a batch's loss depends on."""
    names = ("inputs", "targets", "positions", "mask", "distribution")
    tensors = {name: vars(batch)[name] for name in names}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _loss(spec: ModelSpec, weights: Tensor, tensors: dict[str, Any], importance: Tensor) -> Tensor:
    batch = Batch(**tensors)
    logits = Network(spec, views(spec, weights))(batch.inputs, batch.positions)
    return weighted_loss(logits, batch, importance)
