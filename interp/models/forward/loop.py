"""The forward pass: the one loop over layers, under any edits. It equals TransformerLens'.

It saves work in ways that change no result, which shortcuts.py works out. Given an unedited pass of
the same inputs, it starts at the first place that is edited or kept, and skips the positions before
the first change. In the last block it drops those that are not scored.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from jaxtyping import Float
from torch import Tensor

from interp.errors import UsageError
from interp.models.forward import bulk
from interp.models.forward.compiled import Compiled
from interp.models.forward.editor import Editor
from interp.models.forward.partial_pass import AFTER_Z, BEFORE_Z, ActivationCache, Shortcuts
from interp.models.forward.parts import Parts, as_features, softmax
from interp.models.forward.tensors import are_constant, pick
from interp.models.sites import KINDS, Site

_Visit = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Trace:
    """The outcome of a pass. `trace[site]` is what was at a site that it was asked to keep."""

    logits: Float[Tensor, "example scored output"]
    kept: dict[Site, Tensor]
    landmarks: ActivationCache | None = field(default=None, repr=False)

    def __getitem__(self, site: Site | str) -> Tensor:
        site = Site.parse(site) if isinstance(site, str) else site
        if site not in self.kept:
            raise UsageError(f"This pass didn't keep {site}; name it in `keep`.")
        return self.kept[site]


def forward(parts: Parts, editor: Editor, unedited: Trace | None = None) -> Trace:
    """The logits of the editor's inputs, with its copies of the batch one after another."""
    spec, inputs = parts.spec, editor.copied(editor.inputs)
    if spec.kind == "mlp":
        return _perceptron(parts, inputs, editor)
    before = unedited.landmarks if unedited else None
    shortcuts = Shortcuts(editor, before)
    if unedited and shortcuts.serves_everything():
        return Trace(editor.copied(unedited.logits), editor.kept, before)
    start, last = shortcuts.start, spec.layers - 1
    resid = editor.copied(before.streams[start] if before else parts.embed(editor.inputs))
    is_unedited = not (editor.edited or start or editor.copies > 1)
    streams, zs, positions = list[Tensor](), list[Tensor](), None

    def visit(kind: str, activation: Tensor) -> Tensor:
        narrow = positions is not None and not KINDS[kind].is_read_by_others
        edited = editor.visit(kind, layer, activation, narrow)
        shortcuts.note_change(kind, activation, edited)
        return edited

    for layer in range(start, spec.layers):
        resid = visit("resid", resid)
        positions = queries = shortcuts.positions(layer, "q_input")
        if (z := shortcuts.known_z(layer, queries)) is None:
            z = _attention(parts, editor, visit, layer, inputs, resid, queries)
        z = visit("z", z)
        if is_unedited:
            streams.append(resid)
            zs.append(z)
        positions = shortcuts.positions(layer, "attn") if queries is None else queries
        if positions is not None:
            resid, z = pick(resid, positions), pick(z, positions) if queries is None else z
        resid = _write(parts, editor, visit, layer, resid, z)
        if positions is not None and layer < last:
            resid = shortcuts.whole_stream(layer + 1, positions, resid)
    resid = editor.visit("resid", spec.layers, resid, positions is not None)
    logits = parts.unembed(pick(resid, shortcuts.scored) if positions is None else resid)
    landmarks = ActivationCache(streams, zs, queries is not None) if is_unedited else before
    return Trace(logits, editor.kept, landmarks)


def _attention(
    parts: Parts,
    editor: Editor,
    visit: _Visit,
    layer: int,
    inputs: Tensor,
    resid: Tensor,
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """What the heads read for each of the `queries`, which are by default all positions."""
    is_watched = any(editor.reaches(kind, layer) for kind in BEFORE_Z)
    blocked, norm = parts.blocked(inputs, queries), f"blocks.{layer}.ln1"
    reads_embeddings = layer == 0 and not (is_watched or editor.reaches("resid", 0))
    if reads_embeddings and bulk.repeats_tokens(parts, inputs):
        return bulk.first_attention(parts, inputs, blocked, queries)
    # Heads that each have their own inputs never read this.
    x = cache(partial(parts.normalise, norm, resid))
    if queries is not None and not is_watched and parts.are_few(queries.shape[1], resid.shape[1]):
        compiled = Compiled.of(parts, editor.inputs) if are_constant(resid) else None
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


def _write(
    parts: Parts, editor: Editor, visit: _Visit, layer: int, resid: Tensor, z: Tensor
) -> Tensor:
    """The rest of a block, once its heads have read: the stream that leaves it."""
    is_watched = any(editor.reaches(kind, layer) for kind in AFTER_Z)
    if not is_watched and parts.is_constant and are_constant(resid, z):
        compiled = Compiled.of(parts, editor.inputs) if parts.spec.d_mlp else None
        return compiled.write(layer, resid, z) if compiled else bulk.write(parts, layer, resid, z)
    attended = resid + visit("attn", parts.attention_output(layer, z))
    if not parts.spec.d_mlp:
        return attended
    read = visit("mlp_input", resid if parts.spec.parallel else attended)
    neurons = visit("neurons", parts.neurons(layer, parts.normalise(f"blocks.{layer}.ln2", read)))
    return attended + visit("mlp", parts.mlp_output(layer, neurons))


def _perceptron(parts: Parts, inputs: Tensor, editor: Editor) -> Trace:
    """An MLP's activations have one position."""
    x = as_features(parts.spec, inputs).to(parts.weights["unembed.W_U"].dtype)[:, None]
    for layer in range(parts.spec.layers):
        x = editor.visit("neurons", layer, parts.neurons(layer, x))
    return Trace(parts.unembed(x), editor.kept)
