"""Errors that the user can fix, and warnings. The command line prints them with no traceback."""

from __future__ import annotations

import re
import traceback
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class UsageError(Exception):
    """A request that cannot be met. The message names the bad value and says how to fix it."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows, with a traceback only of a user's own code."""
        is_theirs = isinstance(self, CodeFailed) and self.__cause__
        lines = traceback.format_exception(self.__cause__) if is_theirs else []
        return [*map(str.rstrip, lines), f"{type(self).__name__}: {self}"]


class DamagedFile(UsageError):
    """A stored file is missing, cut off or altered."""


class NotApplicable(UsageError):
    """A measurement has no meaning for this model or task."""


class Diverged(UsageError):
    """The loss became NaN or infinite during training."""


class CodeFailed(UsageError):
    """The code of a task, or of a user's own probe, raised an error."""


class Interrupted(UsageError):
    """Work was stopped by its circumstances, such as a full disk, a lock or an edited file."""


class InterpWarning(UserWarning):
    """A warning about something that the user should know, which does not stop the work."""


class InterpNote(InterpWarning):
    """A remark for the user's information, given when nothing is wrong."""


def warn(message: str) -> None:
    """Issue an `InterpWarning`."""
    warnings.warn(message, InterpWarning, stacklevel=2)


def hide_traceback(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorate a public function, so that a `UsageError` shows none of our inner calls."""

    @wraps(function)
    def call(*arguments: _P.args, **named: _P.kwargs) -> _T:
        try:
            return function(*arguments, **named)
        except UsageError as error:
            if isinstance(error, CodeFailed):
                raise
            error.__traceback__ = None
            error.__suppress_context__ = True
            raise

    return call


OUT_OF_MEMORY = "Out of memory. Use a smaller model, batch or data set, or fewer workers."


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` means that memory ran out.

    PyTorch raises a RuntimeError for that, with different words on each device.
    """
    words = "can't allocate memory|cannot allocate memory|not enough memory|out of memory|bad_alloc"
    said = isinstance(error, RuntimeError | OSError) and re.search(words, str(error), re.IGNORECASE)
    return isinstance(error, MemoryError) or bool(said)


def with_notes(error: Exception) -> str:
    """Format an error on one line, with its type, its message and any notes added to it."""
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def unknown(kind: str, name: object, known: Iterable[object]) -> UsageError:
    """Return the error for a `name` that is not among `known`, suggesting the closest match."""
    names = [str(option) for option in known]
    close = get_close_matches(str(name), names, n=1, cutoff=0.7)
    guess = f" Did you mean {close[0]}?" if close else ""
    listed = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    choices = f" Choose from: {listed}." if names else " There are none."
    return UsageError(f"Unknown {kind} {name!r}.{guess}{choices}")


def one_of(kind: str, name: str, known: Iterable[str]) -> str:
    """Return `name` if it is among `known`, and otherwise raise `UsageError`."""
    known = list(known)
    if name not in known:
        raise unknown(kind, name, known)
    return name
