"""A finite group, given by its Cayley table."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from jaxtyping import Int

from interp import limits
from interp.errors import NotApplicable, UsageError

_MOST_SUBGROUPS = 5000


class Group:
    """A finite group with elements 0 to n - 1, in which `table[a, b]` is the product a b.

    A table that is not a group's raises `UsageError`.
    """

    def __init__(self, table: Int[np.ndarray, "a b"], name: str = "The table") -> None:
        self.table = np.asarray(table, dtype=np.int64)
        self.name = name
        self.order = len(table)
        limits.check("The group's order", self.order, limits.GROUP_ORDER)
        if flaw := _why_not_a_group(self.table):
            raise UsageError(f"{name} is not a group: {flaw}.")
        self.identity = int(np.argmax(self.table[:, 0] == 0))
        self.inverse = np.argmax(self.table == self.identity, axis=1)

    @cached_property
    def quotient(self) -> Int[np.ndarray, "g h"]:
        """The table of g h⁻¹."""
        return np.asarray(self.table[:, self.inverse])

    @cached_property
    def conjugation(self) -> Int[np.ndarray, "a b"]:
        """The table of a b a⁻¹."""
        return np.asarray(self.table[self.table, self.inverse[:, None]])

    @cached_property
    def classes(self) -> Int[np.ndarray, " element"]:
        """Each element's conjugacy class, numbered in the order of their first elements."""
        return np.asarray(np.unique(self.conjugation.min(0), return_inverse=True)[1])

    @cached_property
    def element_orders(self) -> Int[np.ndarray, " element"]:
        """Each element's order."""
        elements = np.arange(self.order)
        power = elements
        orders = np.zeros(self.order, dtype=int)
        for exponent in range(1, self.order + 1):
            orders[(power == self.identity) & (orders == 0)] = exponent
            power = self.table[power, elements]
        return orders

    def generated(self, generators: list[int]) -> Int[np.ndarray, " member"]:
        """Return the members of the subgroup that `generators` generate."""
        inside = np.zeros(self.order, dtype=bool)
        new = np.array([self.identity])
        while len(new):
            inside[new] = True
            products = np.unique(self.table[new[:, None], generators])
            new = products[~inside[products]]
        return np.flatnonzero(inside)

    @cached_property
    def subgroups(self) -> list[Int[np.ndarray, " member"]]:
        """The members of every proper, non-trivial subgroup, with the largest subgroup first.

        Each is found by adding one generator to a smaller one. Only one subgroup of each conjugacy
        class needs to be extended.
        """
        cyclic = {self.generated([g]).tobytes(): g for g in range(self.order)}
        found: dict[bytes, np.ndarray] = {}
        frontier: list[list[int]] = [[]]
        for generators in frontier:
            for extra in cyclic.values():
                members = self.generated([*generators, extra])
                if members.tobytes() not in found:
                    conjugates = np.sort(self.conjugation[:, members], axis=1)
                    found |= {row.tobytes(): row.copy() for row in conjugates}
                    frontier.append([*generators, extra])
            if len(found) > _MOST_SUBGROUPS:
                raise NotApplicable(
                    f"{self.name} has over {_MOST_SUBGROUPS:,} subgroups to search."
                )
        proper = [members for members in found.values() if 1 < len(members) < self.order]
        return sorted(proper, key=len, reverse=True)

    def cosets(self, members: np.ndarray, side: str) -> Int[np.ndarray, "coset member"]:
        """Return the `left` cosets gH or `right` cosets Hg, where H has these `members`."""
        every = self.table[:, members] if side == "left" else self.table[members].T
        return np.asarray(every[np.unique(every.min(1))])


def _why_not_a_group(table: np.ndarray) -> str | None:
    """Explain why `table` is not a group's, naming elements that show it, or return None.

    It is enough to check that it is an associative Latin square.
    """
    order = len(table)
    if table.shape != (order, order) or not order:
        return f"it has shape {table.shape}, and must be square"
    for a, b in np.argwhere((table < 0) | (table >= order))[:1]:
        return f"{a}·{b} = {table[a, b]}, which is not among the elements 0 to {order - 1}"
    for lines, product in ((table, "{0}·{1}"), (table.T, "{1}·{0}")):
        for a, line in enumerate(lines):
            if len(twins := np.flatnonzero(line == np.bincount(line).argmax())) > 1:
                first, second = (product.format(a, b) for b in twins[:2])
                return f"{first} and {second} are both {line[twins[0]]}, so {a} has no inverse"
    # Light's test: associativity need only be checked with a set of generators in the middle.
    reached = np.zeros(order, dtype=bool)
    while not reached.all():
        b = int(np.argmin(reached))
        left, right = table[table[:, b]], table[:, table[b]]
        for a, c in np.argwhere(left != right)[:1]:
            return f"({a}·{b})·{c} = {left[a, c]} but {a}·({b}·{c}) = {right[a, c]}"
        reached[b] = True
        while not reached[products := table[np.ix_(reached, reached)]].all():
            reached[products] = True
    return None
