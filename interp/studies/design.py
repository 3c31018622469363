"""A study file: what it may say, and the cells that it describes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from interp import limits
from interp.config import (
    Config,
    Names,
    Settings,
    flattened,
    merged,
    refuse_unclear_commas,
    refuse_unclear_count,
)
from interp.errors import UsageError, one_of
from interp.tasks.registry import task_files, with_files, with_task_names
from interp.tasks.seeds import check_seed
from interp.text.decoding import read_toml
from interp.training.settings import read_interventions

BUILT_IN = Path(__file__).parent / "builtin"


@dataclass(frozen=True)
class Cell:
    labels: dict[str, Any]
    settings: Settings
    donor: Settings | None
    """The settings of the run that it takes weights from, trained with the same seed."""
    seeds: tuple[int, ...]

    def __str__(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.labels.items()) or "the study"


class Design(Config):
    name: str
    """The study's folder. By default, its file's name."""
    description: str = ""
    """One line for lists and reports."""
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    """A list, or a count that starts from 0."""
    first_seed: int = Field(default=0, ge=0)
    """Added to every seed, to keep a study's apart from those that chose its settings."""
    task: Settings = Field(default_factory=dict)
    model: Settings = Field(default_factory=dict)
    train: Settings = Field(default_factory=dict)
    start: Settings = Field(default_factory=dict)
    intervention: Settings | list[Settings] = Field(default_factory=list)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    """Values to try for each dotted key. Every combination is a cell."""
    arms: dict[str, Settings] = Field(default_factory=dict)
    """Named sets of settings, each crossed with the grid. An arm may have its own `seeds`."""
    donor: Settings | None = None
    """How each seed's donor differs from its recipients."""
    measure: Names = ()
    """Analyses whose figures join each seed's row."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> tuple[int, ...]:
        return _seeds(seeds)

    @field_validator("grid", mode="before")
    @classmethod
    def _dotted(cls, grid: Any) -> Any:
        grid = flattened(grid) if isinstance(grid, Mapping) else grid
        for key, values in grid.items() if isinstance(grid, Mapping) else ():
            if not isinstance(values, list) or not values:
                raise UsageError(f"The grid's {key} must be a list of values, not {values!r}.")
        return grid

    @property
    def keys(self) -> list[str]:
        return [*(["arm"] if self.arms else []), *self.grid]

    def cells(self, beside: Path) -> list[Cell]:
        """Every cell, with its task's files looked for `beside` the study file first."""
        arms = self.arms or {"": {}}
        seeds_in_all = sum(len(_seeds(arm.get("seeds", self.seeds))) for arm in arms.values())
        count = math.prod(map(len, self.grid.values())) * seeds_in_all
        limits.check("The study's number of runs", count, limits.STUDY_RUNS)
        base = {key: getattr(self, key) for key in ("task", "model", "train", "start")}
        base |= {"intervention": self.intervention} if self.intervention else {}
        cells = []
        for (name, arm), *values in itertools.product(arms.items(), *self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            own = merged(arm)
            counted = _seeds(own.pop("seeds", self.seeds))
            seeds = tuple(check_seed(self.first_seed + seed) for seed in counted)
            if clash := set(flattened(own)) & set(point):
                raise UsageError(f"{min(clash)} is set by both the grid and the arm {name}.")
            settings, donor = _located(merged(base, point, own), beside), None
            if self.donor is not None and _needs_donor(settings):
                shared: Settings = {key: own[key] for key in ("task", "model") if key in own}
                fresh: Settings = merged(base, point, shared) | {"start": {}}
                fresh.pop("intervention", None)
                donor = _located(merged(fresh, self.donor), beside)
            labels = ({"arm": name} if self.arms else {}) | {k: _label(v) for k, v in point.items()}
            cells.append(Cell(labels, settings, donor, seeds))
        # Recipients share a donor's run if they have the same settings for it, and the same seed.
        donors = {(repr(cell.donor), seed) for cell in cells if cell.donor for seed in cell.seeds}
        limits.check("The study's number of runs", count + len(donors), limits.STUDY_RUNS)
        return cells


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def study_file(name: str | Path) -> Path:
    """The user's file, or a built-in study's."""
    path = Path(name).expanduser()
    if path.is_file() or path.suffix.lower() == ".toml":
        return path
    return built_in()[one_of("study", str(name), built_in())]


def read_design(
    path: Path, quick: bool = False, changes: Mapping[str, Any] | None = None
) -> Design:
    """Read a study file. Its `[quick]` table, and then `changes`, override the rest."""
    if not (written := read_toml(path)):
        raise UsageError(f"{path} is empty. `interp study imbalance --print` shows an example.")
    given: Settings = {"name": path.stem} | _lowered(written)
    small = given.pop("quick", {"seeds": 2, "train": {"steps": 64}})
    if not isinstance(small, dict):
        raise UsageError(f"In {path}, quick must be a table of the settings that --quick changes.")
    if quick:
        given["name"] = f"{given['name']}-quick"
        for arm in given["arms"].values() if isinstance(given.get("arms"), dict) else ():
            if isinstance(arm, dict):
                arm.pop("seeds", None)
    whole = {key: given.pop(key) for key in ("grid", "arms") if key in given}
    for layer in (small if quick else {}, with_task_names(changes or {})):
        whole |= {key: layer[key] for key in ("grid", "arms") if key in layer}
        rest = {key: value for key, value in layer.items() if key not in ("grid", "arms")}
        if isinstance(grid := whole.get("grid"), dict):
            # A setting given outright takes its key out of the grid.
            whole["grid"] = {k: v for k, v in flattened(grid).items() if k not in flattened(rest)}
        given = merged(given, rest)
    return Design.parse(given | whole, "")


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys in any letter case. The names of arms and of a user's own settings keep theirs."""
    result: dict[str, Any] = {}
    own_task = any(key.lower() == "name" and ".py:" in str(value) for key, value in table.items())
    for key, value in table.items():
        plain = key.strip().lower()
        if plain in result:
            raise UsageError(f"The study file gives {plain} twice; keep one.")
        if plain == "arms" and isinstance(value, dict):
            value = {k: _lowered(arm) if isinstance(arm, dict) else arm for k, arm in value.items()}
        elif isinstance(value, dict):
            value = _lowered(value)
        result[key if own_task and plain != "name" else plain] = value
    return result


def _seeds(seeds: Any) -> tuple[int, ...]:
    def whole(value: Any) -> int:
        refuse_unclear_count("seeds", value)
        return check_seed(int(value) if isinstance(value, float) and value.is_integer() else value)

    if isinstance(seeds, str) and "," in seeds:
        refuse_unclear_commas(seeds, lambda count: count <= limits.STUDY_RUNS)
        seeds = seeds.strip("[]").replace(",", " ").split()
    if not isinstance(seeds, list | tuple):
        limits.check("The number of seeds", whole(seeds), limits.STUDY_RUNS)
        seeds = range(whole(seeds))
    listed = tuple(map(whole, seeds))
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"A study needs at least one seed, and none twice; it has {list(listed)}.")
    return listed


def _needs_donor(settings: Settings) -> bool:
    flat = flattened(settings)
    clamps = [change.clamp for change in read_interventions(settings.get("intervention", []))]
    to_donor = any(name.endswith("=donor") for names in clamps for name in names)
    return to_donor or bool(flat.get("start.components") or flat.get("start.rescale"))


def _located(settings: Settings, beside: Path) -> Settings:
    if not isinstance(task := settings["task"], dict):
        return settings
    files = {key: path.resolve() for key, path in task_files(task, beside).items()}
    return settings | {"task": with_files(task, files)}


def _label(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else str(value)
