"""`Outcome`, which is what `branch` and `forecast` ask about the end of a run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from interp.analysis.probe import Probe
from interp.config import assignments
from interp.errors import NotApplicable, UsageError, unknown
from interp.plugins import is_plugin
from interp.probes.registry import ANALYSES
from interp.results import Record
from interp.runs import events
from interp.runs.run import Run
from interp.studies.measures import Measure, read_measures
from interp.studies.outcomes import outcomes
from interp.studies.presets import PRESETS, ROLES_OF_A_HEAD

OutcomeLike = str | Callable[..., Any] | Probe | Mapping[str, Any]
"""The forms in which users give an outcome: a name, a function, a probe, or a measure's table."""
_HEAD_OUTCOMES = [f"{role}_head" for role in ROLES_OF_A_HEAD]
_PRESETS = ("early", "inheritance", "construction", "shift", "role_heads")
"""The presets that need only a run's metrics and its last checkpoint."""
_NO_OUTCOMES = ("budget", "planned", "confirmation_budget")


@dataclass(frozen=True)
class Outcome:
    """One or more figures of a run, and the moment at which they are known."""

    name: str
    column: str | None = None
    """The column of a study's row that holds the outcome, or None for all those of `measure`."""
    measure: Measure | None = None
    """What must be measured at the last step, unless the metrics are enough."""
    event: events.Event | None = None
    """The event at which the outcome is known, so that training may stop there."""
    step: int | None = None
    """The step at which the outcome is taken, if the user named one after `@`."""
    needs_event: bool = False
    """Whether the outcome is taken at `event`, and is undefined in a run that never gets there."""

    @classmethod
    def read(cls, given: Any, example: Run, more_columns: Sequence[str] = ()) -> Outcome:
        """Parse `--outcome`, for runs like `example` whose rows also have `more_columns`."""
        what, when = _split_off_moment(given)
        event = when if when in events.EVENTS else None
        step = when if isinstance(when, int) else None
        moment: dict[str, Any] = {"event": event, "step": step, "needs_event": bool(event)}
        suffix = f"@{when}" * (when is not None)
        if not isinstance(what, str) or is_plugin(what):
            measure = _measure(what)
            return cls(measure.name + suffix, measure=measure, **moment)
        if (asked := {"ever": "generalisation"}.get(what, what.removesuffix("_step"))) in (
            events.EVENTS
        ):
            if event:
                raise UsageError(f"{what} is an event itself, so it can't be taken at {event}.")
            return cls(what + suffix, what, event=asked, step=step)
        columns = [name for name in (*outcomes(example), *more_columns) if name not in _NO_OUTCOMES]
        if what in columns:
            return cls(what + suffix, what, **moment)
        if what in _HEAD_OUTCOMES:
            return cls(what + suffix, what, read_measures(["role_heads"])[0], **moment)
        if what == "leader":
            return cls(what + suffix, what, read_measures(["leader"])[0], **moment)
        if what == "lead_step":
            raise UsageError(
                "lead_step needs the mixture at every evaluation, which only a task with a method "
                "`algorithms` logs. With a shortcut, onset_step says when the rule arrived."
            )
        if what.replace("-", "_") in ANALYSES or what in _PRESETS:
            return cls(what + suffix, measure=_measure(what), **moment)
        if what in PRESETS:
            raise UsageError(f"The preset {what} needs checkpoints that a branch doesn't keep.")
        known = [*events.EVENTS, *_HEAD_OUTCOMES, *columns, *ANALYSES, *_PRESETS, "FILE.py:NAME"]
        raise unknown("outcome", what, dict.fromkeys(known))

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.measure,) if self.measure else ()

    @property
    def names_a_head(self) -> bool:
        return self.column in _HEAD_OUTCOMES or self.name.partition("@")[0] == "role_heads"

    def check_applies(self, run: Run) -> None:
        """Refuse an outcome that no run of this task can have."""
        if self.event == "saturation" and "adversarial_accuracy" not in run.history[0]:
            raise UsageError(f"The task of {run.title} has no shortcut, and so no saturation.")

    def known_at(self, run: Run) -> int | None:
        """Return the step at which the run's own outcome was known, if that is before its end."""
        if self.event is None or (step := run.events[self.event]) is None:
            return None
        if self.event != "confirmation":
            return step
        later = [int(row["step"]) for row in run.history if row["step"] >= step]
        return later[events.CONFIRMING_EVALUATIONS - 1]

    def figures_in(self, row: Record, measured: Sequence[str]) -> Record:
        """Pick the outcome's figures from a run's row, in which the measure's are `measured`.

        An undefined figure is left out. A time is None if its event never came.
        """
        if self.needs_event and row[f"{self.event}_step"] is None:
            return {}
        row = row | {event: row[f"{event}_step"] is not None for event in events.EVENTS}
        names = [self.column] if self.column else measured
        return {k: row[k] for k in names if k in row and (row[k] is not None or is_time(k))}

    def figures_of(self, run: Run) -> Record:
        """Measure the outcome at the run's last step."""
        try:
            measured = self.measure.take(run).values if self.measure else {}
        except NotApplicable:
            return {}
        return self.figures_in(outcomes(run) | measured, list(measured))


def is_time(figure: str) -> bool:
    """Whether a figure is the step of an event, which may never come."""
    return figure.partition("@")[0].endswith("_step")


def _split_off_moment(given: Any) -> tuple[Any, int | str | None]:
    """Separate an outcome from the step or event after its `@`, or in its table's `at_step`."""
    when = None
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = assignments([f"outcome={given}"])["outcome"]
        if isinstance(given, str):
            raise UsageError(
                f'Can\'t read {given}. Write it as in {{analysis = "patch", layer = 1}}.'
            )
    if isinstance(given, Mapping):
        when = given.get("at_step")
        given = {key: value for key, value in given.items() if key != "at_step"}
    elif isinstance(given, str):
        what, at, after = given.strip().rpartition("@")
        given, when = (what, after) if at and ".py:" not in after else (given.strip(), None)
    if when is None or when == "last":
        return given, None
    if re.fullmatch(r"\d{1,18}", str(when)):
        return given, int(when)
    if when not in events.EVENTS:
        raise UsageError(
            f"An outcome can't be taken at {when!r}. Name one step, or one of "
            f"{', '.join(events.EVENTS)}."
        )
    return given, str(when)


def _measure(entry: Any) -> Measure:
    """Read a measure of the last checkpoint. A name means the analysis sooner than the preset."""
    is_analysis = isinstance(entry, str) and entry.replace("-", "_") in ANALYSES
    (measure,) = read_measures([{"analysis": entry} if is_analysis else entry])
    if len(measure.when) > 1:
        raise UsageError(f"{measure.name} compares several checkpoints, and an outcome is of one.")
    return measure
