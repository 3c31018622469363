"""Places in a model. This file alone knows their hook names, and how users spell them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches
from typing import Any, Final, Literal, NamedTuple

from interp.errors import NotApplicable, UsageError, one_of
from interp.models.shape import ModelShape

SCORED: Final = "scored"
"""As a site's positions: those at which each example is scored."""


class Kind(NamedTuple):
    hook: str
    """TransformerLens' name for it, within a block."""
    spelling: str
    width: Literal["d_model", "d_head", "d_mlp", "context"]
    """The length of its last axis."""
    part: Literal["stream", "head", "attention", "mlp"]
    """What a model must have for it to exist. Only a `head`'s sites have an axis of heads."""
    is_read_by_others: bool = False
    """Whether, in the last block too, its value at one position can reach another's logits."""


KINDS: Final = {
    "resid": Kind("hook_resid_pre", "resid{}", "d_model", "stream", True),
    "q_input": Kind("hook_q_input", "{}.q_input", "d_model", "head"),
    "k_input": Kind("hook_k_input", "{}.k_input", "d_model", "head", True),
    "v_input": Kind("hook_v_input", "{}.v_input", "d_model", "head", True),
    "q": Kind("attn.hook_q", "{}.q", "d_head", "head"),
    "k": Kind("attn.hook_k", "{}.k", "d_head", "head", True),
    "v": Kind("attn.hook_v", "{}.v", "d_head", "head", True),
    "scores": Kind("attn.hook_attn_scores", "{}.scores", "context", "head"),
    "pattern": Kind("attn.hook_pattern", "{}.pattern", "context", "head"),
    "z": Kind("attn.hook_z", "{}", "d_head", "head"),
    "attn": Kind("hook_attn_out", "attn{}", "d_model", "attention"),
    "mlp_input": Kind("hook_mlp_in", "mlp{}.input", "d_model", "mlp"),
    "neurons": Kind("mlp.hook_post", "mlp{}.n", "d_mlp", "mlp"),
    "mlp": Kind("hook_mlp_out", "mlp{}", "d_model", "mlp"),
}
"""In the order in which a block reaches them."""

_ALSO_CALLED = {
    "z": ("h", "lh", "ah", "attn"),
    "q": ("query",),
    "k": ("key",),
    "v": ("value",),
    "neurons": ("mlp", "n", "ln", "mlpneuron"),
    "resid": ("residual", "residpost", "stream"),
    "attn": ("attention",),
}
"""In other tools and in papers. These only serve to suggest our spelling."""

_AFTER_A_BLOCK = "hook_resid_post"
_BY_HOOK = {about.hook: (kind, 0) for kind, about in KINDS.items()} | {_AFTER_A_BLOCK: ("resid", 1)}
"""Each hook's kind, and how many layers later its site is counted."""


@dataclass(frozen=True)
class Site:
    """An activation, or a part of one. What is None is taken whole.

    Activations have TransformerLens' axes: (example, position, unit); for a head's, (example,
    position, head, unit); and for scores and patterns (example, head, position, key). Choosing a
    part shortens an axis, and never removes it. Heads that share keys and values each have a copy.
    """

    kind: str
    layer: int
    """For `resid`, the block that the stream enters; one past the last is the final stream."""
    heads: tuple[int, ...] | None = None
    positions: tuple[int, ...] | Literal["scored"] | None = None
    """A negative one counts from each example's own end, where a `pad_token` is a token too."""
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
        """Whether its last axis holds one vector, in which a direction has a meaning."""
        is_one_head = not self.has_heads or len(self.heads or ()) == 1
        return is_one_head and KINDS[self.kind].width != "context"

    @classmethod
    def parse(cls, name: str) -> Site:
        """From a name such as `1.0`, `1.0.pattern`, `mlp1.n17` or `resid1@-1`."""
        if not isinstance(name, str):
            raise UsageError(f'Write a place as text, such as "1.0" or "mlp1", not {name!r:.60}.')
        place, at, position = name.strip().lower().partition("@")
        where: Any = position if at else None
        if re.fullmatch(r"-?\d+", position):
            where = (int(position),)
        for kind, about in KINDS.items():
            number = r"(?P<layer>\d+)" + (r"\.(?P<head>\d+|\*)" if about.part == "head" else "")
            unit = r"(?P<unit>\d+|\*)" if kind == "neurons" else ""
            match = re.fullmatch(re.escape(about.spelling).replace(r"\{\}", number) + unit, place)
            if match and (where == SCORED or not isinstance(where, str)):
                named = {k: (int(v),) for k, v in match.groupdict().items() if v != "*"}
                return cls(kind, named["layer"][0], named.get("head"), where, named.get("unit"))
        guess = _nearest_spelling(place, position)
        raise UsageError(
            f"Can't read the place {name!r}.{f' Did you mean {guess}?' if guess else ''} Places "
            "are like 1.0, 1.0.q, 1.0.pattern, attn1, mlp1, mlp1.n17 or resid1, with @2 or @-1 "
            "for one position."
        )

    @classmethod
    def parse_several(cls, names: str) -> list[Site]:
        return [cls.parse(name) for name in names.split(",")]

    def __str__(self) -> str:
        """What `parse_several` reads back. A star stands for all heads, or all neurons."""
        spelling = KINDS[self.kind].spelling
        stems = [f"{self.layer}.{h}" for h in self.heads or "*"] if self.has_heads else [self.layer]
        units = (self.units or "*") if self.kind == "neurons" else [""]
        where = [SCORED] if self.positions == SCORED else self.positions
        ends = [""] if where is None else [f"@{position}" for position in where]
        return ",".join(f"{spelling.format(s)}{u}{e}" for s in stems for u in units for e in ends)

    def hook(self, layers: int) -> str:
        if self.layer == layers:
            return f"blocks.{layers - 1}.{_AFTER_A_BLOCK}"
        return f"blocks.{self.layer}.{KINDS[self.kind].hook}"

    @classmethod
    def of_hook(cls, name: str) -> Site | None:
        """None for a hook that is no site."""
        match = re.fullmatch(r"blocks\.(\d+)\.(.*)", name)
        if not match or match[2] not in _BY_HOOK:
            return None
        kind, later = _BY_HOOK[match[2]]
        return cls(kind, int(match[1]) + later)

    @classmethod
    def of_activation(cls, name: str, layer: int) -> Site:
        """By TransformerLens' short name, such as `z` or `resid_post`."""
        short = {hook.rpartition("hook_")[2]: place for hook, place in _BY_HOOK.items()}
        kind, later = short[one_of("site", name, short)]
        return cls(kind, layer + later)

    def activation(self, layers: int) -> str:
        """Its short name, as a sweep takes it."""
        return self.kind if self.kind == "neurons" else self.hook(layers).rpartition("hook_")[2]

    def where_it_counts(self, shape: ModelShape) -> Site:
        """Only the scored positions, if no other can reach the logits. A pass skips the rest."""
        if self.kind == "resid":
            is_last = self.layer == shape.layers
        else:
            is_last = self.layer == shape.layers - 1 and not KINDS[self.kind].is_read_by_others
        return replace(self, positions=SCORED) if is_last and self.positions is None else self

    def width(self, shape: ModelShape) -> int:
        """The length of its last axis, before any units are chosen."""
        return int(getattr(shape, KINDS[self.kind].width))

    def check(self, shape: ModelShape) -> None:
        """Refuse a place that the model lacks."""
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


def _nearest_spelling(place: str, position: str) -> str | None:
    """With the same numbers, in the kind of site whose names are most like the letters."""
    numbers = re.findall(r"\d+|\*", place)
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
    words = {"last": "-1", "end": "-1", "first": "0", SCORED: SCORED}
    where = [words[word] for word in get_close_matches(position, words, n=1)]
    where = re.findall(r"-?\d+", position) or where
    return "@".join([guesses[max(guesses)], *where[:1]])


def head_name(layer: int, head: int) -> str:
    return str(Site("z", layer, (head,)))
