"""Groups by name, and from a user's Cayley table."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from pathlib import Path

import numpy as np

from interp import limits
from interp.errors import UsageError
from interp.tasks.groups.group import Group
from interp.text.tables import Line, read_grid, whole_number


def _cyclic(n: int) -> np.ndarray:
    return np.add.outer(np.arange(n), np.arange(n)) % n


def _units(n: int) -> np.ndarray:
    """The residues coprime to n, in rising order: for a prime, element i is the residue i + 1."""
    units = np.array([r for r in range(n) if math.gcd(r, n) == 1])
    return np.searchsorted(units, np.outer(units, units) % n)


def _twisted(n: int, square: int) -> np.ndarray:
    """Element i + n j is rⁱ sʲ, where s r s⁻¹ = r⁻¹ and s² is r to the power `square`."""
    flip, turn = np.divmod(np.arange(2 * n), n)
    turns = turn[:, None] + (1 - 2 * flip[:, None]) * turn + square * np.outer(flip, flip)
    return np.asarray(turns % n + n * (flip[:, None] ^ flip))


def _permutations(n: int, even: bool) -> np.ndarray:
    """In lexicographic order; in the product a b, b acts first."""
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
    "D": (lambda n: 2 * n, lambda n: _twisted(n, 0)),
    "Q": (lambda n: n, lambda n: _twisted(n // 2, n // 4)),
    "S": (lambda n: math.factorial(min(n, 30)), lambda n: _permutations(n, False)),
    "A": (lambda n: max(1, math.factorial(min(n, 30)) // 2), lambda n: _permutations(n, True)),
}


@lru_cache(maxsize=4)
def named_group(name: str) -> Group:
    """Z113, U113, D6 (of order 12), S5, A5, Q8, or a direct product such as Z2xS3."""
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
    pairs = first[:, None, :, None] * len(second) + second[None, :, None, :]
    return np.asarray(pairs.reshape(len(first) * len(second), -1))


def read_group(path: Path) -> Group:
    """A table whose row a and column b hold a b.

    Its entries count from 0 or from 1, or are the names in a header row. It may have a title, a
    header and a column of row labels.
    """
    lines = [Line(x.number, _trimmed(x.cells)) for x in read_grid(path)]
    width = len(lines[-1].cells) if lines else 0
    limits.check("The group's order", width - 1, limits.GROUP_ORDER)
    lines = list(itertools.dropwhile(lambda line: len(line.cells) < max(2, width - 1), lines))
    if not lines:
        raise UsageError(f"{path} holds no table of two or more elements.")
    labelled = _has_row_labels(lines)
    order = width - labelled
    header = lines.pop(0).cells[-order:] if len(lines) == order + 1 else None
    for line in lines:
        if len(line.cells) != width:
            raise UsageError(
                f"{path}, row {line.number}: it has {len(line.cells)} cells, not {width}."
            )
    if len(lines) != order:
        raise UsageError(
            f"{path} has {len(lines)} rows of {order} products; a group's table is square."
        )
    entries = {cell for line in lines for cell in line.cells[labelled:]}
    labels = [line.cells[0] for line in lines] if labelled else header
    names = next((own for own in (labels, header) if own and set(own) == entries), None)
    first = int(entries == {str(i) for i in range(1, order + 1)})
    numeric = entries == {str(i + first) for i in range(order)}
    index = {str(i + first): i for i in range(order)}
    if names and not numeric:
        index = {name: i for i, name in enumerate(names)}
    for line in lines:
        if strange := [cell for cell in line.cells[labelled:] if cell not in index]:
            raise UsageError(
                f"{path}, row {line.number}: {strange[0]!r} is none of the {order} elements, "
                "so this is not a group."
            )
    table = np.array([[index[cell] for cell in line.cells[labelled:]] for line in lines])
    # Labels say which element each row and column belongs to, whatever order they stand in.
    rows, columns = (
        np.argsort([index[name] for name in own]) if own and set(own) == entries else slice(None)
        for own in (labels, header or labels)
    )
    return Group(table[rows][:, columns], path.name)


def _has_row_labels(lines: list[Line]) -> bool:
    """A group's row holds each element once, so a first cell that comes again is a label.

    Row numbers that count from 1 beside elements from 0 fail that once, in the last row.
    """
    repeats = [line.cells[0] in line.cells[1:] for line in lines[1:]]
    return len(lines) + 1 == len(lines[-1].cells) or sum(repeats) >= max(1, len(repeats) - 1)


def _trimmed(cells: list[str]) -> list[str]:
    plain = [cell.strip() if (n := whole_number(cell)) is None else str(n) for cell in cells]
    while plain and not plain[-1]:
        plain.pop()
    return plain
