"""A stored study, for reading."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from interp.errors import DamagedFile
from interp.runs import layout
from interp.runs.run import Run
from interp.storage import read_record


@dataclass(frozen=True)
class Member:
    """One seed of one cell."""

    labels: dict[str, Any]
    """The cell's grid keys, then `seed`."""
    path: Path
    error: str | None
    """Why it failed, if it did."""

    @property
    def outcomes(self) -> dict[str, Any] | None:
        """Its row of the study's table, once it is trained and measured."""
        try:
            return dict(json.loads((self.path / layout.OUTCOMES).read_text(encoding="utf-8")))
        except (OSError, ValueError):
            return None


class Study:
    """Runs over a grid of settings and seeds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.record = read_record(path / layout.STUDY, layout.FORMAT, ("keys", "members", "design"))
        try:
            self.keys: list[str] = list(self.record["keys"])
            self.members = [
                Member(dict(entry["labels"]), path / entry["folder"], entry.get("error"))
                for entry in self.record["members"]
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFile(f"{path / layout.STUDY} is damaged; run the study again.") from error

    def __repr__(self) -> str:
        return f"<Study {self.name}: {len(self.finished)} of {len(self.members)} runs>"

    @cached_property
    def finished(self) -> list[Member]:
        return [member for member in self.members if not member.error and member.outcomes]

    @property
    def runs(self) -> list[Run]:
        """The finished runs, in the order of `finished`, which has their labels."""
        return [Run(member.path) for member in self.finished]
