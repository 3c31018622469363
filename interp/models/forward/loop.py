"""The forward pass: one loop over the layers, with any edits. It agrees with TransformerLens.

The pass skips work that can't change its result, as `partial_pass.py` decides. Given an unedited
pass of the same inputs, it starts at the first site that is edited or kept, and skips the positions
before the first change. In the last block it computes only the scored positions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from jaxtyping import Float
from torch import Tensor

from interp.errors import UsageError
from interp.models.forward import bulk
from interp.models.forward.compiled import CompiledParts
from interp.models.forward.editor import Editor
from interp.models.forward.partial_pass import AFTER_Z, BEFORE_Z, ActivationCache, PartialPass
from interp.models.forward.parts import Parts, as_features, softmax
from interp.models.forward.tensors import are_constant, pick
from interp.models.sites import KINDS, Site

_Visit = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Trace:
    """The result of a forward pass: its logits, and the activations that it was asked to keep.

    `trace[site]` is the activation at a kept site.
    """

    logits: Float[Tensor, "example scored output"]
    kept: dict[Site, Tensor]
    activation_cache: ActivationCache | None = field(default=None, repr=False)
    """The activations of an unedited pass of the same inputs, which later passes can reuse."""

    def __getitem__(self, site: Site | str) -> Tensor:
        site = Site.parse(site) if isinstance(site, str) else site
        if site not in self.kept:
            raise UsageError(f"This pass didn't keep {site}; name it in `keep`.")
        return self.kept[site]


def forward(parts: Parts, editor: Editor, unedited: Trace | None = None) -> Trace:
    """Run the model on the editor's inputs, with its edits, and return the trace.

    The logits hold the editor's copies of the batch one after another. `unedited` is an earlier
    pass of the same inputs without edits, whose activations are reused where possible.
    """
    spec = parts.spec
    inputs = editor.copied(editor.inputs)
    if spec.kind == "mlp":
        return _forward_mlp(parts, inputs, editor)
    before = unedited.activation_cache if unedited else None
    partial_pass = PartialPass(editor, before)
    if unedited and partial_pass.try_serving_from_cache():
        return Trace(editor.copied(unedited.logits), editor.kept, before)
    start = partial_pass.start
    last = spec.layers - 1
    resid = editor.copied(before.streams[start] if before else parts.embed(editor.inputs))
    is_unedited = not (editor.edited or start or editor.copies > 1)
    streams: list[Tensor] = []
    zs: list[Tensor] = []
    positions = None

    def visit(kind: str, activation: Tensor) -> Tensor:
        narrow = positions is not None and not KINDS[kind].is_read_by_others
        edited = editor.visit(kind, layer, activation, narrow)
        partial_pass.note_change(kind, activation, edited)
        return edited

    for layer in range(start, spec.layers):
        resid = visit("resid", resid)
        positions = queries = partial_pass.positions(layer, "q_input")
        if (z := partial_pass.cached_z(layer, queries)) is None:
            z = _attention(parts, editor, visit, layer, inputs, resid, queries)
        z = visit("z", z)
        if is_unedited:
            streams.append(resid)
            zs.append(z)
        positions = partial_pass.positions(layer, "attn") if queries is None else queries
        if positions is not None:
            resid = pick(resid, positions)
            z = pick(z, positions) if queries is None else z
        resid = _block_output(parts, editor, visit, layer, resid, z)
        if positions is not None and layer < last:
            resid = partial_pass.whole_stream(layer + 1, positions, resid)
    resid = editor.visit("resid", spec.layers, resid, positions is not None)
    logits = parts.unembed(pick(resid, partial_pass.scored) if positions is None else resid)
    activation_cache = ActivationCache(streams, zs, queries is not None) if is_unedited else before
    return Trace(logits, editor.kept, activation_cache)


def _attention(
    parts: Parts,
    editor: Editor,
    visit: _Visit,
    layer: int,
    inputs: Tensor,
    resid: Tensor,
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """Return the head outputs `z` at the positions `queries`, or at all positions if it is None."""
    is_watched = any(editor.reaches(kind, layer) for kind in BEFORE_Z)
    blocked = parts.blocked(inputs, queries)
    norm = f"blocks.{layer}.ln1"
    reads_embeddings = layer == 0 and not (is_watched or editor.reaches("resid", 0))
    if reads_embeddings and bulk.is_lookup_cheaper(parts, inputs):
        return bulk.first_attention_by_lookup(parts, inputs, blocked, queries)
    # The norm is computed lazily, since heads that each have their own input never read it.
    x = cache(partial(parts.normalise, norm, resid))
    if (
        queries is not None
        and not is_watched
        and parts.is_attend_from_cheaper(queries.shape[1], resid.shape[1])
    ):
        compiled = CompiledParts.of(parts, editor.inputs) if are_constant(resid) else None
        if compiled and not blocked.all(-1).any():
            return compiled.attend_from(layer, resid, blocked, queries)
        return parts.attend_from(layer, x(), blocked, queries)

    def projected(part: str, positions: Tensor | None) -> Tensor:
        has_own_input = editor.reaches(f"{part}_input", layer)
        read = resid if has_own_input else x()
        read = read if positions is None else pick(read, positions)
        if has_own_input:
            per_head = read[:, :, None].expand(-1, -1, parts.spec.heads, -1)
            read = parts.normalise(norm, visit(f"{part}_input", per_head))
        return visit(part, parts.project(layer, part.upper(), read))

    q, k, v = projected("q", queries), projected("k", None), projected("v", None)
    scores = visit("scores", parts.scores(parts.rotate(q, queries), parts.rotate(k), blocked))
    return (visit("pattern", softmax(scores)) @ v.transpose(1, 2)).transpose(1, 2).contiguous()


def _block_output(
    parts: Parts, editor: Editor, visit: _Visit, layer: int, resid: Tensor, z: Tensor
) -> Tensor:
    """Run the rest of a block from the head outputs `z`, and return the stream that leaves it."""
    is_watched = any(editor.reaches(kind, layer) for kind in AFTER_Z)
    if not is_watched and parts.is_constant and are_constant(resid, z):
        compiled = CompiledParts.of(parts, editor.inputs) if parts.spec.d_mlp else None
        if compiled:
            return compiled.block_output(layer, resid, z)
        return bulk.block_output(parts, layer, resid, z)
    attended = resid + visit("attn", parts.attention_output(layer, z))
    if not parts.spec.d_mlp:
        return attended
    read = visit("mlp_input", resid if parts.spec.parallel else attended)
    neurons = visit("neurons", parts.neurons(layer, parts.normalise(f"blocks.{layer}.ln2", read)))
    return attended + visit("mlp", parts.mlp_output(layer, neurons))


def _forward_mlp(parts: Parts, inputs: Tensor, editor: Editor) -> Trace:
    """Run a plain MLP. Its activations get a position axis of length one."""
    x = as_features(parts.spec, inputs).to(parts.weights["unembed.W_U"].dtype)[:, None]
    for layer in range(parts.spec.layers):
        x = editor.visit("neurons", layer, parts.neurons(layer, x))
    return Trace(parts.unembed(x), editor.kept)
