"""Giving irreps their usual names, from the Cayley table alone and in any order of its elements."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from interp.tasks.groups.catalogue import named_group
from interp.tasks.groups.group import Group


def irrep_names(group: Group, characters: np.ndarray) -> list[Any]:
    """Return a name for each of the `characters`, which must be sorted by dimension.

    Cyclic groups get frequencies, and symmetric and dihedral groups their usual names. Any other
    irrep gets its dimension and a letter, such as `3a`.
    """
    dims = characters[:, group.identity].real.round().astype(int)
    if (group.element_orders == group.order).any():
        generator = np.argmax(group.element_orders == group.order)
        return [_frequency(np.angle(value), group.order) for value in characters[:, generator]]
    known = _symmetric(group, characters, dims) or _dihedral(group, characters, dims)
    names = []
    counts: Counter[int] = Counter()
    for index, dim in enumerate(dims):
        number = counts[dim]
        counts[dim] += 1
        letter = chr(ord("a") + number % 26) + str(number // 26 or "")
        names.append("trivial" if index == 0 else known.get(index, f"{dim}{letter}"))
    return names


def _frequency(angle: float, order: int) -> int:
    return round(abs(angle) * order / (2 * math.pi))


def _symmetric(group: Group, characters: np.ndarray, dims: np.ndarray) -> dict[int, str]:
    """Name the irreps of a symmetric group by their index, or return nothing for another group.

    An irrep's partition is identified by its dimension and its content, which is the eigenvalue of
    the sum of all transpositions. S6 has two classes that could be the transpositions, and an
    automorphism exchanges them. So if S6 is given as a table, an irrep is named only if both
    classes give it the same name.
    """
    n = next((n for n in range(3, 7) if math.factorial(n) == group.order), 0)
    sizes = np.bincount(group.classes)[group.classes]
    swaps = np.flatnonzero((group.element_orders == 2) & (sizes == math.comb(n, 2)))
    if not len(swaps):
        return {}
    is_named_s6 = group.name.strip().upper() in ("S6", "S_6")
    if is_named_s6 and np.array_equal(group.table, named_group("S6").table):
        # In lexicographic order, the first element of order 2 exchanges the last two points.
        swaps = swaps[:1]
    one_of_each_class = swaps[np.unique(group.classes[swaps], return_index=True)[1]]
    first, *others = (_by_content(n, characters[:, swap].real, dims) for swap in one_of_each_class)
    return {i: name for i, name in first.items() if all(own.get(i) == name for own in others)}


def _by_content(n: int, at_a_swap: np.ndarray, dims: np.ndarray) -> dict[int, str]:
    """Name Sn's irreps from their characters at a transposition, or return nothing if not Sn."""
    contents = (math.comb(n, 2) * at_a_swap / dims).round().astype(int)
    found = list(zip(dims.tolist(), contents.tolist(), strict=True))
    shapes = {_signature(shape): shape for shape in _partitions(n, n)}
    if sorted(found) != sorted(shapes):
        return {}
    usual = {(2, *[1] * (n - 2)): "standard ⊗ sign", (n - 1, 1): "standard", (1,) * n: "sign"}
    named = (shapes[signature] for signature in found)
    return {i: usual.get(shape, str(list(shape)).replace(" ", "")) for i, shape in enumerate(named)}


def _partitions(total: int, largest: int) -> Iterator[tuple[int, ...]]:
    if not total:
        yield ()
    for part in range(min(total, largest), 0, -1):
        yield from ((part, *rest) for rest in _partitions(total - part, part))


def _signature(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return a partition's dimension, by the hook length formula, and its content."""
    boxes = [(row, column) for row, length in enumerate(shape) for column in range(length)]
    hooks = (shape[r] - c + sum(length > c for length in shape[r + 1 :]) for r, c in boxes)
    return math.factorial(len(boxes)) // math.prod(hooks), sum(c - r for r, c in boxes)


def _dihedral(group: Group, characters: np.ndarray, dims: np.ndarray) -> dict[int, str]:
    """Name the irreps of a dihedral group by their index, or return nothing for another group."""
    turns = np.flatnonzero(2 * group.element_orders == group.order)
    if not len(turns) or group.order < 6:
        return {}
    if (np.delete(group.element_orders, group.generated([turns[0]])) != 2).any():
        return {}
    names = {}
    for index, value in enumerate(characters[:, turns[0]].real):
        if dims[index] == 2:
            names[index] = f"rotation {_frequency(math.acos(value / 2), group.order // 2)}"
        elif value > 0:
            names[index] = "sign"
    return names
