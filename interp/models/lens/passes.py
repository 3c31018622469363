"""Small forward passes on random tokens, which reveal how a TransformerLens model is wired."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor

from interp.models.lens.adapter import LensAdapter
from interp.models.lens.taps import Tap, Visitor, tapped_logits
from interp.models.sites import KINDS, Site

NORMED = {"q": "attn.hook_q_normed", "k": "attn.hook_k_normed"}
"""The hooks after the norm, in a model that normalises its queries and keys."""


class _AllRead(BaseException):
    """Raised to end a pass once every tap has been read.

    It is a `BaseException` so that no `except Exception` within the model catches it.
    """


class DiagnosticPasses:
    """Runs a model on two random inputs to test its hooks, with the user's own hooks removed."""

    def __init__(self, lens: LensAdapter) -> None:
        self.lens = lens
        self.layers: int = lens.config.n_layers
        self.heads: int = lens.config.n_heads
        # The length differs from any count of heads, so an activation's shape shows its layout.
        length = next(n for n in range(5, 100) if self.heads % n)
        self.length: int = min(length, lens.config.n_ctx)
        generator = torch.Generator().manual_seed(0)
        self.tokens = torch.randint(lens.config.d_vocab, (2, self.length), generator=generator)
        # TransformerLens may mask a padding token that begins an input.
        padding = getattr(getattr(lens.model, "tokenizer", None), "pad_token_id", None)
        self.tokens[:, 0] = int(padding == 0)
        self._tolerance = max(
            5e-3, *(8 * torch.finfo(kind).eps for kind in lens.floating_point_types)
        )

    def hook(self, kind: str, layer: int) -> Tap:
        """Return the tap at the hook that TransformerLens names for a site."""
        return Tap("hook", layer, Site(kind, layer).hook(self.layers))

    def activations_at(self, tap: Tap) -> list[Tensor]:
        """Return the activation at a hook or module in an unedited pass, once for each call."""
        return self._unedited[0].get((tap.source, tap.layer, tap.name), [])

    @property
    def unedited_logits(self) -> Tensor:
        return self._unedited[1]

    @cached_property
    def _unedited(self) -> tuple[dict[tuple[str, int, str], list[Tensor]], Tensor]:
        """The activations at every hook and module in an unedited pass, and that pass's logits."""
        taps = [self.hook("resid", self.layers)]
        for layer, block in enumerate(self.lens.model.blocks):
            taps += [self.hook(kind, layer) for kind in KINDS if not kind.endswith("_input")]
            taps += [Tap("hook", layer, f"blocks.{layer}.{name}") for name in NORMED.values()]
            taps += [Tap("module", layer, name) for name in ("attn", "mlp") if hasattr(block, name)]
        hooks = set(self.lens.model.hook_dict)
        shown: dict[tuple[str, int, str], list[Tensor]] = defaultdict(list)

        def keep(tap: Tap, activation: Tensor) -> None:
            shown[tap.source, tap.layer, tap.name].append(activation.clone())

        present = [tap for tap in taps if tap.source == "module" or tap.name in hooks]
        return shown, self.logits({tap: partial(keep, tap) for tap in present})

    def output_of(self, part: Literal["attn", "mlp"], layer: int) -> Tap:
        """Return the tap on the output of a block's attention or MLP, before any later norm."""
        module = Tap("module", layer, part, "stream")
        if self.activations_at(module):
            return module
        return Tap("hook", layer, self.hook(part, layer).name, "stream")

    def logits(self, visitors: Mapping[Tap, Visitor], tokens: Tensor | None = None) -> Tensor:
        """Return the logits at the last position, with each visitor called at its tap."""
        tokens = self.tokens if tokens is None else tokens
        last = torch.full((len(tokens), 1), tokens.shape[1] - 1)
        with self._isolated():
            return tapped_logits(self.lens, tokens, last, visitors)

    def read(
        self,
        taps: Iterable[Tap],
        edits: Mapping[Tap, Visitor] | None = None,
        tokens: Tensor | None = None,
    ) -> list[Tensor]:
        """Return the activations at `taps`, in float32, in a pass with `edits`.

        A tap that the pass never reaches is left out.
        """
        taps = list(taps)
        found: dict[Tap, Tensor] = {}

        def keep(tap: Tap, activation: Tensor) -> None:
            found[tap] = activation.to(torch.float32, copy=True)
            if len(found) == len(taps):
                raise _AllRead

        with suppress(_AllRead):
            self.logits({**(edits or {}), **{tap: partial(keep, tap) for tap in taps}}, tokens)
        return [found[tap] for tap in taps if tap in found]

    def are_equal(self, first: Tensor, second: Tensor, *terms: Tensor) -> bool:
        """Return whether two tensors agree up to rounding, at each index of their first two axes.

        The tolerance is relative to the largest of the two tensors and of any `terms` that were
        summed to give them.
        """
        if first.shape != second.shape:
            return False
        difference, *sizes = (
            tensor.float().flatten(2).norm(dim=2).cpu()
            for tensor in (first - second, first, second, *terms)
        )
        return bool((difference <= self._tolerance * torch.stack(sizes).amax(0)).all())

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Turn off gradients, autocast and the user's hooks for the duration."""
        with (
            torch.no_grad(),
            torch.autocast(self.lens.device.type, enabled=False),
            self.lens.without_user_hooks(),
        ):
            yield
