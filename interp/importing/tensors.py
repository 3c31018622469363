"""Converting a saved state dict to our weights, and refusing features that our pass lacks."""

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

USE_LENS_ADVICE = "Load it in TransformerLens and give the model to a probe in Python."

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
"""Features that our forward pass lacks, keyed by a pattern of the tensor names that show them."""


def in_our_layout(tensors: Weights, heads: int | None) -> Weights:
    """Convert a state dict of any known layout to our names and shapes.

    `heads` is needed for the layouts that store all heads along one axis.
    """
    if layouts.is_two_embedding_mlp(tensors):
        return layouts.from_two_embedding_mlp(tensors)
    if "W_x" in tensors and not any(name.startswith("embed.") for name in tensors):
        raise UsageError(
            f"The checkpoint's tensors ({', '.join(list(tensors)[:6])}) don't show how they are "
            "combined. Of such networks, only relu([W_x[a], W_y[b]] W) W_U is read."
        )
    kind = "A TransformerLens 4 state dict"
    if gpt.is_gpt(tensors):
        kind = "A nanoGPT or minGPT state dict"
        tensors = gpt.as_native(tensors)
    tensors = layouts.rename_attn_blocks(layouts.from_hooked(tensors))
    for name in tensors:
        if feature := _feature_shown(name, tensors):
            raise UsageError(
                f"The checkpoint has {feature} ({name}), which a run can't hold. {USE_LENS_ADVICE}"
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
    """Return the unsupported feature that the tensor `name` reveals, or None."""
    tensor = tensors[name]
    if name.endswith(".attn.mask") and tensor.ndim == 2 and tensor.numel():
        # The last query attends to itself, and to the first key too unless attention is local.
        return "local attention" if tensor[-1, -1] == 1 and tensor[-1, 0] == 0 else None
    if name == "ln_final.w" and "blocks.0.ln1.b" in tensors and "ln_final.b" not in tensors:
        return "a final RMS norm after LayerNorms"
    return next((what for pattern, what in _FEATURES.items() if re.search(pattern, name)), None)


def has_one_norm_per_block(tensors: Weights) -> bool:
    """Return whether a block's MLP shares the norm of its attention, as in GPT-J."""
    first, second = (tensors.get(f"blocks.0.ln{i}.w") for i in (1, 2))
    if first is None or "blocks.0.mlp.W_in" not in tensors:
        return False
    # Gains that have few distinct values may be equal without being shared, since they were only
    # decayed, or moved by less than the rounding.
    return second is None or (torch.equal(first, second) and len(first.unique()) > 3)


def weights_for(spec: ModelSpec, tensors: Weights, source: object) -> Weights:
    """Return the weights for `spec`, after checking their shapes, values and rotary tables.

    A tensor inside the model that `spec` has no place for would change the output, and is refused.
    """
    check_rotary_tables(spec, tensors, source)
    weights = fitted(spec, tensors, source)
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UsageError(f"{broken[0]} in {source} holds values that are not numbers.")
    return weights


def fitted(spec: ModelSpec, tensors: Weights, source: object) -> Weights:
    """Return the weights if their names and shapes match `spec`, or raise `UsageError`."""
    shapes = spec.shapes()
    for name in tensors:
        if name not in shapes and _INSIDE.match(name) and not layouts.is_buffer(name):
            raise UsageError(
                f"{source} has the tensor {name}, for which this architecture has no place."
            )
    return checked(spec, _implied(spec, tensors) | tensors, source)


def parametrisation_of(spec: ModelSpec, saved: Weights, tensors: Weights) -> Parametrisation:
    """Find the model's absent biases and tied tensors. `tensors` is `saved` in our layout."""
    if layouts.is_two_embedding_mlp(saved):
        return Parametrisation(why_unknown="its embeddings were multiplied into W on import")

    def are_tied(first: torch.Tensor, second: torch.Tensor) -> bool:
        # A file may hold a tied tensor as two equal copies. Constant tensors don't count, since
        # gains and biases start out equal.
        is_same = first.dtype == second.dtype and torch.equal(first, second)
        return first is second or (is_same and bool(first.min() < first.max()))

    absent = tuple(_absent_biases(spec, tensors))
    held = _implied(spec, tensors) | tensors
    own = {name: held[name] for name in spec.shapes() if name not in absent}
    return Parametrisation(absent, find_ties(own, are_tied))


def outside_the_model(tensors: Weights) -> list[str]:
    """Return the names of tensors of other modules, such as a classifier on top of the logits."""
    return [n for n in tensors if "." in n and not (_INSIDE.match(n) or layouts.is_buffer(n))]


def _absent_biases(spec: ModelSpec, tensors: Weights) -> list[str]:
    """Return the names of the biases that the model lacks.

    A kind of bias must be missing from all blocks or from none.
    """
    endings = ["b_U"]
    endings += ["b_Q", "b_K", "b_V", "b_O"] if _lacks(".attn.b_", tensors) else []
    endings += ["b_in", "b_out"] if spec.gated and _lacks(".mlp.b_", tensors) else []
    endings += ["b_in", "b_out", ".b"] if not any(map(is_bias, tensors)) else []
    return [name for name in spec.shapes() if name.endswith((*endings,)) and name not in tensors]


def _lacks(kind: str, tensors: Weights) -> bool:
    return not any(kind in name for name in tensors)


def _implied(spec: ModelSpec, tensors: Weights) -> Weights:
    """Return the tensors that some layouts leave out: zero biases, and a shared second norm."""
    shapes = spec.shapes()
    implied = {name: torch.zeros(shapes[name]) for name in _absent_biases(spec, tensors)}
    if spec.parallel and _lacks(".ln2.", tensors):
        implied |= {k.replace(".ln1.", ".ln2."): t for k, t in tensors.items() if ".ln1." in k}
    return implied
