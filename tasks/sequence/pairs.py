"""Making a sequence task's counterfactual pairs, from its `corruptions` or by search."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from interp.errors import UsageError
from interp.tasks.data import Pairs
from interp.tasks.sequence import labels
from interp.tasks.sequence.calls import CheckedCalls
from interp.tasks.sequence.drawing import as_tokens
from interp.tasks.sequence.labels import TokenRow
from interp.tasks.sequence.mutation import Tokens, minimal_pairs


def make_pairs(
    calls: CheckedCalls,
    cleans: list[Tokens],
    usable: Callable[[Tokens], bool],
    alphabet: list[int],
    top: int,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Pairs]:
    """Return up to `count` pairs of each kind, each made of one of `cleans` and a `usable` input.

    The kinds are those that the task's `corruptions` names, or else `rule` pairs, which change the
    label and keep the shortcut's answer. A task with a shortcut also gets `shortcut` pairs, which
    do the reverse. A search replaces tokens by those of `alphabet`. `top` is the highest token
    below the read-out token.
    """
    has_shortcut = calls.shortcut(cleans[0]) is not None
    found = _named_pairs(calls, cleans, usable, rng)
    named = list(found)
    end = (top + 1,) * calls.task.readout

    def row(x: Tokens, kind: str) -> TokenRow:
        if kind == "shortcut" and has_shortcut:
            answer = labels.checked_label(calls.shortcut(x), x, "The shortcut")
        else:
            answer = calls.label(x)
        calls.check_tokens(x, answer, top)
        return labels.laid_out(x, answer, end)

    def contrast(kind: str, x: Tokens, y: Tokens) -> tuple[TokenRow, TokenRow] | None:
        return labels.contrasted(row(x, kind), row(y, kind))

    search = (usable, alphabet, count, rng)
    if not set(named) - {"shortcut"}:
        scored = partial(contrast, "rule")
        found["rule"] = minimal_pairs(cleans, calls.label, calls.shortcut, *search, scored)
    if has_shortcut and "shortcut" not in named:
        scored = partial(contrast, "shortcut")
        found["shortcut"] = minimal_pairs(cleans, calls.shortcut, calls.label, *search, scored)

    pairs = {}
    for kind, inputs in found.items():
        contrasts = (contrast(kind, x, y) for x, y in inputs)
        if rows := list(itertools.islice(filter(None, contrasts), count)):
            pairs[kind] = labels.pairs_of(rows)
        elif kind in named and not calls.task._may_lack_pairs:
            raise UsageError(
                f"{calls.name}.corruptions makes no {kind} pair. A corrupt input must "
                "be valid, not trained on, as long as the clean one, and have another answer."
            )
    return pairs


def _named_pairs(
    calls: CheckedCalls,
    cleans: list[Tokens],
    usable: Callable[[Tokens], bool],
    rng: np.random.Generator,
) -> dict[str, list[tuple[Tokens, Tokens]]]:
    """Return the usable (clean, corrupt) inputs of each kind that `corruptions` makes."""
    found: dict[str, list[tuple[Tokens, Tokens]]] = {}
    if not calls.task._overrides("corruptions"):
        return found
    for x in (cleans[index] for index in rng.permutation(len(cleans))):
        made = calls.call("corruptions", x, rng)
        if not (isinstance(made, Mapping) and all(map(_can_name_pairs, made))):
            raise UsageError(
                f"{calls.name}.corruptions gave {made!r}; it must give a dictionary "
                "from names to inputs. A name has no comma, and isn't `all`."
            )
        for kind, other in made.items():
            own = found.setdefault(kind, [])
            if other is not None and usable(y := as_tokens(other)):
                own.append((x, y))
    return found


def _can_name_pairs(name: Any) -> bool:
    return isinstance(name, str) and name not in ("", "all") and "," not in name
