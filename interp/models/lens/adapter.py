"""One interface to any TransformerLens model, of version 3 or 4."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.forward.parts import is_padding
from interp.models.forward.tensors import pick
from interp.models.lens import native, tokenizer
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights import layouts
from interp.models.weights.state_dict import Weights

Hooks = Mapping[str, Callable[[Tensor], Tensor | None]]
_LIBRARIES = ("transformer_lens", "transformers")
_BRIDGE = "transformer_lens.model_bridge."


def is_lens_model(model: object) -> bool:
    return isinstance(model, torch.nn.Module) and hasattr(model, "cfg") and hasattr(model, "hooks")


class LensAdapter:
    """Wraps a `HookedTransformer` or `TransformerBridge`, and offers the operations that we need.

    A bridge usually wraps a Hugging Face model. A native bridge (`is_native`) holds TransformerLens
    4's own implementation instead. The class also serves as the model's `Tokenizer`.
    """

    def __init__(self, model: Any) -> None:
        self.model = model = getattr(model, "_orig_mod", model)
        self.config = model.cfg
        self.is_bridge = "Bridge" in "".join(kind.__name__ for kind in type(model).__mro__)
        self.is_native = "Native" in type(getattr(model, "original_model", None)).__name__
        self.own_spec: ModelSpec | None = getattr(model, "interp_spec", None)
        """The spec from which `to_lens` built this model, or None for anyone else's model."""
        self.device = next(model.parameters()).device
        self.causal = getattr(self.config, "attention_dir", "causal") != "bidirectional"
        self._biases: Weights = getattr(model, "interp_biases", {})
        self._ignored: dict[str, bool] = {}

    @property
    def outputs(self) -> int:
        """The number of logits at each position."""
        stated = getattr(self.config, "d_vocab_out", None) or -1
        return int(stated if stated > 0 else self.config.d_vocab)

    @torch.no_grad()
    def load(self, network: Network) -> None:
        """Copy the weights of `network` into the model, which must have the same architecture."""
        spec = network.spec
        weights = dict(network.weights)
        weights = layouts.to_hooked(
            spec, native.as_native(spec, weights) if self.is_bridge else weights
        )
        for name, bias in self._biases.items():
            bias.copy_(weights.pop(name))
        if self.is_bridge:
            from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

            weights = convert_tl_checkpoint(weights, self.config)
        buffers = {k: v for k, v in self.model.state_dict().items() if layouts.is_buffer(k)}
        self.model.load_state_dict(buffers | weights, strict=True)

    def logits(self, inputs: Tensor, positions: Tensor, hooks: Hooks | None = None) -> Tensor:
        """Return the logits at `positions`. The `hooks` are removed afterwards, even on failure."""
        inputs = inputs.to(self.device)
        positions = positions.to(self.device)
        as_given = inputs
        wanted = [(name, _hook(edit)) for name, edit in (hooks or {}).items()]
        if inputs.is_floating_point():
            embedded = inputs.to(self.model.W_E.dtype) @ self.model.W_E
            wanted.insert(0, ("hook_embed", _hook(lambda _: embedded)))
            inputs = torch.zeros(inputs.shape[:2], dtype=torch.long, device=self.device)
        elif self._could_read_padding(inputs < 0, positions):
            if self.ignores_edits("blocks.0.attn.hook_pattern", inputs):
                raise NotApplicable("This model's hooks can't hide padding; pad on the right.")
            wanted = self._padding_hooks(lambda: inputs < 0) + wanted
        picked = []

        def only_scored(module: Any, given: tuple[Any, ...]) -> tuple[Any, ...] | None:
            picked.append(bool(given))
            return (pick(given[0], positions), *given[1:]) if given else None

        with (
            self._evaluating(),
            self._showing_clamps(as_given),
            self.model.unembed.register_forward_pre_hook(only_scored),
            self.model.hooks(fwd_hooks=wanted),
        ):
            logits = self.model(inputs.clamp(min=0))
        return logits if any(picked) else pick(logits, positions)

    def _showing_clamps(self, inputs: Tensor) -> AbstractContextManager[Any]:
        """Make the original inputs available to the model's clamps during a pass.

        The model itself is given neither padding nor vectors, but its clamps may depend on them.
        """
        if hasattr(self.model, "interp_inputs"):
            return patch.object(self.model, "interp_inputs", inputs)
        return nullcontext()

    def ignores_edits(self, name: str, inputs: Tensor) -> bool:
        """Return whether an edit at the hook `name` has no effect on the model.

        Some hooks on a Hugging Face model only see a copy of the activation. The test writes NaN
        there, and checks whether it reaches the logits.
        """
        if not self.is_bridge or self.is_native:
            return False
        if name not in self._ignored:
            # A user's hook may need inputs of the shape that it was written for.
            tokens = inputs.clamp(min=0) if self.has_hooks else torch.zeros(1, 2, dtype=torch.long)
            last = torch.full((len(tokens), 1), tokens.shape[1] - 1)
            with torch.no_grad():
                logits = self.logits(tokens, last, {name: lambda value: value * torch.nan})
            self._ignored[name] = bool(logits.isfinite().all())
        return self._ignored[name]

    def _could_read_padding(self, padding: Tensor, positions: Tensor) -> bool:
        """Return whether padding can affect a scored position.

        In a causal model, padding that follows the scored positions can't.
        """
        return bool((pick(padding.cumsum(1), positions) if self.causal else padding).any())

    @property
    def has_hooks(self) -> bool:
        """Whether the model has any forward hook besides the libraries' own internal ones."""
        return any(
            _user_hook_keys(module, hooks)
            for module in self.model.modules()
            for hooks in (module._forward_hooks, module._forward_pre_hooks)
        )

    @contextmanager
    def without_user_hooks(self) -> Iterator[None]:
        """Remove the user's hooks for the duration, and then restore them in their order."""

        def put_back(hooks: dict[int, Any], before: dict[int, Any]) -> None:
            # A bridge may have added hooks of its own meanwhile.
            after = before | hooks
            hooks.clear()
            hooks.update(after)

        with ExitStack() as stack:
            for module in self.model.modules():
                for hooks in (module._forward_hooks, module._forward_pre_hooks):
                    if keys := _user_hook_keys(module, hooks):
                        stack.callback(put_back, hooks, dict(hooks))
                        for key in keys:
                            del hooks[key]
            yield

    @property
    def floating_point_types(self) -> set[torch.dtype]:
        return {weight.dtype for weight in self.model.parameters() if weight.is_floating_point()}

    @property
    def is_as_built(self) -> bool:
        """Whether the config and the weights fully determine what the model computes.

        They don't if it has a user's hook or module, which may act on inputs that no check tries.
        The weights must also be float32, so that rounding matches our own pass, and all on one
        device.
        """
        code = (one for module in self.model.modules() for one in (type(module), module.forward))
        storage = {(weight.dtype, weight.device) for weight in self.model.parameters()}
        return (
            not self.has_hooks
            and all(_package(one) in ("torch", *_LIBRARIES) for one in code)
            and storage == {(torch.float32, self.device)}
        )

    def state(self) -> Weights:
        """Return the model's state dict under its own names, with any biases that we added."""
        return dict(self.model.state_dict() | self._biases)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode for the duration, then restore each module's mode."""
        with ExitStack() as stack:
            for module in self.model.modules():
                stack.callback(setattr, module, "training", module.training)
            self.model.eval()
            if "torch._dynamo" in sys.modules:
                # Code that was compiled earlier would not call the hooks that we add.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield

    def always_hide_padding(self, spec: ModelSpec) -> None:
        """Add permanent hooks that stop every query from attending to padding tokens."""
        latest: list[Tensor] = []

        def note_tokens(module: Any, given: tuple[Any, ...], named: dict[str, Any]) -> None:
            tokens = given[0] if given else named["input"]
            latest[:] = [is_padding(spec, torch.atleast_2d(tokens))]

        self.model.embed.register_forward_pre_hook(note_tokens, with_kwargs=True)
        for name, hook in self._padding_hooks(lambda: latest[0]):
            self.model.add_hook(name, hook, is_permanent=True)

    def _padding_hooks(self, padding: Callable[[], Tensor]) -> list[tuple[str, Any]]:
        """Return hooks that mask attention to padding.

        TransformerLens' `attention_mask` is no substitute, since it also shifts the positions.
        """

        def on_scores(scores: Tensor) -> Tensor:
            return scores.masked_fill(padding()[:, None, None], torch.finfo(scores.dtype).min)

        def on_pattern(pattern: Tensor) -> Tensor:
            kept = pattern.masked_fill(padding()[:, None, None], 0)
            return kept / kept.sum(-1, keepdim=True).clamp(min=torch.finfo(kept.dtype).tiny)

        # Version 4 ignores edits to the scores.
        site, edit = ("pattern", on_pattern) if self.is_bridge else ("attn_scores", on_scores)
        return [(f"blocks.{i}.attn.hook_{site}", _hook(edit)) for i in range(self.config.n_layers)]

    @property
    def has_tokenizer(self) -> bool:
        return getattr(self.model, "tokenizer", None) is not None

    def encode(self, text: str, starts: bool) -> list[int]:
        """Tokenize `text`. If it `starts` a prompt, add the special tokens the model expects."""
        if starts and not self.causal:
            # An encoder also expects an end token after the text. A causal model needs none.
            return list(self.model.to_tokens(text, truncate=False)[0].tolist())
        tokens = tokenizer.plain_tokens(self.model.tokenizer, text)
        return self._prefix + tokens if starts and self.config.default_prepend_bos else tokens

    @cached_property
    def _prefix(self) -> list[int]:
        """The tokens that go before a prompt: the tokenizer's own prefix, or else its BOS token.

        A config may ask for a first token that the tokenizer doesn't add by itself.
        """
        first = self.model.tokenizer.bos_token_id
        return tokenizer.added_prefix(self.model.tokenizer) or ([] if first is None else [first])

    def names(self, tokens: Tensor) -> list[str]:
        """Return the text of each token, with any leading space."""
        decode = partial(self.model.tokenizer.decode, clean_up_tokenization_spaces=False)
        # SentencePiece drops the space of a text's first token, so each is decoded after itself.
        return [decode([token] * 2)[len(decode([token])) :] for token in tokens.tolist()]

    def unknown_part(self, text: str) -> str | None:
        return tokenizer.unknown_part(self.model.tokenizer, text)

    def tensors(self) -> Weights:
        """Return the model's weights under our names."""
        if self.is_bridge and not self.is_native:
            return self._bridged_tensors()
        return self._to_our_layout(
            self.model.state_dict() | {k: b.detach() for k, b in self._biases.items()}
        )

    def _to_our_layout(self, state: Weights) -> Weights:
        """Convert a state dict of this model to our names and shapes."""
        state = layouts.from_hooked(state)
        return layouts.from_native(state, self.config.n_heads) if self.is_bridge else state

    def _bridged_tensors(self) -> Weights:
        """Return the weights of a bridged Hugging Face model under our names.

        The bridge fills in zeros for tensors that the model lacks, and repeats the keys and values
        that heads share. Both are undone here.
        """
        model = self.model
        tensors = {}
        group = self.config.n_heads // (
            getattr(self.config, "n_key_value_heads", None) or self.config.n_heads
        )
        for name, tensor in model.tl_parameters().items():
            if tensor.any() or self._holds(name):
                is_shared = name.endswith(("_K", "_V")) and len(tensor) == self.config.n_heads
                tensors[name] = tensor.detach()[::group] if is_shared else tensor.detach()
        norms = {"ln_final": getattr(model, "ln_final", None)}
        for i, block in enumerate(model.blocks):
            norms |= {f"blocks.{i}.{n}": getattr(block, n, None) for n in ("ln1", "ln2")}
        for name, norm in norms.items():
            for part in ("weight", "bias"):
                if (tensor := getattr(norm, part, None)) is not None:
                    tensors[f"{name}.{part[0]}"] = tensor.detach()
        return tensors

    def _holds(self, name: str) -> bool:
        """Return whether the bridge really has a tensor at a path such as `blocks.0.attn.b_Q`."""
        part = self.model
        for step in name.split("."):
            part = part[int(step)] if step.isdecimal() else getattr(part, step, None)
        return isinstance(part, Tensor)

    def trainable(self) -> Weights:
        """Turn on gradients for every weight, and return the weights under the model's own names.

        Version 4 would otherwise leave the unembedding's bias untrained.
        """
        state = self.model.state_dict(keep_vars=True) | self._biases
        return {k: v.requires_grad_() for k, v in state.items() if not layouts.is_buffer(k)}

    def gradients(self, loss: Tensor, spec: ModelSpec) -> Weights:
        """Return the gradients of `loss` in every weight, under our names and shapes."""
        state = self.trainable()
        slopes = torch.autograd.grad(loss, list(state.values()), materialize_grads=True)
        gradients = self._to_our_layout(dict(zip(state, slopes, strict=True)))
        return native.from_native_gradients(spec, gradients) if self.is_bridge else gradients


def _user_hook_keys(module: Any, hooks: Mapping[int, object]) -> list[int]:
    """Return the keys of a module's `hooks` that are the user's, and not the libraries' own."""
    if type(module).__name__ != "HookPoint":
        return [key for key, hook in hooks.items() if _package(hook) not in _LIBRARIES]
    # A hook point wraps every hook in a library function. Version 4 records the original.
    wiring = {
        handle.hook.id
        for handle in module.fwd_hooks
        if str(getattr(getattr(handle, "user_hook", None), "__module__", "")).startswith(_BRIDGE)
    }
    return [key for key in hooks if key not in wiring]


def _package(code: object) -> str:
    """Return the name of the top-level package that defines a class or function."""
    code = code.func if isinstance(code, partial) else code
    return str(getattr(code, "__module__", "")).partition(".")[0]


def _hook(edit: Callable[[Tensor], Tensor | None]) -> Callable[..., Tensor | None]:
    """Adapt a function of the activation alone to the signature of a TransformerLens hook."""
    return lambda activation, hook: edit(activation)
