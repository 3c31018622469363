"""`subject.backend`: a model under TransformerLens' hook names, with one answer an example."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.models.edits import Edit
from interp.models.lens import Lens
from interp.models.model import Model
from interp.models.network import Network
from interp.models.sites import Site
from interp.models.weights.state_dict import Weights
from interp.tasks.data import Batch


@dataclass(frozen=True, eq=False)
class HookTrace:
    inputs: Tensor
    positions: Int[Tensor, " example"]
    logits: Float[Tensor, "example output"]
    cache: dict[str, Tensor]


class HookBackend:
    """A hook that is no `Site` is served by the TransformerLens model itself."""

    def __init__(self, model: Model, as_lens: Callable[[], Any]) -> None:
        self._model, self._as_lens = model, as_lens
        self.name, self.outline = model.name, model.shape

    @property
    def weights(self) -> Weights:
        return self._model.weights

    @property
    def network(self) -> Network:
        return self._model.network()

    @torch.no_grad()
    def run(self, inputs: Tensor, positions: Tensor, cache: Collection[str] = ()) -> HookTrace:
        """The logits at each example's position, and the activations at the hooks in `cache`."""
        sites = {name: site for name in cache if (site := Site.of_hook(name))}
        trace = self._model.run(_batch(inputs, positions), keep=sites.values())
        # An MLP's activations have no axis of positions here.
        kept = {n: trace[s] if self.outline.heads else trace[s][:, 0] for n, s in sites.items()}
        if others := {n: partial(kept.__setitem__, n) for n in cache if n not in sites}:
            Lens(self._as_lens()).logits(inputs, positions[:, None], others)
        return HookTrace(inputs, positions, trace.logits[:, 0], kept)

    @torch.no_grad()
    def rerun(
        self, trace: HookTrace, site: str, variants: Iterable[Tensor]
    ) -> Iterator[Float[Tensor, "example output"]]:
        """The logits with each of `variants` in place of the activation at the hook `site`."""
        batch = _batch(trace.inputs, trace.positions)
        if place := Site.of_hook(site):
            values = (value if self.outline.heads else value[:, None] for value in variants)
            runs = self._model.run_each(batch, ([Edit(place, value)] for value in values))
        else:
            lens = Lens(self._as_lens())
            hooks = ({site: partial(_instead, value)} for value in variants)
            runs = (lens.logits(batch.inputs, batch.positions, hook) for hook in hooks)
        return (logits[:, 0].float().cpu() for logits in runs)


def _instead(value: Tensor, activation: Tensor) -> Tensor:
    return value.to(activation)


def _batch(inputs: Tensor, positions: Tensor) -> Batch:
    scored = positions[:, None]
    return Batch(inputs, torch.zeros_like(scored), scored)
