"""Tasks by name."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from interp.errors import UsageError, one_of
from interp.plugins import Plugin, is_plugin, split_plugin
from interp.tasks.base import Task

DEFAULT_TASK = "max-parity"
TASKS = {
    "max-parity": "shortcut:MaxParity",
    "first-parity": "shortcut:FirstParity",
    "max-mod3": "shortcut:MaxMod3",
    "first-mod3": "shortcut:FirstMod3",
    "group": "groups.task:GroupTask",
    "boolean": "boolean:BooleanTask",
    "equidistant": "subclasses:Equidistant",
    "equivariant": "subclasses:Equivariant",
    "digits": "digits:Digits",
    "recall": "induction:Recall",
    "repeat": "induction:Repeat",
    "sort": "sorting:Sort",
}
_IN_MEMORY = "python:"
_given: dict[str, type[Task]] = {}
"""The classes that were passed in place of a name, each in its latest form."""


def is_in_memory(name: str) -> bool:
    return name.startswith(_IN_MEMORY)


def task_name(kind: type[Task]) -> str:
    """The name under which this process knows a class from now on, such as a notebook's."""
    _given[name := _IN_MEMORY + kind.__name__] = kind
    return name


def with_task_names(settings: Any) -> Any:
    """The same settings, with a name in place of each task class, however deep it lies."""
    met: dict[str, type] = {}

    def named(value: Any) -> Any:
        if isinstance(value, Task):
            raise UsageError(
                f"Give the class {type(value).__name__} itself, and its fields as task.* settings."
            )
        if isinstance(value, Mapping):
            return {key: named(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(named, value))
        if not isinstance(value, type):
            return value
        if met.setdefault(value.__name__, value) is not value:
            raise UsageError(f"Two task classes are called {value.__name__}; rename one.")
        return task_name(value)

    return named(settings)


def class_and_plugin(name: str) -> tuple[type[Task], Plugin | None]:
    """A built-in task, or the user's own. For `file.py:Name`, also the code that it came from."""
    kind: Any
    plugin = None
    if is_plugin(name):
        file, member = split_plugin(name)
        plugin = Plugin(file)
        kind = plugin.member(member)
    elif is_in_memory(name):
        if (kind := _given.get(name)) is None:
            raise UsageError(
                f"The task {name} was defined in Python, and its code is not stored. Pass its "
                "class again, as in interp.train(NAME, CLASS, resume=True)."
            )
    else:
        module, _, member = TASKS[one_of("task", name, TASKS)].partition(":")
        kind = getattr(import_module(f"interp.tasks.{module}"), member)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UsageError(f"{name} is not a task; make it a subclass of interp.SequenceTask.")
    return kind, plugin


@dataclass(frozen=True)
class TaskCode:
    """A task's class, for an analysis that needs more of it than the stored data."""

    name: str
    kind: type[Task]
    plugin: Plugin | None = None

    @classmethod
    def of(cls, given: Any) -> TaskCode:
        if isinstance(given, TaskCode):
            return given
        name = task_name(given) if isinstance(given, type) else str(given)
        return cls(name, *class_and_plugin(name))

    def __call__(self, settings: Mapping[str, Any]) -> Task:
        with self.plugin.running() if self.plugin else nullcontext():
            task = self.kind.parse(settings, "task")
        task._plugin = self.plugin
        return task


def make_task(settings: Mapping[str, Any]) -> tuple[str, Task]:
    """The task's name and the task, from the `task.*` settings, with their paths made absolute."""
    given = with_files(settings, {k: path.resolve() for k, path in task_files(settings).items()})
    name = str(given.pop("name", DEFAULT_TASK))
    return name, TaskCode.of(name)(given)


def task_files(settings: Mapping[str, Any], beside: Path = Path()) -> dict[str, Path]:
    """The files that the `task.*` settings name.

    Relative ones are looked for `beside`, then here.
    """

    def found(path: Path) -> Path:
        for candidate in (beside / path.expanduser(), path):
            if candidate.exists():
                return candidate
        raise UsageError(f"There is no file {path}.")

    name, files = str(settings.get("name", DEFAULT_TASK)), {}
    if is_plugin(name):
        files["name"] = found(split_plugin(name)[0])
        name = with_files(settings, files)["name"]
    named = {key: settings.get(key) for key in class_and_plugin(name)[0].files}
    return files | {key: found(Path(str(file))) for key, file in named.items() if file}


def with_files(settings: Mapping[str, Any], files: Mapping[str, Path]) -> dict[str, Any]:
    """The same settings, with their files at other paths."""
    moved = {key: str(path) for key, path in files.items()}
    if "name" in files:
        moved["name"] += ":" + split_plugin(settings["name"])[1]
    return {**settings, **moved}
