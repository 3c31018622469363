"""Chooses which rows of a long table to show, and in which order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from interp.text.cells import title_of
from interp.text.column import Columns

_MOST_ROWS = 60
"""A table with more rows than this is cut, unless all of its rows are asked for."""
_MOST_UNSORTED = 24
"""A table with more rows than this for one checkpoint shows the largest effects first."""
_SHOWN = 40
_FEWEST_STEPS = 4
_AT_EACH_END = 10


def chosen_rows(
    rows: Sequence[Mapping[str, Any]], columns: Columns, main: str | None, rest: str | None
) -> tuple[list[int], list[str]]:
    """Return the indices of the rows to show, in order, and sentences that explain the choice.

    `rest` says how to see every row. Without it, no row is left out.
    """
    sizing = next((name for name, one in columns.items() if one.sorts and name in rows[0]), None)
    claims = [name for name, column in columns.items() if column.claim]
    importance = [_importance(row, sizing or main, claims) for row in rows]
    order = list(range(len(rows)))
    remarks = []
    if rest is not None and len(rows) > _MOST_ROWS:
        is_ranked = main is not None and columns[main].ranks
        order, which = _both_ends(len(rows)) if is_ranked else _main_rows(rows, importance)
        remarks.append(f"These are {which}. {rest}".rstrip())
    checkpoints = _checkpoint_numbers(rows)
    count = max(checkpoints) + 1
    if sizing and len(rows) > _MOST_UNSORTED * count:
        order.sort(key=lambda index: (checkpoints[index], -importance[index]))
        within = "Within each checkpoint, rows" if count > 1 else "Rows"
        verdicts = "".join(f"`{title_of(name)}` and then " for name in claims if name in rows[0])
        size = f"the size of `{title_of(sizing)}`"
        remarks.insert(0, f"{within} are sorted by {verdicts}{size}, largest first.")
    return order, remarks


def _checkpoint_numbers(rows: Sequence[Mapping[str, Any]]) -> list[int]:
    """Number each row's checkpoint, which `step` and the study's labels before it identify."""
    names = list(rows[0])
    labels = names[: names.index("step") + 1] if "step" in names else []
    numbers: dict[str, int] = {}
    checkpoints = (repr([row.get(name) for name in labels]) for row in rows)
    return [numbers.setdefault(one, len(numbers)) for one in checkpoints]


def _both_ends(count: int) -> tuple[list[int], str]:
    """Return the indices of the first and last rows of a ranking, and a phrase for that choice."""
    kept = [*range(_AT_EACH_END), *range(count - _AT_EACH_END, count)]
    return kept, f"the top {_AT_EACH_END} and the bottom {_AT_EACH_END} of {count:,} rows"


def _main_rows(rows: Sequence[Mapping[str, Any]], importance: list[float]) -> tuple[list[int], str]:
    """Return the indices of the most important rows, and a phrase that describes the choice.

    A table over training time first loses whole steps, down to four.
    """
    by_step: dict[Any, list[int]] = {}
    for index, row in enumerate(rows):
        by_step.setdefault(None if "seed" in row else row.get("step"), []).append(index)
    steps = list(by_step.values())
    count = min(len(steps), max(_FEWEST_STEPS, _SHOWN // max(map(len, steps))))
    chosen = [steps[-1 - place * (len(steps) - 1) // max(1, count - 1)] for place in range(count)]
    kept = sorted(i for own in chosen for i in _top(own, importance, _SHOWN // count))
    where = f", from {count} of {len(steps)} steps" if count < len(steps) else ""
    return kept, f"the {len(kept)} main rows of {len(rows):,}{where}"


def _importance(row: Mapping[str, Any], figure: str | None, claims: Sequence[str]) -> float:
    """Score a row from 0 to 1 by the size of one figure, and add 1 if the row has a verdict."""
    has_verdict = any(row.get(name) not in (None, False, "none") for name in claims)
    value = row.get(figure or "")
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
