"""Calling a sequence task's methods, which may be a user's, and checking what they return."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from interp.errors import UsageError
from interp.tasks.base import running
from interp.tasks.sequence import labels
from interp.tasks.sequence.labels import Label
from interp.tasks.sequence.mutation import Tokens

if TYPE_CHECKING:
    from interp.tasks.sequence.task import SequenceTask

GROUPS = ("consistent", "adversarial")
"""The examples on which the shortcut gives the label, and those on which it doesn't."""
_REMEDY = (
    " Inputs are also made by changing tokens; if that one is not valid, write allows(self, x) to "
    "refuse it."
)


class LabelledInput(NamedTuple):
    """An input with its label, and with the shortcut's answer if the task has a shortcut."""

    x: Tokens
    label: Label
    shortcut: Label | None

    @property
    def group(self) -> int:
        """The index of its group in `GROUPS`."""
        return int(self.label != self.shortcut)


class CheckedCalls:
    """Calls the methods of `task` on one input at a time, and checks their results."""

    def __init__(self, task: SequenceTask) -> None:
        self.task = task
        self.name = type(task).__name__

    def call(self, method: str, x: Tokens, *rest: Any) -> Any:
        """Call the task's `method` on `x`. If it raises, the error gets a note that shows `x`."""
        try:
            return getattr(self.task, method)(x, *rest)
        except Exception as error:
            remedy = _REMEDY if method in ("label", "shortcut") else ""
            error.add_note(f"({self.name}.{method} was given {x}.{remedy})")
            raise

    def allows(self, x: Tokens) -> bool:
        return bool(self.call("allows", x))

    def label(self, x: Tokens) -> Label:
        return labels.checked_label(self.call("label", x), x, f"{self.name}.label")

    def shortcut(self, x: Tokens) -> Label | None:
        """Return the shortcut's answer to `x`, or None if the task has no shortcut."""
        given = self.call("shortcut", x)
        return None if given is None else labels.checked_label(given, x, f"{self.name}.shortcut")

    def labelled(self, x: Tokens) -> LabelledInput:
        """Return `x` with its label and the shortcut's answer, which must have the same form."""
        label = self.label(x)
        shortcut = self.shortcut(x)
        if shortcut is not None and type(shortcut) is not type(label):
            raise UsageError(
                f"For {x}, {self.name}.label gave {label} and shortcut gave {shortcut}. "
                "Both must be classes, or lists, or dictionaries, or they could never agree."
            )
        return LabelledInput(x, label, shortcut)

    def answer_with(self, x: Tokens, variable: str, value: Any) -> Label | None:
        """Return the label that `x` would have if `variable` had this value, if it has one."""
        with running(self.task):
            given = self.call("answer_with", x, variable, value)
            source = f"{self.name}.answer_with"
            return None if given is None else labels.checked_label(given, x, source)

    def check_tokens(self, x: Tokens, label: Label, top: int) -> None:
        """Raise `UsageError` if `x` or its teacher-forced label has a token above `top`."""
        if (token := max(x + labels.teacher_forced_tokens(label))) > top:
            raise UsageError(
                f"{self.name} has the token {token} in {x} or its label, and the splits "
                f"had none over {top}. Set task.values to the number of tokens."
            )
