"""A task class that was given in Python, on its way to a study's workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cloudpickle

from interp.analysis.sending import own_modules_by_value
from interp.errors import UsageError
from interp.tasks.base import Task
from interp.tasks.registry import task_name


@dataclass(frozen=True)
class CarriedTask:
    """It travels as it is in this process. If it can't, its job says why, and no worker dies."""

    kind: type[Task] | None
    problem: str = ""

    def register(self) -> None:
        if self.kind is None:
            raise UsageError(self.problem)
        task_name(self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.kind is None:
            return CarriedTask, (None, self.problem)
        try:
            with own_modules_by_value():
                return _arrived, (self.kind.__name__, cloudpickle.dumps(self.kind))
        except Exception as error:
            return _lost(self.kind.__name__, error).__reduce__()


def _arrived(name: str, pickled: bytes) -> CarriedTask:
    try:
        return CarriedTask(cloudpickle.loads(pickled))
    except Exception as error:
        return _lost(name, error)


def _lost(name: str, error: Exception) -> CarriedTask:
    problem = (
        f"{name} can't be sent to a worker ({error}). Give workers=1, or put the class in a file "
        f"and name it as FILE.py:{name}."
    )
    return CarriedTask(None, problem)
