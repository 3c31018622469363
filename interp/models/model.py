"""The interface through which probes run a model, with edits and with activations kept."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.models.edits import Edit
from interp.models.forward.editor import ClampLike, Editor
from interp.models.forward.loop import Trace
from interp.models.forward.partial_pass import ActivationCache
from interp.models.forward.tensors import check_logits_finite
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights, initial_weights
from interp.text.tokenizer import Tokenizer


class Inputs(Protocol):
    """The part of a `Batch` that a model reads."""

    @property
    def inputs(self) -> Tensor: ...

    @property
    def positions(self) -> Tensor: ...

    @property
    def mask(self) -> Tensor | None: ...


class DirectPath(NamedTuple):
    """The linear maps from a layer's heads straight to the logits."""

    writes: Float[Tensor, "head d_head d_model"]
    """W_O, with the centring and the gains of the norms after it folded in."""
    unembedding: Float[Tensor, "d_model output"]


class Model(ABC):
    """A model with fixed weights, which can be run with edited activations.

    A pass is differentiable in its edits, and not in the weights.
    """

    name: str
    """The backend that runs the model: "fast" for our own pass, or "lens" for TransformerLens."""
    shape: ModelShape
    device: torch.device
    spec: ModelSpec | None = None
    """The architecture, if the model is ours or was built from one of ours."""
    tokenizer: Tokenizer | None = None
    clamps: tuple[ClampLike, ...] = ()

    def __repr__(self) -> str:
        return f"<Model of {self.shape.layers} layers, on the {self.name} backend>"

    @property
    @abstractmethod
    def weights(self) -> Weights:
        """The weights, under their `HookedTransformer` names."""

    @abstractmethod
    def network(self, length: int = 0, data: Iterable[Inputs] = ()) -> Network:
        """Return the model as a `Network`, which uses our own forward pass.

        Someone else's model is converted, and verified on `data` and on inputs of up to `length`
        tokens. If that fails, `NotApplicable` is raised.
        """

    @abstractmethod
    def _pass(self, editor: Editor) -> Trace:
        """Run one forward pass of the editor's inputs, which are on the model's device."""

    def direct_path(self, layer: int) -> DirectPath:
        """Return the linear maps from a layer's heads straight to the logits.

        Raise `NotApplicable` if the model has no such path.
        """
        network = self.network()
        writes = network.weights[f"blocks.{layer}.attn.W_O"]
        if network.shape.centres:
            writes = writes - writes.mean(-1, keepdim=True)
        gain = network.weights.get("ln_final.w", 1)
        return DirectPath(writes * gain, network.weights["unembed.W_U"])

    def untrained(self, rng: np.random.Generator, **settings: Any) -> FastModel:
        """Return a model of the same architecture, with newly initialised weights.

        `settings` override fields of its spec. `NotApplicable` is raised if our forward pass
        doesn't support the architecture.
        """
        spec = (self.spec or self.network().spec).model_copy(update=settings)
        return FastModel(Network(spec, initial_weights(spec, rng)).to(self.device))

    def run(
        self, batch: Inputs, edits: Iterable[Edit] = (), keep: Iterable[Site | str] = ()
    ) -> Trace:
        """Run `batch` with `edits`, and return its logits and the activations at `keep`.

        The logits are on the CPU, and the activations on the model's device.
        """
        sites = [Site.parse(site) if isinstance(site, str) else site for site in keep]
        return self._run(batch, [edits], sites)

    def run_each(
        self, batch: Inputs, variants: Iterable[Iterable[Edit]]
    ) -> Iterator[Float[Tensor, "example scored output"]]:
        """Yield the logits of `batch` under each list of edits in `variants`.

        If the batch is small, consecutive variants whose edits begin in the same layer are stacked
        into one pass.
        """
        (examples, length) = batch.inputs.shape[:2]
        scored = batch.positions.shape[1]
        copies = self.shape.copies(examples, length, scored)
        for _, alike in itertools.groupby(map(list, variants), _first_layer):
            while group := list(itertools.islice(alike, copies)):
                yield from self._run(batch, group, ()).logits.chunk(len(group))

    def _run(
        self, batch: Inputs, variants: Sequence[Iterable[Edit]], keep: Iterable[Site]
    ) -> Trace:
        inputs = batch.inputs.to(self.device)
        positions = batch.positions.to(self.device)
        mask = None if batch.mask is None else batch.mask.to(self.device, torch.bool)
        trace = self._pass(Editor(self.shape, inputs, positions, variants, keep, mask))
        check_logits_finite(trace.logits)
        return replace(trace, logits=trace.logits.float().cpu())


def _first_layer(edits: Iterable[Edit]) -> int | None:
    return min((edit.site.layer for edit in edits), default=None)


class FastModel(Model):
    """A model run by our own forward pass.

    It caches its last few unedited passes, so that a pass with edits can start partway through.
    """

    name = "fast"
    _REMEMBERED = 8

    def __init__(self, network: Network) -> None:
        weights = {name: tensor.detach() for name, tensor in network.weights.items()}
        self._network = replace(network, weights=weights)
        self.clamps = network.clamps
        self.spec = network.spec
        self.shape = network.shape
        self.device = network.device
        self._recent: dict[tuple[Any, ...], tuple[Trace, list[int]]] = {}

    @property
    def weights(self) -> Weights:
        return self._network.weights

    def network(self, length: int = 0, data: Iterable[Inputs] = ()) -> Network:
        return self._network

    def _pass(self, editor: Editor) -> Trace:
        given = (editor.inputs, editor.scored)
        key = (editor.inputs.shape, *(t.detach().cpu().numpy().tobytes() for t in given))
        unedited, versions = self._recent.pop(key, (None, None))
        # The caller was given the cached tensors themselves, and may have changed one in place.
        if unedited and (versions != self._versions(unedited) or editor.inputs.requires_grad):
            unedited = None
        trace = self._network.forward(editor, unedited)
        is_reusable = not (torch.is_inference_mode_enabled() or trace.logits.requires_grad)
        if is_reusable and not editor.edited and editor.copies == 1:
            unedited = replace(trace, kept={})
        if unedited is not None:
            latest = (key, (unedited, self._versions(unedited)))
            self._recent = dict([*self._recent.items(), latest][-self._REMEMBERED :])
        return trace

    def _versions(self, trace: Trace) -> list[int]:
        """Return PyTorch's count of in-place changes for each cached tensor and each weight."""
        marks = trace.activation_cache or ActivationCache()
        tensors = (trace.logits, *marks.streams, *marks.z, *self.weights.values())
        return [tensor._version for tensor in tensors if not tensor.is_inference()]
