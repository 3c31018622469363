"""A `Model` that runs in TransformerLens, through its hooks. It serves any architecture."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.editor import Editor
from interp.models.forward import Trace, forward
from interp.models.layouts import is_buffer
from interp.models.lens.adapter import Lens
from interp.models.lens.conversion import converted, verify, verify_on
from interp.models.model import FastModel, Inputs, Model
from interp.models.network import Network
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.models.weights import Weights

_SHORTEST_CHECK = 12


class LensModel(Model):
    """The reference. The user's model is left as it was, whatever happens."""

    name = "lens"

    def __init__(self, model: Any, built_from: Network | None = None) -> None:
        self._built_from = built_from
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
        # A hook may act on one token or one position alone, which random inputs would miss.
        for batch in data if self.lens.has_hooks else ():
            verify_on(self.lens, self._converted, batch.inputs, batch.positions)
        if (length := max(length, _SHORTEST_CHECK)) > self._verified:
            verify(self.lens, self._converted, length)
            self._verified = length
        return self._converted

    def _pass(self, editor: Editor) -> Trace:
        if hookless := [site for site in editor.sites if self._has_no_hook(site, editor)]:
            try:
                return forward(self._network_for(editor), editor)
            except NotApplicable as error:
                raise NotApplicable(
                    f"TransformerLens has no hook for {hookless[0]}. {error}"
                ) from error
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

    def _has_no_hook(self, site: Site, editor: Editor) -> bool:
        """Separate inputs need flags that we won't set, and a shared key has only one hook."""
        is_shared = self._shares_keys and site.kind in ("k", "v") and site in editor.edited
        # Version 4 holds our queries and keys in another order or scale; see native.py.
        is_moved = self.lens.is_bridge and self._built_from is not None and site.kind in ("q", "k")
        # Its native models hide their scores, which rotary queries and keys don't give back.
        is_rotary = getattr(self.lens.config, "positional_embedding_type", None) == "rotary"
        is_hidden = self.lens.is_native and is_rotary and site.kind == "scores"
        return is_shared or is_moved or is_hidden or site.kind.endswith("_input")

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        with ExitStack() as stack:
            for weight in self.lens.model.parameters():
                if weight.requires_grad and not weight.is_inference():
                    stack.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
            yield


class ConvertedModel(LensModel):
    """A TransformerLens model run by our forward pass, which is checked at each greater length."""

    name = "fast"

    @cached_property
    def _ours(self) -> FastModel:
        return FastModel(self._converted)

    def _pass(self, editor: Editor) -> Trace:
        self._network_for(editor)
        return self._ours._pass(editor)


class QuickestModel(ConvertedModel):
    """Run by our forward pass where that is known to compute the same, and else through hooks."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return ConvertedModel.name if self._is_ours(0) else LensModel.name

    @cached_property
    def _may_be_ours(self) -> bool:
        return self.lens.is_as_built

    def _is_ours(self, length: int) -> bool:
        """Once it is not, it never is again, so that `name` claims no more than was done."""
        # The caller holds the model, and may have put a hook on it since the last pass.
        if self._may_be_ours and not self.lens.has_hooks:
            # Whatever keeps a model from being converted, its own hooks may still serve.
            with suppress(Exception):
                self.network(length)
                return True
        self._may_be_ours = False
        return False

    def _pass(self, editor: Editor) -> Trace:
        is_ours = self._is_ours(editor.inputs.shape[1])
        return self._ours._pass(editor) if is_ours else LensModel._pass(self, editor)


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
