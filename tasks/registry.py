"""Tasks by name."""

from __future__ import annotations

from importlib import import_module

from interp.errors import UsageError, one_of
from interp.plugins import is_plugin, load_plugin
from interp.tasks.base import Task

TASKS = {
    "max-parity": "shortcut:MaxParity",
    "first-parity": "shortcut:FirstParity",
    "max-mod3": "shortcut:MaxMod3",
    "first-mod3": "shortcut:FirstMod3",
    "group": "group:GroupTask",
    "boolean": "boolean:BooleanTask",
    "equidistant": "subclasses:Equidistant",
    "equivariant": "subclasses:Equivariant",
    "digits": "digits:Digits",
}


def task_class(name: str) -> type[Task]:
    """A built-in task, or the user's own as `file.py:Name`."""
    if is_plugin(name):
        found = load_plugin(name)
    else:
        module, _, member = TASKS[one_of("task", name, TASKS)].partition(":")
        found = getattr(import_module(f"interp.tasks.{module}"), member)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UsageError(f"{name} is not a task; make it a subclass of interp.SequenceTask.")
    return found
