"""Reads a stored study: which runs it has, and their labels and states."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from interp.errors import DamagedFile, UsageError
from interp.runs import format1, layout
from interp.runs.labels import index_of_run
from interp.runs.paths import short_labels
from interp.runs.run import Run
from interp.storage import read_record


@dataclass(frozen=True)
class Member:
    """One run that a study's design calls for, whether or not it has been trained."""

    labels: dict[str, Any]
    """The values of the cell's grid keys, followed by `seed`."""
    path: Path
    error: str | None
    """Why the run failed, if it did. Either it diverged, or the task's code raised an error."""
    interruption: str | None = None
    """What outside cause, such as a full disk, left the run unfinished when the study last ran."""

    @property
    def outcomes(self) -> dict[str, Any] | None:
        """The run's saved row of figures, or None until it has been trained and measured."""
        try:
            return dict(json.loads((self.path / layout.OUTCOMES).read_text(encoding="utf-8")))
        except (OSError, ValueError):
            return None


class Study:
    """A stored study: runs over a grid of settings, with several seeds for each cell of the grid.

    `interp.load_study` and `interp.run_study` return a study. Iteration, `len` and integer indices
    cover only the finished runs. Each run has `labels`, which give its cell and its seed. Labels
    also work as an index, if they identify one run.

    ```python
    study = interp.load_study("imbalance")
    onsets = [(run.labels, run.events["onset"]) for run in study]
    run = study["seed=3,task.ratio=0.9"]  # or study[{"seed": 3, "task.ratio": 0.9}]
    ```
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        """The study's folder."""
        self.name = self.title = path.resolve().name
        file = path / layout.STUDY
        damaged = DamagedFile(
            f"{file} is missing or damaged. Run the study again from its TOML file: that rebuilds "
            "it, and keeps the runs."
        )
        try:
            stored = read_record(file, layout.FORMAT, ("keys", "members", "design"))
            self.record = format1.study_record(stored, path)
            self.keys: list[str] = list(self.record["keys"])
            """The labels that distinguish the cells: any `arm`, and the grid's keys."""
            entries = self.record["members"]
            labels = short_labels([dict(entry["labels"]) for entry in entries])
            self.members = [
                Member(own, path / entry["folder"], entry["error"], entry["interruption"])
                for entry, own in zip(entries, labels, strict=True)
            ]
            """Every run in the design, whether it is finished, failed or pending."""
        except (DamagedFile, AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged from error

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.finished)} of {len(self.members)} runs>"

    @cached_property
    def finished(self) -> list[Member]:
        """The members that have been trained and measured without an error."""
        return [member for member in self.members if not member.error and member.outcomes]

    def about(self) -> dict[str, Any]:
        """Return the description of the study that goes into a result's `method`."""
        return {"study": self.name, "weights": "as stored"}

    @property
    def runs(self) -> list[Run]:
        """The finished runs, as a list."""
        return list(self)

    def __iter__(self) -> Iterator[Run]:
        return (Run(member.path, member.labels) for member in self.finished)

    def __len__(self) -> int:
        return len(self.finished)

    def __bool__(self) -> bool:
        """Return True, even though a study with no finished runs has a length of 0."""
        return True

    @overload
    def __getitem__(self, index: int | str | Mapping[str, Any]) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> list[Run]: ...

    def __getitem__(self, index: int | slice | str | Mapping[str, Any]) -> Run | list[Run]:
        if isinstance(index, slice):
            return [Run(member.path, member.labels) for member in self.finished[index]]
        if isinstance(index, str | Mapping):
            member = self.members[index_of_run(self.name, [m.labels for m in self.members], index)]
        else:
            member = self.finished[index]
        if not (member.path / layout.RECORD).exists():
            raise UsageError(f"That run of {self.name} has not been trained yet.")
        return Run(member.path, member.labels)
