"""Turning points of training, read off a run's metrics. None means that it never came."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, get_args

import numpy as np

History = Sequence[Mapping[str, float]]
"""One row per evaluation, each with a `step`."""

Event = Literal["memorisation", "saturation", "onset", "confirmation", "generalisation"]
EVENTS: tuple[Event, ...] = get_args(Event)
CONFIRMING = 5
"""Evaluations in a row, at 95% or more, that confirm the rule."""
MOSTLY_RIGHT = 0.8
"""The consistent accuracy below which adversarial accuracy is no sign of the rule."""
ONSET = 0.9
"""The held-out accuracy from which a model counts as following the rule."""
_STEADY_LOSS = 0.07
"""On a plateau, the held-out loss falls by at most this share of its highest value."""


def rule_accuracy(row: Mapping[str, float], goal: str) -> float:
    """Held-out accuracy, as evidence of the rule.

    A model that always contradicts the shortcut is right wherever that is wrong. So adversarial
    accuracy counts only if the model is also mostly right where the shortcut is.
    """
    accuracy = _earned_accuracy(row, goal, 0)
    consistent = _earned_accuracy(row, "consistent", 1) if goal == "adversarial" else 1
    return accuracy if consistent >= MOSTLY_RIGHT else min(accuracy, consistent)


def _earned_accuracy(row: Mapping[str, float], split: str, default: float) -> float:
    """A split that mostly has one answer also has a balanced accuracy, and the lower one counts."""
    accuracy = row.get(f"{split}_accuracy", default)
    return min(accuracy, row.get(f"{split}_balanced_accuracy", accuracy))


def _is_confirming(row: Mapping[str, float], goal: str) -> bool:
    return rule_accuracy(row, goal) >= 0.95


def watched_for_confirmation(history: History, goal: str) -> int:
    """The last step up to which the metrics say whether confirmation came.

    It is dated to the first of its evaluations, so a streak that the run's end cut short may be it.
    """
    scored = (row for row in reversed(history) if f"{goal}_accuracy" in row)
    streak = list(takewhile(lambda row: _is_confirming(row, goal), scored))
    if streak and first("confirmation", history, goal) is None:
        return int(streak[-1]["step"]) - 1
    return int(history[-1]["step"])


def occurs(event: Event, history: History, goal: str) -> int | None:
    """The event's step, if the last evaluation shows it. Only confirmation lies earlier."""
    scored = (row for row in reversed(history) if any(k.endswith("_accuracy") for k in row))
    row = next(scored, history[-1])
    if event == "confirmation":
        recent = history[-CONFIRMING:]
        held = len(recent) == CONFIRMING and all(_is_confirming(row, goal) for row in recent)
        return int(recent[0]["step"]) if held else None
    tests: dict[str, Callable[[], bool]] = {
        "memorisation": lambda: row.get("train_accuracy", 0) >= 0.99,
        "saturation": lambda: (
            row.get("consistent_accuracy", 0) >= 0.99 and row.get("adversarial_accuracy", 1) <= 0.2
        ),
        "onset": lambda: rule_accuracy(row, goal) >= ONSET,
        "generalisation": lambda: rule_accuracy(row, goal) >= 1,
    }
    return int(row["step"]) if tests[event]() else None


def first(event: Event, history: History, goal: str) -> int | None:
    if event == "confirmation":
        # Other figures may have been logged between the evaluations.
        history = [row for row in history if f"{goal}_accuracy" in row]
    windows = (history[max(0, end - CONFIRMING) : end] for end in range(1, len(history) + 1))
    steps = (occurs(event, window, goal) for window in windows)
    return next((step for step in steps if step is not None), None)


def splits(history: History) -> list[str]:
    """The splits that were scored: those with a loss."""
    columns = dict.fromkeys(column for row in history for column in row)
    return [column.removesuffix("_loss") for column in columns if column.endswith("_loss")]


def curve(history: History, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which `column` was logged, and its values."""
    rows = [row for row in history if column in row]
    return np.array([row["step"] for row in rows]), np.array([row[column] for row in rows])


def _earned_curve(history: History, split: str) -> tuple[np.ndarray, np.ndarray]:
    """A split's accuracy, or its balanced accuracy wherever that is logged and is lower."""
    column = f"{split}_accuracy"
    steps, _ = curve(history, column)
    return steps, np.array([_earned_accuracy(row, split, 0) for row in history if column in row])


def integral(
    history: History, goal: str, budget: int | None = None, holds: bool = False
) -> float | None:
    """The area under held-out accuracy up to step `budget`, as a share of the most possible.

    For a run that ends before its budget it is undefined, unless the last accuracy `holds`.
    """
    steps, accuracy = _earned_curve(history, goal)
    if len(steps) < 2 - holds or (end := budget or steps[-1]) <= steps[0]:
        return None
    if end > steps[-1] and not holds:
        return None
    within = np.append(steps[steps < end], end)
    heights = np.interp(within, steps, accuracy)
    return float(np.diff(within) @ (heights[1:] + heights[:-1]) / 2 / (end - steps[0]))


class Plateau(NamedTuple):
    start: int
    end: int
    level: float
    metric: str


def plateau(history: History, goal: str, band: float = 0.1) -> Plateau | None:
    """The longest stretch before onset in which held-out accuracy stays within `band`.

    The held-out loss must not fall by over 7% within it, since the model is then still learning.
    It must take five evaluations, and a quarter of the time until onset, or else of the whole run.
    Several answers are counted one by one, since all are seldom right until most are.
    """
    has_several = any(f"{goal}_token_accuracy" in row for row in history)
    metric = "token_accuracy" if has_several else "accuracy"
    steps, accuracy = curve(history, f"{goal}_{metric}")
    onset = first("onset", history, goal)
    count = len(steps) if onset is None else int((steps < onset).sum())
    loss_steps, losses = curve(history, f"{goal}_loss")
    losses = np.interp(steps, loss_steps, losses) if len(losses) else np.ones(len(steps))

    def is_flat(part: slice) -> bool:
        has_fallen = losses[part][-1] < (1 - _STEADY_LOSS) * losses[part].max()
        return not (np.ptp(accuracy[part]) > band or has_fallen)

    start, longest = 0, slice(0, 0)
    for end in range(1, count + 1):
        while end - start > 1 and not is_flat(slice(start, end)):
            start += 1
        longest = max(longest, slice(start, end), key=lambda part: part.stop - part.start)
    within = steps[longest]
    if len(within) < 5 or 4 * (within[-1] - within[0]) < (onset or steps[-1]) - steps[0]:
        return None
    return Plateau(int(within[0]), int(within[-1]), float(np.median(accuracy[longest])), metric)


def drawdown(history: History, goal: str, since: int | None = None) -> float | None:
    """The largest fall of held-out accuracy from its running peak, from confirmation or `since`."""
    since = first("confirmation", history, goal) if since is None else since
    if since is None:
        return None
    steps, accuracy = _earned_curve(history, goal)
    after = accuracy[steps >= since]
    return float((np.maximum.accumulate(after) - after).max())


def relapse(history: History, goal: str, depth: float = 0.1) -> int | None:
    """The bottom of the drawdown, if that is at least `depth`."""
    if (drawdown(history, goal) or 0) < depth:
        return None
    steps, accuracy = _earned_curve(history, goal)
    after = steps >= first("confirmation", history, goal)
    falls = np.maximum.accumulate(accuracy[after]) - accuracy[after]
    return int(steps[after][falls.argmax()])
