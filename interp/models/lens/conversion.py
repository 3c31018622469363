"""Converting a TransformerLens model to our own `Network`.

A conversion is checked twice: against every field of the config, and against the model's own
logits. If either check fails, it raises `NotApplicable`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from interp import limits
from interp.errors import NotApplicable, UsageError
from interp.models.forward.tensors import check_logits_finite, remove_shift
from interp.models.lens.adapter import LensAdapter
from interp.models.lens.config import settings_of, why_unsupported
from interp.models.lens.parameters import parametrisation_of
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights, checked, is_bias


def converted(lens: LensAdapter) -> Network:
    """Return the model as a float32 `Network`, or raise `NotApplicable`.

    Call `verify` at the length of your inputs before using the result.
    """
    if field := why_unsupported(_fields(lens), _defaults(lens.config)):
        raise NotApplicable(f"This needs our own forward pass, which doesn't compute {field}.")
    tensors = lens.tensors()
    try:
        spec = _spec(lens, tensors)
        tensors = _arranged(spec, tensors)
        zeros = {name: torch.zeros(shape) for name, shape in spec.shapes().items() if is_bias(name)}
        weights = checked(spec, zeros | tensors, "The model")
    except UsageError as error:
        raise NotApplicable(
            f"This needs our own forward pass, which doesn't fit the model. {error}"
        ) from error
    parametrisation = parametrisation_of(lens, spec, tensors)
    return Network(spec, weights, parametrisation=parametrisation).to(lens.device)


def _arranged(spec: ModelSpec, tensors: Weights) -> Weights:
    """Rearrange the tensors as our forward pass expects them.

    These are guesses about the model, which `verify` then tests.
    """
    tensors = dict(tensors)
    if "pos_embed.W_pos" in tensors:
        # Some models begin their position embeddings with rows that no position uses.
        tensors["pos_embed.W_pos"] = tensors["pos_embed.W_pos"][-spec.context :]
    if spec.parallel and not any(".ln2." in name for name in tensors):
        tensors |= {k.replace(".ln1.", ".ln2."): t for k, t in tensors.items() if ".ln1." in k}
    return tensors


@torch.no_grad()
def verify(lens: LensAdapter, network: Network, length: int) -> None:
    """Raise `NotApplicable` unless the model and `network` agree on random inputs of `length`.

    The logits are compared at the last position and at a few earlier ones.
    """
    spec = network.spec
    generator = torch.Generator().manual_seed(0)
    length = min(length, spec.context)
    count = min(4, network.shape.chunk(length))
    inputs = torch.randint(spec.vocabulary, (count, length), generator=generator)
    if spec.input == "vectors":
        inputs = torch.randn(count, length, spec.vocabulary, generator=generator)
    elif spec.pad_token is not None:
        inputs[:, 0] = (spec.pad_token + 1) % spec.vocabulary
    positions = torch.linspace(0, length - 1, min(length, 4)).round().long().expand(count, -1)
    with _in_float32(lens) as was_rounded:
        # A half-precision model's rotary tables stay rounded, even when it runs in float32.
        _compare(
            lens, network, inputs, positions, 2e-2 if was_rounded and spec.rotary_width else 1e-3
        )


@torch.no_grad()
def verify_on(lens: LensAdapter, network: Network, inputs: Tensor, positions: Tensor) -> None:
    """Raise `NotApplicable` unless the model and `network` agree on all of these inputs."""
    size = network.shape.chunk(inputs.shape[1], positions.shape[1])
    with _in_float32(lens):
        for chunk in zip(inputs.split(size), positions.split(size), strict=True):
            _compare(lens, network, *chunk, 1e-3)


def _compare(
    lens: LensAdapter, network: Network, inputs: Tensor, positions: Tensor, tolerance: float
) -> None:
    theirs = lens.logits(inputs, positions).float()
    check_logits_finite(theirs)
    ours = network(inputs.to(lens.device), positions.to(lens.device))
    ours, theirs = (logits.flatten(1) for logits in remove_shift(ours, theirs))
    if not (ours - theirs).norm(dim=1).max() <= tolerance * theirs.norm(dim=1).max():
        raise NotApplicable(
            f"This needs our own forward pass, and on inputs of {inputs.shape[1]} tokens the model "
            "computes something else: it has hooks of its own, or a feature that ours lacks."
        )


def _defaults(config: Any) -> dict[str, Any]:
    """Return the fields of a default config of the same class and sizes."""
    sizes = {name: getattr(config, name) for name in ("n_layers", "d_model", "d_head", "n_heads")}
    sizes["n_ctx"] = config.n_ctx
    return vars(type(config)(**sizes, d_vocab=config.d_vocab, act_fn="relu", device="cpu"))


def _spec(lens: LensAdapter, tensors: Weights) -> ModelSpec:
    """Return the spec that the model's config and tensors describe."""
    config = lens.config
    given = settings_of(_fields(lens))
    if given.get("norm"):
        has_weights = "ln_final.w" in tensors
        given["norm"] = given["norm"].removesuffix("Pre") + ("" if has_weights else "Pre")
    if lens.is_bridge and not getattr(config, "use_attn_scale", True):
        given["attn_scale"] = None
    if lens.is_native and "rotary_pairs" in given:
        given["rotary_pairs"] = "adjacent"
    if lens.own_spec:
        given |= lens.own_spec.model_dump(include={"input", "pad_token", "readout"})
    keys = len(tensors.get("blocks.0.attn.W_K", ()))
    given["kv_heads"] = keys if 0 < keys < config.n_heads else None
    sizes = {"layers": config.n_layers, "d_model": config.d_model, "d_head": config.d_head}
    sizes |= {"vocabulary": config.d_vocab, "context": config.n_ctx, "outputs": lens.outputs}
    if given.get("positions") == "rotary":
        sizes["context"] = min(config.n_ctx, limits.CONTEXT)
    sizes["d_mlp"] = len(tensors.get("blocks.0.mlp.W_out", ()))
    return ModelSpec.parse(given | sizes, "model")


def _fields(lens: LensAdapter) -> dict[str, Any]:
    """Return the config's fields, completed with the rotary settings of the Hugging Face config.

    A bridge doesn't copy those into its own config.
    """
    fields = dict(vars(lens.config))
    original = getattr(getattr(lens.model, "original_model", None), "config", None)
    rope = getattr(original, "rope_parameters", None) or {}
    if share := rope.get("partial_rotary_factor"):
        fields["rotary_dim"] = int(share * lens.config.d_head)
    if not rope and (width := getattr(original, "rotary_dim", None)):
        # This older field is GPT-J's, whose pairs are adjacent.
        fields |= {"rotary_dim": width, "rotary_adjacent_pairs": True}
    if base := rope.get("rope_theta"):
        fields["rotary_base"] = base
    if rope.get("rope_type", "default") != "default":
        fields["rope_scaling"] = rope["rope_type"]
    return fields


@contextmanager
def _in_float32(lens: LensAdapter) -> Iterator[bool]:
    """Cast the model to float32 for the duration, and yield whether it had half precision.

    Half precision rounds too much to tell architectures apart.
    """
    with ExitStack() as stack:
        tensors = (*lens.model.parameters(), *lens.model.buffers())
        halves = [t for t in tensors if t.dtype in (torch.float16, torch.bfloat16)]
        for tensor in halves:
            stack.callback(setattr, tensor, "data", tensor.data)
            tensor.data = tensor.data.float()
        if halves:
            stack.callback(setattr, lens.config, "dtype", lens.config.dtype)
            lens.config.dtype = torch.float32
        yield bool(halves)
