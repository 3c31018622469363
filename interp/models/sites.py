"""Sites, which are a model's activations. Only this file knows their names and their hook names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches
from typing import Final, Literal, NamedTuple

from interp.errors import NotApplicable, UsageError, one_of
from interp.models.shape import ModelShape

SCORED: Final = "scored"
"""The value of `Site.positions` that selects the positions at which each example is scored."""


class SiteKind(NamedTuple):
    """One kind of activation that every block has."""

    hook: str
    """TransformerLens' name for its hook, within a block."""
    spelling: str
    """Our name for it, with `{}` in place of the layer, or of the layer and the head."""
    width: Literal["d_model", "d_head", "d_mlp", "context"]
    """The field of `ModelShape` that gives the length of its last axis."""
    part: Literal["stream", "head", "attention", "mlp"]
    """The part of a block that it belongs to. Only the sites of a `head` have an axis of heads."""
    is_read_by_others: bool = False
    """Whether its value at one position can reach the logits at another, even in the last block."""


KINDS: Final = {
    "resid": SiteKind("hook_resid_pre", "resid{}", "d_model", "stream", True),
    "q_input": SiteKind("hook_q_input", "{}.q_input", "d_model", "head"),
    "k_input": SiteKind("hook_k_input", "{}.k_input", "d_model", "head", True),
    "v_input": SiteKind("hook_v_input", "{}.v_input", "d_model", "head", True),
    "q": SiteKind("attn.hook_q", "{}.q", "d_head", "head"),
    "k": SiteKind("attn.hook_k", "{}.k", "d_head", "head", True),
    "v": SiteKind("attn.hook_v", "{}.v", "d_head", "head", True),
    "scores": SiteKind("attn.hook_attn_scores", "{}.scores", "context", "head"),
    "pattern": SiteKind("attn.hook_pattern", "{}.pattern", "context", "head"),
    "z": SiteKind("attn.hook_z", "{}", "d_head", "head"),
    "attn": SiteKind("hook_attn_out", "attn{}", "d_model", "attention"),
    "mlp_input": SiteKind("hook_mlp_in", "mlp{}.input", "d_model", "mlp"),
    "neurons": SiteKind("mlp.hook_post", "mlp{}.n", "d_mlp", "mlp"),
    "mlp": SiteKind("hook_mlp_out", "mlp{}", "d_model", "mlp"),
}
"""Every kind of site, in the order in which a block computes them."""

_ALSO_CALLED = {
    "z": ("h", "lh", "ah", "attn"),
    "q": ("query",),
    "k": ("key",),
    "v": ("value",),
    "neurons": ("mlp", "n", "ln", "mlpneuron"),
    "resid": ("residual", "residpost", "stream"),
    "attn": ("attention",),
}
"""Other names for each kind, from other tools and from papers. They are used only to suggest a
spelling in an error message."""

_AFTER_A_BLOCK = "hook_resid_post"
_BY_HOOK = {about.hook: (kind, 0) for kind, about in KINDS.items()} | {_AFTER_A_BLOCK: ("resid", 1)}
"""For each hook within a block, its kind of site and what to add to the block's number. The stream
that leaves block 0 is the site `resid1`."""
_BY_SHORT_NAME = {hook.rpartition("hook_")[2]: site for hook, site in _BY_HOOK.items()}

_NUMBER = r"\d{1,9}"
_EMBEDDING = ("embed", "e")
"""What tables call the embeddings, whose output is the stream that enters block 0."""
_READERS_OF_FINAL_STREAM = ("logits", "unembed", "u")
"""What tables call the read-out. As a place, each means the stream that the read-out reads."""
_AFTER_A_LAYER = rf"l({_NUMBER})"
"""Matches `L0`, which is the stream that leaves block 0, or the first hidden layer of an MLP."""
_ONLY_WEIGHTS = ("all", "b", "bias")
"""Components that tables print, and that have no activation of their own."""


@dataclass(frozen=True)
class Site:
    """An activation of the model, or a part of one. An axis that is None is taken whole.

    Activations have TransformerLens' axes: (example, position, unit); for a head's, (example,
    position, head, unit); and for scores and patterns (example, head, position, key). Choosing a
    part shortens an axis, and never removes it. Heads that share keys and values each have a copy.
    """

    kind: str
    """The kind of activation, such as `z`, `pattern`, `neurons` or `resid`."""
    layer: int
    """The block, from 0. For `resid` it is the block that the stream enters, and the number of
    blocks means the final stream."""
    heads: tuple[int, ...] | None = None
    positions: tuple[int, ...] | Literal["scored"] | None = None
    """A negative position counts from each example's own end. A `pad_token` counts as a token
    there."""
    units: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        one_of("kind of site", self.kind, KINDS)
        if self.heads is not None and not self.has_heads:
            raise UsageError(f"The site {self.kind} has no heads.")
        for axis in ("heads", "positions", "units"):
            if (chosen := getattr(self, axis)) is not None and not isinstance(chosen, str):
                indices = tuple(map(int, chosen if isinstance(chosen, Iterable) else [chosen]))
                if not indices:
                    raise UsageError(f"A site's {axis} can't be empty; None takes them all.")
                if axis != "positions" and len(set(indices)) < len(indices):
                    raise UsageError(f"A site's {axis} can't name one twice: {indices}.")
                object.__setattr__(self, axis, indices)

    @property
    def has_heads(self) -> bool:
        return KINDS[self.kind].part == "head"

    @property
    def is_one_space(self) -> bool:
        """Whether the site is one vector at each position, in which a direction has a meaning."""
        is_one_head = not self.has_heads or len(self.heads or ()) == 1
        return is_one_head and KINDS[self.kind].width != "context"

    @classmethod
    def parse(cls, name: str, shape: ModelShape | None = None) -> Site:
        """Read a name such as `1.0`, `1.0.pattern`, `mlp1.n17` or `resid1@-1`.

        The names that tables print, such as `embed` and `L0`, are read too, and so are
        TransformerLens' hook names. `logits` needs the model's `shape`, and so does `L0` in an MLP.
        """
        if not isinstance(name, str):
            raise UsageError(f'Write a place as text, such as "1.0" or "mlp1", not {name!r:.60}.')
        place, at, position = name.strip().lower().partition("@")
        site = _in_our_spelling(place) or _in_another_spelling(place, shape)
        if site and not at:
            return site
        if site and position == SCORED:
            return replace(site, positions=SCORED)
        if site and re.fullmatch(rf"-?{_NUMBER}", position):
            return replace(site, positions=(int(position),))
        raise UsageError(f"Can't read the place {name!r:.80}. {_advice(place, position, site)}")

    @classmethod
    def parse_several(cls, names: str) -> list[Site]:
        """Read several names that are joined by commas."""
        return [cls.parse(name) for name in names.split(",")]

    def __str__(self) -> str:
        """Write the name that `parse_several` reads. A star stands for all heads or all neurons."""
        spelling = KINDS[self.kind].spelling
        stems = [f"{self.layer}.{h}" for h in self.heads or "*"] if self.has_heads else [self.layer]
        units = (self.units or "*") if self.kind == "neurons" else [""]
        where = [SCORED] if self.positions == SCORED else self.positions
        ends = [""] if where is None else [f"@{position}" for position in where]
        return ",".join(f"{spelling.format(s)}{u}{e}" for s in stems for u in units for e in ends)

    def hook(self, layers: int) -> str:
        """Return the site's TransformerLens hook name, in a model with this many layers."""
        if self.layer == layers:
            return f"blocks.{layers - 1}.{_AFTER_A_BLOCK}"
        return f"blocks.{self.layer}.{KINDS[self.kind].hook}"

    @classmethod
    def of_hook(cls, name: str) -> Site | None:
        """Return the site of a TransformerLens hook name, or None if that hook is not a site."""
        match = re.fullmatch(rf"blocks\.({_NUMBER})\.(.*)", name)
        if not match or match[2] not in _BY_HOOK:
            return None
        kind, later = _BY_HOOK[match[2]]
        return cls(kind, int(match[1]) + later)

    @classmethod
    def of_activation(cls, name: str, layer: int) -> Site:
        """Return a layer's site from TransformerLens' short name, such as `z` or `resid_post`."""
        kind, later = _BY_SHORT_NAME[one_of("site", name, _BY_SHORT_NAME)]
        return cls(kind, layer + later)

    def activation(self, layers: int) -> str:
        """Return the short name that the option `site` takes, such as `z` or `resid_post`."""
        return self.kind if self.kind == "neurons" else self.hook(layers).rpartition("hook_")[2]

    def where_it_counts(self, shape: ModelShape) -> Site:
        """Narrow the site to the scored positions if no other position can affect the logits.

        That is so late in the last block, and lets a forward pass skip the other positions.
        """
        if self.kind == "resid":
            is_last = self.layer == shape.layers
        else:
            is_last = self.layer == shape.layers - 1 and not KINDS[self.kind].is_read_by_others
        return replace(self, positions=SCORED) if is_last and self.positions is None else self

    def width(self, shape: ModelShape) -> int:
        """Return the length of the site's last axis, before any units are chosen."""
        return int(getattr(shape, KINDS[self.kind].width))

    def check(self, shape: ModelShape) -> None:
        """Raise a UsageError if a model of this shape has no such site."""
        about = KINDS[self.kind]
        if not shape.heads and self.kind != "neurons":
            raise NotApplicable(f"This model is an MLP: it has neurons, and no {self}.")
        if about.part == "mlp" and not shape.d_mlp:
            raise NotApplicable(f"This model has attention only, so it has no {self}.")
        for axis, chosen, count in (
            ("layers", [self.layer], shape.layers + (self.kind == "resid")),
            ("heads", self.heads, shape.heads),
            ("neurons" if self.kind == "neurons" else "units", self.units, self.width(shape)),
        ):
            if not all(0 <= index < count for index in chosen or ()):
                raise UsageError(f"The model has no {self}: there, {axis} are 0 to {count - 1}.")


def depends_on_model(name: str) -> bool:
    """Whether `Site.parse` needs the model's shape to be sure which site a name means."""
    place = name.strip().lower().partition("@")[0]
    return place in _READERS_OF_FINAL_STREAM or bool(re.fullmatch(_AFTER_A_LAYER, place))


def _in_our_spelling(place: str) -> Site | None:
    """Read a name, without its position, as `str(site)` writes it."""
    for kind, about in KINDS.items():
        head = rf"\.(?P<head>{_NUMBER}|\*)" if about.part == "head" else ""
        unit = rf"(?P<unit>{_NUMBER}|\*)" if kind == "neurons" else ""
        pattern = re.escape(about.spelling).replace(r"\{\}", f"(?P<layer>{_NUMBER}){head}") + unit
        if match := re.fullmatch(pattern, place):
            named = {key: (int(v),) for key, v in match.groupdict().items() if v != "*"}
            return Site(kind, named["layer"][0], named.get("head"), units=named.get("unit"))
    return None


def _in_another_spelling(place: str, shape: ModelShape | None) -> Site | None:
    """Read a name, without its position, as a table or TransformerLens writes it."""
    if place in _EMBEDDING:
        return Site("resid", 0)
    if place in _READERS_OF_FINAL_STREAM:
        return Site("resid", shape.layers) if shape else None
    if match := re.fullmatch(_AFTER_A_LAYER, place):
        is_mlp = shape is not None and not shape.heads
        return Site("neurons", int(match[1])) if is_mlp else Site("resid", int(match[1]) + 1)
    if (match := re.fullmatch(rf"([a-z_]+)({_NUMBER})", place)) and match[1] in _BY_SHORT_NAME:
        return Site.of_activation(match[1], int(match[2]))
    if place.endswith(".z") and (site := _in_our_spelling(place[:-2])) and site.kind == "z":
        return site
    return Site.of_hook(place)


def _advice(place: str, position: str, site: Site | None) -> str:
    """Say what to write instead of a name that can't be read. `site` is the part before the `@`."""
    if place in _READERS_OF_FINAL_STREAM and site is None:
        return "For the final residual stream, write resid and the number of layers, as in resid2."
    if place in _ONLY_WEIGHTS:
        return "That is a set of weights, and not an activation."
    if place in _BY_SHORT_NAME:
        return f"Add a layer, as in {place}0."
    if site is None and "hook" in place:
        # The nearest hook would be a different activation, so none is suggested.
        return f"A hook must be blocks.LAYER. followed by one of {', '.join(_BY_HOOK)}."
    guess = str(site) if site else _nearest_spelling(place)
    words = {"last": "-1", "end": "-1", "first": "0", SCORED: SCORED}
    where = re.findall(rf"-?{_NUMBER}", position)
    where = where or [words[word] for word in get_close_matches(position, words, n=1)]
    question = f"Did you mean {'@'.join([guess, *where[:1]])}? " if guess else ""
    return (
        f"{question}Places are like 1.0, 1.0.q, 1.0.pattern, attn1, mlp1, mlp1.n17 or resid1, with "
        "@2 or @-1 for one position."
    )


def _nearest_spelling(place: str) -> str | None:
    """Guess the name that a user meant: the most similar kind of site, with the same numbers."""
    numbers = re.findall(rf"{_NUMBER}|\*", place)
    letters = re.sub(r"[^a-z]|blocks?|layer|hook|head", "", place)
    guesses = {}
    for kind, about in KINDS.items():
        if len(numbers) == 1 + (about.part == "head" or kind == "neurons"):
            stem = ".".join(numbers[: 1 + (about.part == "head")])
            guess = about.spelling.format(stem) + (numbers[1] if kind == "neurons" else "")
            for name in (about.spelling, about.hook, kind, *_ALSO_CALLED.get(kind, ())):
                known = re.sub(r"[^a-z]|hook", "", name)
                guesses[SequenceMatcher(None, letters, known).ratio()] = guess
    if max(guesses, default=0) < 0.6 or not (letters or len(numbers) == 2):
        return None
    if "resid" in letters and "post" in letters and numbers[0].isdecimal():
        guesses[1] = str(Site("resid", int(numbers[0]) + 1))
    return guesses[max(guesses)]


def head_name(layer: int, head: int) -> str:
    """Return a head's name, such as `1.0`."""
    return str(Site("z", layer, (head,)))
