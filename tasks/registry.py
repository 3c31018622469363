"""Finds a task by its name: a built-in name, `FILE.py:Name`, or `python:Name` for a class."""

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
    "markov": "markov:Markov",
    "mess3": "mess3:Mess3",
    "brackets": "brackets:Brackets",
    "addition": "addition:Addition",
}
"""Each built-in task's module within `interp.tasks`, and its class."""
IN_MEMORY = "python:"
"""Begins the stored name of a class or a function that was passed from Python."""
_in_memory_classes: dict[str, type[Task]] = {}
"""The task classes that users have passed from Python, by name. The latest of a name wins."""


def is_in_memory(name: str) -> bool:
    """Whether `name` stands for a class that was passed from Python, as from a notebook."""
    return name.startswith(IN_MEMORY)


def register_task_class(kind: type[Task]) -> str:
    """Register a task class in this process, and return its name, `python:CLASS`."""
    _in_memory_classes[name := IN_MEMORY + kind.__name__] = kind
    return name


def with_task_names(settings: Any) -> Any:
    """Return the settings with each task class, at any depth, replaced by its registered name."""
    seen: dict[str, type] = {}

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
        if seen.setdefault(value.__name__, value) is not value:
            raise UsageError(f"Two task classes are called {value.__name__}; rename one.")
        return register_task_class(value)

    return named(settings)


def load_task_class(name: str) -> tuple[type[Task], Plugin | None]:
    """Return the task class that `name` stands for, and the user's loaded file if it has one."""
    kind: Any
    plugin = None
    if is_plugin(name):
        file, member = split_plugin(name)
        plugin = Plugin(file)
        kind = plugin.member(member)
    elif is_in_memory(name):
        if (kind := _in_memory_classes.get(name)) is None:
            raise UsageError(
                f"The task {name} was defined in Python, and its code is not stored. Pass its "
                "class again, as in interp.train(NAME, CLASS, resume=True), or for a study as in "
                'interp.run_study(NAME, {"task.name": CLASS}).'
            )
    else:
        module, _, member = TASKS[one_of("task", name, TASKS)].partition(":")
        kind = getattr(import_module(f"interp.tasks.{module}"), member)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UsageError(f"{name} is not a task; make it a subclass of interp.SequenceTask.")
    return kind, plugin


@dataclass(frozen=True)
class TaskCode:
    """A task's class with its name and source file.

    Calling it with settings makes the task.

    Analyses use this when they need the task's code, and not only the run's stored data.
    """

    name: str
    kind: type[Task]
    plugin: Plugin | None = None

    @classmethod
    def of(cls, given: Any) -> TaskCode:
        """Return the `TaskCode` for a task's name or class. A `TaskCode` is returned as it is."""
        if isinstance(given, TaskCode):
            return given
        name = register_task_class(given) if isinstance(given, type) else str(given)
        return cls(name, *load_task_class(name))

    def __call__(self, settings: Mapping[str, Any]) -> Task:
        with self.plugin.running() if self.plugin else nullcontext():
            task = self.kind.parse(settings, "task")
        task._plugin = self.plugin
        return task


def make_task(settings: Mapping[str, Any]) -> tuple[str, Task]:
    """Return the name of the task that the `task.*` settings describe, and the task itself.

    The paths in both are absolute.
    """
    given = with_file_paths(
        settings, {k: path.resolve() for k, path in task_files(settings).items()}
    )
    name = str(given.pop("name", DEFAULT_TASK))
    return name, TaskCode.of(name)(given)


def task_files(settings: Mapping[str, Any], beside: Path = Path()) -> dict[str, Path]:
    """Return the files that the `task.*` settings name, by setting.

    `name` is the task's own source.

    A relative path is looked for in the folder `beside`, and then in the working directory. A
    missing file raises `UsageError`.
    """

    def found(path: Path) -> Path:
        for candidate in (beside / path.expanduser(), path):
            if candidate.exists():
                return candidate
        raise UsageError(f"There is no file {path}.")

    name = str(settings.get("name", DEFAULT_TASK))
    files = {}
    if is_plugin(name):
        files["name"] = found(split_plugin(name)[0])
        name = with_file_paths(settings, files)["name"]
    named = {key: settings.get(key) for key in load_task_class(name)[0].files}
    return files | {key: found(Path(str(file))) for key, file in named.items() if file}


def with_file_paths(settings: Mapping[str, Any], files: Mapping[str, Path]) -> dict[str, Any]:
    """Return the `task.*` settings with the new paths in `files`, keyed as in `task_files`."""
    moved = {key: str(path) for key, path in files.items()}
    if "name" in files:
        moved["name"] += ":" + split_plugin(settings["name"])[1]
    return {**settings, **moved}
