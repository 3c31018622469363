"""A `Model` that runs in TransformerLens, through its hooks. It serves any architecture."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from inspect import isroutine
from numbers import Number
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from interp.authorship import patches
from interp.errors import NotApplicable
from interp.models.editor import Editor
from interp.models.edits import Edit
from interp.models.forward import Trace
from interp.models.layouts import is_buffer
from interp.models.lens.adapter import Lens
from interp.models.lens.conversion import converted, verify, verify_on
from interp.models.model import FastModel, Inputs, Model
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.tensors import are_close
from interp.models.weights import Weights
from interp.storage import content_digest

_SHORTEST_CHECK = 12
_ROUNDING = 1e-4
"""Of the largest logit: two passes that differ by more compute different things."""


class LensModel(Model):
    """The reference. The user's model is left as it was, whatever happens."""

    name = "lens"

    def __init__(self, model: Any, built_from: Network | None = None) -> None:
        self._built_from, self.clamps = built_from, built_from.clamps if built_from else ()
        self.lens = lens = Lens(model)
        self.device, self._verified, config = lens.device, 0, lens.config
        self.spec, self.tokenizer = lens.own_spec, lens if lens.has_tokenizer else None
        self.shape = ModelShape(
            layers=config.n_layers,
            heads=config.n_heads,
            d_head=config.d_head,
            d_model=config.d_model,
            d_mlp=0 if getattr(config, "attn_only", False) else config.d_mlp or 4 * config.d_model,
            context=config.n_ctx,
            vocabulary=config.d_vocab,
            outputs=lens.outputs,
            causal=lens.causal,
            centres=str(config.normalization_type).startswith("LN"),
            pad_token=lens.own_spec.pad_token if lens.own_spec else None,
        )
        self._shares_keys = (
            getattr(config, "n_key_value_heads", None) or math.inf
        ) < config.n_heads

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
        # These may act on one token or one position alone, which random inputs would miss.
        if data and (lens.has_hooks or _pads_on_the_left(lens) or patches(lens.model)):
            for batch in data:
                verify_on(lens, self._converted, batch.inputs, batch.positions)
        if (length := max(length, _SHORTEST_CHECK)) > self._verified:
            verify(lens, self._converted, length)
            self._verified = length
        return self._converted

    def _pass(self, editor: Editor) -> Trace:
        held = {clamp.site for clamp in self.clamps}
        changed, inputs = editor.edited | held, editor.inputs
        if hookless := [s for s in editor.sites | held if self._has_no_hook(s, changed, inputs)]:
            try:
                return self._network_for(editor).forward(editor)
            except NotApplicable as error:
                raise NotApplicable(
                    f"TransformerLens has no hook for {hookless[0]}. {error}"
                ) from error
        editor.hold(self.clamps)
        places = {Site(site.kind, site.layer) for site in editor.sites}
        # Some of version 4's attention modules call the scores' hook with the pattern.
        doubtful = {site for site in places if site.kind == "scores" and self.lens.is_bridge}
        evidence = {Site(kind, site.layer) for site in doubtful for kind in ("pattern", "q", "k")}
        seen: dict[Site, Tensor | None] = {}

        def visit(site: Site, activation: Tensor) -> Tensor | None:
            given = activation
            if site.kind in ("k", "v") and activation.shape[2] < self.shape.heads:
                given = activation.repeat_interleave(self.shape.heads // activation.shape[2], 2)
            edited = given if site in doubtful else editor.visit(site.kind, site.layer, given)
            seen[site] = edited if site in doubtful | evidence else None
            return None if edited is given else edited.contiguous()

        hooks = {site.hook(self.shape.layers): partial(visit, site) for site in places | evidence}
        with self._frozen():
            logits = self.lens.logits(
                editor.copied(editor.inputs), editor.copied(editor.scored), hooks
            )
        if silent := places - set(seen):
            raise NotApplicable(f"This model never calls the hook for {min(map(str, silent))}.")
        for site in doubtful:
            known = (seen.get(Site(kind, site.layer)) for kind in ("scores", "pattern", "q", "k"))
            editor.visit(site.kind, site.layer, _true_scores(*known))
        return Trace(logits, editor.kept)

    def _network_for(self, editor: Editor) -> Network:
        batch = SimpleNamespace(inputs=editor.inputs, positions=editor.scored)
        return self.network(editor.inputs.shape[1], [batch])

    def _has_no_hook(self, site: Site, edited: set[Site], inputs: Tensor) -> bool:
        """Separate inputs need flags that we won't set, and a shared key has only one hook."""
        is_shared = self._shares_keys and site.kind in ("k", "v") and site in edited
        # Version 4 holds our queries and keys in another order or scale; see native.py.
        is_moved = self.lens.is_bridge and self._built_from is not None and site.kind in ("q", "k")
        # Its native models hide their scores, which rotary queries and keys don't give back.
        is_rotary = getattr(self.lens.config, "positional_embedding_type", None) == "rotary"
        is_hidden = self.lens.is_native and is_rotary and site.kind == "scores"
        if is_shared or is_moved or is_hidden or site.kind.endswith("_input"):
            return True
        return site in edited and self.lens.ignores_edits(site.hook(self.shape.layers), inputs)

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        with ExitStack() as stack:
            for weight in self.lens.model.parameters():
                if weight.requires_grad and not weight.is_inference():
                    stack.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
            yield


class ConvertedModel(LensModel):
    """A TransformerLens model run by our forward pass, which is checked at each greater length.

    The caller still holds the model. If it has changed since the last run, it is converted anew.
    """

    name = "fast"
    _sketch: list[Any] | None = None

    @cached_property
    def _ours(self) -> FastModel:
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
        if (sketch := _sketch_of(self.lens)) != self._sketch:
            self._forget()
        self._sketch = sketch

    def _forget(self) -> None:
        self._verified = 0
        for derived in ("weights", "_converted", "_ours"):
            vars(self).pop(derived, None)

    def _pass(self, editor: Editor) -> Trace:
        self._network_for(editor)
        return self._ours._pass(editor)


class QuickestModel(ConvertedModel):
    """Run by our forward pass where that is known to compute the same, and else through hooks."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._may_be_ours = True
        """Once it is not, it never is again, so that `name` claims no more than was done."""
        self._compared: set[str] = set()
        """Digests of the batches on which the two have been found to agree."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return ConvertedModel.name if self._is_ours() else LensModel.name

    def _notice_changes(self) -> None:
        if self._may_be_ours and self._is_plain:
            super()._notice_changes()

    def _forget(self) -> None:
        super()._forget()
        self._compared.clear()
        vars(self).pop("_is_plain", None)

    @cached_property
    def _is_plain(self) -> bool:
        return self.lens.is_as_built and not patches(self.lens.model)

    def _is_ours(self, editor: Editor | None = None) -> bool:
        # The caller holds the model, and may have put a hook on it since the last pass.
        could_be = self._may_be_ours and self._is_plain and not self.lens.has_hooks
        self._may_be_ours = False
        if could_be:
            # Whatever keeps a model from being converted, its own hooks may still serve.
            with suppress(Exception):
                self.network()
                self._may_be_ours = editor is None or self._agrees_on(editor.inputs, editor.scored)
        return self._may_be_ours

    @torch.no_grad()
    def _agrees_on(self, inputs: Tensor, scored: Tensor) -> bool:
        """Random inputs don't show all: TransformerLens may mask padding on the left, say."""
        digest = content_digest({"inputs": inputs, "scored": scored}, list(inputs.shape))
        if digest not in self._compared:
            theirs = self.lens.logits(inputs, scored)
            ours = self._ours._pass(Editor(self.shape, inputs, scored)).logits
            if not are_close(ours, theirs, _ROUNDING):
                return False
            self._compared.add(digest)
        return True

    def _pass(self, editor: Editor) -> Trace:
        return self._ours._pass(editor) if self._is_ours(editor) else LensModel._pass(self, editor)


@torch.no_grad()
def _sketch_of(lens: Lens) -> list[Any]:
    """A value that changes with the model's weights, settings and code.

    PyTorch doesn't count a change made through `.data`, so each tensor's rows are summed, with
    uneven factors. That costs about as much as a pass of one token.
    """
    sketch: list[Any] = [repr(vars(lens.config)), _pads_on_the_left(lens), patches(lens.model)]
    for module in lens.model.modules():
        held = {
            k: v for k, v in vars(module).items() if isinstance(v, Number | str) or isroutine(v)
        }
        sketch.append((module, held))
    for tensor in (*lens.model.parameters(), *lens.model.buffers()):
        rows = torch.atleast_2d(tensor).float()
        factors = torch.arange(1.0, rows.shape[-1] + 1, device=rows.device).sin()
        sketch.append((rows @ factors).float().cpu().numpy().tobytes())
    return sketch


def _pads_on_the_left(lens: Lens) -> bool:
    """TransformerLens then masks the pad tokens that begin an input, and shifts its positions."""
    return lens.has_tokenizer and getattr(lens.model.tokenizer, "padding_side", None) == "left"


def _true_scores(claimed: Any, pattern: Any, q: Any, k: Any) -> Tensor:
    """Scores that give `pattern`. Each query's are known only up to a constant.

    The pattern's logarithm always is such, but loses a key whose share is too small to store.
    """
    if claimed.min() < 0 or abs(claimed.float().sum(-1).amax() - 1) > 0.02:
        return torch.as_tensor(claimed)
    pattern = pattern.float()
    if q is not None and k is not None:
        scores = torch.einsum("bqhe,bkhe->bhqk", q.float(), k.float()) / math.sqrt(q.shape[-1])
        again = scores.masked_fill(pattern == 0, -torch.inf).softmax(-1).nan_to_num()
        if torch.allclose(again, pattern, atol=1e-4):
            return scores
    return torch.log(pattern)
