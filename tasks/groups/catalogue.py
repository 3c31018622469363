"""The Cayley tables of well-known groups, by name."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np

from interp import limits
from interp.errors import UsageError
from interp.tasks.groups.group import Group


def _cyclic(n: int) -> np.ndarray:
    return np.add.outer(np.arange(n), np.arange(n)) % n


def _units(n: int) -> np.ndarray:
    """Return the table of the units modulo n, which are in rising order.

    For a prime n, element i is the residue i + 1.
    """
    units = np.array([r for r in range(n) if math.gcd(r, n) == 1])
    return np.searchsorted(units, np.outer(units, units) % n)


def _dihedral_or_dicyclic(n: int, square: int) -> np.ndarray:
    """Return the table of a dihedral or dicyclic group of order 2n.

    Element i + n j is rⁱ sʲ, where s r s⁻¹ = r⁻¹ and s² is r to the power `square`.
    """
    flip, turn = np.divmod(np.arange(2 * n), n)
    turns = turn[:, None] + (1 - 2 * flip[:, None]) * turn + square * np.outer(flip, flip)
    return np.asarray(turns % n + n * (flip[:, None] ^ flip))


def _permutations(n: int, even: bool) -> np.ndarray:
    """Return the table of the permutations of n points, or of the `even` ones only.

    They are in lexicographic order, and in the product a b, b acts first.
    """
    everything = itertools.permutations(range(n))
    inversions = ((p, sum(x > y for x, y in itertools.combinations(p, 2))) for p in everything)
    chosen = np.array([p for p, count in inversions if not (even and count % 2)])
    digits = n ** np.arange(n)[::-1]
    return np.searchsorted(chosen @ digits, chosen[:, chosen] @ digits)


def _totient(n: int) -> int:
    return sum(math.gcd(r, n) == 1 for r in range(n)) if n < 10**5 else n


_FAMILIES: dict[str, tuple[Callable[[int], int], Callable[[int], np.ndarray]]] = {
    "Z": (lambda n: n, _cyclic),
    "C": (lambda n: n, _cyclic),
    "U": (_totient, _units),
    "D": (lambda n: 2 * n, lambda n: _dihedral_or_dicyclic(n, 0)),
    "Q": (lambda n: n, lambda n: _dihedral_or_dicyclic(n // 2, n // 4)),
    "S": (lambda n: math.factorial(min(n, 30)), lambda n: _permutations(n, False)),
    "A": (lambda n: max(1, math.factorial(min(n, 30)) // 2), lambda n: _permutations(n, True)),
}


@lru_cache(maxsize=4)
def named_group(name: str) -> Group:
    """Return a group by name: Z113, U113, D6 (of order 12), S5, A5, Q8, or a product like Z2xS3."""
    factors = []
    for part in re.split(r"\s*[x×]\s*", name.strip(), flags=re.I):
        found = re.fullmatch(r"([ZCUDQSA])_?([1-9]\d{0,17})", part.upper())
        if not found or (found[1] == "Q" and (int(found[2]) % 4 or found[2] == "4")):
            raise UsageError(
                f"Unknown group {name!r}. Write Z113, U113, D6, S5, A5, Q8 or a product such as "
                "Z2xS3, or give task.table=FILE."
            )
        factors.append((*_FAMILIES[found[1]], int(found[2])))
    order = math.prod(size(n) for size, _, n in factors)
    limits.check(f"The order of {name}", order, limits.GROUP_ORDER)
    return Group(reduce(_product, (table(n) for _, table, n in factors)), name)


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the table of the direct product of two groups."""
    pairs = first[:, None, :, None] * len(second) + second[None, :, None, :]
    return np.asarray(pairs.reshape(len(first) * len(second), -1))
