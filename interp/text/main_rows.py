"""Chooses which rows to show when a table is too long for a terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_SHOWN = 40
_FEWEST_STEPS = 4
_AT_EACH_END = 10


def both_ends(count: int) -> tuple[list[int], str]:
    """Return the indices of the first and last rows of a ranking, and a phrase for that choice."""
    kept = [*range(_AT_EACH_END), *range(count - _AT_EACH_END, count)]
    return kept, f"the top {_AT_EACH_END} and the bottom {_AT_EACH_END} of {count:,} rows"


def main_rows(
    rows: Sequence[Mapping[str, Any]], main: str | None, claims: Sequence[str]
) -> tuple[list[int], str]:
    """Return the indices of the rows to show, and a phrase that describes the choice.

    A table over training time first loses whole steps, down to four. Within a step, rows that have
    a verdict in one of the columns `claims` are kept first, and then the largest in `main`.
    """
    by_step: dict[Any, list[int]] = {}
    for index, row in enumerate(rows):
        by_step.setdefault(None if "seed" in row else row.get("step"), []).append(index)
    steps = list(by_step.values())
    count = min(len(steps), max(_FEWEST_STEPS, _SHOWN // max(map(len, steps))))
    chosen = [steps[-1 - place * (len(steps) - 1) // max(1, count - 1)] for place in range(count)]
    importance = [_importance(row, main, claims) for row in rows]
    kept = sorted(i for own in chosen for i in _top(own, importance, _SHOWN // count))
    where = f", from {count} of {len(steps)} steps" if count < len(steps) else ""
    return kept, f"the {len(kept)} main rows of {len(rows):,}{where}"


def _importance(row: Mapping[str, Any], main: str | None, claims: Sequence[str]) -> float:
    """Score a row from 0 to 1 by the size of its main figure, and add 1 if it has a verdict."""
    has_verdict = any(row.get(name) not in (None, False, "none") for name in claims)
    value = row.get(main or "")
    size = abs(value) if isinstance(value, int | float) else 0
    return has_verdict + size / (1 + size)


def _top(indices: list[int], importance: list[float], most: int) -> list[int]:
    """Keep the `most` important indices. Rows that tie are taken evenly from all of the table."""
    if len(indices) <= most:
        return indices
    least = sorted(importance[index] for index in indices)[-most]
    above = [index for index in indices if importance[index] > least]
    tied = [index for index in indices if importance[index] == least]
    room = most - len(above)
    return [*above, *(tied[-1 - place * len(tied) // room] for place in range(room))]
