"""Reading and replacing activations in a TransformerLens model, with the axes of a `Site`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from interp.models.lens.adapter import LensAdapter

Visitor = Callable[[Tensor], Tensor | None]
"""A function that takes an activation, and returns its replacement or None to leave it."""

_SOFTMAXES = (torch.softmax, torch.nn.functional.softmax, Tensor.softmax)


@dataclass(frozen=True)
class Tap:
    """A point of the forward pass at which an activation can be read, with its layout there."""

    source: Literal["hook", "module", "unembedding input", "softmax input", "softmax output"]
    """How the activation is reached.

    `module` is the output of one of a block's modules. The softmax is that of a block's attention,
    and is used for models whose hooks see only a copy of the pattern. Only a hook and the softmax's
    output can be edited.
    """
    layer: int
    name: str = ""
    """The hook's full name, or the module's name within its block."""
    layout: Literal["as given", "stream", "heads", "heads first", "query by key"] = "as given"
    heads: int = 0
    """How many heads the activation is split into. Keys and values may have fewer than queries."""

    def arranged(self, activation: Tensor, examples: int, length: int) -> Tensor:
        """Reshape the model's activation to the axes that a `Site` has."""
        if self.layout == "heads first":
            return activation.transpose(1, 2)
        shapes = {
            "as given": activation.shape,
            "stream": (examples, length, -1),
            "heads": (examples, length, self.heads, -1),
            "query by key": (examples, self.heads, length, length),
        }
        return activation.reshape(shapes[self.layout])

    def restored(self, replacement: Tensor, activation: Tensor) -> Tensor:
        """Reshape `replacement` back to the layout of the model's own `activation`."""
        if self.layout == "heads first":
            replacement = replacement.transpose(1, 2)
        return replacement.reshape(activation.shape).contiguous()


def tapped_logits(
    lens: LensAdapter, inputs: Tensor, positions: Tensor, visitors: Mapping[Tap, Visitor]
) -> Tensor:
    """Run a pass that calls each visitor at its tap, and return the logits at `positions`."""
    examples, length = inputs.shape[:2]

    def visit(tap: Tap, activation: object) -> Tensor | None:
        if not isinstance(activation, Tensor):
            return None
        replacement = visitors[tap](tap.arranged(activation, examples, length))
        return None if replacement is None else tap.restored(replacement, activation)

    def read_output(tap: Tap, module: Any, given: Any, output: Any) -> None:
        visit(tap, output[0] if isinstance(output, tuple) else output)

    def read_input(tap: Tap, module: Any, given: tuple[Tensor, ...]) -> None:
        for activation in given[:1]:
            visit(tap, activation)

    hooks = {tap.name: partial(visit, tap) for tap in visitors if tap.source == "hook"}
    at_softmax: dict[tuple[str, int], Visitor] = {
        (tap.source, tap.layer): partial(visit, tap)
        for tap in visitors
        if tap.source.startswith("softmax")
    }
    with ExitStack() as stack:
        for tap in (tap for tap in visitors if tap.source == "module"):
            module = getattr(lens.model.blocks[tap.layer], tap.name)
            stack.enter_context(module.register_forward_hook(partial(read_output, tap)))
        for tap in (tap for tap in visitors if tap.source == "unembedding input"):
            module = lens.model.unembed
            stack.enter_context(module.register_forward_pre_hook(partial(read_input, tap)))
        if at_softmax:
            size = (examples, lens.config.n_heads, length, length)
            stack.enter_context(_AttentionSoftmax(at_softmax, size).watching(lens))
        return lens.logits(inputs, positions, hooks)


class _AttentionSoftmax(TorchFunctionMode):
    """Intercepts the softmax by which a block's attention module turns scores into a pattern."""

    def __init__(self, visitors: Mapping[tuple[str, int], Visitor], size: tuple[int, ...]) -> None:
        super().__init__()
        self._visitors = visitors
        self._size = torch.Size(size)
        self._layer: int | None = None
        """The layer whose attention module is running."""

    @contextmanager
    def watching(self, lens: LensAdapter) -> Iterator[None]:
        """Intercept softmax calls within the visitors' attention modules for the duration."""
        with ExitStack() as stack:
            for layer in {layer for _, layer in self._visitors}:
                attention = lens.model.blocks[layer].attn
                stack.enter_context(
                    attention.register_forward_pre_hook(partial(self._set_layer, layer))
                )
                stack.enter_context(attention.register_forward_hook(partial(self._set_layer, None)))
            stack.enter_context(self)
            yield

    def _set_layer(self, layer: int | None, *_: Any) -> None:
        self._layer = layer

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        result = function(*arguments, **(named or {}))
        if self._layer is None or function not in _SOFTMAXES or not arguments:
            return result
        if result.numel() != self._size.numel() or result.shape[-2:] != self._size[-2:]:
            return result
        if read_scores := self._visitors.get(("softmax input", self._layer)):
            read_scores(arguments[0])
        visit_pattern = self._visitors.get(("softmax output", self._layer))
        replacement = visit_pattern(result) if visit_pattern else None
        return result if replacement is None else replacement
