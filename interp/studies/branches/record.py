"""`branches.json`, which lists all that has been asked of a run's branches, and their outcomes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from interp.errors import DamagedFile
from interp.results import Record
from interp.runs import layout
from interp.storage import read_record, write_json


class Branch(BaseModel):
    """One branch, which is a run of the study."""

    folder: str
    seed: int
    figures: dict[str, Any] | None = None
    """The outcome's figures that are defined, or None until the branch has been measured."""
    error: str | None = None
    interruption: str | None = None


class Family(BaseModel):
    """The branches that start from one parent at one step, and differ only in their seeds."""

    parent: str
    """The key of the parent, among the record's `parents`."""
    step: int
    event: str | None = None
    """The event whose step that is, if a study was branched at an event."""
    vary: str
    noise: float | None = None
    """The size of the noise, if the user gave one."""
    is_changed: bool = False
    """Whether the branches have the experiment's change. If not, they are its control."""
    end: int
    """The step at which the branches end, unless their outcome is known sooner."""
    count: int
    branches: list[Branch] = []
    already: dict[str, Any] | None = None
    """The parent's own figures, if its outcome was known by `step`. No branch is then trained."""
    siblings: list[dict[str, Any]] | None = None
    """How alike the branches' last checkpoints are, once that has been measured."""

    @property
    def variation(self) -> str:
        return f"{self.vary} {self.noise:g}" if self.noise else self.vary

    def with_more_of(self, earlier: Family | None) -> Family:
        """Return the family with any further branches that an earlier, larger one had."""
        if earlier is None or earlier.count <= self.count:
            return self
        branches = (
            [*self.branches, *earlier.branches[self.count :]] if self.branches else earlier.branches
        )
        return self.model_copy(update={"count": earlier.count, "branches": branches})

    @property
    def place(self) -> tuple[Any, ...]:
        """What tells the family apart from the others of its experiment."""
        return self.parent, self.event or self.step, self.variation, self.is_changed


class Experiment(BaseModel):
    """One question about some parents: an outcome, and perhaps a change, from several steps."""

    outcome: str
    change: str | None = None
    """The change in words."""
    cell: str | None = None
    """The labels by which the latest command chose the parents."""
    stop_at: str | None = None
    compares_siblings: bool = False
    conditions: str
    """A digest of the options that the other fields leave out, such as `--steps` and `--set`."""
    definition: str
    """Identifies the code and files behind the outcome and the change."""
    families: list[Family] = []

    @property
    def question(self) -> tuple[Any, ...]:
        """What two experiments share if they can stand in one table."""
        return self.outcome, self.change, self.compares_siblings, self.conditions


class ParentRecord(BaseModel):
    """What tables and figures need of a parent, so that they work without it."""

    labels: dict[str, Any]
    """The parent's labels in its study, with its `seed`. A lone run has none."""
    curve: list[tuple[int, float]]
    """Some steps, each with the held-out accuracy there."""


class BranchRecord(BaseModel):
    """The content of `branches.json`. `study.json` is derived from it."""

    format: int = layout.FORMAT
    source: str
    """The name of the run or study that is branched."""
    source_path: str
    keys: list[str]
    """The keys of that study."""
    curve_label: str
    inputs: list[str] = []
    parents: dict[str, ParentRecord] = {}
    experiments: list[Experiment] = []

    @classmethod
    def read(cls, folder: Path) -> BranchRecord:
        path = folder / layout.BRANCHES
        try:
            return cls.model_validate(read_record(path, layout.FORMAT, ()))
        except (DamagedFile, ValidationError) as error:
            raise DamagedFile(
                f"{path} is missing or damaged. Delete it and give the same `interp branch` "
                "commands again: that rebuilds it, and keeps the branches."
            ) from error

    def with_earlier(self, earlier: BranchRecord) -> BranchRecord:
        """Return this record of one experiment, together with what still holds of an earlier one.

        An earlier family is dropped if its parent has since been trained anew, or if its outcome or
        its change had another definition.
        """
        (new,) = self.experiments
        labels = [parent.labels for parent in self.parents.values()]
        parents = {k: one for k, one in earlier.parents.items() if one.labels not in labels}
        parents |= self.parents
        experiments = []
        for old in earlier.experiments:
            families = [family for family in old.families if family.parent in parents]
            if old.question != new.question:
                experiments += [old.model_copy(update={"families": families})] if families else []
            elif old.definition == new.definition:
                by_place = {family.place: family for family in families}
                by_place |= {f.place: f.with_more_of(by_place.get(f.place)) for f in new.families}
                new = new.model_copy(update={"families": list(by_place.values())})
        inputs = list(dict.fromkeys([*earlier.inputs, *self.inputs]))
        return self.model_copy(
            update={"parents": parents, "experiments": [*experiments, new], "inputs": inputs}
        )

    def write(self, folder: Path) -> None:
        """Write the record, and the `study.json` by which the branches open as a study."""
        write_json(folder / layout.BRANCHES, self.model_dump(mode="json"))
        of_parent = [*self.keys, "parent"] * any(one.labels for one in self.parents.values())
        study = {
            "format": layout.FORMAT,
            "design": {"description": f"Branches of {self.source}."},
            "keys": [*of_parent, "start", "vary", "change", "until"],
            "members": list({member["folder"]: member for member in self._members()}.values()),
            "inputs": self.inputs,
        }
        write_json(folder / layout.STUDY, study)

    def _members(self) -> Iterator[Record]:
        for experiment in self.experiments:
            for family in experiment.families:
                of_parent = self.parents[family.parent].labels.items()
                labels = {"parent" if key == "seed" else key: value for key, value in of_parent}
                labels |= {"start": family.step, "vary": family.variation}
                labels["change"] = experiment.change if family.is_changed else "none"
                stop = experiment.stop_at
                labels["until"] = f"{stop} or {family.end}" if stop else family.end
                for branch in family.branches:
                    entry = branch.model_dump(include={"folder", "error", "interruption"})
                    yield {"labels": labels | {"seed": branch.seed}} | entry


@dataclass(frozen=True)
class Asked:
    """An experiment together with the record that describes its parents."""

    record: BranchRecord
    experiment: Experiment

    def labels_of(self, family: Family) -> Record:
        """Return the columns that say which family a row is about."""
        labels = self.record.parents[family.parent].labels | {"step": family.step}
        return labels | {"event": family.event, "vary": family.variation}
