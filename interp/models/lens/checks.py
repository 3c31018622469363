"""Checks, run on the model itself, that each hook holds what its name says.

TransformerLens maps many architectures onto one set of hook names, and not all of them fit. So a
site is offered only once it has passed its checks, which run when the site is first used. No check
knows an architecture by name.

Several checks write NaN into an activation and look where it arrives. That needs no tolerance, and
also works on heads whose weights are zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, TypeVar

import torch
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.forward.tensors import check_logits_finite
from interp.models.lens.passes import NORMED, DiagnosticPasses
from interp.models.lens.taps import Tap

T = TypeVar("T")


class UnsoundHook(NotApplicable):
    """Raised for a hook that failed a check. The message is a clause that says how it failed."""


class HookChecks:
    """Finds and checks the hook for each site of one model, and remembers the outcome."""

    def __init__(self, passes: DiagnosticPasses) -> None:
        self._passes = passes
        self._found: dict[tuple[str, int], Tap | str] = {}

    def tap(self, kind: str, layer: int) -> Tap:
        """Return the tap that gives access to a site.

        Raise `UnsoundHook` if no hook for the site passes the checks.
        """
        if (kind, layer) not in self._found:
            check_logits_finite(self._passes.unedited_logits)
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
        """Measure the width of a head's output, or return None if no layer has a hook for it.

        The config can't be trusted, since it may state the width of the rotary part instead.
        """
        passes = self._passes
        for layer in range(passes.layers):
            for z in passes.activations_at(passes.hook("z", layer)):
                return z.numel() // (passes.tokens.numel() * passes.heads)
        return None

    def neuron_count(self) -> int | None:
        """Count the neurons in the first layer that exposes any, or return None if none does.

        The config may state a different number.
        """
        passes = self._passes
        for layer in range(passes.layers):
            for neurons in passes.activations_at(passes.hook("neurons", layer)):
                if not self._is_mlp_output(neurons, layer):
                    return neurons.numel() // passes.tokens.numel()
        return None

    def adds_to_stream(self, layer: int) -> bool:
        """Return whether a block's output is its input plus what its attention and MLP write."""
        passes = self._passes
        before, after = (
            passes.activations_at(passes.hook("resid", at)) for at in (layer, layer + 1)
        )
        written = [
            one
            for kind in ("attn", "mlp")
            for one in passes.activations_at(passes.hook(kind, layer))
        ]
        if len(before) != 1 or len(after) != 1:
            return False
        if any(one.numel() != after[0].numel() for one in (*before, *written)):
            return False
        terms = [one.reshape(after[0].shape).to(after[0]) for one in (*before, *written)]
        return passes.are_equal(torch.stack(terms).sum(0), after[0], *terms)

    def mixes_values(self, layer: int) -> bool:
        """Return whether each head's output is its attention pattern times its values."""
        taps = [self.tap("pattern", layer), self.tap("v", layer), self._heads("z", layer)]
        pattern, values, z = self._passes.read(taps)
        values = values.repeat_interleave(self._passes.heads // values.shape[2], 2)
        return self._passes.are_equal(torch.einsum("bhqk,bkhe->bqhe", pattern, values), z)

    def _stream(self, kind: str, layer: int) -> Tap:
        passes = self._passes
        tap = self._by_position(kind, layer, passes.lens.config.d_model)
        if not passes.are_equal(passes.logits({tap: _swapped}), _swapped(passes.unedited_logits)):
            raise UnsoundHook("patching all of that stream doesn't give the other input's logits")
        return tap

    def _contribution(self, kind: str, layer: int) -> Tap:
        """Check the hook on the output of attention or the MLP, which must exclude the stream."""
        tap = self._by_position(kind, layer, self._passes.lens.config.d_model)
        self._check_editable(tap)
        if not self.adds_to_stream(layer):
            source = self.tap("z" if kind == "attn" else "neurons", layer)
            if not self._is_determined_by(tap, [source]):
                raise UnsoundHook("its hook holds more than that part's own output")
        return tap

    def _neurons(self, kind: str, layer: int) -> Tap:
        if self._is_mlp_output(self._activation_at(self._passes.hook(kind, layer)), layer):
            raise UnsoundHook(
                "its hook holds the MLP's output and not its neurons, as in a mixture of experts"
            )
        tap = self._by_position(kind, layer, self.neuron_count())
        self._check_editable(tap)
        if not self._adds_up(tap, "mlp"):
            raise UnsoundHook("the neurons at its hook don't add up to the MLP's output")
        return tap

    def _head_outputs(self, kind: str, layer: int) -> Tap:
        tap = self._heads(kind, layer)
        self._check_editable(tap)
        if not self._adds_up(tap, "attn"):
            raise UnsoundHook("the heads at its hook don't add up to the layer's output")
        try:
            # An edit of one head's pattern or values shows which slice is that head's.
            _first_sound(("pattern", "v"), lambda source: self.tap(source, layer))
        except UnsoundHook:
            raise UnsoundHook("the slices at its hook can't be shown to be the heads") from None
        return tap

    def _values(self, kind: str, layer: int) -> Tap:
        return self._check_heads_separate(self._heads(kind, layer))

    def _query_or_key(self, kind: str, layer: int) -> Tap:
        def sound(part: str) -> Tap:
            # If all heads share one norm, only the hook after the norm belongs to a single head.
            names = (None, f"blocks.{layer}.{NORMED[part]}")
            return _first_sound(
                names, lambda n: self._check_heads_separate(self._heads(part, layer, n))
            )

        taps = {part: sound(part) for part in ("q", "k")}
        if not self._is_determined_by(self.tap("pattern", layer), taps.values()):
            raise UnsoundHook("the queries and keys at their hooks don't decide the pattern")
        return taps[kind]

    def _pattern(self, kind: str, layer: int) -> Tap:
        def sound(tap: Tap) -> Tap:
            pattern = self._query_by_key(tap)
            if pattern.min() < 0 or pattern.sum(-1).max() > 1.05:
                raise UnsoundHook("its hook doesn't hold attention weights")
            return self._check_heads_separate(tap)

        taps = [self._passes.hook(kind, layer), Tap("softmax output", layer)]
        return _first_sound(map(self._with_keys, taps), sound)

    def _scores(self, kind: str, layer: int) -> Tap:
        pattern = self._query_by_key(self.tap("pattern", layer))

        def sound(tap: Tap) -> Tap:
            # An attention sink takes a share of the weight, and the other keys keep their ratios.
            shares = self._query_by_key(tap).softmax(-1) * pattern.sum(-1, keepdim=True)
            if not self._passes.are_equal(shares, pattern):
                raise UnsoundHook("the softmax of the scores at its hook is not the pattern")
            return tap

        taps = [self._passes.hook(kind, layer), Tap("softmax input", layer)]
        # A bridge may pass the pattern to the scores' hook, so the softmax's input is tried first.
        taps = taps[::-1] if self._passes.lens.is_bridge else taps
        return _first_sound(map(self._with_keys, taps), sound)

    def _activation_at(self, hook: Tap) -> Tensor:
        """Return the activation at `hook`, which must be called exactly once in a pass."""
        shown = self._passes.activations_at(hook)
        if not shown:
            raise UnsoundHook("TransformerLens has no hook for it")
        if len(shown) > 1:
            raise UnsoundHook(f"its hook is called {len(shown)} times in each pass")
        return shown[0]

    def _by_position(self, kind: str, layer: int, width: int | None) -> Tap:
        """Return the tap of a site, checking that it holds `width` numbers for each position."""
        hook = self._passes.hook(kind, layer)
        shown = self._activation_at(hook)
        if shown.shape[-1] != width or shown.shape[:-1].numel() != self._passes.tokens.numel():
            raise UnsoundHook(f"its hook doesn't hold {width} numbers for each position")
        return replace(hook, layout="stream")

    def _heads(self, kind: str, layer: int, name: str | None = None) -> Tap:
        """Return the tap for queries, keys, values or head outputs, with its layout inferred."""
        passes = self._passes
        hook = Tap("hook", layer, name) if name else passes.hook(kind, layer)
        shape = self._activation_at(hook).shape
        is_shared = kind in ("k", "v")
        stated = getattr(passes.lens.config, "n_key_value_heads", None) if is_shared else None
        tap = None
        if shape[:2] == passes.tokens.shape:
            heads = shape[2] if is_shared and len(shape) == 4 else stated or passes.heads
            if shape[2:].numel() % heads == 0:
                tap = replace(hook, layout="heads", heads=heads)
        elif len(shape) == 4 and (shape[0], shape[2]) == passes.tokens.shape:
            tap = replace(hook, layout="heads first", heads=shape[1])
        if tap is None or passes.heads % tap.heads or (tap.heads < passes.heads and not is_shared):
            raise UnsoundHook(f"what its hook holds can't be split into {passes.heads} heads")
        return tap

    def _with_keys(self, tap: Tap) -> Tap:
        return replace(tap, layout="query by key", heads=self._passes.heads)

    def _query_by_key(self, tap: Tap) -> Tensor:
        """Return the attention scores or pattern at `tap` in an unedited pass."""
        passes = self._passes
        self._activation_at(passes.hook("z", tap.layer))
        if tap.source == "hook":
            shape = self._activation_at(tap).shape
            size = passes.tokens.numel() * passes.heads * passes.length
            if shape.numel() != size or shape[-2:] != (passes.length, passes.length):
                raise UnsoundHook("its hook doesn't hold a number for each head, query and key")
        if not (found := passes.read([tap])):
            raise UnsoundHook("this model's attention doesn't show its softmax")
        return found[0]

    def _is_mlp_output(self, neurons: Tensor, layer: int) -> bool:
        """Return whether the supposed `neurons` are really the MLP's output."""
        outputs = self._passes.activations_at(self._passes.output_of("mlp", layer))
        return bool(neurons.any()) and any(
            torch.equal(neurons.flatten(), output.flatten()) for output in outputs
        )

    def _check_editable(self, tap: Tap) -> None:
        """Raise `UnsoundHook` unless an edit at `tap` reaches the logits."""
        if not self._passes.logits({tap: lambda value: value * torch.nan}).isnan().any():
            raise UnsoundHook("its hook only shows a copy, and the model ignores edits there")

    def _check_heads_separate(self, tap: Tap) -> Tap:
        """Return `tap`, after checking that editing one head there changes only its output."""
        passes = self._passes
        z = self._heads("z", tap.layer)
        tokens = passes.tokens[:1].expand(tap.heads, -1)

        def spoil_one_head_in_each_row(activation: Tensor) -> Tensor:
            axis = 1 if tap.layout == "query by key" else 2
            spoiled = activation.clone()
            rows = torch.arange(tap.heads)
            spoiled.movedim(axis, 1)[rows, rows] = torch.nan
            return spoiled

        (before,) = passes.read([z], tokens=tokens)
        (after,) = passes.read([z], {tap: spoil_one_head_in_each_row}, tokens)
        changed = (after != before).any(3).any(1).cpu()
        own = torch.eye(tap.heads, dtype=torch.bool).repeat_interleave(passes.heads // tap.heads, 1)
        if (changed & ~own).any():
            raise UnsoundHook("an edit of one head at its hook changes other heads too")
        if before.any() and not changed.any():
            raise UnsoundHook("its hook only shows a copy, and the model ignores edits there")
        return tap

    def _adds_up(self, tap: Tap, part: Literal["attn", "mlp"]) -> bool:
        """Return whether the output of `part` is an affine function of the activation at `tap`."""
        passes = self._passes
        output = passes.output_of(part, tap.layer)
        self._activation_at(output)
        (own,) = passes.read([output])
        (other,) = passes.read([output], {tap: _swapped})
        (between,) = passes.read([output], {tap: lambda value: (value + _swapped(value)) / 2})
        return passes.are_equal(between, (own + other) / 2, own, other)

    def _is_determined_by(self, tap: Tap, sources: Iterable[Tap]) -> bool:
        """Return whether patching `sources` from another input gives its activation at `tap`."""
        (own,) = self._passes.read([tap])
        (patched,) = self._passes.read([tap], dict.fromkeys(sources, _swapped))
        return self._passes.are_equal(patched, _swapped(own))


def _swapped(activation: Tensor) -> Tensor:
    """Exchange the activations of the two test inputs."""
    return activation.flip(0)


def _first_sound(candidates: Iterable[T], check: Callable[[T], Tap]) -> Tap:
    """Return the tap of the first candidate that passes `check`, or raise the first failure."""
    failures = []
    for candidate in candidates:
        try:
            return check(candidate)
        except UnsoundHook as failure:
            failures.append(failure)
    raise failures[0]
