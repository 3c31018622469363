"""Names for the components of a model, and masks that select their weights.

`E` is the embeddings, `U` the final norm and the unembedding, `B` every block, and `L0` one block.
`attn0` and `mlp0` are that block's attention and MLP, each with its norm. `0.1` is one head, and
`all` is everything. A tensor's name, such as `embed.W_E`, works too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import torch
from jaxtyping import Bool
from torch import Tensor

from interp.errors import unknown
from interp.models.sites import Site, head_name
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import views


def parts(spec: ModelSpec) -> list[str]:
    """Return the names of the components that analyses report one by one, such as `E` and `0.1`."""
    if spec.kind == "mlp":
        return [*(f"mlp{layer}" for layer in range(spec.layers)), "U"]
    names = ["E"]
    for layer in range(spec.layers):
        names += [head_name(layer, head) for head in range(spec.heads)]
        names += [f"attn{layer}", f"mlp{layer}"] if spec.d_mlp else [f"attn{layer}"]
    return [*names, "U"]


def mask(spec: ModelSpec, components: Iterable[str]) -> Bool[Tensor, " parameter"]:
    """Return a mask over the flat weights that is true within any of `components`."""
    chosen = torch.zeros(spec.parameters, dtype=torch.bool)
    tensors = views(spec, chosen)
    for component in components:
        for name, rows in rows_of(spec, component).items():
            tensors[name][rows] = True
    return chosen


def rows_of(spec: ModelSpec, component: str) -> dict[str, int | slice]:
    """Return the tensors that hold a component's weights, each with its index in the first axis."""
    pattern, head = _locate(component)
    shapes = {name: shape for name, shape in spec.shapes().items() if re.match(pattern, name)}
    if not shapes or (head is not None and head >= spec.heads):
        blocks = [f"L{layer}" for layer in range(spec.layers)]
        raise unknown("component", component, [*parts(spec), *blocks, "B", "all"])
    # Keys and values that a head shares with others count as that head's.
    return {
        name: slice(None) if head is None else head * shape[0] // spec.heads
        for name, shape in shapes.items()
    }


def output_weights_mask(spec: ModelSpec, sites: Iterable[Site]) -> Bool[Tensor, " parameter"]:
    """Return a mask of the weights that, when zeroed, make the activations at `sites` zero.

    The sites must be whole `attn` or `mlp` outputs.
    """
    writers = {"attn": ("attn.W_O", "attn.b_O"), "mlp": ("mlp.W_out", "mlp.b_out")}
    return mask(spec, [f"blocks.{s.layer}.{name}" for s in sites for name in writers[s.kind]])


def _locate(component: str) -> tuple[str, int | None]:
    """Return a regular expression for a component's tensor names, and its head if it is one."""
    fixed = {"E": r"(pos_)?embed\.", "U": r"(ln_final|unembed)\.", "B": r"blocks\.", "all": ""}
    if component in fixed:
        return fixed[component], None
    if found := re.fullmatch(r"(\d+)\.(\d+)", component):
        return rf"blocks\.{found[1]}\.attn\.(W_.|b_[QKV])$", int(found[2])
    if found := re.fullmatch(r"(L|attn|mlp)(\d+)", component):
        inside = {"L": "", "attn": r"(ln1|attn)\.", "mlp": r"(ln2|mlp)\."}[found[1]]
        return rf"blocks\.{found[2]}\.{inside}", None
    return re.escape(component) + "$", None
