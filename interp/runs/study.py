"""A stored study, for reading."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from interp.errors import DamagedFile, UsageError
from interp.runs import format1, layout
from interp.runs.labels import singled_out
from interp.runs.paths import short_labels
from interp.runs.run import Run
from interp.storage import read_record


@dataclass(frozen=True)
class Member:
    """One seed of one cell."""

    labels: dict[str, Any]
    """The cell's grid keys, then `seed`."""
    path: Path
    error: str | None
    """Why the seed failed, if it did: it diverged, or the task's own code raised an error."""
    interruption: str | None = None
    """What kept it from finishing when the study last ran, through no fault of the seed's."""

    @property
    def outcomes(self) -> dict[str, Any] | None:
        """Its row of the study's table, once it is trained and measured."""
        try:
            return dict(json.loads((self.path / layout.OUTCOMES).read_text(encoding="utf-8")))
        except (OSError, ValueError):
            return None


class Study:
    """Runs over a grid of settings and seeds.

    Iterating gives the finished runs, each with its `labels`. An index is a place among those, or
    labels that single one out: `study["seed=3,task.ratio=0.9"]`, or the same as a dictionary.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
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
            entries = self.record["members"]
            labels = short_labels([dict(entry["labels"]) for entry in entries])
            self.members = [
                Member(own, path / entry["folder"], entry["error"], entry["interruption"])
                for entry, own in zip(entries, labels, strict=True)
            ]
        except (DamagedFile, AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged from error

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.finished)} of {len(self.members)} runs>"

    @cached_property
    def finished(self) -> list[Member]:
        return [member for member in self.members if not member.error and member.outcomes]

    def about(self) -> dict[str, Any]:
        """What a result's `method` says of where its models came from."""
        return {"study": self.name, "weights": "as stored"}

    @property
    def runs(self) -> list[Run]:
        return list(self)

    def __iter__(self) -> Iterator[Run]:
        return (Run(member.path, member.labels) for member in self.finished)

    def __len__(self) -> int:
        return len(self.finished)

    def __bool__(self) -> bool:
        """Even before any run is finished."""
        return True

    @overload
    def __getitem__(self, index: int | str | Mapping[str, Any]) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> list[Run]: ...

    def __getitem__(self, index: int | slice | str | Mapping[str, Any]) -> Run | list[Run]:
        if isinstance(index, slice):
            return [Run(member.path, member.labels) for member in self.finished[index]]
        if isinstance(index, str | Mapping):
            member = self.members[singled_out(self.name, [m.labels for m in self.members], index)]
        else:
            member = self.finished[index]
        if not (member.path / layout.RECORD).exists():
            raise UsageError(f"That run of {self.name} has not been trained yet.")
        return Run(member.path, member.labels)
