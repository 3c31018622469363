"""Errors that are the user's to mend. The command line prints them without a traceback."""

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
    """A request that cannot be met. The message names the value and the way out."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. Where the user's own code failed, that code's lines count."""
        is_theirs = isinstance(self, CodeFailed) and self.__cause__
        lines = traceback.format_exception(self.__cause__) if is_theirs else []
        return [*map(str.rstrip, lines), f"{type(self).__name__}: {self}"]


class DamagedFile(UsageError):
    """A stored file that is missing, cut off or altered."""


class NotApplicable(UsageError):
    """A measurement that has no meaning for this model or task."""


class Diverged(UsageError):
    """Training whose loss stopped being a number."""


class CodeFailed(UsageError):
    """A task, or a user's own probe, that raised an error."""


class Interrupted(UsageError):
    """Work stopped by its circumstances, not its settings: a full disk, a lock, an edited file."""


class InterpWarning(UserWarning):
    """Something the user should know, which does not stop the work."""


class InterpNote(InterpWarning):
    """The same, where nothing is wrong."""


def warn(message: str) -> None:
    warnings.warn(message, InterpWarning, stacklevel=2)


def hide_traceback(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """For a public function: a user's mistake is raised from here, without our inner calls."""

    @wraps(function)
    def call(*arguments: _P.args, **named: _P.kwargs) -> _T:
        try:
            return function(*arguments, **named)
        except UsageError as error:
            if isinstance(error, CodeFailed):
                raise
            error.__traceback__, error.__suppress_context__ = None, True
            raise

    return call


OUT_OF_MEMORY = "Out of memory. Use a smaller model, batch or data set, or fewer workers."


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch says so with a RuntimeError, in other words on each device."""
    words = "can't allocate memory|cannot allocate memory|not enough memory|out of memory|bad_alloc"
    said = isinstance(error, RuntimeError | OSError) and re.search(words, str(error), re.IGNORECASE)
    return isinstance(error, MemoryError) or bool(said)


def with_notes(error: Exception) -> str:
    """Its kind and its message, and then what was noted on its way up."""
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def unknown(kind: str, name: object, known: Iterable[object]) -> UsageError:
    """The error for a name that is not among `known`, with the likeliest intention."""
    names = [str(option) for option in known]
    close = get_close_matches(str(name), names, n=1, cutoff=0.7)
    guess = f" Did you mean {close[0]}?" if close else ""
    listed = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    choices = f" Choose from: {listed}." if names else " There are none."
    return UsageError(f"Unknown {kind} {name!r}.{guess}{choices}")


def one_of(kind: str, name: str, known: Iterable[str]) -> str:
    """`name`, once it is known to be among `known`."""
    known = list(known)
    if name not in known:
        raise unknown(kind, name, known)
    return name
