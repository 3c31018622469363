"""The files that a task's data is known to rest on: its source, its helpers and those it lists."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from interp.errors import Interrupted, UsageError
from interp.plugins import Plugin
from interp.storage import checksum
from interp.tasks.base import Task, running
from interp.tasks.checks import check_dataset
from interp.tasks.data import Dataset

MODULE = "module "
OPTIMISER = "train.optimiser"
OPTIMISER_MODULE = "optimiser's module "


@dataclass(frozen=True)
class Dependencies:
    """Files with their checksums, under keys such as `task.table` or `module rules/parity.py`."""

    paths: dict[str, Path] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    beside_code: dict[Path, Path] = field(default_factory=dict)
    """For each helper module, maps a path beside the user's file to the helper's real file. A
    cluster's worker puts its copy at that path, where the import is sure to find it."""

    @property
    def settings(self) -> dict[str, Path]:
        """The files that `task.*` settings name, by the setting's own name."""
        named = (key for key in self.paths if key.startswith("task."))
        return {key.removeprefix("task."): self.paths[key] for key in named}

    def add(self, key: str, path: Path) -> None:
        """Add a file or folder as it is now."""
        self.paths[key] = path
        self.checksums[key] = checksum(path)

    def add_code(self, key: str, helper_prefix: str, plugin: Plugin) -> None:
        """Add a user's Python file and its helper modules, as they were when they were loaded."""
        self.paths[key] = plugin.path
        self.checksums[key] = checksum(plugin.loader.source)
        for place, helper in sorted(plugin.helpers.items()):
            if helper.path != plugin.loader.path:
                self.paths[helper_prefix + place] = Path(helper.path).resolve()
                self.checksums[helper_prefix + place] = checksum(helper.source)
                self.beside_code[plugin.path.parent / place] = Path(helper.path)

    def check_unchanged(self) -> None:
        """Raise `Interrupted` if a file is gone, or no longer has its checksum."""
        for key, path in self.paths.items():
            with suppress(OSError):
                if checksum(path) == self.checksums[key]:
                    continue
            raise changed_meanwhile(path.name)

    def differing(self, others: Mapping[str, str]) -> list[str]:
        """The keys of the files for which `others` has a different checksum."""
        return [key for key, value in self.checksums.items() if others.get(key, value) != value]


def is_of_optimiser(key: str) -> bool:
    """Whether a key of `Dependencies` stands for a file of the optimiser, and not of the task."""
    return key.startswith((OPTIMISER, OPTIMISER_MODULE))


def changed_meanwhile(what: str) -> Interrupted:
    return Interrupted(f"{what} changed while the work was under way.")


def built_with_dependencies(
    task: Task, build: Callable[[], Dataset]
) -> tuple[Dataset, Dependencies]:
    """Call `build` to draw the task's data, and note the files as they were when it used them."""
    dependencies = Dependencies()
    for key in filter(lambda key: getattr(task, key), task.files):
        if not (path := Path(getattr(task, key)).expanduser().resolve()).exists():
            raise UsageError(f"There is no file {path}.")
        dependencies.add(f"task.{key}", path)
    with running(task):
        data = build()
        check_dataset(data)
    if task._plugin:
        dependencies.add_code("task.name", MODULE, task._plugin)
    dependencies.check_unchanged()
    return data, dependencies


def stored_digest(data: Dataset) -> str:
    """The digest that the data would have once a run had stored it and read it back."""
    with tempfile.TemporaryDirectory() as folder:
        data.save(path := Path(folder, "data.safetensors"))
        return Dataset.load(path).digest()
