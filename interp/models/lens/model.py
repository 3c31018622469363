"""`Model`s that wrap a TransformerLens model, and run it through hooks or by our own pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from inspect import isroutine
from numbers import Number
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from interp.digests import tensor_digest
from interp.errors import NotApplicable
from interp.models.edits import Edit
from interp.models.forward.editor import Editor
from interp.models.forward.loop import Trace
from interp.models.forward.tensors import are_close
from interp.models.lens.adapter import LensAdapter
from interp.models.lens.checks import HookChecks, UnsoundHook
from interp.models.lens.conversion import converted, verify, verify_on
from interp.models.lens.direct_path import measured_direct_path
from interp.models.lens.hooked_pass import HookedPass
from interp.models.lens.passes import DiagnosticPasses
from interp.models.lens.patches import patches
from interp.models.model import DirectPath, FastModel, Inputs, Model
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.weights.layouts import is_buffer
from interp.models.weights.state_dict import Weights

_SHORTEST_CHECK = 12
_ROUNDING = 1e-4
"""The largest difference in logits, as a share of the largest logit, that counts as rounding."""


class LensModel(Model):
    """A model that runs through TransformerLens' hooks.

    It is the reference for our own pass. The user's model is left unchanged, even if a pass fails.
    """

    name = "lens"

    def __init__(self, model: Any, built_from: Network | None = None) -> None:
        self._built_from = built_from
        self.clamps = built_from.clamps if built_from else ()
        self.lens = lens = LensAdapter(model)
        self.device = lens.device
        self._verified = 0
        config = lens.config
        self.spec = lens.own_spec
        self.tokenizer = lens if lens.has_tokenizer else None
        d_head = config.d_head
        d_mlp = 0 if getattr(config, "attn_only", False) else config.d_mlp or 4 * config.d_model
        if lens.is_bridge and not lens.is_native:
            d_head = self._checks.head_width() or d_head
            d_mlp = self._checks.neuron_count() or d_mlp
        self.shape = ModelShape(
            layers=config.n_layers,
            heads=config.n_heads,
            d_head=d_head,
            d_model=config.d_model,
            d_mlp=d_mlp,
            context=config.n_ctx,
            vocabulary=config.d_vocab,
            outputs=lens.outputs,
            causal=lens.causal,
            centres=str(config.normalization_type).startswith("LN"),
            pad_token=lens.own_spec.pad_token if lens.own_spec else None,
        )

    @cached_property
    def _passes(self) -> DiagnosticPasses:
        return DiagnosticPasses(self.lens)

    @cached_property
    def _checks(self) -> HookChecks:
        return HookChecks(self._passes)

    @cached_property
    def weights(self) -> Weights:
        return {k: t.float() for k, t in self.lens.tensors().items() if not is_buffer(k)}

    @cached_property
    def _converted(self) -> Network:
        return self._built_from or converted(self.lens)

    def network(self, length: int = 0, data: Iterable[Inputs] = ()) -> Network:
        if self._built_from:
            return self._built_from
        lens = self.lens
        # Hooks, left padding and patched code may act on a single token or position, which random
        # inputs would miss. So the data itself is compared too.
        if data and (lens.has_hooks or _pads_on_the_left(lens) or patches(lens.model)):
            for batch in data:
                verify_on(lens, self._converted, batch.inputs, batch.positions)
        if (length := max(length, _SHORTEST_CHECK)) > self._verified:
            verify(lens, self._converted, length)
            self._verified = length
        return self._converted

    def direct_path(self, layer: int) -> DirectPath:
        with suppress(NotApplicable):
            return super().direct_path(layer)
        try:
            return measured_direct_path(self._passes, self._checks, layer)
        except UnsoundHook as failure:
            raise NotApplicable(f"a place on the heads' path is not sound: {failure}") from failure

    def _pass(self, editor: Editor) -> Trace:
        sites = editor.sites | {clamp.site for clamp in self.clamps}
        for site in sorted(sites, key=str):
            if reason := self._why_no_hook(site):
                try:
                    return self._network_for(editor).forward(editor)
                except NotApplicable as error:
                    raise NotApplicable(
                        f"{Site(site.kind, site.layer)} can't be used on this model, since "
                        f"{reason}. {error}"
                    ) from error
        editor.add_clamps(self.clamps)
        hooked = HookedPass(self.lens, self._checks, editor)
        with self._frozen():
            return hooked.run()

    def _network_for(self, editor: Editor) -> Network:
        batch = SimpleNamespace(inputs=editor.inputs, positions=editor.scored)
        return self.network(editor.inputs.shape[1], [batch])

    def _why_no_hook(self, site: Site) -> str | None:
        """Return the reason why no hook can serve `site`, or None if one can."""
        if site.kind.endswith("_input"):
            # Per-head inputs need config flags, which we won't set on the user's model.
            return "TransformerLens has no hook for one receiver's own input"
        if self.lens.is_bridge and self._built_from is not None and site.kind in ("q", "k"):
            return "TransformerLens 4 holds our queries and keys in another order or scale"
        try:
            self._checks.tap(site.kind, site.layer)
            if site.kind in ("k", "v"):
                self._checks.tap("z", site.layer)
        except UnsoundHook as failure:
            return str(failure)
        return None

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        """Turn off the gradients of the model's weights for the duration."""
        with ExitStack() as stack:
            for weight in self.lens.model.parameters():
                if weight.requires_grad and not weight.is_inference():
                    stack.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
            yield


class ConvertedModel(LensModel):
    """A TransformerLens model that is converted and run by our own forward pass.

    The conversion is verified again whenever the inputs are longer than before. The caller still
    holds the model, so it is converted anew if it has changed since the last run.
    """

    name = "fast"
    _summary: list[Any] | None = None

    @cached_property
    def _fast_model(self) -> FastModel:
        return FastModel(self._converted)

    def run(
        self, batch: Inputs, edits: Iterable[Edit] = (), keep: Iterable[Site | str] = ()
    ) -> Trace:
        self._notice_changes()
        return super().run(batch, edits, keep)

    def run_each(self, batch: Inputs, variants: Iterable[Iterable[Edit]]) -> Iterator[Tensor]:
        self._notice_changes()
        yield from super().run_each(batch, variants)

    def _notice_changes(self) -> None:
        """Discard the conversion if the model has changed since it was made."""
        if (summary := _summary_of(self.lens)) != self._summary:
            self._forget()
        self._summary = summary

    def _forget(self) -> None:
        self._verified = 0
        for derived in ("weights", "_converted", "_fast_model", "_passes", "_checks"):
            vars(self).pop(derived, None)

    def _pass(self, editor: Editor) -> Trace:
        self._network_for(editor)
        return self._fast_model._pass(editor)


class AutoBackendModel(ConvertedModel):
    """A model that uses our forward pass while that gives the same logits, and hooks otherwise."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._may_use_our_pass = True
        """Once false, this stays false, so `name` is "fast" only if every pass so far was ours."""
        self._compared: set[str] = set()
        """Digests of the batches on which our pass was found to agree with the model."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return ConvertedModel.name if self._can_use_our_pass() else LensModel.name

    def _notice_changes(self) -> None:
        if self._may_use_our_pass and self._is_plain:
            super()._notice_changes()

    def _forget(self) -> None:
        super()._forget()
        self._compared.clear()
        vars(self).pop("_is_plain", None)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the model runs only the libraries' own code, with no hooks or patches."""
        return self.lens.is_as_built and not patches(self.lens.model)

    def _can_use_our_pass(self, editor: Editor | None = None) -> bool:
        """Return whether our pass can stand in for the model, on the editor's inputs if given."""
        # The caller holds the model, and may have put a hook on it since the last pass.
        could_be = self._may_use_our_pass and self._is_plain and not self.lens.has_hooks
        self._may_use_our_pass = False
        if could_be:
            # Whatever error stops the conversion, the model can still be run through its hooks.
            with suppress(Exception):
                self.network()
                self._may_use_our_pass = editor is None or self._agrees_on(
                    editor.inputs, editor.scored
                )
        return self._may_use_our_pass

    @torch.no_grad()
    def _agrees_on(self, inputs: Tensor, scored: Tensor) -> bool:
        """Return whether our pass gives the model's logits on this batch.

        Random inputs don't reveal everything: TransformerLens may mask padding on the left, say.
        """
        digest = tensor_digest({"inputs": inputs, "scored": scored}, list(inputs.shape))
        if digest not in self._compared:
            theirs = self.lens.logits(inputs, scored)
            ours = self._fast_model._pass(Editor(self.shape, inputs, scored)).logits
            if not are_close(ours, theirs, _ROUNDING):
                return False
            self._compared.add(digest)
        return True

    def _pass(self, editor: Editor) -> Trace:
        return (
            self._fast_model._pass(editor)
            if self._can_use_our_pass(editor)
            else LensModel._pass(self, editor)
        )


@torch.no_grad()
def _summary_of(lens: LensAdapter) -> list[Any]:
    """Return a cheap summary of the model that changes with its weights, settings or code.

    PyTorch doesn't count a change made through `.data`, so the summary holds a weighted sum of each
    row of each tensor. That costs about as much as a pass of one token.
    """
    summary: list[Any] = [repr(vars(lens.config)), _pads_on_the_left(lens), patches(lens.model)]
    for module in lens.model.modules():
        held = {
            k: v for k, v in vars(module).items() if isinstance(v, Number | str) or isroutine(v)
        }
        summary.append((module, held))
    for tensor in (*lens.model.parameters(), *lens.model.buffers()):
        rows = torch.atleast_2d(tensor).float()
        factors = torch.arange(1.0, rows.shape[-1] + 1, device=rows.device).sin()
        summary.append((rows @ factors).float().cpu().numpy().tobytes())
    return summary


def _pads_on_the_left(lens: LensAdapter) -> bool:
    """Return whether the model's tokenizer pads on the left.

    If so, TransformerLens masks the pad tokens that begin an input, and shifts its positions.
    """
    return lens.has_tokenizer and getattr(lens.model.tokenizer, "padding_side", None) == "left"
