"""What probes ask of a model: run these inputs, cache these sites, and run again with one changed.

Sites have TransformerLens' hook names. `LensBackend` is the reference; `FastBackend` equals it.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import one_of
from interp.models.lens import Lens
from interp.models.network import Network, Tap, pick
from interp.models.weights import Weights

HEAD_SITES = ("z", "q", "k", "v")
STREAM_SITES = ("resid_pre", "resid_post", "attn_out", "mlp_out")
"""These two kinds can be edited. The rest are for reading."""
_READ_ONLY = {"attn_scores": "attn.hook_attn_scores", "pattern": "attn.hook_pattern"}
_READ_ONLY["mlp_post"] = "mlp.hook_post"


def hook_name(site: str, layer: int) -> str:
    one_of("site", site, [*HEAD_SITES, *STREAM_SITES, *_READ_ONLY])
    within = f"attn.hook_{site}" if site in HEAD_SITES else f"hook_{site}"
    return f"blocks.{layer}.{_READ_ONLY.get(site, within)}"


@dataclass(frozen=True)
class Outline:
    """What probes need to know of an architecture. An MLP has no heads."""

    layers: int
    heads: int
    d_model: int
    d_mlp: int
    context: int
    vocabulary: int
    outputs: int
    causal: bool
    centres: bool
    """Whether its norms subtract the mean."""
    pad_token: int | None = None

    def chunk(self, length: int) -> int:
        """How many examples of this length go through at once, so that memory stays bounded."""
        per_token = (
            self.outputs + self.layers * (4 * self.d_model + self.heads * length) + self.d_mlp
        )
        return max(1, min(4096, 2**24 // per_token) // length)


@dataclass(frozen=True, eq=False)
class Trace:
    inputs: Tensor
    positions: Int[Tensor, " batch"]
    logits: Float[Tensor, "batch output"]
    """At each example's read-out position, on the CPU."""
    cache: dict[str, Tensor]


class Backend(Protocol):
    name: str
    outline: Outline

    @property
    def weights(self) -> Weights: ...

    @property
    def network(self) -> Network:
        """The model as our own forward pass, for probes that need more than hooks."""

    def run(self, inputs: Tensor, positions: Tensor, cache: Collection[str] = ()) -> Trace:
        """The last layer's `z` holds only at the read-out, unless more of that layer is cached."""

    def rerun(self, trace: Trace, site: str, variants: Iterable[Tensor]) -> Iterator[Tensor]:
        """The logits with each of `variants` in place of the activation at `site`."""


class LensBackend:
    name = "lens"

    def __init__(self, model: Any) -> None:
        self.lens = lens = Lens(model)
        c = model.cfg
        d_mlp = 0 if getattr(c, "attn_only", False) else c.d_mlp or 4 * c.d_model
        sizes = (c.n_layers, c.n_heads, c.d_model, d_mlp, c.n_ctx, c.d_vocab, lens.outputs)
        centres = str(c.normalization_type).startswith("LN")
        pad_token = lens.own_spec.pad_token if lens.own_spec else None
        self.outline = Outline(*sizes, lens.causal, centres, pad_token)

    @cached_property
    def weights(self) -> Weights:
        return self.lens.tensors()

    @cached_property
    def network(self) -> Network:
        return self.lens.unpack()

    @torch.no_grad()
    def run(self, inputs: Tensor, positions: Tensor, cache: Collection[str] = ()) -> Trace:
        logits, seen = self.lens.recorded(inputs, positions[:, None], cache)
        return Trace(inputs, positions, logits[:, 0].float().cpu(), seen)

    @torch.no_grad()
    def rerun(self, trace: Trace, site: str, variants: Iterable[Tensor]) -> Iterator[Tensor]:
        for count, values, inputs, positions in _stacks(self.outline, trace, variants):
            logits = self.lens.logits(
                inputs, positions, {site: partial(_replacing(site, values), site)}
            )
            yield from logits[:, 0].float().cpu().chunk(count)


class FastBackend:
    """Restarts from the edited layer, and in the last layer works on the read-out position only."""

    name = "fast"
    _REMEMBERED = 8

    def __init__(self, network: Network) -> None:
        self.network, self.weights, spec = network, network.weights, network.spec
        heads = spec.heads if spec.kind == "transformer" else 0
        sizes = (spec.layers, heads, spec.d_model, spec.d_mlp, spec.context, spec.vocabulary)
        causal, centres = spec.attention == "causal", spec.norm in ("LN", "LNPre")
        self.outline = Outline(*sizes, spec.outputs, causal, centres, spec.pad_token)
        self._device = network.device
        self._recent: dict[tuple[Any, ...], Trace] = {}

    def run(self, inputs: Tensor, positions: Tensor, cache: Collection[str] = ()) -> Trace:
        """The last few passes are remembered, so probes of one checkpoint share them."""
        key = (inputs.shape, inputs.numpy().tobytes(), positions.numpy().tobytes())
        trace = self._recent.pop(key, None)
        if trace is None or not set(cache) <= set(trace.cache):
            trace = self._run(inputs, positions, set(cache))
        self._recent = dict([*self._recent.items(), (key, trace)][-self._REMEMBERED :])
        return trace

    @torch.no_grad()
    def _run(self, inputs: Tensor, positions: Tensor, wanted: set[str]) -> Trace:
        net, seen = self.network, {}
        x, at = inputs.to(self._device), positions[:, None].to(self._device)

        def keep(name: str, activation: Tensor) -> Tensor:
            if name in wanted or name.endswith(("hook_resid_pre", "hook_z")):
                seen[name] = activation
            return activation

        if not self.outline.heads:
            return Trace(inputs, positions, net.perceptron(x, keep).cpu(), seen)
        resid, blocked, last = net.embed(x), net.blocked(x), self.outline.layers - 1
        spared = {hook_name(site, last) for site in ("resid_pre", "z")}
        whole = any(name.startswith(f"blocks.{last}.") for name in wanted - spared)
        narrow = not whole and bool((positions == inputs.shape[1] - 1).all())
        for layer in range(last + 1):
            keep(hook_name("resid_pre", layer), resid)
            if layer == last and narrow:
                z = net.attend_from(layer, resid, blocked, at)
                keep(hook_name("z", layer), z.expand(-1, inputs.shape[1], -1, -1))
                resid = net.write(layer, pick(resid, at), z)
            else:
                resid = net.write(layer, resid, net.attend(layer, resid, blocked, keep), keep)
        logits = net.unembed(resid if narrow else pick(resid, at))
        return Trace(inputs, positions, logits[:, 0].cpu(), seen)

    @torch.no_grad()
    def rerun(self, trace: Trace, site: str, variants: Iterable[Tensor]) -> Iterator[Tensor]:
        for count, values, inputs, positions in _stacks(self.outline, trace, variants):
            blocked = self.network.blocked(inputs.to(self._device))
            logits = self._resume(trace, site, values, blocked, positions.to(self._device))
            yield from logits[:, 0].cpu().chunk(count)

    def _resume(
        self, trace: Trace, site: str, values: Tensor, blocked: Tensor, at: Tensor
    ) -> Tensor:
        net, layer = self.network, int(site.split(".")[1])

        def cached(kept: str) -> Tensor:
            return _repeated(trace.cache[hook_name(kept, layer)], len(values) // len(trace.inputs))

        if site.endswith(("resid_pre", "resid_post")):
            return net.from_layer(layer + site.endswith("post"), values, blocked, at)
        resid = cached("resid_pre")
        if site.endswith(("hook_q", "hook_k", "hook_v")):
            z = net.attend(layer, resid, blocked, _replacing(site, values))
        else:
            z = values if site.endswith("hook_z") else cached("z")
        if layer < self.outline.layers - 1:
            resid = net.write(layer, resid, z, _replacing(site, values))
            return net.from_layer(layer + 1, resid, blocked, at)
        narrow = _replacing(site, pick(values, at))
        return net.unembed(net.write(layer, pick(resid, at), pick(z, at), narrow))


def _replacing(site: str, values: Tensor) -> Tap:
    return lambda name, activation: values if name == site else activation


def _stacks(
    outline: Outline, trace: Trace, variants: Iterable[Tensor]
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """Variants stacked along the batch axis, as many as fit a chunk, with their inputs."""
    room = max(1, outline.chunk(trace.inputs.shape[1]) // len(trace.inputs))
    remaining = iter(variants)
    while group := list(itertools.islice(remaining, room)):
        count = len(group)
        values = torch.cat(group) if count > 1 else group[0]
        inputs, positions = _repeated(trace.inputs, count), _repeated(trace.positions, count)
        yield count, values, inputs, positions[:, None]


def _repeated(tensor: Tensor, count: int) -> Tensor:
    return torch.cat([tensor] * count) if count > 1 else tensor
