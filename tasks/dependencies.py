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

    @property
    def settings(self) -> dict[str, Path]:
        """The files that `task.*` settings name, by the setting's own name."""
        named = (key for key in self.paths if key.startswith("task."))
        return {key.removeprefix("task."): self.paths[key] for key in named}

    def with_optimiser(self, plugin: Plugin) -> Dependencies:
        """Return these files together with those of the user's own optimiser."""
        more = _files_of(plugin, OPTIMISER, OPTIMISER_MODULE)
        return Dependencies(self.paths | more.paths, self.checksums | more.checksums)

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


def _files_of(plugin: Plugin, key: str, module_prefix: str) -> Dependencies:
    """Return a plugin's own file under `key`, and its helper modules under `module_prefix`."""
    loaders = {key: plugin.loader} | {
        module_prefix + place: loader
        for place, loader in sorted(plugin.helpers.items())
        if loader.path != plugin.loader.path
    }
    paths = {name: Path(loader.path).resolve() for name, loader in loaders.items()}
    return Dependencies(paths, {name: checksum(one.source) for name, one in loaders.items()})


def changed_meanwhile(what: str) -> Interrupted:
    return Interrupted(f"{what} changed while the work was under way.")


def built_with_dependencies(
    task: Task, build: Callable[[], Dataset]
) -> tuple[Dataset, Dependencies]:
    """Call `build` to draw the task's data, and note the files as they were when it used them."""
    named = {f"task.{key}": Path(file) for key in task.files if (file := getattr(task, key))}
    named = {key: path.expanduser().resolve() for key, path in named.items()}
    if missing := [path for path in named.values() if not path.exists()]:
        raise UsageError(f"There is no file {missing[0]}.")
    before = Dependencies(named, {key: checksum(path) for key, path in named.items()})
    with running(task):
        data = build()
        check_dataset(data)
    code = _files_of(task._plugin, "task.name", MODULE) if task._plugin else Dependencies()
    dependencies = Dependencies(before.paths | code.paths, before.checksums | code.checksums)
    dependencies.check_unchanged()
    return data, dependencies


def stored_digest(data: Dataset) -> str:
    """The digest that the data would have once a run had stored it and read it back."""
    with tempfile.TemporaryDirectory() as folder:
        data.save(path := Path(folder, "data.safetensors"))
        return Dataset.load(path).digest()
