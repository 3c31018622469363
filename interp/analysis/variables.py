"""Looks up a task's intermediate variables, in its stored data or in its code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from interp.analysis.subject import Subject
from interp.errors import UsageError, unknown
from interp.tasks.base import running
from interp.tasks.data import Batch
from interp.tasks.registry import TASKS, TaskCode
from interp.tasks.variables import Variable, stored_variables


def named_variables(
    subject: Subject, names: Sequence[str], batch: Batch, own_task: Any, others: Iterable[str] = ()
) -> dict[str, Variable]:
    """Return the variables with these `names` on `batch`, or raise `UsageError`.

    The task's code is run only if the data lacks one, and a user's code only if it is given as
    `own_task`. `others` are further names that the caller accepts, for the error to list.
    """
    known = stored_variables(batch)
    if set(names) <= set(known):
        return {name: known[name] for name in names}
    settings = dict(subject.series.config.get("task") or {})
    trained_on = settings.pop("name", None)
    code = own_task or (trained_on if trained_on in TASKS else None)
    if code and subject.dataset:
        task = TaskCode.of(code)(settings)
        with running(task):
            known = task.variables_in(subject.dataset, batch) | known
    if missing := [name for name in names if name not in known]:
        error = unknown(
            "feature" if others else "variable", missing[0], dict.fromkeys([*others, *known])
        )
        if code is None and trained_on:
            hint = "The task's own code may declare more; name it with --task FILE.py:NAME."
            raise UsageError(f"{error} {hint}")
        raise error
    return {name: known[name] for name in names}
