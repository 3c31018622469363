"""Every file that a task's data rests on, known by its content."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from interp.errors import Interrupted, UsageError
from interp.reads import checksum, noting_reads
from interp.tasks.base import Task, running
from interp.tasks.checks import check_dataset
from interp.tasks.data import Dataset

MODULE, OPENED = "module ", "file "


@dataclass(frozen=True)
class Dependencies:
    """Keys are a setting, as `task.table`; `module rules/parity.py`; or `file words.txt`."""

    paths: dict[str, Path] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Path]:
        """The files that `task.*` settings name, by the setting's own name."""
        named = (key for key in self.paths if key.startswith("task."))
        return {key.removeprefix("task."): self.paths[key] for key in named}

    def check_unchanged(self) -> None:
        for key, path in self.paths.items():
            with suppress(OSError):
                if checksum(path) == self.checksums[key]:
                    continue
            raise changed_meanwhile(path.name)

    def differing(self, others: Mapping[str, str]) -> list[str]:
        """The keys that both have, with different contents."""
        return [key for key, value in self.checksums.items() if others.get(key, value) != value]


def changed_meanwhile(what: str) -> Interrupted:
    return Interrupted(f"{what} changed while the work was under way.")


def built_with_dependencies(
    task: Task, build: Callable[[], Dataset]
) -> tuple[Dataset, Dependencies]:
    """Call `build`, and note the files as they were when it used them."""
    named = {f"task.{key}": Path(file) for key in task.files if (file := getattr(task, key))}
    named = {key: path.expanduser().resolve() for key, path in named.items()}
    if missing := [path for path in named.values() if not path.exists()]:
        raise UsageError(f"There is no file {missing[0]}.")
    before = Dependencies(named, {key: checksum(path) for key, path in named.items()})
    plugin = task._plugin
    with running(task), noting_reads(plugin.reads) if plugin else nullcontext():
        data = build()
        check_dataset(data)
    paths, checksums = dict(before.paths), dict(before.checksums)
    if plugin:
        modules = {MODULE + place: source for place, source in sorted(plugin.helpers.items())}
        for key, source in ({"task.name": plugin.source} | modules).items():
            paths[key], checksums[key] = source.path, checksum(source.content)
        for path, value in plugin.reads.items():
            if path.is_file() and not {path.resolve(), path.resolve().parent} & set(named.values()):
                key = OPENED + path.name
                while key in paths:
                    key += "'"
                paths[key], checksums[key] = path, value
    dependencies = Dependencies(paths, checksums)
    dependencies.check_unchanged()
    return data, dependencies


def stored_digest(data: Dataset) -> str:
    """That of the data as a run would store it, and read it back."""
    with tempfile.TemporaryDirectory() as folder:
        data.save(path := Path(folder, "data.safetensors"))
        return Dataset.load(path).digest()
