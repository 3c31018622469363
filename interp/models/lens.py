"""The TransformerLens adapter: the one file that imports it, or knows versions 3 and 4 apart."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from interp.errors import NotApplicable, UsageError
from interp.models.layouts import from_native, is_native
from interp.models.network import Network, is_padding, pick
from interp.models.spec import ModelSpec
from interp.models.weights import Weights, checked

Hooks = Mapping[str, Callable[[Tensor], Tensor | None]]


@contextmanager
def _library() -> Iterator[Any]:
    """Imported here, since it takes seconds. What it prints must stay out of our JSON."""
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore", DeprecationWarning)
        import transformer_lens

        yield transformer_lens


def _is_version_3() -> bool:
    return metadata.version("transformer-lens").startswith("3.")


def is_lens_model(model: object) -> bool:
    return isinstance(model, torch.nn.Module) and hasattr(model, "cfg") and hasattr(model, "hooks")


def lens_config(spec: ModelSpec) -> dict[str, Any]:
    """The arguments of the `HookedTransformerConfig` that `spec` describes."""
    if spec.kind != "transformer":
        raise NotApplicable(
            "TransformerLens has no plain MLP; use the fast backend, or run.network()."
        )
    config = {
        "n_layers": spec.layers, "n_heads": spec.heads, "d_model": spec.d_model,
        "d_head": spec.head_width, "d_mlp": spec.d_mlp or None, "attn_only": not spec.d_mlp,
        "n_ctx": spec.context, "d_vocab": spec.vocabulary, "d_vocab_out": spec.outputs,
        "act_fn": spec.activation, "normalization_type": spec.norm, "eps": spec.eps,
        "attention_dir": spec.attention,
    }  # fmt: skip
    return config | ({"attn_scale": spec.attn_scale} if spec.attn_scale else {})


def to_lens(network: Network) -> Any:
    """A `HookedTransformer` with these weights, or on TransformerLens 4 a `TransformerBridge`."""
    config = lens_config(network.spec) | {"device": str(network.device)}
    with _library() as library, torch.random.fork_rng(devices=[]):
        if _is_version_3():
            model = library.HookedTransformer(library.HookedTransformerConfig(**config))
        else:
            # Native models take no scale and no weightless norm; `load` puts both in the weights.
            config.pop("attn_scale", None)
            config["normalization_type"] = (network.spec.norm or "").removesuffix("Pre") or None
            model = library.TransformerBridge.boot_native(library.TransformerBridgeConfig(**config))
    lens = Lens(model)
    lens.load(network)
    model.interp_spec = network.spec
    if network.spec.pad_token is not None:
        lens.always_hide_padding(network.spec)
    return model


def pretrained(name: str) -> Any:
    """A published model by its TransformerLens name, folded as TransformerLens folds by default."""
    try:
        with _library() as library:
            if _is_version_3():
                return library.HookedTransformer.from_pretrained(name, device="cpu")
            model = library.TransformerBridge.boot_transformers(name, device="cpu")
            model.enable_compatibility_mode(disable_warnings=True)
            return model
    except (OSError, ValueError) as error:
        said = str(error).strip().partition("\n")[0].partition(" Valid official")[0][:160]
        raise UsageError(f"Can't load the model {name!r}: {said}") from error


class Lens:
    """Any TransformerLens model, behind the few operations that we need."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.cfg
        self.is_bridge = "Bridge" in "".join(kind.__name__ for kind in type(model).__mro__)
        self.own_spec: ModelSpec | None = getattr(model, "interp_spec", None)
        """Set on models that we built."""
        self.device = next(model.parameters()).device
        self.causal = getattr(self.config, "attention_dir", "causal") != "bidirectional"

    def load(self, network: Network) -> None:
        weights = dict(network.weights)
        if self.is_bridge:
            from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

            weights = convert_tl_checkpoint(_for_bridge(network.spec, weights), self.config)
        present = self.model.state_dict()
        buffers = {k: v for k, v in present.items() if k.endswith((".mask", ".IGNORE"))}
        self.model.load_state_dict(buffers | weights, strict=True)

    def logits(self, inputs: Tensor, positions: Tensor, hooks: Hooks | None = None) -> Tensor:
        """The logits at `positions`, under `hooks` that are gone when this returns or fails."""
        inputs = inputs.to(self.device)
        wanted = [(name, _hook(edit)) for name, edit in (hooks or {}).items()]
        if inputs.is_floating_point():
            embedded = inputs @ self.model.W_E
            wanted.insert(0, ("hook_embed", _hook(lambda _: embedded)))
            inputs = torch.zeros(inputs.shape[:2], dtype=torch.long, device=self.device)
        elif (inputs < 0).any() and not self.causal:
            wanted = self._hiding(lambda: inputs < 0) + wanted
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            self.model.eval()
            with self.model.hooks(fwd_hooks=wanted):
                return pick(self.model(inputs.clamp(min=0)), positions.to(self.device))
        finally:
            for module, training in modes:
                module.training = training

    def recorded(
        self, inputs: Tensor, positions: Tensor, names: Collection[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits, and the activation at each hook in `names`."""
        seen: dict[str, Tensor] = {}

        def keeper(name: str) -> Callable[[Tensor], None]:
            return lambda activation: seen.update({name: activation.detach().clone()})

        # Some of version 4's attention modules call the scores' hook with the pattern.
        doubtful = [n.removesuffix("attn_scores") for n in names if n.endswith("hook_attn_scores")]
        doubtful *= self.is_bridge
        more = [stem + part for stem in doubtful for part in ("pattern", "q", "k")]
        logits = self.logits(inputs, positions, {name: keeper(name) for name in (*names, *more)})
        if silent := set(names) - set(seen):
            raise NotApplicable(f"This model never calls the hook {min(silent)}.")
        for stem in doubtful:
            claimed = seen[stem + "attn_scores"].float()
            if claimed.min() >= 0 and (claimed.sum(-1).amax() - 1).abs() < 0.02:
                parts = (seen.get(stem + part) for part in "qk")
                seen[stem + "attn_scores"] = _scores_behind(seen[stem + "pattern"], *parts)
        return logits, {name: seen[name] for name in names}

    def always_hide_padding(self, spec: ModelSpec) -> None:
        latest: list[Tensor] = []

        def note_tokens(module: Any, given: tuple[Any, ...], named: dict[str, Any]) -> None:
            tokens = given[0] if given else named["input"]
            latest[:] = [is_padding(spec, torch.atleast_2d(tokens))]

        self.model.embed.register_forward_pre_hook(note_tokens, with_kwargs=True)
        for name, hook in self._hiding(lambda: latest[0]):
            self.model.add_hook(name, hook, is_permanent=True)

    def _hiding(self, padding: Callable[[], Tensor]) -> list[tuple[str, Any]]:
        """Hooks that keep queries off padding. `attention_mask` would also shift the positions."""

        def on_scores(scores: Tensor) -> Tensor:
            return scores.masked_fill(padding()[:, None, None], -1e30)

        def on_pattern(pattern: Tensor) -> Tensor:
            kept = pattern.masked_fill(padding()[:, None, None], 0)
            return kept / kept.sum(-1, keepdim=True).clamp(min=1e-37)

        # Version 4 ignores edits to the scores.
        site, edit = ("pattern", on_pattern) if self.is_bridge else ("attn_scores", on_scores)
        return [(f"blocks.{i}.attn.hook_{site}", _hook(edit)) for i in range(self.config.n_layers)]

    def encode(self, text: str, starts: bool) -> list[int]:
        options = {} if starts else {"prepend_bos": False}
        return list(self.model.to_tokens(text, truncate=False, **options)[0].tolist())

    def tensors(self) -> Weights:
        """The model's weights, under their `HookedTransformer` names."""
        state = dict(self.model.state_dict())
        if not self.is_bridge:
            return state
        if not is_native(state) or not self._is_native_model():
            return self._bridged_tensors()
        return from_native(state, self.config.n_heads)

    def _is_native_model(self) -> bool:
        return "Native" in type(getattr(self.model, "original_model", None)).__name__

    def _bridged_tensors(self) -> Weights:
        tensors = {name: tensor.detach() for name, tensor in self.model.tl_parameters().items()}
        norms = {"ln_final": self.model.ln_final}
        for i, block in enumerate(self.model.blocks):
            norms |= {f"blocks.{i}.{n}": getattr(block, n, None) for n in ("ln1", "ln2")}
        for name, norm in norms.items():
            for part in ("weight", "bias"):
                if (tensor := getattr(norm, part, None)) is not None:
                    tensors[f"{name}.{part[0]}"] = tensor.detach()
        return tensors

    def unfreeze(self) -> None:
        """Version 4 keeps the read-out's bias out of training."""
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            if not name.endswith((".mask", ".IGNORE")):
                tensor.requires_grad_()

    def gradients(self, loss: Tensor, spec: ModelSpec) -> Weights:
        state = {k: v for k, v in self.model.state_dict(keep_vars=True).items() if v.requires_grad}
        found = torch.autograd.grad(loss, list(state.values()), materialize_grads=True)
        gradients = dict(zip(state, found, strict=True))
        if not self.is_bridge:
            return gradients
        return _for_bridge(spec, from_native(gradients, spec.heads))

    def unpack(self) -> Network:
        """The same model as our own `Network`, checked against it on random inputs."""
        tensors = self.tensors()
        try:
            spec = self._spec(tensors)
            zeros = {n: torch.zeros(shape) for n, shape in spec.shapes().items() if ".b_" in n}
            network = Network(spec, checked(spec, zeros | tensors, "The model")).to(self.device)
        except UsageError as error:
            raise NotApplicable(f"This needs a GPT-2-style architecture. {error}") from error
        generator, length = torch.Generator().manual_seed(0), min(spec.context, 12)
        inputs = torch.randint(spec.vocabulary, (4, length), generator=generator)
        if spec.input == "vectors":
            inputs = torch.randn(4, length, spec.vocabulary, generator=generator)
        positions = torch.tensor([[length - 1]] * 4)
        with torch.no_grad():
            theirs = self.logits(inputs, positions).float()
            ours = network(inputs.to(self.device), positions.to(self.device))
        if (ours - theirs).norm() > 1e-3 * theirs.norm():
            raise NotApplicable(
                "This needs a GPT-2-style architecture with no hooks of its own, and this model "
                "computes something else. Ablation, patching and fingerprints work on any model."
            )
        return network

    def _spec(self, tensors: Weights) -> ModelSpec:
        config = self.config
        given = settings_of(vars(config))
        if given.get("norm") and "ln_final.w" in tensors:
            given["norm"] = given["norm"].removesuffix("Pre")
        if self.is_bridge and not getattr(config, "use_attn_scale", True):
            given["attn_scale"] = None
        if self.own_spec:
            given |= self.own_spec.model_dump(include={"input", "pad_token", "readout"})
        sizes = {"layers": config.n_layers, "d_model": config.d_model, "d_head": config.d_head}
        sizes |= {"vocabulary": config.d_vocab, "context": config.n_ctx, "outputs": self.outputs}
        sizes["d_mlp"] = len(tensors.get("blocks.0.mlp.b_in", ()))
        return ModelSpec.parse(given | sizes, "model")

    @property
    def outputs(self) -> int:
        stated = getattr(self.config, "d_vocab_out", None) or -1
        return int(stated if stated > 0 else self.config.d_vocab)


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a TransformerLens config says that shapes can't, as `model.*` settings."""
    names = {"act_fn": "activation", "normalization_type": "norm", "attention_dir": "attention"}
    names |= {"eps": "eps", "n_heads": "heads"}
    settings = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    if config.get("attn_only") or settings.get("activation", "") is None:
        settings["activation"] = "relu"
    if settings.get("activation") in ("gelu_fast", "gelu_pytorch_tanh"):
        settings["activation"] = "gelu_new"
    if config.get("use_attn_scale") is False:
        settings["attn_scale"] = 1.0
    elif (config.get("attn_scale") or -1) > 0:
        settings["attn_scale"] = float(config["attn_scale"])
    return settings


def _hook(edit: Callable[[Tensor], Tensor | None]) -> Callable[..., Tensor | None]:
    return lambda activation, hook: edit(activation)


def _scores_behind(pattern: Tensor, q: Tensor | None, k: Tensor | None) -> Tensor:
    """Attention scores that give `pattern`. Each query's are known only up to a constant.

    The pattern's logarithm always is such, but loses a key whose share is too small to store.
    """
    pattern = pattern.float()
    if q is not None and k is not None and q.shape == k.shape:
        scores = torch.einsum("bqhe,bkhe->bhqk", q.float(), k.float()) / math.sqrt(q.shape[-1])
        again = scores.masked_fill(pattern == 0, -torch.inf).softmax(-1).nan_to_num()
        if torch.allclose(again, pattern, atol=1e-4):
            return scores
    return pattern.log()


def _for_bridge(spec: ModelSpec, weights: Weights) -> Weights:
    """Move the attention scale into the queries, and give folded norms plain weights.

    The map is linear and diagonal, so it also carries gradients back.
    """
    factor = math.sqrt(spec.head_width) / spec.score_divisor
    moved = {k: v * factor if k.endswith("_Q") else v for k, v in weights.items()}
    if spec.norm not in ("LNPre", "RMSPre"):
        return moved
    full = spec.model_copy(update={"norm": spec.norm.removesuffix("Pre")}).shapes()
    return {k: torch.full(shape, float(k.endswith(".w"))) for k, shape in full.items()} | moved
