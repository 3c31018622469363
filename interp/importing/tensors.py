"""A saved state dict as our weights. Whatever would compute something else is refused by name."""

from __future__ import annotations

import re

import torch

from interp.errors import UsageError
from interp.importing import gpt
from interp.importing.rotary import check_rotary_tables
from interp.models.spec import ModelSpec
from interp.models.weights import layouts
from interp.models.weights.parametrisation import Parametrisation, find_ties
from interp.models.weights.state_dict import Weights, checked, is_bias

ELSEWHERE = "Load it in TransformerLens and give the model to a probe in Python."

_INSIDE = re.compile(r"(\w*blocks|embed|pos_embed|ln_final|unembed)\.")
_FEATURES = {
    r"\.[qk]_norm\.": "QK norm",
    r"\.ln\d_post\.": "a norm after each part",
    r"^embed\.ln\.": "a norm after the embedding",
    r"\.mlp\.ln\.": "a norm inside the MLP",
    r"\.experts\.": "a mixture of experts",
    r"\.sinks$": "attention sinks",
    r"\.rel_pos_bias\.": "relative position biases",
}
"""What our forward pass lacks, by the names of the tensors that show it."""


def in_our_layout(tensors: Weights, heads: int | None) -> Weights:
    if layouts.is_two_embedding_mlp(tensors):
        return layouts.from_two_embedding_mlp(tensors)
    if "W_x" in tensors and not any(name.startswith("embed.") for name in tensors):
        raise UsageError(
            f"The checkpoint's tensors ({', '.join(list(tensors)[:6])}) don't show how they are "
            "combined. Of such networks, only relu([W_x[a], W_y[b]] W) W_U is read."
        )
    kind = "A TransformerLens 4 state dict"
    if gpt.is_gpt(tensors):
        kind, tensors = "A nanoGPT or minGPT state dict", gpt.as_native(tensors)
    tensors = layouts.rename_attn_blocks(layouts.from_hooked(tensors))
    for name in tensors:
        if feature := _feature_shown(name, tensors):
            raise UsageError(
                f"The checkpoint has {feature} ({name}), which a run can't hold. {ELSEWHERE}"
            )
    if layouts.is_native(tensors):
        width = len(tensors["blocks.0.attn.q.weight"])
        if not heads or heads < 1 or width % heads:
            raise UsageError(
                f"{kind} doesn't show how many heads it has. "
                f"Say so with --set model.heads=N, a divisor of {width}."
            )
        if (keys := len(tensors.get("blocks.0.attn.k.weight", ()))) % (width // heads):
            raise UsageError(
                f"With model.heads={heads}, a head is {width // heads} wide, which doesn't divide "
                f"the {keys} dimensions of the keys. Check the number of heads."
            )
        return layouts.from_native(tensors, heads)
    return (
        layouts.from_early_grokking_layout(tensors)
        if layouts.is_early_grokking_layout(tensors)
        else tensors
    )


def _feature_shown(name: str, tensors: Weights) -> str | None:
    tensor = tensors[name]
    if name.endswith(".attn.mask") and tensor.ndim == 2 and tensor.numel():
        # The last query reads itself, and the first key too unless it has a window.
        return "local attention" if tensor[-1, -1] == 1 and tensor[-1, 0] == 0 else None
    if name == "ln_final.w" and "blocks.0.ln1.b" in tensors and "ln_final.b" not in tensors:
        return "a final RMS norm after LayerNorms"
    return next((what for pattern, what in _FEATURES.items() if re.search(pattern, name)), None)


def has_one_norm_per_block(tensors: Weights) -> bool:
    """Whether an MLP has no norm but that of the heads, as in GPT-J's parallel blocks."""
    first, second = (tensors.get(f"blocks.0.ln{i}.w") for i in (1, 2))
    if first is None or "blocks.0.mlp.W_in" not in tensors:
        return False
    # In any model, gains are equal if they were only decayed, or moved by less than is rounded.
    return second is None or (torch.equal(first, second) and len(first.unique()) > 3)


def weights_for(spec: ModelSpec, tensors: Weights, source: object) -> Weights:
    """The model's weights.

    Any other weight inside the model would change its output, and is refused.
    """
    check_rotary_tables(spec, tensors, source)
    weights = fitted(spec, tensors, source)
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UsageError(f"{broken[0]} in {source} holds values that are not numbers.")
    return weights


def fitted(spec: ModelSpec, tensors: Weights, source: object) -> Weights:
    """The weights, if their names and shapes are those of `spec`."""
    shapes = spec.shapes()
    for name in tensors:
        if name not in shapes and _INSIDE.match(name) and not layouts.is_buffer(name):
            raise UsageError(
                f"{source} has the tensor {name}, for which this architecture has no place."
            )
    return checked(spec, _implied(spec, tensors) | tensors, source)


def parametrisation_of(spec: ModelSpec, saved: Weights, tensors: Weights) -> Parametrisation:
    """The model's own parameters. `tensors` are the `saved` ones in our layout."""
    if layouts.is_two_embedding_mlp(saved):
        return Parametrisation(why_unknown="its embeddings were multiplied into W on import")

    def are_tied(first: torch.Tensor, second: torch.Tensor) -> bool:
        # A file may hold two copies of a tied tensor. Gains and biases also start out equal.
        is_same = first.dtype == second.dtype and torch.equal(first, second)
        return first is second or (is_same and bool(first.min() < first.max()))

    absent = tuple(_absent_biases(spec, tensors))
    held = _implied(spec, tensors) | tensors
    own = {name: held[name] for name in spec.shapes() if name not in absent}
    return Parametrisation(absent, find_ties(own, are_tied))


def outside_the_model(tensors: Weights) -> list[str]:
    """The weights of other modules, such as a classifier that reads the logits."""
    return [n for n in tensors if "." in n and not (_INSIDE.match(n) or layouts.is_buffer(n))]


def _absent_biases(spec: ModelSpec, tensors: Weights) -> list[str]:
    """Those that a layout may leave out. A kind of bias is missing from all blocks or from none."""
    endings = ["b_U"]
    endings += ["b_Q", "b_K", "b_V", "b_O"] if _lacks(".attn.b_", tensors) else []
    endings += ["b_in", "b_out"] if spec.gated and _lacks(".mlp.b_", tensors) else []
    endings += ["b_in", "b_out", ".b"] if not any(map(is_bias, tensors)) else []
    return [name for name in spec.shapes() if name.endswith((*endings,)) and name not in tensors]


def _lacks(kind: str, tensors: Weights) -> bool:
    return not any(kind in name for name in tensors)


def _implied(spec: ModelSpec, tensors: Weights) -> Weights:
    """What some layouts leave out."""
    shapes = spec.shapes()
    implied = {name: torch.zeros(shapes[name]) for name in _absent_biases(spec, tensors)}
    if spec.parallel and _lacks(".ln2.", tensors):
        implied |= {k.replace(".ln1.", ".ln2."): t for k, t in tensors.items() if ".ln1." in k}
    return implied
