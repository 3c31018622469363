"""Finds the events of training, such as the onset of generalisation, in a run's metrics.

Throughout, `goal` names the held-out split whose accuracy shows that the rule is learned. A task
with uncertain answers logs no accuracy. Its share of the loss `explained` is used in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, get_args

import numpy as np

from interp.text.column import Column

History = Sequence[Mapping[str, float]]
"""A run's metrics. There is one row for each evaluation, and each row has a `step`."""

Event = Literal["memorisation", "saturation", "onset", "confirmation", "generalisation"]
EVENTS: tuple[Event, ...] = get_args(Event)
CONFIRMING_EVALUATIONS = 5
"""How many consecutive evaluations need a held-out accuracy of 95% or more for confirmation."""
MOSTLY_RIGHT = 0.8
"""The accuracy on the `consistent` split that is needed before adversarial accuracy counts."""
ONSET = 0.9
"""The held-out accuracy from which a model counts as following the rule."""
NEARLY_ALL_EXPLAINED = 0.99
"""The share of the loss explained that counts as generalisation, since no model explains all."""
SCORE_COLUMNS = {
    "loss": Column("The mean cross-entropy in nats, or the mean squared error in a regression."),
    "accuracy": Column("The share of examples in which the model gets every answer right."),
    "excess_loss": Column("The loss, minus the lowest loss that any model can have on this task."),
    "explained": Column(
        "How far the loss has fallen, from that of a model that ignores its input (0) to the "
        "lowest possible (1)."
    ),
}
"""The main metrics that are logged for a split. A task logs `accuracy`, or else `excess_loss` and
`explained`."""
SHORTCUT_SPLITS = {
    "consistent": "held-out examples on which the task's shortcut gives the right answer",
    "adversarial": "held-out examples on which the task's shortcut gives a wrong answer",
    "iid": "held-out examples drawn without regard to the task's shortcut",
}
"""What each held-out split of a task with a shortcut holds."""
SCORE_ENDINGS = ("_accuracy", "_explained")
_PLATEAU_LOSS_FALL = 0.07
"""The share of its highest value by which the held-out loss may fall on a plateau."""


def split_column(names: Iterable[str]) -> Column:
    """Define a table's column `split`, and explain those of its `names` that we have coined."""
    present = set(names)
    explained = [
        f"`{name}` has {what}." for name, what in SHORTCUT_SPLITS.items() if name in present
    ]
    return Column(" ".join(["The part of the data that was measured.", *explained]))


def score_name(history: History, split: str) -> str:
    """Return the metric by which a split's events are dated: `accuracy` or `explained`."""
    is_uncertain = any(f"{split}_excess_loss" in row for row in history[:1])
    return "explained" if is_uncertain else "accuracy"


def is_scored(row: Mapping[str, float], split: str) -> bool:
    """Whether a row of metrics has the split's accuracy, or its share of the loss explained."""
    return f"{split}_accuracy" in row or f"{split}_explained" in row


def rule_accuracy(row: Mapping[str, float], goal: str) -> float:
    """Return the held-out accuracy in one row of metrics, as far as it is evidence of the rule.

    A model that always contradicts the shortcut scores well on the `adversarial` split without
    knowing the rule. So if accuracy on the `consistent` split is below `MOSTLY_RIGHT`, the lower of
    the two is returned. A split's balanced accuracy is used wherever that is logged and is lower.
    """
    accuracy = _conservative_accuracy(row, goal, 0)
    consistent = _conservative_accuracy(row, "consistent", 1) if goal == "adversarial" else 1
    return accuracy if consistent >= MOSTLY_RIGHT else min(accuracy, consistent)


def _conservative_accuracy(row: Mapping[str, float], split: str, default: float) -> float:
    """Return the lower of a split's accuracy and its balanced accuracy, if that is logged.

    A balanced accuracy is logged for splits in which most examples have the same answer.
    """
    if f"{split}_excess_loss" in row:
        return max(0, row.get(f"{split}_explained", default))
    accuracy = row.get(f"{split}_accuracy", default)
    return min(accuracy, row.get(f"{split}_balanced_accuracy", accuracy))


def _is_confirming(row: Mapping[str, float], goal: str) -> bool:
    return rule_accuracy(row, goal) >= 0.95


def confirmation_censoring_step(history: History, goal: str) -> int:
    """Return the step at which the time to confirmation is censored.

    That is normally the last step. But confirmation is dated to the first evaluation of its streak.
    If an unconfirmed run ends during a streak, the step just before that streak is returned.
    """
    scored = (row for row in reversed(history) if is_scored(row, goal))
    streak = list(takewhile(lambda row: _is_confirming(row, goal), scored))
    if streak and first_occurrence("confirmation", history, goal) is None:
        return int(streak[-1]["step"]) - 1
    return int(history[-1]["step"])


def occurs(event: Event, history: History, goal: str) -> int | None:
    """Return the event's step if its condition holds at the last evaluation, and otherwise None.

    The step is that of the last evaluation. For confirmation, it is the first step of the streak.
    """
    scored = (row for row in reversed(history) if any(k.endswith(SCORE_ENDINGS) for k in row))
    row = next(scored, history[-1])
    perfect = NEARLY_ALL_EXPLAINED if f"{goal}_excess_loss" in row else 1
    if event == "confirmation":
        recent = history[-CONFIRMING_EVALUATIONS:]
        held = len(recent) == CONFIRMING_EVALUATIONS and all(
            _is_confirming(row, goal) for row in recent
        )
        return int(recent[0]["step"]) if held else None
    tests: dict[str, Callable[[], bool]] = {
        "memorisation": lambda: row.get("train_accuracy", 0) >= 0.99,
        "saturation": lambda: (
            row.get("consistent_accuracy", 0) >= 0.99 and row.get("adversarial_accuracy", 1) <= 0.2
        ),
        "onset": lambda: rule_accuracy(row, goal) >= ONSET,
        "generalisation": lambda: rule_accuracy(row, goal) >= perfect,
    }
    return int(row["step"]) if tests[event]() else None


def first_occurrence(event: Event, history: History, goal: str) -> int | None:
    """Return the step at which the event first occurred, or None if it never did."""
    if event == "confirmation":
        # Other figures may have been logged between the evaluations.
        history = [row for row in history if is_scored(row, goal)]
    windows = (
        history[max(0, end - CONFIRMING_EVALUATIONS) : end] for end in range(1, len(history) + 1)
    )
    steps = (occurs(event, window, goal) for window in windows)
    return next((step for step in steps if step is not None), None)


def splits(history: History) -> list[str]:
    """Return the names of the splits that were evaluated, which are those with a `_loss` column."""
    columns = dict.fromkeys(column for row in history for column in row)
    names = [column.removesuffix("_loss") for column in columns if column.endswith("_loss")]
    return [name for name in names if name not in (f"{split}_excess" for split in names)]


def curve(history: History, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps at which `column` was logged, and its values at those steps."""
    rows = [row for row in history if column in row]
    return np.array([row["step"] for row in rows]), np.array([row[column] for row in rows])


def score_curve(history: History, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps and values of a split's accuracy, or of its share of the loss explained."""
    steps, values = curve(history, f"{split}_{score_name(history, split)}")
    return steps, values.clip(0)


def score_label(history: History, split: str) -> str:
    """Return the name of `score_curve`'s values, for an axis."""
    is_accuracy = score_name(history, split) == "accuracy"
    return f"{split} accuracy" if is_accuracy else f"{split} loss explained"


def _conservative_curve(history: History, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return steps, and at each the lower of the split's accuracy and its balanced accuracy."""
    column = f"{split}_{score_name(history, split)}"
    steps, _ = curve(history, column)
    return steps, np.array(
        [_conservative_accuracy(row, split, 0) for row in history if column in row]
    )


def integral(
    history: History, goal: str, budget: int | None = None, extend_last: bool = False
) -> float | None:
    """Return the area under the held-out accuracy curve, scaled to lie between 0 and 1.

    The area is taken up to the step `budget`, which is by default the last. The result is None if
    there are too few evaluations, or if the run ends before its budget. With `extend_last`, the
    last accuracy is instead assumed to continue up to the budget.
    """
    steps, accuracy = _conservative_curve(history, goal)
    if len(steps) < 2 - extend_last or (end := budget or steps[-1]) <= steps[0]:
        return None
    if end > steps[-1] and not extend_last:
        return None
    within = np.append(steps[steps < end], end)
    heights = np.interp(within, steps, accuracy)
    return float(np.diff(within) @ (heights[1:] + heights[:-1]) / 2 / (end - steps[0]))


class Plateau(NamedTuple):
    """A stretch of training, from step `start` to `end`, in which held-out accuracy is flat."""

    start: int
    end: int
    level: float
    """The median accuracy within the stretch."""
    metric: str
    """Which accuracy is meant: `accuracy` or `token_accuracy`."""


def plateau(history: History, goal: str, band: float = 0.1) -> Plateau | None:
    """Return the longest stretch before onset in which held-out accuracy stays within `band`.

    The held-out loss must not fall by more than 7% in the stretch, since the model is then still
    learning. The stretch must span five evaluations, and a quarter of the time to onset, or of the
    whole run if there is no onset. Otherwise the result is None.

    For a task with several answers an example, token accuracy is used, because a whole example is
    seldom right until most of its answers are.
    """
    has_several = any(f"{goal}_token_accuracy" in row for row in history)
    metric = "token_accuracy" if has_several else "accuracy"
    steps, accuracy = curve(history, f"{goal}_{metric}")
    onset = first_occurrence("onset", history, goal)
    count = len(steps) if onset is None else int((steps < onset).sum())
    loss_steps, losses = curve(history, f"{goal}_loss")
    losses = np.interp(steps, loss_steps, losses) if len(losses) else np.ones(len(steps))

    def is_flat(part: slice) -> bool:
        has_fallen = losses[part][-1] < (1 - _PLATEAU_LOSS_FALL) * losses[part].max()
        return not (np.ptp(accuracy[part]) > band or has_fallen)

    start = 0
    longest = slice(0, 0)
    for end in range(1, count + 1):
        while end - start > 1 and not is_flat(slice(start, end)):
            start += 1
        longest = max(longest, slice(start, end), key=lambda part: part.stop - part.start)
    within = steps[longest]
    if len(within) < 5 or 4 * (within[-1] - within[0]) < (onset or steps[-1]) - steps[0]:
        return None
    return Plateau(int(within[0]), int(within[-1]), float(np.median(accuracy[longest])), metric)


def drawdown(history: History, goal: str, since: int | None = None) -> float | None:
    """Return the largest fall of held-out accuracy below its running peak.

    The curve is taken from step `since`, which is by default confirmation. The result is None if
    there is neither.
    """
    since = first_occurrence("confirmation", history, goal) if since is None else since
    if since is None:
        return None
    steps, accuracy = _conservative_curve(history, goal)
    after = accuracy[steps >= since]
    return float((np.maximum.accumulate(after) - after).max())


def relapse(history: History, goal: str, depth: float = 0.1) -> int | None:
    """Return the step at the bottom of the drawdown, or None if the drawdown is below `depth`."""
    if (drawdown(history, goal) or 0) < depth:
        return None
    steps, accuracy = _conservative_curve(history, goal)
    after = steps >= first_occurrence("confirmation", history, goal)
    falls = np.maximum.accumulate(accuracy[after]) - accuracy[after]
    return int(steps[after][falls.argmax()])
