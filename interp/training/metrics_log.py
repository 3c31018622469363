"""The metrics that a run has logged so far, and the events that they show."""

from __future__ import annotations

from interp.runs import events

_WORTH_KEEPING: tuple[events.Event, ...] = ("saturation", "onset", "generalisation", "memorisation")


class MetricsLog:
    """A run's rows of metrics, and the events it has `reached`, such as the onset.

    `goal` is the name of the split that measures success.
    """

    def __init__(self, rows: list[dict[str, float]], goal: str) -> None:
        self.rows = rows
        self.goal = goal
        self.reached = {
            e for e in events.EVENTS if events.first_occurrence(e, rows, goal) is not None
        }

    def add(self, row: dict[str, float]) -> bool:
        """Append a row, and return whether it shows a new event."""
        self.rows.append(row)
        shown = {e for e in events.EVENTS if events.occurs(e, self.rows, self.goal) is not None}
        is_new = bool(shown - self.reached)
        self.reached |= shown
        return is_new

    def is_deepest_relapse(self, step: int) -> bool:
        """Return whether `step` is the deepest relapse in accuracy so far.

        Such a step is saved, since a collapse can be over within a few evaluations.
        """
        if self.rows[-1]["step"] != step or "confirmation" not in self.reached:
            return False
        has_fallen = events.rule_accuracy(self.rows[-1], self.goal) <= 0.9
        return has_fallen and events.relapse(self.rows, self.goal) == step

    def turning_points(self) -> list[int]:
        """Return the steps of the events and of any relapse, whose checkpoints should be kept."""
        steps = [events.first_occurrence(event, self.rows, self.goal) for event in _WORTH_KEEPING]
        return [step for step in (*steps, events.relapse(self.rows, self.goal)) if step]
