"""The forward pass: the one loop over layers, under any edits. It equals TransformerLens'.

It saves work in two ways that change no result. Given an unedited pass of the same inputs, it
starts at the first place that is edited or kept. And in the last block it drops the positions that
are not scored, as soon as no site asks for them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from jaxtyping import Float
from torch import Tensor

from interp.errors import UsageError
from interp.models.editor import Editor, pick
from interp.models.parts import Parts, as_features, softmax
from interp.models.sites import KINDS, SCORED, Site

_ORDER = {kind: index for index, kind in enumerate(KINDS)}
_Visit = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Landmarks:
    """What a later pass of the same inputs can start from."""

    streams: list[Tensor] = field(default_factory=list)
    """Entering each block."""
    z: list[Tensor] = field(default_factory=list)
    is_narrow: bool = False
    """Whether the last `z` holds the scored positions only."""


@dataclass(frozen=True, eq=False)
class Trace:
    """The outcome of a pass. `trace[site]` is what was at a site that it was asked to keep."""

    logits: Float[Tensor, "example scored output"]
    kept: dict[Site, Tensor]
    landmarks: Landmarks | None = field(default=None, repr=False)

    def __getitem__(self, site: Site | str) -> Tensor:
        site = Site.parse(site) if isinstance(site, str) else site
        if site not in self.kept:
            raise UsageError(f"This pass didn't keep {site}; name it in `keep`.")
        return self.kept[site]


def forward(parts: Parts, editor: Editor, unedited: Trace | None = None) -> Trace:
    """The logits of the editor's inputs, with its copies of the batch one after another."""
    spec, last, inputs = parts.spec, parts.spec.layers - 1, editor.inputs
    if spec.kind == "mlp":
        return _perceptron(parts, editor.copied(inputs), editor)
    skips_queries, skips_writing = (
        _needs_only_scored(editor, last, k) for k in ("q_input", "attn")
    )
    before = unedited.landmarks if unedited else None
    if unedited and before and _is_known(editor, before, last):
        return Trace(editor.copied(unedited.logits), editor.kept, before)
    start = min([last, *(site.layer for site in editor.sites)]) if before else 0
    resid = editor.copied(before.streams[start] if before else parts.embed(inputs))
    blocked, scored = parts.blocked(editor.copied(inputs)), editor.copied(editor.scored)
    streams, zs, narrow = [], [], False

    def visit(kind: str, activation: Tensor) -> Tensor:
        return editor.visit(kind, layer, activation, narrow and not KINDS[kind].is_read_by_others)

    for layer in range(start, spec.layers):
        resid = visit("resid", resid)
        narrow = layer == last and skips_queries
        if before and layer == start and _attends_as_before(editor, layer, before, narrow, last):
            z = editor.copied(before.z[layer])
            z = pick(z, scored) if narrow and not before.is_narrow else z
        else:
            z = _attention(parts, editor, visit, layer, resid, blocked, scored if narrow else None)
        z = visit("z", z)
        streams.append(resid)
        zs.append(z)
        if layer == last and skips_writing:
            resid, z, narrow = pick(resid, scored), z if narrow else pick(z, scored), True
        resid = _write(parts, editor, visit, layer, resid, z)
    resid = editor.visit("resid", spec.layers, resid, narrow)
    logits = parts.unembed(resid if narrow else pick(resid, scored))
    is_unedited = not (editor.edited or start or editor.copies > 1)
    return Trace(
        logits, editor.kept, Landmarks(streams, zs, skips_queries) if is_unedited else before
    )


def _attention(
    parts: Parts,
    editor: Editor,
    visit: _Visit,
    layer: int,
    resid: Tensor,
    blocked: Tensor,
    queries: Tensor | None,
) -> Float[Tensor, "batch query head d_head"]:
    """What the heads read for each of the `queries`, which are by default all positions."""
    norm = f"blocks.{layer}.ln1"
    x = parts.normalise(norm, resid)
    is_watched = any(editor.reaches(kind, layer) for kind in list(KINDS)[1 : _ORDER["z"]])
    are_few = queries is not None and 2 * queries.shape[1] <= resid.shape[1] + 1
    if queries is not None and are_few and not (is_watched or parts.spec.rotary_width):
        return parts.attend_from(layer, x, blocked, queries)

    def projected(part: str, positions: Tensor | None) -> Tensor:
        has_own_input = editor.reaches(f"{part}_input", layer)
        read = resid if has_own_input else x
        read = read if positions is None else pick(read, positions)
        if has_own_input:
            per_head = read[:, :, None].expand(-1, -1, parts.spec.heads, -1)
            read = parts.normalise(norm, visit(f"{part}_input", per_head))
        return visit(part, parts.project(layer, part.upper(), read))

    q, k, v = projected("q", queries), projected("k", None), projected("v", None)
    hidden = blocked if queries is None else pick(blocked, queries)
    scores = visit("scores", parts.scores(parts.rotate(q, queries), parts.rotate(k), hidden))
    return (visit("pattern", softmax(scores)) @ v.transpose(1, 2)).transpose(1, 2).contiguous()


def _write(
    parts: Parts, editor: Editor, visit: _Visit, layer: int, resid: Tensor, z: Tensor
) -> Tensor:
    """The rest of a block, once its heads have read: the stream that leaves it."""

    def added(stream: Tensor, kind: str, written: Tensor) -> Tensor:
        if editor.reaches(kind, layer) or written.requires_grad or stream.requires_grad:
            return stream + visit(kind, written)
        # Nothing else holds this tensor, and a new one would cost as much as the sum.
        return written.add_(stream)

    attended = added(resid, "attn", parts.attention_output(layer, z))
    if not parts.spec.d_mlp:
        return attended
    read = visit("mlp_input", resid if parts.spec.parallel else attended)
    neurons = visit("neurons", parts.neurons(layer, parts.normalise(f"blocks.{layer}.ln2", read)))
    return added(attended, "mlp", parts.mlp_output(layer, neurons))


def _perceptron(parts: Parts, inputs: Tensor, editor: Editor) -> Trace:
    """An MLP's activations have one position."""
    x = as_features(parts.spec, inputs).to(parts.weights["unembed.W_U"].dtype)[:, None]
    for layer in range(parts.spec.layers):
        x = editor.visit("neurons", layer, parts.neurons(layer, x))
    return Trace(parts.unembed(x), editor.kept)


def _needs_only_scored(editor: Editor, last: int, kind: str) -> bool:
    """Whether, from `kind` in the last block on, no site asks for a position that isn't scored."""
    return all(
        site.positions == SCORED
        for site in editor.sites
        if site.layer > last
        or (
            site.layer == last
            and _ORDER[site.kind] >= _ORDER[kind]
            and not KINDS[site.kind].is_read_by_others
        )
    )


def _attends_as_before(
    editor: Editor, layer: int, before: Landmarks, narrow: bool, last: int
) -> bool:
    """Whether the first block that is run again can take its `z` from the unedited pass."""
    is_there = layer < last or narrow or not before.is_narrow
    return is_there and not any(editor.reaches(kind, layer) for kind in list(KINDS)[: _ORDER["z"]])


def _is_known(editor: Editor, before: Landmarks, last: int) -> bool:
    """Whether the unedited pass has all that is asked for. If so, the editor is given it."""
    known = {"resid": before.streams, "z": before.z}

    def is_narrow(site: Site) -> bool:
        return before.is_narrow and (site.kind, site.layer) == ("z", last)

    if editor.edited or not all(
        site.kind in known
        and site.layer <= last
        and (site.positions == SCORED or not is_narrow(site))
        for site in editor.sites
    ):
        return False
    for site in {Site(site.kind, site.layer) for site in editor.sites}:
        editor.visit(site.kind, site.layer, known[site.kind][site.layer], is_narrow(site))
    return True
