"""Which rows of a long table are shown, where all would fill the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
_SHOWN, _FEWEST_STEPS = 40, 4


def main_rows(rows: Sequence[Row], main: str | None) -> tuple[list[int], str]:
    """Their indices, and words for them. A series loses steps before a step loses rows."""
    steps: dict[Any, list[int]] = {}
    for index, row in enumerate(rows):
        steps.setdefault(None if "seed" in row else row.get("step"), []).append(index)
    each = list(steps.values())
    count = min(len(each), max(_FEWEST_STEPS, _SHOWN // max(map(len, each))))
    chosen = [each[-1 - place * (len(each) - 1) // max(1, count - 1)] for place in range(count)]
    importance = [_importance(row, main) for row in rows]
    kept = sorted(i for own in chosen for i in _top(own, importance, _SHOWN // count))
    where = f", from {count} of {len(each)} steps" if count < len(each) else ""
    return kept, f"the {len(kept)} main rows of {len(rows):,}{where}"


def _importance(row: Row, main: str | None) -> float:
    """A row that claims something comes before all others, and then the largest figures."""
    claims = [row.get(column) for column in ("matched", "used", "consensus", "key")]
    claims += [isinstance(row.get("change"), str), row.get("verdict") not in (None, "none")]
    value = row.get(main or "")
    size = abs(value) if isinstance(value, int | float) else 0
    return any(claim is True for claim in claims) + size / (1 + size)


def _top(indices: list[int], importance: list[float], most: int) -> list[int]:
    """Of rows that tie for the last places, some from all along the table."""
    if len(indices) <= most:
        return indices
    least = sorted(importance[index] for index in indices)[-most]
    above = [index for index in indices if importance[index] > least]
    tied = [index for index in indices if importance[index] == least]
    room = most - len(above)
    return [*above, *(tied[-1 - place * len(tied) // room] for place in range(room))]
