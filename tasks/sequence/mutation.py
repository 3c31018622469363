"""Finding counterfactual pairs by changing as few tokens as possible."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

Tokens = tuple[int, ...]

TRIES = 64
"""The number of random changes that are tried on each input, at each distance."""
FARTHEST = 4
GIVE_UP_AFTER = 256
"""The number of inputs without any pair after which the next distance is tried."""


def minimal_pairs(
    cleans: list[Tokens],
    changed: Callable[[Tokens], object],
    kept: Callable[[Tokens], object],
    usable: Callable[[Tokens], bool],
    alphabet: list[int],
    count: int,
    rng: np.random.Generator,
    can_be_scored: Callable[[Tokens, Tokens], object],
) -> list[tuple[Tokens, Tokens]]:
    """Find up to `count` pairs of inputs on which the function `changed` differs and `kept`
    doesn't.

    Each corrupt input is a clean one with a few tokens replaced from `alphabet`, and must be
    `usable`. All pairs are at the smallest distance at which any is found, and each clean input is
    used once.
    """
    pairs: list[tuple[Tokens, Tokens]] = []
    for distance in range(1, FARTHEST + 1):
        for tried, index in enumerate(rng.permutation(len(cleans))):
            if len(pairs) == count or (tried == GIVE_UP_AFTER and not pairs):
                break
            clean = cleans[index]
            before = changed(clean)
            same = kept(clean)
            for corrupt in _mutations(clean, distance, alphabet, rng):
                differs = usable(corrupt) and changed(corrupt) != before and kept(corrupt) == same
                if differs and can_be_scored(clean, corrupt):
                    pairs.append((clean, corrupt))
                    break
        if pairs:
            break
    return pairs


def _mutations(
    x: Tokens, distance: int, alphabet: list[int], rng: np.random.Generator
) -> Iterator[Tokens]:
    """Yield random copies of `x` with up to `distance` tokens replaced."""
    places = rng.integers(len(x), size=(TRIES, distance)).tolist()
    letters = rng.integers(len(alphabet), size=(TRIES, distance)).tolist()
    for where, which in zip(places, letters, strict=True):
        mutant = list(x)
        for place, letter in zip(where, which, strict=True):
            mutant[place] = alphabet[letter]
        yield tuple(mutant)
