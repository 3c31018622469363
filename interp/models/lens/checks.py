"""Identities which show, on the model itself, that a hook holds what its name says.

TransformerLens maps many architectures onto one set of hook names, and not all of them fit. So a
place is offered only once it has passed its checks, which run when the place is first used. No
check knows an architecture by name.

Several checks put NaN into an activation and look where it arrives. That needs no tolerance, and
works on heads whose weights are zero too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, TypeVar

import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.forward.tensors import refuse_if_not_numbers
from interp.models.lens.taps import Tap
from interp.models.lens.trials import NORMED, Trials

T = TypeVar("T")


class UnsoundHook(NotApplicable):
    """A place that failed a check. The message is a clause that says how."""


class PlaceChecks:
    """The places of one model. Each is checked once."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._found: dict[tuple[str, int], Tap | str] = {}

    def tap(self, kind: str, layer: int) -> Tap:
        """Where this model holds a site. Raises `UnsoundHook` if no hook passes the checks."""
        if (kind, layer) not in self._found:
            refuse_if_not_numbers(self._trials.unedited_logits)
            checks: dict[str, Callable[[str, int], Tap]] = {
                "resid": self._stream, "q": self._query_or_key, "k": self._query_or_key,
                "v": self._values, "scores": self._scores, "pattern": self._pattern,
                "z": self._head_outputs, "attn": self._contribution, "neurons": self._neurons,
                "mlp": self._contribution,
            }  # fmt: skip
            try:
                self._found[kind, layer] = checks[kind](kind, layer)
            except UnsoundHook as failure:
                self._found[kind, layer] = str(failure)
        if isinstance(found := self._found[kind, layer], str):
            raise UnsoundHook(found)
        return found

    def head_width(self) -> int | None:
        """The width of a head's output. A config may state that of its rotary part instead."""
        trials = self._trials
        for layer in range(trials.layers):
            for z in trials.shown_at(trials.hook("z", layer)):
                return z.numel() // (trials.tokens.numel() * trials.heads)
        return None

    def neuron_count(self) -> int | None:
        """The number of neurons in the first layer that shows any. A config may state another."""
        trials = self._trials
        for layer in range(trials.layers):
            for neurons in trials.shown_at(trials.hook("neurons", layer)):
                if not self._is_mlp_output(neurons, layer):
                    return neurons.numel() // trials.tokens.numel()
        return None

    def adds_to_stream(self, layer: int) -> bool:
        """Whether a block's output is its input plus what its attention and its MLP write."""
        trials = self._trials
        before, after = (trials.shown_at(trials.hook("resid", at)) for at in (layer, layer + 1))
        written = [
            one for kind in ("attn", "mlp") for one in trials.shown_at(trials.hook(kind, layer))
        ]
        if len(before) != 1 or len(after) != 1:
            return False
        if any(one.numel() != after[0].numel() for one in (*before, *written)):
            return False
        terms = [one.reshape(after[0].shape).to(after[0]) for one in (*before, *written)]
        return trials.are_equal(torch.stack(terms).sum(0), after[0], *terms)

    def mixes_values(self, layer: int) -> bool:
        """Whether each head's output is its pattern times its values."""
        taps = [self.tap("pattern", layer), self.tap("v", layer), self._heads("z", layer)]
        pattern, values, z = self._trials.read(taps)
        values = values.repeat_interleave(self._trials.heads // values.shape[2], 2)
        return self._trials.are_equal(torch.einsum("bhqk,bkhe->bqhe", pattern, values), z)

    def _stream(self, kind: str, layer: int) -> Tap:
        trials = self._trials
        tap = self._by_position(kind, layer, trials.lens.config.d_model)
        if not trials.are_equal(trials.logits({tap: _swapped}), _swapped(trials.unedited_logits)):
            raise UnsoundHook("patching all of that stream doesn't give the other input's logits")
        return tap

    def _contribution(self, kind: str, layer: int) -> Tap:
        """The output of attention or of the MLP, which must not include the stream itself."""
        tap = self._by_position(kind, layer, self._trials.lens.config.d_model)
        self._check_edits_count(tap)
        if not self.adds_to_stream(layer):
            source = self.tap("z" if kind == "attn" else "neurons", layer)
            if not self._follows(tap, [source]):
                raise UnsoundHook("its hook holds more than that part's own output")
        return tap

    def _neurons(self, kind: str, layer: int) -> Tap:
        if self._is_mlp_output(self._once(self._trials.hook(kind, layer)), layer):
            raise UnsoundHook(
                "its hook holds the MLP's output and not its neurons, as in a mixture of experts"
            )
        tap = self._by_position(kind, layer, self.neuron_count())
        self._check_edits_count(tap)
        if not self._adds_up(tap, "mlp"):
            raise UnsoundHook("the neurons at its hook don't add up to the MLP's output")
        return tap

    def _head_outputs(self, kind: str, layer: int) -> Tap:
        tap = self._heads(kind, layer)
        self._check_edits_count(tap)
        if not self._adds_up(tap, "attn"):
            raise UnsoundHook("the heads at its hook don't add up to the layer's output")
        try:
            # An edit of one head's pattern or values shows which slice is that head's.
            _first_sound(("pattern", "v"), lambda source: self.tap(source, layer))
        except UnsoundHook:
            raise UnsoundHook("the slices at its hook can't be shown to be the heads") from None
        return tap

    def _values(self, kind: str, layer: int) -> Tap:
        return self._for_one_head(self._heads(kind, layer))

    def _query_or_key(self, kind: str, layer: int) -> Tap:
        def sound(part: str) -> Tap:
            # Where all heads are normalised together, only the hook after the norm is a head's own.
            names = (None, f"blocks.{layer}.{NORMED[part]}")
            return _first_sound(names, lambda n: self._for_one_head(self._heads(part, layer, n)))

        taps = {part: sound(part) for part in ("q", "k")}
        if not self._follows(self.tap("pattern", layer), taps.values()):
            raise UnsoundHook("the queries and keys at their hooks don't decide the pattern")
        return taps[kind]

    def _pattern(self, kind: str, layer: int) -> Tap:
        def sound(tap: Tap) -> Tap:
            pattern = self._query_by_key(tap)
            if pattern.min() < 0 or pattern.sum(-1).max() > 1.05:
                raise UnsoundHook("its hook doesn't hold attention weights")
            return self._for_one_head(tap)

        taps = [self._trials.hook(kind, layer), Tap("softmax output", layer)]
        return _first_sound(map(self._with_keys, taps), sound)

    def _scores(self, kind: str, layer: int) -> Tap:
        pattern = self._query_by_key(self.tap("pattern", layer))

        def sound(tap: Tap) -> Tap:
            # An attention sink takes a share, which leaves the others in proportion.
            shares = self._query_by_key(tap).softmax(-1) * pattern.sum(-1, keepdim=True)
            if not self._trials.are_equal(shares, pattern):
                raise UnsoundHook("the softmax of the scores at its hook is not the pattern")
            return tap

        taps = [self._trials.hook(kind, layer), Tap("softmax input", layer)]
        # A bridge may call the scores' hook with the pattern, so its softmax is trusted first.
        taps = taps[::-1] if self._trials.lens.is_bridge else taps
        return _first_sound(map(self._with_keys, taps), sound)

    def _once(self, hook: Tap) -> Tensor:
        shown = self._trials.shown_at(hook)
        if not shown:
            raise UnsoundHook("TransformerLens has no hook for it")
        if len(shown) > 1:
            raise UnsoundHook(f"its hook is called {len(shown)} times in each pass")
        return shown[0]

    def _by_position(self, kind: str, layer: int, width: int | None) -> Tap:
        hook = self._trials.hook(kind, layer)
        shown = self._once(hook)
        if shown.shape[-1] != width or shown.shape[:-1].numel() != self._trials.tokens.numel():
            raise UnsoundHook(f"its hook doesn't hold {width} numbers for each position")
        return replace(hook, layout="stream")

    def _heads(self, kind: str, layer: int, name: str | None = None) -> Tap:
        """The hook of queries, keys, values or head outputs, with the layout of its shape."""
        trials = self._trials
        hook = Tap("hook", layer, name) if name else trials.hook(kind, layer)
        shape = self._once(hook).shape
        is_shared = kind in ("k", "v")
        stated = getattr(trials.lens.config, "n_key_value_heads", None) if is_shared else None
        tap = None
        if shape[:2] == trials.tokens.shape:
            heads = shape[2] if is_shared and len(shape) == 4 else stated or trials.heads
            if shape[2:].numel() % heads == 0:
                tap = replace(hook, layout="heads", heads=heads)
        elif len(shape) == 4 and (shape[0], shape[2]) == trials.tokens.shape:
            tap = replace(hook, layout="heads first", heads=shape[1])
        if tap is None or trials.heads % tap.heads or (tap.heads < trials.heads and not is_shared):
            raise UnsoundHook(f"what its hook holds can't be split into {trials.heads} heads")
        return tap

    def _with_keys(self, tap: Tap) -> Tap:
        return replace(tap, layout="query by key", heads=self._trials.heads)

    def _query_by_key(self, tap: Tap) -> Tensor:
        """The scores or the pattern of an unedited pass."""
        trials = self._trials
        self._once(trials.hook("z", tap.layer))
        if tap.source == "hook":
            shape = self._once(tap).shape
            size = trials.tokens.numel() * trials.heads * trials.length
            if shape.numel() != size or shape[-2:] != (trials.length, trials.length):
                raise UnsoundHook("its hook doesn't hold a number for each head, query and key")
        if not (found := trials.read([tap])):
            raise UnsoundHook("this model's attention doesn't show its softmax")
        return found[0]

    def _is_mlp_output(self, neurons: Tensor, layer: int) -> bool:
        outputs = self._trials.shown_at(self._trials.output_of("mlp", layer))
        return bool(neurons.any()) and any(
            torch.equal(neurons.flatten(), output.flatten()) for output in outputs
        )

    def _check_edits_count(self, tap: Tap) -> None:
        if not self._trials.logits({tap: lambda value: value * torch.nan}).isnan().any():
            raise UnsoundHook("its hook only shows a copy, and the model ignores edits there")

    def _for_one_head(self, tap: Tap) -> Tap:
        """Check that an edit of one head at `tap` changes only that head's output."""
        trials = self._trials
        z = self._heads("z", tap.layer)
        tokens = trials.tokens[:1].expand(tap.heads, -1)

        def spoil_one_head_in_each_row(activation: Tensor) -> Tensor:
            axis = 1 if tap.layout == "query by key" else 2
            spoiled = activation.clone()
            rows = torch.arange(tap.heads)
            spoiled.movedim(axis, 1)[rows, rows] = torch.nan
            return spoiled

        (before,) = trials.read([z], tokens=tokens)
        (after,) = trials.read([z], {tap: spoil_one_head_in_each_row}, tokens)
        changed = (after != before).any(3).any(1).cpu()
        own = torch.eye(tap.heads, dtype=torch.bool).repeat_interleave(trials.heads // tap.heads, 1)
        if (changed & ~own).any():
            raise UnsoundHook("an edit of one head at its hook changes other heads too")
        if before.any() and not changed.any():
            raise UnsoundHook("its hook only shows a copy, and the model ignores edits there")
        return tap

    def _adds_up(self, tap: Tap, part: Literal["attn", "mlp"]) -> bool:
        """Whether the part's output is a sum over the units at `tap`, plus a constant."""
        trials = self._trials
        output = trials.output_of(part, tap.layer)
        self._once(output)
        (own,) = trials.read([output])
        (other,) = trials.read([output], {tap: _swapped})
        (between,) = trials.read([output], {tap: lambda value: (value + _swapped(value)) / 2})
        return trials.are_equal(between, (own + other) / 2, own, other)

    def _follows(self, tap: Tap, sources: Iterable[Tap]) -> bool:
        """Whether patching the `sources` from another input gives that input's value at `tap`."""
        (own,) = self._trials.read([tap])
        (patched,) = self._trials.read([tap], dict.fromkeys(sources, _swapped))
        return self._trials.are_equal(patched, _swapped(own))


def _swapped(activation: Tensor) -> Tensor:
    """Each of the two inputs gets the other's activation."""
    return activation.flip(0)


def _first_sound(candidates: Iterable[T], check: Callable[[T], Tap]) -> Tap:
    """The tap of the first candidate that passes `check`. If none does, raise the first failure."""
    failures = []
    for candidate in candidates:
        try:
            return check(candidate)
        except UnsoundHook as failure:
            failures.append(failure)
    raise failures[0]
